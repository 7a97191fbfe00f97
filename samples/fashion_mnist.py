"""Train a small convolutional net to tell ten kinds of clothing apart."""

import argparse
import sys
from pathlib import Path

import fashion_data
import numpy as np
from tqdm import tqdm

import litenn as nn


def block(in_ch: int, out_ch: int) -> nn.Module:
    convolution = nn.Conv2D(in_ch, out_ch, 3, use_bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2D(out_ch, momentum=0.9), nn.relu, nn.max_pool2d)


def make_model() -> nn.Module:
    head = [nn.flatten, nn.Dense(64 * 7 * 7, 128), nn.relu, nn.Dense(128, 10)]
    return nn.Sequential(block(1, 32), block(32, 64), *head)


def train(
    model: nn.Module, images: np.ndarray, labels: np.ndarray, epochs: int, checkpoint: Path | None
) -> None:
    batches = nn.data.Batches(images, labels, batch_size=min(64, len(images)), drop_last=True)
    optimizer = nn.optim.Adam(model.trainables(), lr=nn.optim.cosine(0.001, epochs * len(batches)))

    @nn.jit
    def step(x: nn.Tensor, y: nn.Tensor) -> nn.Tensor:
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    if checkpoint and checkpoint.exists():
        batches.load_state(nn.load_checkpoint(checkpoint, model, optimizer).get("batches", {}))
        print(f"going on from step {optimizer.iteration} of {checkpoint}", flush=True)
    elif checkpoint:
        nn.save_checkpoint(checkpoint, model, optimizer, batches=batches.state())
        print(f"starting afresh, with a checkpoint in {checkpoint}", flush=True)

    with tqdm(total=epochs * len(batches), initial=optimizer.iteration, unit="step") as progress:
        for epoch in range(optimizer.iteration // len(batches), epochs):
            for x, y in batches:
                loss = step(x, y)
                if progress.update():  # reading the loss waits for the device, so only when the bar is drawn
                    progress.set_postfix_str(f"epoch {epoch + 1}, loss {loss:.3f}")
            if checkpoint:
                nn.save_checkpoint(checkpoint, model, optimizer, batches=batches.state())


def accuracy(model: nn.Module, images: np.ndarray, labels: np.ndarray) -> float:
    @nn.jit
    def count_right(x: nn.Tensor, y: nn.Tensor) -> nn.Tensor:
        return (model(x).argmax(axis=1) == y).sum()

    model.set_training(False)
    batches = nn.data.Batches(images, labels, batch_size=250, shuffle=False)
    return sum(count_right(x, y).item() for x, y in batches) / len(labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=fashion_data.SHIPPED, metavar="DIR", help="the full set's IDX files"
    )
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument(
        "--resume",
        type=Path,
        nargs="?",
        const=Path("fashion-mnist.safetensors"),
        metavar="FILE",
        help="save to FILE (default: %(const)s) after each epoch, and go on from it if it exists",
    )
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")

    training, test = (fashion_data.load(part, options.data) for part in ("train", "t10k"))
    print(f"training on {nn.devices.get_current().name} with {len(training[0]):,} images", flush=True)
    nn.seed(0)
    model = make_model()
    train(model, *training, options.epochs, options.resume)
    print(f"test accuracy {accuracy(model, *test):.2f}")


if __name__ == "__main__":
    try:
        main()
    except (fashion_data.DataError, nn.DeviceError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
