"""Try 8 learning rates with 8 seeds each on Fashion-MNIST, by training all 64 nets at once."""

import argparse
import time
from pathlib import Path

import fashion_data
import flags
import numpy as np
import plots

import litenn as nn

RATES, SEEDS, BATCH = np.geomspace(1e-4, 1e-1, 8), 8, 100


def make_model(seed: int) -> nn.Module:
    nn.seed(seed)
    return nn.Sequential(nn.flatten, nn.Dense(28 * 28, 64), nn.relu, nn.Dropout(0.1), nn.Dense(64, 10))


def train(model: nn.Module, rate: float | np.ndarray, data: tuple[np.ndarray, ...], steps: int) -> float:
    """One net or an ensemble. Returns the seconds that it took, with compiling."""
    optimizer = nn.optim.Adam(model.trainables(), lr=nn.optim.cosine(rate, steps), clipnorm=1.0)
    loss_of = nn.vmap(nn.cross_entropy, (0, None)) if isinstance(model, nn.Ensemble) else nn.cross_entropy
    images, labels = map(nn.tensor, data)

    @nn.jit
    def step() -> None:
        chosen = nn.randint(0, len(images), (BATCH,))
        optimizer.zero_grad()
        loss_of(model(images[chosen]), labels[chosen]).sum().backward()
        optimizer.step()

    start = time.perf_counter()
    for _ in range(steps):
        step()
    nn.devices.wait()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=flags.count, default=1000)
    parser.add_argument("--plot", type=Path, default=Path("sweep.png"), metavar="FILE")
    options = parser.parse_args()

    picture = plots.figure(7, 4)
    data, (images, labels) = fashion_data.load("train"), fashion_data.load("t10k")
    rates = np.repeat(RATES, SEEDS)
    ensemble = nn.Ensemble([make_model(seed) for _ in RATES for seed in range(SEEDS)])
    print(f"training on {nn.devices.get_current().name}", flush=True)
    print(f"one net took {train(ensemble[0], rates[0], data, options.steps):.1f} s", flush=True)
    print(f"all {len(ensemble)} took {train(ensemble, rates, data, options.steps):.1f} s")

    ensemble.set_training(False)
    with nn.no_grad():
        accuracies = (ensemble(images).argmax(-1) == labels).mean(1).numpy()
    means = accuracies.reshape(len(RATES), SEEDS).mean(1)
    print(f"the best rate is {RATES[means.argmax()]:.2g}, with a mean test accuracy of {means.max():.3f}")

    axes = picture.subplots()
    axes.semilogx(rates, accuracies, ".", alpha=0.5, label="one seed")
    axes.semilogx(RATES, means, "k-", label=f"mean of {SEEDS}")
    axes.set(xlabel="learning rate", ylabel="test accuracy")
    axes.legend()
    plots.save(picture, options.plot)


if __name__ == "__main__":
    main()
