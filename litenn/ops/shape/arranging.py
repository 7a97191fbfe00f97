"""Ops that mirror, repeat, shift and pad, with NumPy's arguments. All are made of views and `concat`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from litenn.core.arrays import as_array, as_shape
from litenn.core.methods import Axes
from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.core.widening import takes_16_bits
from litenn.graph import Span
from litenn.ops.arguments import as_axes, as_axis, as_int, as_ints, check_choice
from litenn.ops.checks import unchecked
from litenn.ops.elementwise.binary import where
from litenn.ops.shape.creation import filled, positions
from litenn.ops.shape.joining import concat
from litenn.ops.shape.slicing import Pad, take_span, take_spans
from litenn.ops.shape.views import Broadcast, swapaxes, with_shape


@operation
@takes_16_bits
def flip(x: TensorLike, axis: Axes = None) -> Tensor:
    """`x` in reverse order along `axis`, by default along all."""
    x = as_tensor(x)
    axes = as_axes("flip", axis, x.shape)
    return take_spans(x, [Span(size)[:: -1 if i in axes else 1] for i, size in enumerate(x.shape)])


@operation
@takes_16_bits
def rot90(x: TensorLike, k: int = 1, axes: Sequence[int] = (-2, -1)) -> Tensor:
    """Turn `x` by `k` right angles, from the first of `axes` towards the second: anticlockwise."""
    x, turns = as_tensor(x), as_int("rot90", "k", k) % 4
    plane = as_axes("rot90", axes, x.shape)
    if len(plane) != 2:
        raise ValueError(f"rot90: axes must name two axes of the shape {x.shape}, not {axes}")
    mirrored = flip(x, [(), plane[1], plane, plane[0]][turns])  # type: ignore[arg-type]
    return swapaxes(mirrored, *plane) if turns % 2 else mirrored


@operation
@takes_16_bits
def roll(x: TensorLike, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """Move elements `shift` places along `axis`, wrapping around. Without an axis, through all of `x`."""
    x = as_tensor(x)
    if axis is None:
        return with_shape(roll(with_shape(x, (x.size,)), shift, 0), x.shape)
    shifts, axes = as_ints("roll", "shift", shift), as_ints("roll", "axis", axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"roll: the shifts {shifts} do not pair up with the axes {axes}")
    result = x.astype(x.dtype)
    for at in range(max(len(shifts), len(axes)) if shifts and axes else 0):
        amount, each = shifts[at % len(shifts)], axes[at % len(axes)]
        along = as_axis("roll", each, x.shape)
        size = x.shape[along]
        if size and (cut := size - amount if 0 < amount < size else -amount % size):
            result = concat([take_span(result, along, span) for span in (Span(cut, size), Span(cut))], along)
    return result


@operation
@takes_16_bits
def tile(x: TensorLike, reps: int | Sequence[int]) -> Tensor:
    """All of `x`, repeated `reps` times along each axis."""
    x, counts = as_tensor(x), as_ints("tile", "reps", reps, least=0)
    rank = max(x.ndim, len(counts))
    pairs = list(zip((1,) * (rank - len(counts)) + counts, (1,) * (rank - x.ndim) + x.shape))
    spaced = with_shape(x, tuple(each for _, size in pairs for each in (1, size)))
    copies = Broadcast(tuple(each for pair in pairs for each in pair))(spaced)
    return with_shape(copies, as_shape(count * size for count, size in pairs))


@operation
@takes_16_bits
def repeat(x: TensorLike, repeats: int | Sequence[int], axis: int | None = None) -> Tensor:
    """Each element `repeats` times along `axis`: one count, or one for each. Without an axis, `x` is flat."""
    x = as_tensor(x)
    if axis is None:
        x, axis = with_shape(x, (x.size,)), 0
    axis, counts = as_axis("repeat", axis, x.shape), as_ints("repeat", "repeats", repeats, least=0)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if len(counts) == 1:
        copies = Broadcast((*before, size, *counts, *after))(with_shape(x, (*before, size, 1, *after)))
        return with_shape(copies, (*before, size * counts[0], *after))
    if len(counts) != size:
        raise ValueError(f"repeat: {len(counts)} counts do not fit axis {axis} of the shape {x.shape}")
    return x[(*[slice(None)] * axis, [at for at, count in enumerate(counts) for _ in range(count)])]


@operation
@takes_16_bits
def pad(x: TensorLike, pad_width: Any, mode: str = "constant", value: float = 0) -> Tensor:
    """Lengthen each axis by `pad_width`: an int, a (before, after) pair, or a list of one pair an axis.

    The new elements are `value`, the mirror image of `x` ("reflect"), or its last element ("edge"). `mode`
    chooses among these.

    >>> nn.pad([1, 2, 3], (2, 0), mode="reflect")
    tensor([3, 2, 1, 2, 3], dtype=int32)
    """
    x = as_tensor(x)
    check_choice("pad", "mode", mode, ("constant", "reflect", "edge"))
    widths = _widths(pad_width, x)
    if mode == "constant":
        places = [Span(before, before + size) for size, (before, _) in zip(x.shape, widths)]
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths))
        return Pad(tuple(places), shape, as_array(value, x.dtype).item())(x)
    if value != 0:
        raise ValueError(f"pad: mode {mode!r} takes its elements from x, so it has no use for value={value}")
    for axis, (before, after) in enumerate(widths):
        size = x.shape[axis]
        if not size and before + after:
            raise ValueError(f"pad: mode {mode!r} cannot extend the empty axis {axis} of {x.shape}")
        extend = _with_edges if mode == "edge" or size == 1 else _with_reflections
        x = extend(x, axis, before, after) if before + after else x.astype(x.dtype)
    return x


@operation
def tril(x: TensorLike, k: int = 0) -> Tensor:
    """Each matrix with zeros above its `k`-th diagonal."""
    x = as_tensor(x)
    return where(_diagonals("tril", x) <= as_int("tril", "k", k), x, filled(0, x))


@operation
def triu(x: TensorLike, k: int = 0) -> Tensor:
    """Each matrix with zeros below its `k`-th diagonal."""
    x = as_tensor(x)
    return where(_diagonals("triu", x) >= as_int("triu", "k", k), x, filled(0, x))


def _diagonals(op: str, x: Tensor) -> Tensor:
    """Column less row. As in NumPy, a vector counts as each row of a square matrix."""
    if not x.ndim:
        raise ValueError(f"{op}: x must be (..., rows, columns), not {x.shape}")
    with unchecked():
        return positions(x.shape[-1:], x.device) - positions((x.shape[-min(x.ndim, 2)], 1), x.device)


def _widths(pad_width: Any, x: Tensor) -> list[tuple[int, ...]]:
    try:
        pairs = np.broadcast_to(pad_width, (x.ndim, 2))
    except ValueError:
        raise ValueError(
            f"pad: pad_width must be an int, a pair, or a pair for each axis of {x.shape}, not {pad_width!r}"
        ) from None
    return [as_ints("pad", "pad_width", pair, least=0) for pair in pairs.tolist()]


def _with_edges(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    places = Span(x.shape[axis])
    first, last = take_span(x, axis, places[:1]), take_span(x, axis, places[-1:])
    return concat([repeat(first, before, axis), x, repeat(last, after, axis)], axis)


def _with_reflections(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """Padding that is longer than `x` runs back and forth through it."""
    places = Span(x.shape[axis])

    def bounces(length: int, sweeps: tuple[Span, Span]) -> list[Span]:
        starts = range(0, length, min(places.size - 1, length or 1))
        return [sweeps[turn % 2][: length - start] for turn, start in enumerate(starts)]

    up, down = places[1:], places[-2::-1]
    leading = [span[::-1] for span in reversed(bounces(before, (up, down)))]
    return concat(
        [take_span(x, axis, span) for span in (*leading, places, *bounces(after, (down, up)))], axis
    )
