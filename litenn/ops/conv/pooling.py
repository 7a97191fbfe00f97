"""Pools."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from litenn import graph
from litenn.core.operation import operation, takes_images
from litenn.core.primitive import Decomposed, Primitive
from litenn.core.tensor import Tensor, TensorLike, node_of, wrap
from litenn.graph import INT32, Node
from litenn.ops.arguments import check_images, per_axis
from litenn.ops.checks import unchecked
from litenn.ops.conv.bins import means_of_bins
from litenn.ops.conv.unpooling import MOST_TAPS_UNROLLED, TAP_AXES, real_taps, unpooled
from litenn.ops.conv.windows import ONE_ROW, Padding, Sizes, Slide, slides_for, windows
from litenn.ops.elementwise.binary import ADD, maximum, minimum, where
from litenn.ops.elementwise.formula import Elementwise, as_float, typed_like
from litenn.ops.reduce.primitives import unrolled
from litenn.ops.shape.creation import positions
from litenn.ops.shape.views import Broadcast, with_shape

_LARGER = Elementwise("max_pool", "{0} > {1} || {0} != {0} ? {0} : {1}")  # not fmax, which would hide a NaN


@operation
@takes_images
def max_pool2d(
    x: TensorLike, pool_size: Sizes = 2, stride: Sizes | None = None, padding: Padding = "valid"
) -> Tensor:
    """The largest element of each window of (N, C, H, W). In a tie, the first gets the gradient.

    `pool_size` and `stride` are one int or (down, across); by default, windows lie side by side. `padding` is
    as in `conv2d`.

    >>> nn.max_pool2d(nn.arange(8).reshape(1, 1, 2, 4)).numpy().tolist()
    [[[[5.0, 7.0]]]]
    """
    x = as_float(x)
    return _largest(x, _pool_slides("max_pool2d", x, pool_size, stride, padding))


@operation
def min_pool2d(
    x: TensorLike, pool_size: Sizes = 2, stride: Sizes | None = None, padding: Padding = "valid"
) -> Tensor:
    """The smallest element of each window of (N, C, H, W). In a tie, the first gets the gradient.

    `pool_size` and `stride` are one int or (down, across); by default, windows lie side by side. `padding` is
    as in `conv2d`.
    """
    x = as_float(x)
    return 0 - _largest(-x, _pool_slides("min_pool2d", x, pool_size, stride, padding))


@operation
@takes_images
def avg_pool2d(
    x: TensorLike, pool_size: Sizes = 2, stride: Sizes | None = None, padding: Padding = "valid"
) -> Tensor:
    """The mean of each window of (N, C, H, W). Padding does not count.

    `pool_size` and `stride` are one int or (down, across); by default, windows lie side by side. `padding` is
    as in `conv2d`.
    """
    x = as_float(x)
    return _average(x, _pool_slides("avg_pool2d", x, pool_size, stride, padding))


@operation
def max_pool1d(
    x: TensorLike, pool_size: Sizes = 2, stride: Sizes | None = None, padding: Padding = "valid"
) -> Tensor:
    """The largest element of each window of (N, C, L). In a tie, the first gets the gradient.

    Windows of `pool_size` start `stride` apart, by default side by side. `padding` is as in `conv1d`.
    """
    x = as_float(x)
    (slide,) = _pool_slides("max_pool1d", x, pool_size, stride, padding, "L")
    return _largest(x[:, :, None], [ONE_ROW, slide])[:, :, 0]


@operation
def avg_pool1d(
    x: TensorLike, pool_size: Sizes = 2, stride: Sizes | None = None, padding: Padding = "valid"
) -> Tensor:
    """The mean of each window of (N, C, L). Padding does not count.

    Windows of `pool_size` start `stride` apart, by default side by side. `padding` is as in `conv1d`.
    """
    x = as_float(x)
    (slide,) = _pool_slides("avg_pool1d", x, pool_size, stride, padding, "L")
    return _average(x[:, :, None], [ONE_ROW, slide])[:, :, 0]


@operation
@takes_images
def adaptive_avg_pool2d(x: TensorLike, size: Sizes) -> Tensor:
    """The means of a grid of bins that covers each map of (N, C, H, W). `size` is one int or (down, across).

    Of n bins over m pixels, bin i reaches from ⌊i · m / n⌋ up to ⌈(i + 1) · m / n⌉.
    """
    x = as_float(x)
    check_images("adaptive_avg_pool2d", x.shape)
    rows, columns = per_axis("adaptive_avg_pool2d", "size", size, 2)
    *maps, height, width = x.shape
    if not height * width:
        raise ValueError(f"adaptive_avg_pool2d: the maps of {x.shape} have no pixels")
    if height % rows == width % columns == 0:
        return with_shape(x, (*maps, rows, height // rows, columns, width // columns)).mean((3, 5))
    return means_of_bins(means_of_bins(x, 2, rows), 3, columns)


class _SumOfTaps(Primitive):
    def record(self, taps: Node) -> Node:
        return unrolled(taps, ADD, TAP_AXES)

    def gradient(self, grad: Tensor, out: Tensor, taps: Tensor) -> list[Tensor]:
        return [Broadcast(taps.shape)(grad)]


@operation
def _average(x: Tensor, slides: Sequence[Slide]) -> Tensor:
    if _is_worth_separating(slides):
        return functools.reduce(_average, _across_and_down(slides), x)
    taps, tap_count = windows(x, slides), math.prod(slide.taps for slide in slides)
    totals = _SumOfTaps()(taps) if tap_count <= MOST_TAPS_UNROLLED else taps.sum(TAP_AXES, keepdims=True)
    rows, columns = (_real_tap_counts(x, slide) for slide in slides)
    totals = with_shape(totals, (*x.shape[:2], len(rows), len(columns)))
    return typed_like(totals / (as_float(rows)[:, None] * columns), x)


def _real_tap_counts(x: Tensor, slide: Slide) -> Tensor:
    """For each window along one axis, how many of its taps fall on `x`; but at least 1, to divide by."""
    if not slide.is_padded:
        return wrap(graph.constant(slide.taps, (slide.windows,), INT32, x.device))
    with unchecked():
        starts = positions((slide.windows,), x.device) * slide.stride - slide.before
        return maximum(minimum(starts + slide.taps, slide.size) - maximum(starts, 0), 1)


def _is_worth_separating(slides: Sequence[Slide]) -> bool:
    """If large windows overlap, they share their rows."""
    down, across = slides
    return down.taps * across.taps > MOST_TAPS_UNROLLED and across.taps > 1 and down.taps > down.stride


def _across_and_down(slides: Sequence[Slide]) -> list[list[Slide]]:
    """Two pools that do the work of one. In this order, a tie still goes to the first tap."""
    down, across = slides
    rows, columns = (ONE_ROW._replace(size=size, windows=size) for size in (down.size, across.windows))
    return [[rows, across], [down, columns]]


def _pool_slides(
    op: str, x: Tensor, pool_size: Sizes, stride: Sizes | None, padding: Padding, axes: str = "HW"
) -> list[Slide]:
    if x.ndim != 2 + len(axes):
        raise ValueError(f"{op}: x must be (N, C, {', '.join(axes)}), not {x.shape}")
    return slides_for(op, x.shape[2:], pool_size, pool_size if stride is None else stride, 1, padding)


@operation
def _largest(x: Tensor, slides: Sequence[Slide]) -> Tensor:
    if _is_worth_separating(slides):
        return functools.reduce(_largest, _across_and_down(slides), x)
    return with_shape(_MaxOfTaps(slides)(x), (*x.shape[:2], *(slide.windows for slide in slides)))


@dataclass
class _MaxOfTaps(Decomposed):
    slides: Sequence[Slide]

    def decompose(self, x: Tensor) -> Tensor:
        taps = windows(x, self.slides, -math.inf)
        is_short = math.prod(slide.taps for slide in self.slides) <= MOST_TAPS_UNROLLED
        maxima = wrap(unrolled(node_of(taps), _LARGER, TAP_AXES)) if is_short else taps.max(TAP_AXES, True)
        if any(slide.is_padded for slide in self.slides):
            return where(real_taps(x, self.slides).max((0, 1), keepdims=True), maxima, 0.0)
        return maxima

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [unpooled(grad, out, x, self.slides)]
