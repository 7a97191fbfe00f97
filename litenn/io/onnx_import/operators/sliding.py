"""Convolutions and pools, over one to three axes."""

import math
from collections.abc import Sequence
from typing import Literal

from litenn.core.tensor import Tensor
from litenn.graph import FLOAT32, Shape, Span, ceil_div
from litenn.io.onnx_import.registry import Flag, Ints, operator
from litenn.ops.checks import checked_total
from litenn.ops.conv import convolution
from litenn.ops.conv.pooling import max_pool2d
from litenn.ops.conv.windows import Slide, fold, slides_for, windows
from litenn.ops.elementwise.unary import abs
from litenn.ops.index.lookups import take_along_axis
from litenn.ops.shape.arranging import pad
from litenn.ops.shape.creation import positions
from litenn.ops.shape.slicing import take_spans
from litenn.ops.shape.views import with_shape

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]


class _Window:
    """The attributes that these operators share, with their defaults filled in for an input's `sizes`."""

    def __init__(
        self,
        sizes: Shape,
        taps: Sequence[int],
        strides: Ints | None,
        dilations: Ints | None,
        pads: Ints | None,
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
    ) -> None:
        rank = len(sizes)
        self.sizes, self.taps = sizes, list(taps)
        self.strides, self.dilations = strides or [1] * rank, dilations or [1] * rank
        self.reaches = [(count - 1) * step + 1 for count, step in zip(taps, self.dilations)]
        self.pads = list(zip(pads, pads[rank:])) if pads and auto_pad == "NOTSET" else [(0, 0)] * rank
        if auto_pad.startswith("SAME"):
            self.pads = [
                _halves(max((ceil_div(size, stride) - 1) * stride + reach - size, 0), auto_pad)
                for size, stride, reach in zip(sizes, self.strides, self.reaches)
            ]
        self.padding = list(self.pads)  # with the room that a last, partial window needs
        if ceil_mode and auto_pad == "NOTSET":
            for axis, (before, after) in enumerate(self.pads):
                stride, reach, end = self.strides[axis], self.reaches[axis], before + sizes[axis]
                last = ceil_div(end + after - reach, stride) * stride
                last -= stride * (last >= end)  # no window starts in the padding
                self.padding[axis] = before, max(last + reach - end, 0)

    @property
    def slides(self) -> list[Slide]:
        return slides_for("the window", self.sizes, self.taps, self.strides, self.dilations, self.padding)

    @property
    def tap_axes(self) -> range:
        """Of `windows(x, slides)`, counted from the end."""
        return range(-2 * len(self.sizes), -len(self.sizes))


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


def _taps(weight: Tensor, kernel_shape: Ints | None) -> Shape:
    if not 3 <= weight.ndim <= 5 or (kernel_shape and tuple(kernel_shape) != weight.shape[2:]):
        raise ValueError(
            f"the weight {weight.shape} must end in the 1 to 3 sizes of kernel_shape {kernel_shape}"
        )
    return weight.shape[2:]


@operator("Conv")
def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = _Window(x.shape[2:], _taps(weight, kernel_shape), strides, dilations, pads, auto_pad)
    op = (convolution.conv1d, convolution.conv2d, convolution.conv3d)[weight.ndim - 3]
    return op(x, weight, bias, window.strides, window.dilations, window.padding, group)


@operator("ConvTranspose")
def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    """The whole result, cropped by `pads` or to `output_shape`. A negative crop adds zeros."""
    counts = x.shape[2:]
    window = _Window(counts, _taps(weight, kernel_shape), strides, dilations, pads)
    ops = convolution.conv_transpose1d, convolution.conv_transpose2d, convolution.conv_transpose3d
    whole = ops[weight.ndim - 3](x, weight, None, window.strides, window.dilations, "valid", group)
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [count * stride for count, stride in zip(counts, window.strides)]
    widths, kept = [(0, 0), (0, 0)], [Span(size) for size in whole.shape[:2]]
    for axis, (size, extra) in enumerate(zip(whole.shape[2:], output_padding or [0] * len(counts))):
        before, after = window.pads[axis]
        if output_shape:
            total = size + extra - output_shape[axis - len(counts)]
            before, after = _halves(total, auto_pad) if total >= 0 else (0, total)
        widths.append((0, max(extra - after, 0)))
        kept.append(Span(before, size + extra - after))
    return convolution.add_channel_bias("ConvTranspose", take_spans(pad(whole, widths), kept), bias)


@operator("MaxPool", outputs=2)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: Flag = 0,
    strides: Ints | None = None,
    output_count: int,
) -> tuple[Tensor, ...]:
    window = _Window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if x.ndim == 4 and output_count == 1 and window.dilations == [1, 1]:
        return (max_pool2d(x, window.taps, window.strides, window.padding).astype(x.dtype),)

    def taps_of(values: Tensor, fill: float) -> Tensor:
        """(N, C, taps, *windows)"""
        taps = windows(values, window.slides, fill)
        return with_shape(taps, (*x.shape[:2], math.prod(window.taps), *taps.shape[x.ndim :]))

    taps = taps_of(x.astype(FLOAT32), -math.inf)
    first = taps.argmax(2, keepdims=True)
    maxima = take_along_axis(taps, first, 2).squeeze(2).astype(x.dtype)
    if output_count == 1:
        return (maxima,)
    order = (0, 1, *reversed(range(2, x.ndim))) if storage_order else range(x.ndim)
    places = positions(tuple(x.shape[axis] for axis in order), x.device).transpose(order)
    return maxima, take_along_axis(taps_of(places, -1), first, 2).squeeze(2)


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = _Window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if count_include_pad:  # `pads` then count as elements, but the room for a partial window never does
        counted = [
            slide._replace(size=slide.size + sum(pair), before=0)
            for slide, pair in zip(window.slides, window.pads)
        ]
    else:
        counted = window.slides
    ones = positions(tuple(slide.size for slide in counted), x.device) >= 0
    return windows(x, window.slides).sum(window.tap_axes) / windows(ones, counted).sum(window.tap_axes)


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Ints | None = None,
    p: int = 2,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = _Window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return windows(abs(x) ** p, window.slides).sum(window.tap_axes) ** (1 / p)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(range(2, x.ndim), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(range(2, x.ndim), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return (abs(x) ** p).sum(range(2, x.ndim), keepdims=True) ** (1 / p)


@operator("Col2Im")
def columns_to_image(
    columns: Tensor,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    slides = _Window(tuple(image_shape), block_shape, strides, dilations, pads).slides
    channels = columns.shape[1] // math.prod(block_shape)
    taps = columns.reshape(len(columns), channels, *block_shape, *(slide.windows for slide in slides))
    return checked_total("Col2Im", lambda taps: fold(taps, slides), taps)
