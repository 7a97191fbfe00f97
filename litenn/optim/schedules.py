"""Learning rates that change. A schedule is any function of the number of steps taken."""

import math
from collections.abc import Callable
from functools import partial  # unlike a closure, it pickles

from litenn.ops.arguments import as_int
from litenn.optim.members import Numbers, as_numbers

Schedule = Callable[[int], Numbers]


def cosine(peak: Numbers, steps: int, warmup: int = 0) -> Schedule:
    """Rise to `peak` over `warmup` steps, fall along half a cosine until `steps`, then stay at 0."""
    if as_int("cosine", "warmup", warmup, least=0) > as_int("cosine", "steps", steps, least=1):
        raise ValueError(f"cosine: warmup={warmup} must not exceed steps={steps}")
    return partial(_cosine, as_numbers("cosine", "peak", peak), steps, warmup)


def one_cycle(peak: Numbers, steps: int) -> Schedule:
    """PyTorch's OneCycleLR: from peak / 25 up to `peak` in 30% of the steps, then down to peak / 250,000."""
    return partial(
        _one_cycle, as_numbers("one_cycle", "peak", peak), as_int("one_cycle", "steps", steps, least=1)
    )


def step_decay(start: Numbers, every: int, factor: Numbers) -> Schedule:
    """`start`, multiplied by `factor` after each `every` steps."""
    start, factor = as_numbers("step_decay", "start", start), as_numbers("step_decay", "factor", factor)
    return partial(_step_decay, start, as_int("step_decay", "every", every, least=1), factor)


def _cosine(peak: Numbers, steps: int, warmup: int, step: int) -> Numbers:
    if step < warmup:
        return peak * (step + 1) / warmup
    return _glide(peak, 0.0, (step - warmup) / (steps - warmup)) if step < steps else 0.0


def _one_cycle(peak: Numbers, steps: int, step: int) -> Numbers:
    top, last = 0.3 * steps - 1, steps - 1
    if step <= top:
        return _glide(peak / 25, peak, step / top)
    return _glide(peak, peak / 25e4, min((step - top) / (last - top), 1.0))


def _step_decay(start: Numbers, every: int, factor: Numbers, step: int) -> Numbers:
    return start * factor ** (step // every)


def _glide(start: Numbers, end: Numbers, progress: float) -> Numbers:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2
