"""The numbers and the order of images in against_the_clock.py, which its twin in PyTorch shares."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import fashion_data
import flags
import numpy as np

MUON_RATE, ADAM_RATE = 0.03, 0.003
MUON_OPTIONS = {"momentum": 0.8, "weight_decay": 0.1}
NORM_MOMENTUM = 0.8  # the share of a running statistic that is kept
SHIFT = 1  # in pixels, at most
SMOOTHING = 0.1
WARMUP, AVERAGED = 0.05, 0.1  # shares of all steps
TEST_BATCH = 500


def parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, default=fashion_data.SHIPPED, metavar="DIR", help="the full set's IDX files"
    )
    parser.add_argument("--epochs", type=flags.count, default=10)
    parser.add_argument("--width", type=flags.count, default=48, help="the channels of each layer")
    parser.add_argument("--batch-size", type=flags.count, default=125)
    parser.add_argument("--seed", type=int, default=0)
    return parser


def batches(count: int, options: argparse.Namespace) -> np.ndarray:
    """The indices of each step's images, as (steps, batch). All are full, so one recording serves them."""
    rng, size = np.random.default_rng(options.seed), min(options.batch_size, count)
    order = np.concatenate([rng.permutation(count) for _ in range(options.epochs)]).astype(np.int32)
    return order[: len(order) // size * size].reshape(-1, size)


def test_batches(images: np.ndarray) -> list[np.ndarray]:
    return [images[start : start + TEST_BATCH] for start in range(0, len(images), TEST_BATCH)]


def schedule(peak: float, steps: int) -> Callable[[int], float]:
    """A line up to `peak`, and a line down to a tenth of it. The average does the rest of the cooling."""
    return lambda step: peak * min((step + 1) / (WARMUP * steps), 1 - 0.9 * step / steps)


def average_decay(steps: int) -> float:
    return max(1 - 1 / (AVERAGED * steps), 0.0)


def report(accuracy: float, started: float) -> None:
    print(f"test accuracy {accuracy:.4f} after {time.perf_counter() - started:.1f} s")
