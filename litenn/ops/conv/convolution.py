"""Convolution and its two gradients. Each one's gradients are the others.

All three are contractions, unless they are depthwise.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from litenn.compiler import graph
from litenn.compiler.codegen.loops import ceil_div
from litenn.compiler.graph import Node
from litenn.core.operation import derive, interceptable, operation
from litenn.core.tensor import Tensor, TensorLike, device_of, node_of
from litenn.ops.arguments import as_int
from litenn.ops.conv import depthwise
from litenn.ops.conv.windows import (
    Padding,
    Sizes,
    Slide,
    slides_for,
    strided_windows,
    transposed_slides,
    window_view,
)
from litenn.ops.elementwise.formula import as_float
from litenn.ops.matrix.contraction import contracted
from litenn.ops.shape.slicing import embedded, sliced
from litenn.ops.shape.views import with_shape


class Geometry(NamedTuple):
    slides: Sequence[Slide]
    groups: int

    # In the contractions, n is the image, g the group, and c and o are its input and output channels.
    @property
    def taps(self) -> str:
        return "jik"[: len(self.slides)]

    @property
    def pixels(self) -> str:
        return "yxz"[: len(self.slides)]

    def grouped(self, x: Tensor, axis: int) -> Node:
        """`x` with the channels on `axis` split into (group, channel)."""
        shape = (*x.shape[:axis], self.groups, x.shape[axis] // self.groups, *x.shape[axis + 1 :])
        return graph.reshaped(node_of(x), shape)

    def is_depthwise(self, x: Tensor, *channels: int) -> bool:
        """Whether the kernels for one channel in each group should do the work on `x`."""
        return {x.shape[1], *channels} == {self.groups} and depthwise.suits(node_of(x), self.slides)


@operation
def conv2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    padding: Padding = "same",
    groups: int = 1,
) -> Tensor:
    """Slide `weight` (O, C/groups, KH, KW) over `x` (N, C, H, W). As in PyTorch, it is not flipped."""
    return _convolution("conv2d", 2, x, weight, bias, stride, dilation, padding, groups)


@operation
def conv1d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    padding: Padding = "same",
    groups: int = 1,
) -> Tensor:
    """Slide `weight` (O, C/groups, K) over `x` (N, C, L)."""
    return _convolution("conv1d", 1, x, weight, bias, stride, dilation, padding, groups)


@operation
def depthwise_conv2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    padding: Padding = "same",
) -> Tensor:
    """Slide a filter of its own, from `weight` (C, 1, KH, KW), over each channel of `x` (N, C, H, W)."""
    op = "depthwise_conv2d"
    x, weight = _operands(op, 2, x, weight, bias)
    if weight.shape[:2] != (x.shape[1], 1):
        raise ValueError(f"{op}: x {x.shape} needs a weight ({x.shape[1]}, 1, KH, KW), not {weight.shape}")
    return _convolution(op, 2, x, weight, bias, stride, dilation, padding, x.shape[1])


@operation
def conv_transpose2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 2,
    dilation: Sizes = 1,
    padding: Padding = "same",
    groups: int = 1,
    output_padding: Sizes = 0,
) -> Tensor:
    """The adjoint of `conv2d`, with `weight` (C, O/groups, KH, KW). "same" gives size · stride elements."""
    return _transposed(
        "conv_transpose2d", 2, x, weight, bias, stride, dilation, padding, groups, output_padding
    )


@operation
def conv_transpose1d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 2,
    dilation: Sizes = 1,
    padding: Padding = "same",
    groups: int = 1,
    output_padding: Sizes = 0,
) -> Tensor:
    """The adjoint of `conv1d`, with `weight` (C, O/groups, K). "same" gives size · stride elements."""
    return _transposed(
        "conv_transpose1d", 1, x, weight, bias, stride, dilation, padding, groups, output_padding
    )


def _operands(op: str, rank: int, x: TensorLike, weight: TensorLike, bias: object) -> tuple[Tensor, Tensor]:
    device = device_of(x, weight, bias)
    x, weight = as_float(x, device), as_float(weight, device)
    if x.ndim != rank + 2 or weight.ndim != rank + 2:
        raise ValueError(
            f"{op}: x (N, C, ...) and its weight need {rank + 2} axes each, "
            f"but their shapes are {x.shape} and {weight.shape}"
        )
    return x, weight


def _transposed(
    op: str,
    rank: int,
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None,
    stride: Sizes,
    dilation: Sizes,
    padding: Padding,
    groups: int,
    output_padding: Sizes,
) -> Tensor:
    (x, weight), groups = _operands(op, rank, x, weight, bias), as_int(op, "groups", groups, least=1)
    if x.shape[1] != len(weight) or len(weight) % groups:
        raise ValueError(
            f"{op}: x {x.shape} has {x.shape[1]} channels on axis 1, but the weight {weight.shape} takes "
            f"{len(weight)}, and groups={groups} must divide them"
        )
    slides = transposed_slides(op, x.shape[2:], weight.shape[2:], stride, dilation, padding, output_padding)
    return add_channel_bias(op, input_gradient(x, weight, Geometry(slides, groups)), bias)


def _convolution(
    op: str,
    rank: int,
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None,
    stride: Sizes,
    dilation: Sizes,
    padding: Padding,
    groups: int,
) -> Tensor:
    (x, weight), groups = _operands(op, rank, x, weight, bias), as_int(op, "groups", groups, least=1)
    if x.shape[1] != weight.shape[1] * groups or weight.shape[0] % groups:
        raise ValueError(
            f"{op}: x {x.shape} has {x.shape[1]} channels on axis 1, but with groups={groups} the weight "
            f"{weight.shape} takes {weight.shape[1] * groups}, and groups must divide its first size"
        )
    geometry = Geometry(slides_for(op, x.shape[2:], weight.shape[2:], stride, dilation, padding), groups)
    return add_channel_bias(op, convolve(x, weight, geometry), bias)


def add_channel_bias(op: str, x: Tensor, bias: TensorLike | None) -> Tensor:
    if bias is None:
        return x
    bias = as_float(bias, x.device)
    if bias.shape != x.shape[1:2]:
        raise ValueError(f"{op}: the bias must have the shape {x.shape[1:2]}, not {bias.shape}")
    return x + with_shape(bias, (*bias.shape, *[1] * (x.ndim - 2)))


@interceptable
def convolve(x: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    taps, pixels = geometry.taps, geometry.pixels
    if geometry.is_depthwise(x, len(weight)) and not _is_short(geometry):
        result = depthwise.filtered(node_of(x), node_of(weight), geometry.slides, "depthwise_conv")
    else:
        patches = window_view(geometry.grouped(x, 1), geometry.slides)
        equation = f"ngc{taps}{pixels},goc{taps}->ngo{pixels}"
        result = contracted(patches, geometry.grouped(weight, 0), equation, "conv")
    return derive(
        graph.reshaped(result, (len(x), len(weight), *result.shape[3:])),
        [x, weight],
        lambda grad, out, x, weight: [
            input_gradient(grad, weight, geometry),
            weight_gradient(x, grad, geometry),
        ],
    )


def weight_gradient(x: Tensor, dy: Tensor, geometry: Geometry) -> Tensor:
    taps, pixels = geometry.taps, geometry.pixels
    if geometry.is_depthwise(x, dy.shape[1]):
        result = depthwise.correlated(node_of(x), node_of(dy), geometry.slides, "depthwise_weight_gradient")
    else:
        patches = window_view(geometry.grouped(x, 1), geometry.slides)
        equation = f"ngo{pixels},ngc{taps}{pixels}->goc{taps}"
        result = contracted(geometry.grouped(dy, 1), patches, equation, "conv_weight_gradient")
    return derive(
        graph.reshaped(result, (dy.shape[1], *result.shape[-1 - len(taps) :])),
        [x, dy],
        lambda grad, out, x, dy: [input_gradient(dy, grad, geometry), convolve(x, grad, geometry)],
    )


@interceptable
def input_gradient(dy: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """A convolution of `dy` with the flipped weight.

    With a stride s, pixels q·s + r with the same *phase* r are reached by the same taps, those at t·s + r.
    So each phase is a convolution of stride 1 over q, and no multiplication is spent on the gaps.
    """
    axes = [_Phases.of(slide) for slide in geometry.slides]
    taps, pixels, phases = geometry.taps, geometry.pixels, "rst"[: len(axes)]

    dy_node = geometry.grouped(dy, 1)
    leading = dy_node.shape[:3]
    places = [*map(range, leading), *(axis.places for axis in axes)]
    padded = embedded(dy_node, places, (*leading, *(axis.slide.span for axis in axes)))

    kernel = geometry.grouped(weight, 0)
    channels = kernel.shape[:3]
    kernel = embedded(
        kernel, [*map(range, kernel.shape)], (*channels, *(a.slide.taps * a.period for a in axes))
    )
    kernel = graph.reshaped(kernel, (*channels, *(size for a in axes for size in (a.slide.taps, a.period))))
    flipped = [each for a in axes for each in (range(a.slide.taps)[::-1], range(a.period))]
    kernel = sliced(kernel, [*map(range, channels), *flipped])

    images = (len(dy), geometry.groups * channels[2])
    is_strided = any(axis.period > 1 for axis in axes)
    if geometry.is_depthwise(dy, images[1]) and (is_strided or not _is_short(geometry)):
        result = _depthwise_phases(padded, kernel, axes)
    else:
        patches = strided_windows(padded, [axis.slide for axis in axes])
        equation = f"ngo{taps}{pixels},goc{_interleaved(taps, phases)}->ngc{_interleaved(pixels, phases)}"
        result = contracted(patches, kernel, equation, "conv_input_gradient")
    result = graph.reshaped(result, (*images, *(axis.slide.windows * axis.period for axis in axes)))
    return derive(
        sliced(result, [*map(range, images), *(axis.wanted for axis in axes)]),
        [dy, weight],
        lambda grad, out, dy, weight: [convolve(grad, weight, geometry), weight_gradient(grad, dy, geometry)],
    )


class _Phases(NamedTuple):
    """The input gradient along one axis."""

    period: int  # how many phases there are
    slide: Slide  # of the convolution over the padded `dy`
    places: range  # of `dy` in its padding
    wanted: range  # the pixels of the result that belong to the input

    @staticmethod
    def of(forward: Slide) -> "_Phases":
        # Dilated taps fall into no regular phases. Then `dy` is spread out with zeros instead.
        period, spread = (forward.stride, 1) if forward.dilation == 1 else (1, forward.stride)
        taps = ceil_div(forward.taps, period)
        first, skipped = divmod(forward.before, period)
        slide = Slide(forward.windows, taps, 1, forward.dilation, 0, ceil_div(skipped + forward.size, period))
        start = (taps - 1) * forward.dilation - first
        places = range(start, start + forward.windows * spread, spread)
        return _Phases(period, slide, places, range(skipped, skipped + forward.size))


def _is_short(geometry: Geometry) -> bool:
    """A depthwise sum of few taps becomes element-wise ops, which fuse with their padding and neighbours."""
    return math.prod(slide.taps for slide in geometry.slides) <= 9


def _depthwise_phases(padded: Node, kernel: Node, axes: Sequence[_Phases]) -> Node:
    """Each phase is one more filter of its channel. The result is (N, C, pixel, phase, pixel, phase)."""
    (images, channels), rank = padded.shape[:2], len(axes)
    slides, periods = [a.slide._replace(size=a.slide.span) for a in axes], [a.period for a in axes]
    by_phase = graph.permuted(kernel, [0, 1, 2, *range(4, 3 + 2 * rank, 2), *range(3, 3 + 2 * rank, 2)])
    filters = graph.reshaped(by_phase, (channels, math.prod(periods), *(slide.taps for slide in slides)))
    result = depthwise.filtered(padded, filters, slides, "depthwise_input_gradient")
    result = graph.reshaped(result, (images, channels, *periods, *result.shape[3:]))
    return graph.permuted(result, [0, 1, *(2 + axis + shift for axis in range(rank) for shift in (rank, 0))])


def _interleaved(first: str, second: str) -> str:
    return "".join(a + b for a, b in zip(first, second))
