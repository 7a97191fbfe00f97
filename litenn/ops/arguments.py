"""Checks and normalises the options that many ops share."""

from collections.abc import Collection, Sequence
from typing import Any, SupportsFloat

import numpy as np

from litenn.core.methods import Axes
from litenn.graph import as_size


def as_int(op: str, name: str, value: Any, least: int | None = None) -> int:
    try:
        number = as_size(value)
    except TypeError:
        raise TypeError(f"{op}: {name} must be an int, not {value!r}") from None
    if least is not None and number < least:
        raise ValueError(f"{op}: {name} must be at least {least}, not {number}")
    return number


def as_ints(op: str, name: str, values: Any, least: int | None = None) -> tuple[int, ...]:
    """An option that is one int or several."""
    several = type(values) is tuple or (not isinstance(values, int) and np.iterable(values))
    return tuple([as_int(op, name, each, least) for each in (values if several else (values,))])


def as_axis(op: str, axis: int, shape: Sequence[int]) -> int:
    """`axis`, counted from the front."""
    if not -len(shape) <= as_int(op, "axis", axis) < len(shape):
        raise ValueError(f"{op}: the shape {tuple(shape)} has no axis {axis}")
    return int(axis) % len(shape)


def as_axes(op: str, axes: Axes, shape: Sequence[int]) -> tuple[int, ...]:
    """Distinct axes, counted from the front. None means all."""
    if axes is None:
        return tuple(range(len(shape)))
    found = tuple(as_axis(op, axis, shape) for axis in as_ints(op, "axis", axes))
    if len(set(found)) < len(found):
        raise ValueError(f"{op}: the axes {axes} name one axis of the shape {tuple(shape)} twice")
    return found


def per_axis(op: str, name: str, value: int | Sequence[int], rank: int, least: int = 1) -> tuple[int, ...]:
    """An option that is one int, or one for each of `rank` axes."""
    values = tuple(value) if np.iterable(value) else (value,) * rank
    if len(values) != rank:
        raise ValueError(f"{op}: {name} must be an int or {rank} ints, not {value!r}")
    return tuple(as_int(op, name, each, least) for each in values)


def check_choice(op: str, name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        raise ValueError(f"{op}: {name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def as_number(op: str, name: str, value: Any, least: float | None = None) -> float:
    if isinstance(value, str | bytes) or not isinstance(value, SupportsFloat):
        raise TypeError(f"{op}: {name} must be a number, not {value!r}")
    if least is not None and not float(value) >= least:
        raise ValueError(f"{op}: {name} must be at least {least}, not {value}")
    return float(value)


def check_rate(op: str, name: str, value: float) -> None:
    if not 0 <= as_number(op, name, value) < 1:
        raise ValueError(f"{op}: {name} must lie in [0, 1), not {value}")


def check_images(op: str, shape: Sequence[int]) -> None:
    if len(shape) != 4:
        raise ValueError(f"{op}: x must be (N, C, H, W), not {tuple(shape)}")
