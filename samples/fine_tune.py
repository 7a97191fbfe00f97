"""Teach a pretrained ResNet-18 new classes by training its last layer, then export it to ONNX."""

import argparse
import importlib.util
import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import fashion_data
import numpy as np
from resnet import ResNet18
from tqdm import tqdm

import litenn as nn

PUBLISHED = "timm/resnet18.a1_in1k"  # by Ross Wightman, under the Apache 2.0 licence
CLOTHES = ("T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot")
Examples = Iterator[tuple[np.ndarray, str]]


def pretrained(weights: Path | None) -> ResNet18:
    if weights is None:
        from huggingface_hub import hf_hub_download

        weights = Path(hf_hub_download(PUBLISHED, "model.safetensors"))
    model = ResNet18()
    nn.interop.load_torch_weights(model, nn.load(weights))
    model.set_training(False)
    return model


def read_examples(folder: Path | None, size: int) -> Examples:
    import image_folder
    from PIL import Image

    if folder is not None:
        return image_folder.labelled_images(folder, size)
    images, labels = fashion_data.load("train")
    pictures = map(Image.fromarray, (images[:2000, 0] * 255).round().astype(np.uint8))
    return ((image_folder.as_pixels(each, size), CLOTHES[label]) for each, label in zip(pictures, labels))


def describe(model: ResNet18, examples: Examples) -> tuple[np.ndarray, list[str]]:
    """The features and class of each image. The layers that give them stay frozen, so once is enough."""
    features_of = nn.jit(lambda pixels: model.features(pixels / 255))
    features, names = [np.zeros((0, 512), np.float32)], []
    counted = iter(tqdm(examples, unit=" images"))
    while batch := list(itertools.islice(counted, 16)):
        pixels = np.stack([image for image, _ in batch])
        features.append(features_of(pixels).numpy())
        names += [name for _, name in batch]
    return np.concatenate(features), names


def train_head(features: np.ndarray, labels: np.ndarray, classes: int, steps: int) -> nn.Module:
    head = nn.Dense(features.shape[1], classes)
    optimizer = nn.optim.Adam(head.trainables(), lr=nn.optim.cosine(0.01, steps), weight_decay=0.1)

    @nn.jit
    def step(x: nn.Tensor, y: nn.Tensor) -> None:
        optimizer.zero_grad()
        nn.cross_entropy(head(x), y).backward()
        optimizer.step()

    batches = nn.data.Batches(features, labels, batch_size=min(128, len(labels)), drop_last=True)
    while optimizer.iteration < steps:
        for x, y in batches:
            step(x, y)
    return head


def every_fifth(labels: np.ndarray) -> np.ndarray:
    """A mask that holds back a fifth of each class."""
    mask = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        mask[np.flatnonzero(labels == label)[4::5]] = True
    return mask


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "images",
        type=Path,
        nargs="?",
        help="a folder with one folder for each class (default: Fashion-MNIST)",
    )
    parser.add_argument(
        "--weights", type=Path, metavar="FILE", help=f"safetensors (default: get {PUBLISHED})"
    )
    parser.add_argument(
        "--size", type=int, help="of the images in pixels (default: 224; 64 for Fashion-MNIST)"
    )
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--output", type=Path, default=Path("fine-tuned.onnx"), metavar="FILE")
    options = parser.parse_args()
    if options.size is None:
        options.size = 224 if options.images else 64
    if min(options.size, options.steps) < 1:
        parser.error("--size and --steps must be at least 1")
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
    features, names = describe(model, read_examples(options.images, options.size))
    classes, labels = np.unique(names, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"{options.images} must hold two or more folders of images, one for each class")
    is_test = every_fifth(labels)
    model.fc = train_head(features[~is_test], labels[~is_test], len(classes), options.steps)
    print(f"trained on {(~is_test).sum():,} images of {len(classes)} classes")
    if is_test.any():
        right = model.fc(features[is_test]).argmax(1) == labels[is_test]
        print(f"accuracy on the {is_test.sum():,} held back {right.mean():.2f}")

    nn.onnx.export(model, (np.zeros((1, 3, options.size, options.size)),), options.output)
    listing = options.output.with_suffix(".classes.json")
    listing.write_text(json.dumps(classes.tolist()))
    print(f"wrote {options.output}, which takes RGB values from 0 to 1, and its classes in {listing}")


if __name__ == "__main__":
    try:
        main()
    except (fashion_data.DataError, nn.DeviceError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
