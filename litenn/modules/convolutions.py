"""Convolution layers."""

from litenn.core.tensor import Initializer, Tensor, TensorLike
from litenn.modules.initializers import GlorotUniform
from litenn.modules.module import Module
from litenn.ops.arguments import as_int, per_axis
from litenn.ops.conv.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from litenn.ops.conv.windows import Padding, Sizes, padding_per_axis


class _Convolution(Module):
    _rank: int
    _is_transposed = False

    def __init__(
        self,
        in_ch: int,
        out_ch: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        padding: Padding = "same",
        groups: int = 1,
        use_bias: bool = True,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
    ) -> None:
        name, rank = type(self).__name__, self._rank
        self.stride = per_axis(name, "stride", stride, rank)
        self.dilation = per_axis(name, "dilation", dilation, rank)
        padding_per_axis(name, padding, rank)
        self.padding, self.groups = padding, as_int(name, "groups", groups, least=1)
        if as_int(name, "in_ch", in_ch, least=0) % groups or as_int(name, "out_ch", out_ch, least=0) % groups:
            raise ValueError(f"{name}: groups={groups} must divide both in_ch={in_ch} and out_ch={out_ch}")
        channels = (in_ch, out_ch // groups) if self._is_transposed else (out_ch, in_ch // groups)
        shape = (*channels, *per_axis(name, "kernel_size", kernel_size, rank))
        self.weight = Tensor(shape, weight_init or GlorotUniform(), requires_grad=True)
        self.bias = Tensor((out_ch,), bias_init, requires_grad=True) if use_bias else None

    def forward(self, x: TensorLike) -> Tensor:
        op = (conv1d, conv2d, conv3d)[self._rank - 1]
        return op(x, self.weight, self.bias, self.stride, self.dilation, self.padding, self.groups)


class _TransposedConvolution(_Convolution):
    _is_transposed = True

    def __init__(
        self,
        in_ch: int,
        out_ch: int,
        kernel_size: Sizes,
        stride: Sizes = 2,
        dilation: Sizes = 1,
        padding: Padding = "same",
        groups: int = 1,
        use_bias: bool = True,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        output_padding: Sizes = 0,
    ) -> None:
        super().__init__(
            in_ch, out_ch, kernel_size, stride, dilation, padding, groups, use_bias, weight_init, bias_init
        )
        self.output_padding = per_axis(type(self).__name__, "output_padding", output_padding, self._rank, 0)

    def forward(self, x: TensorLike) -> Tensor:
        op = (conv_transpose1d, conv_transpose2d, conv_transpose3d)[self._rank - 1]
        options = (self.stride, self.dilation, self.padding, self.groups, self.output_padding)
        return op(x, self.weight, self.bias, *options)


class Conv1D(_Convolution):
    """`nn.conv1d` with a `weight` of shape (out_ch, in_ch / groups, K), and a `bias`.

    `kernel_size` is one int, or one for each axis. `stride`, `dilation`, `padding` and `groups` are as in
    `nn.conv1d`. `weight_init` and `bias_init` are initializers, by default Glorot's and zeros. Without
    `use_bias`, `bias` is None.
    """

    _rank = 1


class Conv2D(_Convolution):
    """`nn.conv2d` with a `weight` of shape (out_ch, in_ch / groups, KH, KW), and a `bias`.

    `kernel_size` is one int, or one for each axis. `stride`, `dilation`, `padding` and `groups` are as in
    `nn.conv2d`. `weight_init` and `bias_init` are initializers, by default Glorot's and zeros. Without
    `use_bias`, `bias` is None.

    >>> nn.Conv2D(3, 16, kernel_size=3, stride=2)(nn.ones((1, 3, 8, 8))).shape
    (1, 16, 4, 4)
    """

    _rank = 2


class Conv3D(_Convolution):
    """`nn.conv3d` with a `weight` of shape (out_ch, in_ch / groups, KD, KH, KW), and a `bias`.

    `kernel_size` is one int, or one for each axis. `stride`, `dilation`, `padding` and `groups` are as in
    `nn.conv3d`. `weight_init` and `bias_init` are initializers, by default Glorot's and zeros. Without
    `use_bias`, `bias` is None.
    """

    _rank = 3


class ConvTranspose1D(_TransposedConvolution):
    """`nn.conv_transpose1d` with a `weight` of shape (in_ch, out_ch / groups, K), and a `bias`.

    `kernel_size` is one int, or one for each axis. `stride`, `dilation`, `padding` and `output_padding` are
    as in `nn.conv_transpose1d`. `weight_init` and `bias_init` are initializers, by default Glorot's and
    zeros. Without `use_bias`, `bias` is None.
    """

    _rank = 1


class ConvTranspose2D(_TransposedConvolution):
    """`nn.conv_transpose2d` with a `weight` of shape (in_ch, out_ch / groups, KH, KW), and a `bias`.

    `kernel_size` is one int, or one for each axis. `stride`, `dilation`, `padding` and `output_padding` are
    as in `nn.conv_transpose2d`. `weight_init` and `bias_init` are initializers, by default Glorot's and
    zeros. Without `use_bias`, `bias` is None.
    """

    _rank = 2


class ConvTranspose3D(_TransposedConvolution):
    """`nn.conv_transpose3d` with a `weight` of shape (in_ch, out_ch / groups, KD, KH, KW), and a `bias`.

    `kernel_size` is one int, or one for each axis. `stride`, `dilation`, `padding` and `output_padding` are
    as in `nn.conv_transpose3d`. `weight_init` and `bias_init` are initializers, by default Glorot's and
    zeros. Without `use_bias`, `bias` is None.
    """

    _rank = 3


class DepthwiseConv2D(Conv2D):
    """`nn.depthwise_conv2d` with a `weight` of shape (in_ch, 1, KH, KW), and a `bias`.

    `kernel_size` is one int, or one for each axis. `stride`, `dilation` and `padding` are as in `nn.conv2d`.
    `weight_init` and `bias_init` are initializers, by default Glorot's and zeros. Without `use_bias`, `bias`
    is None.
    """

    def __init__(
        self,
        in_ch: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        padding: Padding = "same",
        use_bias: bool = True,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
    ) -> None:
        groups = as_int("DepthwiseConv2D", "in_ch", in_ch, least=1)
        super().__init__(
            in_ch, in_ch, kernel_size, stride, dilation, padding, groups, use_bias, weight_init, bias_init
        )


class SeparableConv2D(Module):
    """A `depthwise` convolution with no bias, then a `pointwise` one of size 1 that mixes the channels.

    It takes `in_ch` channels to `out_ch`. `kernel_size`, `stride`, `dilation` and `padding` go to the first,
    `use_bias` and `bias_init` to the second, and `weight_init` to both.
    """

    def __init__(
        self,
        in_ch: int,
        out_ch: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        padding: Padding = "same",
        use_bias: bool = True,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
    ) -> None:
        self.depthwise = DepthwiseConv2D(in_ch, kernel_size, stride, dilation, padding, False, weight_init)
        self.pointwise = Conv2D(
            in_ch, out_ch, 1, use_bias=use_bias, weight_init=weight_init, bias_init=bias_init
        )

    def forward(self, x: TensorLike) -> Tensor:
        return self.pointwise.forward(self.depthwise(x))
