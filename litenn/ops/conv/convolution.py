"""Convolutions, plain and transposed, along one to three axes."""

from litenn.core.operation import named, operation, takes_images
from litenn.core.tensor import Tensor, TensorLike, device_of
from litenn.ops.arguments import as_int
from litenn.ops.conv.primitives import Convolve, InputGradient
from litenn.ops.conv.windows import (
    Padding,
    Sizes,
    slides_for,
    transposed_slides,
)
from litenn.ops.elementwise.formula import as_float, typed_like
from litenn.ops.shape.views import with_shape


@operation
@takes_images
def conv2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    padding: Padding = "same",
    groups: int = 1,
) -> Tensor:
    """Slide `weight` (O, C/groups, KH, KW) over `x` (N, C, H, W). As in PyTorch, it is not flipped.

    `bias` is (O,). `stride` is the step between windows and `dilation` that between taps: one int, or one for
    each axis. `padding` is "same", which gives ceil(size / stride) outputs, "valid", an int, or an int or a
    (before, after) pair for each axis. Each of `groups` runs of channels is convolved by itself.

    >>> nn.conv2d(nn.ones((1, 3, 8, 8)), nn.ones((4, 3, 3, 3)), padding="valid").shape
    (1, 4, 6, 6)
    """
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
    """Slide `weight` (O, C/groups, K) over `x` (N, C, L).

    `bias`, `stride`, `dilation`, `padding` and `groups` are as in `conv2d`.
    """
    return _convolution("conv1d", 1, x, weight, bias, stride, dilation, padding, groups)


@operation
def conv3d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    padding: Padding = "same",
    groups: int = 1,
) -> Tensor:
    """Slide `weight` (O, C/groups, KD, KH, KW) over `x` (N, C, D, H, W).

    `bias`, `stride`, `dilation`, `padding` and `groups` are as in `conv2d`.
    """
    return _convolution("conv3d", 3, x, weight, bias, stride, dilation, padding, groups)


@operation
def depthwise_conv2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    padding: Padding = "same",
) -> Tensor:
    """Slide a filter of its own, from `weight` (C, 1, KH, KW), over each channel of `x` (N, C, H, W).

    `bias`, `stride`, `dilation` and `padding` are as in `conv2d`.
    """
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
    """The adjoint of `conv2d`, with `weight` (C, O/groups, KH, KW). "same" gives size · stride elements.

    `bias` is (O,). `stride`, `dilation` and `padding` are those of the convolution that it undoes.
    `output_padding` adds elements at the end, where a stride left the size ambiguous.
    """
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
    """The adjoint of `conv1d`, with `weight` (C, O/groups, K). "same" gives size · stride elements.

    `bias` is (O,). `stride`, `dilation` and `padding` are those of the convolution that it undoes.
    `output_padding` adds elements at the end, where a stride left the size ambiguous.
    """
    return _transposed(
        "conv_transpose1d", 1, x, weight, bias, stride, dilation, padding, groups, output_padding
    )


@operation
def conv_transpose3d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 2,
    dilation: Sizes = 1,
    padding: Padding = "same",
    groups: int = 1,
    output_padding: Sizes = 0,
) -> Tensor:
    """The adjoint of `conv3d`, with `weight` (C, O/groups, KD, KH, KW). "same" gives size · stride elements.

    `bias` is (O,). `stride`, `dilation` and `padding` are those of the convolution that it undoes.
    `output_padding` adds elements at the end, where a stride left the size ambiguous.
    """
    return _transposed(
        "conv_transpose3d", 3, x, weight, bias, stride, dilation, padding, groups, output_padding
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
    return add_channel_bias(op, InputGradient(tuple(slides), groups)(x, weight), bias)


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
    slides = slides_for(op, x.shape[2:], weight.shape[2:], stride, dilation, padding)
    return add_channel_bias(op, Convolve(tuple(slides), groups)(x, weight), bias)


def add_channel_bias(op: str, x: Tensor, bias: TensorLike | None) -> Tensor:
    if bias is None:
        return x
    bias = as_float(bias, x.device)
    if bias.shape != x.shape[1:2]:
        raise ValueError(f"{op}: the bias must have the shape {x.shape[1:2]}, not {bias.shape}")
    return typed_like(named(x, "product") + with_shape(bias, (*bias.shape, *[1] * (x.ndim - 2))), x)
