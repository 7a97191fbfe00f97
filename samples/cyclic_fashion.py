"""Train a cyclic net and a plain one of equal size on Fashion-MNIST, with each image turned at random."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import fashion_data
import flags
import numpy as np
import plots
from tqdm import tqdm

import litenn as nn


def make_model(is_cyclic: bool) -> nn.Module:
    """Both nets feed 32 maps to their second layer. The cyclic one makes them with 8 filters in 4 turns."""
    if is_cyclic:
        first = [nn.cyclic_slice, nn.Conv2D(1, 8, 3), nn.relu, nn.max_pool2d, nn.cyclic_convroll]
    else:
        first = [nn.Conv2D(1, 32, 3), nn.relu, nn.max_pool2d]
    middle = [nn.Conv2D(32, 16, 3), nn.relu, nn.max_pool2d, nn.flatten, nn.Dense(16 * 7 * 7, 64), nn.relu]
    return nn.Sequential(*first, *middle, *[nn.cyclic_pool] * is_cyclic, nn.Dense(64, 10))


def turned(images: np.ndarray) -> np.ndarray:
    quarters = np.random.default_rng(0).integers(4, size=len(images))
    return np.array([np.rot90(image, turns, (1, 2)) for image, turns in zip(images, quarters)])


def train(model: nn.Module, images: np.ndarray, labels: np.ndarray, epochs: int) -> Iterator[None]:
    """Pauses after each epoch."""
    batches = nn.data.Batches(images, labels, batch_size=50, seed=0)
    optimizer = nn.optim.Adam(model.trainables(), lr=nn.optim.cosine(0.005, epochs * len(batches)))

    @nn.jit
    def step(x: nn.Tensor, y: nn.Tensor) -> None:
        optimizer.zero_grad()
        nn.cross_entropy(model(x), y).backward()
        optimizer.step()

    for epoch in range(epochs):
        for x, y in tqdm(batches, desc=f"epoch {epoch + 1}", unit="step", leave=False):
            step(x, y)
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=flags.count, default=8)
    parser.add_argument("--plot", type=Path, default=Path("cyclic_fashion.png"), metavar="FILE")
    options = parser.parse_args()

    picture = plots.figure(6, 4)
    axes = picture.subplots()
    (images, labels), (test_images, test_labels) = map(fashion_data.load, ("train", "t10k"))
    images, test_images = turned(images), turned(test_images)
    predict = nn.jit(lambda model, x: model(x).argmax(1))
    for name in ("plain", "cyclic"):
        nn.seed(0)
        model = make_model(name == "cyclic")
        accuracies = [
            np.mean(predict(model, test_images).numpy() == test_labels)
            for _ in train(model, images, labels, options.epochs)
        ]
        answers = np.array([predict(model, np.rot90(test_images, turns, (2, 3))) for turns in range(4)])
        print(
            f"{name:6} {sum(each.size for each in model.trainables()):,} weights, "
            f"test accuracy {accuracies[-1]:.3f}, "
            f"the same answer in all four turns for {np.mean((answers == answers[0]).all(0)):.1%}",
            flush=True,
        )
        axes.plot(range(1, options.epochs + 1), accuracies, "o-", label=name)
    axes.set(xlabel="epoch", ylabel="test accuracy", title="Fashion-MNIST in quarter turns")
    axes.legend()
    plots.save(picture, options.plot)


if __name__ == "__main__":
    main()
