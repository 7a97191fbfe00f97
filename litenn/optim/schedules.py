"""Learning rates that change. A schedule is any function of the number of steps taken."""

import math
from collections.abc import Callable
from functools import partial  # unlike a closure, it pickles

from litenn.ops.arguments import as_int

Schedule = Callable[[int], float]


def cosine(peak: float, steps: int, warmup: int = 0) -> Schedule:
    """Rise to `peak` over `warmup` steps, fall along half a cosine until `steps`, then stay at 0."""
    if as_int("cosine", "warmup", warmup, least=0) > as_int("cosine", "steps", steps, least=1):
        raise ValueError(f"cosine: warmup={warmup} must not exceed steps={steps}")
    return partial(_cosine, peak, steps, warmup)


def one_cycle(peak: float, steps: int) -> Schedule:
    """PyTorch's OneCycleLR: from peak / 25 up to `peak` in 30% of the steps, then down to peak / 250,000."""
    return partial(_one_cycle, peak, as_int("one_cycle", "steps", steps, least=1))


def step_decay(start: float, every: int, factor: float) -> Schedule:
    """`start`, multiplied by `factor` after each `every` steps."""
    return partial(_step_decay, start, as_int("step_decay", "every", every, least=1), factor)


def _cosine(peak: float, steps: int, warmup: int, step: int) -> float:
    if step < warmup:
        return peak * (step + 1) / warmup
    return _glide(peak, 0.0, (step - warmup) / (steps - warmup)) if step < steps else 0.0


def _one_cycle(peak: float, steps: int, step: int) -> float:
    top, last = 0.3 * steps - 1, steps - 1
    if step <= top:
        return _glide(peak / 25, peak, step / top)
    return _glide(peak, peak / 25e4, min((step - top) / (last - top), 1.0))


def _step_decay(start: float, every: int, factor: float, step: int) -> float:
    return start * factor ** (step // every)


def _glide(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2
