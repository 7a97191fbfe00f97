"""Squeeze pictures of clothing through 32 numbers, with a loss that measures structural similarity."""

import argparse
import sys
from pathlib import Path
from typing import Any

import fashion_data
import numpy as np
import plots
from tqdm import tqdm

import litenn as nn

CODE_SIZE = 32
SHOWN = 12


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        self.encoder = nn.Sequential(
            nn.Conv2D(1, 16, 4, stride=2),
            nn.leaky_relu,
            nn.Conv2D(16, 32, 4, stride=2),
            nn.leaky_relu,
            nn.flatten,
            nn.Dense(32 * 7 * 7, CODE_SIZE),
        )
        self.decoder = nn.Sequential(
            nn.Dense(CODE_SIZE, 32 * 7 * 7),
            nn.leaky_relu,
            lambda x: x.reshape(-1, 32, 7, 7),
            nn.ConvTranspose2D(32, 16, 4),
            nn.leaky_relu,
            nn.ConvTranspose2D(16, 1, 4),
            nn.sigmoid,
        )

    def forward(self, images: nn.Tensor) -> nn.Tensor:
        return self.decoder(self.encoder(images))


def train(model: nn.Module, images: np.ndarray, epochs: int) -> None:
    batches = nn.data.Batches(images, images, batch_size=min(32, len(images)), drop_last=True)
    optimizer = nn.optim.Adam(model.trainables(), lr=nn.optim.one_cycle(0.005, epochs * len(batches)))

    @nn.jit
    def step(x: nn.Tensor, target: nn.Tensor) -> nn.Tensor:
        optimizer.zero_grad()
        similarity = nn.ssim(model(x), target).mean()
        (1 - similarity).backward()
        optimizer.step()
        return similarity

    with tqdm(total=epochs * len(batches), unit="step") as progress:
        for _ in range(epochs):
            for x, target in batches:
                similarity = step(x, target)
                if progress.update():
                    progress.set_postfix_str(f"SSIM {similarity:.3f}")


def reconstruct(model: nn.Module, images: np.ndarray) -> tuple[np.ndarray, float]:
    """What comes back for each image, and the mean SSIM of the pairs."""

    @nn.jit
    def through(x: nn.Tensor) -> tuple[nn.Tensor, nn.Tensor]:
        y = model(x)
        return y, nn.ssim(y, x)

    copies, scores = zip(*(through(images[start : start + 250]) for start in range(0, len(images), 250)))
    return np.concatenate(copies), float(np.concatenate(scores).mean())


def draw(picture: Any, originals: np.ndarray, copies: np.ndarray) -> None:
    titles = "Test images", f"Rebuilt from {CODE_SIZE} numbers each"
    for axes, title, images in zip(picture.subplots(2), titles, (originals, copies)):
        axes.imshow(np.hstack(images[:SHOWN, 0]), cmap="gray_r", vmin=0, vmax=1)
        axes.set_title(title, loc="left")
        axes.set_axis_off()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=fashion_data.SHIPPED, metavar="DIR", help="the full set's IDX files"
    )
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--output", type=Path, default=Path("autoencoder.png"), metavar="FILE")
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")

    picture = plots.figure(10, 2.5)
    training, test = (fashion_data.load(part, options.data)[0] for part in ("train", "t10k"))
    print(f"training on {nn.devices.get_current().name} with {len(training):,} images", flush=True)
    nn.seed(0)
    model = Autoencoder()
    train(model, training, options.epochs)
    copies, similarity = reconstruct(model, test)
    print(f"test SSIM {similarity:.3f}")
    draw(picture, test, copies)
    plots.save(picture, options.output)


if __name__ == "__main__":
    try:
        main()
    except (fashion_data.DataError, nn.DeviceError) as error:
        sys.exit(f"error: {error}")
