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
from litenn.ops.conv.unpooling import MOST_TAPS_UNROLLED, real_taps, tap_axes, unpooled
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
def max_pool3d(
    x: TensorLike, pool_size: Sizes = 2, stride: Sizes | None = None, padding: Padding = "valid"
) -> Tensor:
    """The largest element of each window of (N, C, D, H, W). In a tie, the first gets the gradient.

    `pool_size` and `stride` are one int or three; by default, windows lie side by side. `padding` is as in
    `conv3d`.
    """
    x = as_float(x)
    return _largest(x, _pool_slides("max_pool3d", x, pool_size, stride, padding, "DHW"))


@operation
def avg_pool3d(
    x: TensorLike, pool_size: Sizes = 2, stride: Sizes | None = None, padding: Padding = "valid"
) -> Tensor:
    """The mean of each window of (N, C, D, H, W). Padding does not count.

    `pool_size` and `stride` are one int or three; by default, windows lie side by side. `padding` is as in
    `conv3d`.
    """
    x = as_float(x)
    return _average(x, _pool_slides("avg_pool3d", x, pool_size, stride, padding, "DHW"))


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


@dataclass
class _SumOfTaps(Primitive):
    axes: Sequence[int]

    def record(self, taps: Node) -> Node:
        return unrolled(taps, ADD, self.axes)

    def gradient(self, grad: Tensor, out: Tensor, taps: Tensor) -> list[Tensor]:
        return [Broadcast(taps.shape)(grad)]


@operation
def _average(x: Tensor, slides: Sequence[Slide]) -> Tensor:
    if pools := _separated(slides):
        return functools.reduce(_average, pools, x)
    taps, axes = windows(x, slides), tap_axes(slides)
    is_short = math.prod(slide.taps for slide in slides) <= MOST_TAPS_UNROLLED
    totals = _SumOfTaps(axes)(taps) if is_short else taps.sum(axes, keepdims=True)
    totals = with_shape(totals, (*x.shape[:2], *(slide.windows for slide in slides)))
    counts = [as_float(_real_tap_counts(x, slide)) for slide in slides]
    return typed_like(totals / functools.reduce(lambda outer, inner: outer[..., None] * inner, counts), x)


def _real_tap_counts(x: Tensor, slide: Slide) -> Tensor:
    """For each window along one axis, how many of its taps fall on `x`; but at least 1, to divide by."""
    if not slide.is_padded:
        return wrap(graph.constant(slide.taps, (slide.windows,), INT32, x.device))
    with unchecked():
        starts = positions((slide.windows,), x.device) * slide.stride - slide.before
        return maximum(minimum(starts + slide.taps, slide.size) - maximum(starts, 0), 1)


def _separated(slides: Sequence[Slide]) -> list[list[Slide]]:
    """Two pools that do the work of one, or none. They pay if large windows overlap, and so share their rows.

    The inner axes go first, so that a tie still goes to the first tap.
    """
    cut = next((axis + 1 for axis, slide in enumerate(slides) if slide.taps > slide.stride), len(slides))
    outer, inner = slides[:cut], slides[cut:]
    if math.prod(x.taps for x in slides) <= MOST_TAPS_UNROLLED or all(x.taps == 1 for x in inner):
        return []

    def kept(size: int) -> Slide:
        return ONE_ROW._replace(size=size, windows=size)

    return [[*(kept(x.size) for x in outer), *inner], [*outer, *(kept(x.windows) for x in inner)]]


def _pool_slides(
    op: str, x: Tensor, pool_size: Sizes, stride: Sizes | None, padding: Padding, axes: str = "HW"
) -> list[Slide]:
    if x.ndim != 2 + len(axes):
        raise ValueError(f"{op}: x must be (N, C, {', '.join(axes)}), not {x.shape}")
    return slides_for(op, x.shape[2:], pool_size, pool_size if stride is None else stride, 1, padding)


@operation
def _largest(x: Tensor, slides: Sequence[Slide]) -> Tensor:
    if pools := _separated(slides):
        return functools.reduce(_largest, pools, x)
    return with_shape(_MaxOfTaps(slides)(x), (*x.shape[:2], *(slide.windows for slide in slides)))


@dataclass
class _MaxOfTaps(Decomposed):
    slides: Sequence[Slide]

    def decompose(self, x: Tensor) -> Tensor:
        taps, axes = windows(x, self.slides, -math.inf), tap_axes(self.slides)
        is_short = math.prod(slide.taps for slide in self.slides) <= MOST_TAPS_UNROLLED
        maxima = wrap(unrolled(node_of(taps), _LARGER, axes)) if is_short else taps.max(axes, True)
        if any(slide.is_padded for slide in self.slides):
            return where(real_taps(x, self.slides).max(range(len(axes)), keepdims=True), maxima, 0.0)
        return maxima

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [unpooled(grad, out, x, self.slides)]
