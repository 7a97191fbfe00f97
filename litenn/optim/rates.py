"""Works out each group's learning rate on the host, before a step and before each repetition of it."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from litenn.backend.device import Device
from litenn.core.interrupts import will_change
from litenn.core.operation import as_constants, named, on_host
from litenn.core.tensor import Tensor, wrap
from litenn.graph import FLOAT32
from litenn.ops.state import training
from litenn.optim.members import Numbers, as_numbers, check_count, member_count
from litenn.optim.options import Options
from litenn.optim.passing import Feed

if TYPE_CHECKING:
    from litenn.optim.engine import Engine


def rates_of_step(engine: Engine, is_fixed: bool) -> Callable[[int, Device], Tensor]:
    """Count a step. The result gives a group's rate on a device: a number, or one for each member.

    If the step `is_fixed`, its repetitions have the same rates.
    """
    feeds = [*map(_feeds_for, engine.options.tensors)]
    proxy, dtypes = weakref.proxy(engine), [FLOAT32] * len(feeds)  # a recording must not keep it alive
    if is_fixed:
        numbers_on = as_constants(_advance(engine, feeds), dtypes)
    else:
        numbers_on = on_host(lambda: _advance(proxy, feeds), dtypes)

    @cache
    def rate_on(group: int, device: Device) -> Tensor:
        return named(wrap(feeds[group][device].node if feeds[group] else numbers_on(device)[group]), "rate")

    return rate_on


def _feeds_for(tensors: Sequence[Tensor]) -> dict[Device, Feed]:
    """If all of a group's tensors have the same members, any step may bring a rate for each."""
    counts = {*map(member_count, tensors)}
    if len(counts) != 1 or not (count := counts.pop()):
        return {}
    return {device: Feed(np.zeros(count, np.float32), device) for device in {x.device for x in tensors}}


def _advance(engine: Engine, feeds: Sequence[dict[Device, Feed]]) -> list[Any]:
    options, step = engine.options, engine.iteration
    shared = _scheduled(options, None, step)
    rates: list[Any] = []
    for group, own in enumerate(options.own):
        rate = _scheduled(options, group, step) if "lr" in own else shared
        decay = own.get("lr_decay", options.shared["lr_decay"])
        if type(decay) is np.ndarray or decay:  # else it stays the same object, which is not passed again
            rate = rate / (1 + decay * step)
        for feed in feeds[group].values():
            feed.put(rate)
        rates.append(0.0 if feeds[group] else rate)
    will_change(engine, "iteration")
    engine.iteration = step + 1
    training.steps += 1
    return rates


def _scheduled(options: Options, group: int | None, step: int) -> Numbers:
    lr = options.get(group, "lr")
    rate: Any = lr(step) if callable(lr) else lr
    if type(rate) is not float and np.ndim(rate):
        rate = as_numbers(options.owner, "a schedule's result", rate)
        check_count(options.owner, "a schedule's result", rate, options.tensors_under(group, "lr"))
        is_finite = np.isfinite(rate).all()
    else:
        is_finite = math.isfinite(rate := float(rate))
    if not is_finite:
        raise ValueError(f"{options.owner}: the schedule gave the learning rate {rate} for step {step}")
    return rate  # type: ignore[no-any-return]
