"""Fit a sine on a short range with ReLU, tanh and Snake, and see how each net goes on beyond it."""

import argparse
from collections.abc import Callable
from pathlib import Path

import flags
import numpy as np
import plots
from tqdm import trange

import litenn as nn

WIDTH = 256
SEEN = 2 * np.pi  # the nets are trained on [-SEEN, SEEN], and tested up to twice as far
ACTIVATIONS: dict[str, Callable[[], Callable[[nn.Tensor], nn.Tensor]]] = {
    "ReLU": lambda: nn.relu,
    "tanh": lambda: nn.tanh,
    "Snake": lambda: nn.Snake(WIDTH, init=1.0),
}


def signal(x: np.ndarray) -> np.ndarray:
    return np.sin(2 * x)


def fit(activation: str, steps: int) -> nn.Module:
    first = nn.Dense(
        1, WIDTH, weight_init=nn.initializer.RandomNormal(), bias_init=nn.initializer.RandomNormal()
    )
    last = nn.Dense(WIDTH, 1, weight_init=nn.initializer.Scalar(0))
    model = nn.Sequential(first, ACTIVATIONS[activation](), last)
    optimizer = nn.optim.Adam(model.trainables(), lr=nn.optim.cosine(0.01, steps))
    points = np.linspace(-SEEN, SEEN, 128)[:, None]
    x, y = nn.tensor(points), nn.tensor(signal(points))

    @nn.jit
    def step() -> None:
        optimizer.zero_grad()
        nn.mse_loss(model(x), y).backward()
        optimizer.step()

    for _ in trange(steps, desc=activation, unit="step", leave=False):
        step()
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=flags.count, default=3000)
    parser.add_argument("--runs", type=flags.count, default=3, help="for each net, with different seeds")
    parser.add_argument("--plot", type=Path, default=Path("snake_extrapolation.png"), metavar="FILE")
    options = parser.parse_args()

    picture, x = plots.figure(9, 6), np.linspace(-2 * SEEN, 2 * SEEN, 512)
    is_seen = np.abs(x) <= SEEN
    print(f"mean squared error, the median of {options.runs} runs; always answering 0 would score 0.5")
    for activation, axes in zip(ACTIVATIONS, picture.subplots(len(ACTIVATIONS), sharex=True)):
        curves = []
        for seed in range(options.runs):
            nn.seed(seed)
            curves.append(fit(activation, options.steps)(x[:, None]).numpy()[:, 0])
        errors = (np.array(curves) - signal(x)) ** 2
        inside, beyond = (np.median(errors[:, part].mean(1)) for part in (is_seen, ~is_seen))
        print(f"{activation:6} inside {inside:.4f}  beyond {beyond:.4f}", flush=True)
        axes.axvspan(-SEEN, SEEN, color="0.92")
        axes.plot(x, signal(x), "k--", linewidth=1)
        axes.plot(x, np.transpose(curves))
        axes.set(ylim=(-3, 3), ylabel=activation)
    picture.suptitle("sin(2x), dashed, learned in the grey range. Each colour is a run.")
    plots.save(picture, options.plot)


if __name__ == "__main__":
    main()
