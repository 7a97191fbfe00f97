"""Shapes, and views: strides and an offset, which select elements of a contiguous array without copying."""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from litenn.graph.span import Span, sizes_of

Shape = tuple[int, ...]


class View(NamedTuple):
    """Element (i, j, ...) lies at `offset + i * strides[0] + j * strides[1] + ...`."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements lie side by side and in order, from any offset."""
        return self.merged().strides in ((), (1,))

    @property
    def repeats(self) -> bool:
        """Whether it broadcasts along some axis."""
        return 0 in self.merged().strides

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest and the highest place of an element."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        lowest, highest = (self.offset + sum(side(each, 0) for each in reaches) for side in (min, max))
        return lowest, highest

    @property
    def order(self) -> list[int]:
        """The axes as they lie in memory, from the outermost in.

        One of size 1 stays where it is, and one that only repeats follows the axis before it.
        """
        long = [axis for axis, size in enumerate(self.shape) if size > 1]
        steps, step = {}, math.inf
        for axis in long:
            step = steps[axis] = abs(self.strides[axis]) or step
        by_stride = iter(sorted(long, key=lambda axis: -steps[axis]))
        return [next(by_stride) if axis in long else axis for axis in range(len(self.shape))]

    def through(self, whole: "View") -> "View | None":
        """This view of an array that is itself the view `whole`. None if no strides can express that."""
        sizes, steps, start = whole.merged()
        units = contiguous_view(sizes).strides
        corner = [self.offset // unit % size for unit, size in zip(units, sizes)]
        lowest, highest, strides = list(corner), list(corner), []
        for size, stride in zip(self.shape, self.strides):
            axis = next((axis for axis, unit in enumerate(units) if abs(stride) >= unit), None)
            if size == 1 or axis is None:
                strides.append(0)
                continue
            step, misfit = divmod(stride, units[axis])
            (highest if step > 0 else lowest)[axis] += step * (size - 1)
            if misfit or lowest[axis] < 0 or highest[axis] >= sizes[axis]:
                return None
            strides.append(step * steps[axis])
        return View(self.shape, tuple(strides), start + sum(at * step for at, step in zip(corner, steps)))

    def merged(self) -> "View":
        """The same elements in the same order, on as few axes as possible."""
        return _merged(self)

    def permuted(self, order: Sequence[int]) -> "View":
        return View(
            tuple([self.shape[i] for i in order]), tuple([self.strides[i] for i in order]), self.offset
        )

    def broadcast(self, shape: Shape) -> "View":
        kept = tuple(0 if size == 1 else stride for size, stride in zip(self.shape, self.strides))
        return View(shape, (0,) * (len(shape) - len(kept)) + kept, self.offset)

    def sliced(self, spans: Sequence[Span]) -> "View":
        return View(
            sizes_of(spans),
            tuple([stride * taken.step for stride, taken in zip(self.strides, spans)]),
            self.offset + sum([stride * taken.start for stride, taken in zip(self.strides, spans)]),
        )

    @lru_cache(maxsize=4096)  # noqa: B019  (views are small values)
    def reshaped(self, shape: Shape) -> "View | None":
        """None if no strides can express the new shape, as when flattening a transpose."""
        merged = self.merged()
        runs = list(zip(merged.shape, merged.strides))
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return View(shape, tuple(reversed(strides)), self.offset)


@lru_cache(maxsize=4096)
def contiguous_view(shape: Shape) -> View:
    return View(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))


@lru_cache(maxsize=4096)
def _merged(view: View) -> View:
    shape: list[int] = []
    strides: list[int] = []
    for size, stride in zip(view.shape, view.strides):
        if size == 1:
            continue
        if shape and strides[-1] == size * stride:
            shape[-1] *= size
            strides[-1] = stride
        else:
            shape.append(size)
            strides.append(stride)
    return View(tuple(shape), tuple(strides), view.offset)


Layout = tuple[tuple[int, bool], ...]
"""Axes as (size, is_reduced). A *row* is all the elements that one result of the reduction combines."""


def layout_of(shape: Shape, axes: Collection[int]) -> Layout:
    """The layout of a reduction over `axes`, with neighbouring axes of the same kind merged."""
    layout: list[tuple[int, bool]] = []
    for axis, size in enumerate(shape):
        if size > 1 and layout and layout[-1][1] == (axis in axes):
            layout[-1] = (layout[-1][0] * size, axis in axes)
        elif size > 1:
            layout.append((size, axis in axes))
    return tuple(layout)


def row_count(layout: Layout) -> int:
    return math.prod(size for size, is_reduced in layout if not is_reduced)


def inverse_order(order: Sequence[int]) -> list[int]:
    """The transpose that undoes `order`."""
    return [order.index(axis) for axis in range(len(order))]


def kept_shape(shape: Shape, axes: Collection[int]) -> Shape:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def ceil_div(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def powers_of_two(limit: int) -> list[int]:
    return [1 << exponent for exponent in range(limit.bit_length())]


def size_class(size: int) -> int:
    """The power of two that stands for `size`, where sizes that are near each other should fare alike."""
    return 1 << (size - 1).bit_length()


def same_shape(a: Shape, b: Shape) -> bool:
    """`==` would compare the sizes of shapes that differ in rank, and so note needless conditions."""
    return len(a) == len(b) and a == b
