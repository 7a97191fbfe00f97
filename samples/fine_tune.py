"""Teach a pretrained ResNet-18 new classes by training its last stage, then export it to ONNX."""

import argparse
import importlib.util
import itertools
import json
import sys
from pathlib import Path

import fashion_data
import flags
import numpy as np
from numpy.typing import ArrayLike
from resnet import ResNet18
from tqdm import tqdm

import litenn as nn

PUBLISHED = "timm/resnet18.a1_in1k"  # by Ross Wightman, under the Apache 2.0 licence
CLOTHES = ("T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot")
BATCH, WORKERS = 32, 2


def pretrained(weights: Path | None) -> ResNet18:
    if weights is None:
        from huggingface_hub import hf_hub_download

        weights = Path(hf_hub_download(PUBLISHED, "model.safetensors"))
    model = ResNet18()
    nn.interop.load_torch_weights(model, nn.load(weights))
    model.set_training(False)  # a few images would spoil batch norm's statistics
    return model


def read_examples(folder: Path | None, size: int) -> list[tuple[ArrayLike, str]]:
    import image_folder
    from PIL import Image

    if folder is not None:
        return list(tqdm(image_folder.labelled_images(folder, size), unit=" images"))
    images, labels = fashion_data.load("train")
    pictures = map(Image.fromarray, (images[:2000, 0] * 255).round().astype(np.uint8))
    return [(image_folder.as_pixels(each, size), CLOTHES[label]) for each, label in zip(pictures, labels)]


def train(model: ResNet18, examples: list[tuple[ArrayLike, int]], steps: int) -> None:
    """The new layer learns fast, the last stage is only nudged, and all else stays frozen."""
    head, stage = model.fc.trainables(), model.layer4.trainables()
    for weight in set(model.trainables()) - {*head, *stage}:
        weight.requires_grad = False
    groups = [{"tensors": head}, {"tensors": stage, "lr": nn.optim.cosine(0.0003, steps)}]
    optimizer = nn.optim.Adam(groups, lr=nn.optim.cosine(0.003, steps), weight_decay=0.1)

    @nn.jit
    def step(pixels: nn.Tensor, labels: nn.Tensor) -> None:
        size = pixels.shape[-1]
        pixels = nn.augment.crop(nn.augment.flip(pixels), size, padding=size // 16)
        optimizer.zero_grad()
        nn.cross_entropy(model(pixels / 255), labels).backward()
        optimizer.step()

    loader = nn.data.Loader(examples, min(BATCH, len(examples)), drop_last=True, workers=WORKERS)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for _, batch in zip(tqdm(range(steps), unit=" steps"), batches):
        step(*batch)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, nargs="?", help="a folder of classes (default: Fashion-MNIST)")
    parser.add_argument("--weights", type=Path, metavar="FILE", help=f"safetensors (default: {PUBLISHED})")
    parser.add_argument("--size", type=flags.count, help="in pixels (default: 224; 64 for Fashion-MNIST)")
    parser.add_argument("--steps", type=flags.count, default=200)
    parser.add_argument("--output", type=Path, default=Path("fine-tuned.onnx"), metavar="FILE")
    options = parser.parse_args()
    options.size = options.size or (224 if options.images else 64)
    if options.output.is_dir() or not options.output.parent.is_dir():
        parser.error(f"--output must name a file in a folder that exists, not {options.output}")
    needed = ["PIL", "onnx", *["huggingface_hub"] * (options.weights is None)]
    if not all(map(importlib.util.find_spec, needed)):
        parser.error('this sample needs three extras. In a clone: pip install ".[hub,images,onnx]"')
    return options


def main() -> None:
    options = parse_options()
    nn.seed(0)
    model = pretrained(options.weights)
    examples = read_examples(options.images, options.size)
    classes, labels = np.unique([name for _, name in examples], return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"{options.images} must hold two or more folders of images, one for each class")
    held_back = {row for label in range(len(classes)) for row in np.flatnonzero(labels == label)[4::5]}
    training, tests = [], []
    for row, (picture, _) in enumerate(examples):
        (tests if row in held_back else training).append((picture, labels[row]))

    model.fc = nn.Dense(512, len(classes))
    train(model, training, options.steps)
    print(f"trained on {len(training):,} images of {len(classes)} classes")
    if tests:
        count_right = nn.jit(lambda pixels, labels: (model(pixels / 255).argmax(1) == labels).sum())
        right = sum(count_right(*batch).item() for batch in nn.data.Loader(tests, BATCH, workers=WORKERS))
        print(f"accuracy on the {len(tests):,} held back {right / len(tests):.2f}")

    nn.onnx.export(model, (np.zeros((1, 3, options.size, options.size)),), options.output)
    listing = options.output.with_suffix(".classes.json")
    listing.write_text(json.dumps(classes.tolist()))
    print(f"wrote {options.output}, which takes RGB values from 0 to 1, and its classes in {listing}")


if __name__ == "__main__":
    try:
        main()
    except (fashion_data.DataError, nn.DeviceError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
