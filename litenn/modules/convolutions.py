"""Convolution layers."""

from litenn.core.tensor import Initializer, Tensor, TensorLike
from litenn.modules.initializers import GlorotUniform
from litenn.modules.module import Module
from litenn.ops.arguments import as_int, per_axis
from litenn.ops.convolution import conv2d
from litenn.ops.windows import Padding, Sizes, padding_per_axis


class Conv2D(Module):
    """`nn.conv2d` with a `weight` of shape (out_ch, in_ch / groups, KH, KW), and a `bias`."""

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
        name = type(self).__name__
        self.stride, self.dilation = (
            per_axis(name, "stride", stride, 2),
            per_axis(name, "dilation", dilation, 2),
        )
        padding_per_axis(name, padding, 2)
        self.padding, self.groups = padding, as_int(name, "groups", groups, least=1)
        if as_int(name, "in_ch", in_ch, least=0) % groups or as_int(name, "out_ch", out_ch, least=0) % groups:
            raise ValueError(f"{name}: groups={groups} must divide both in_ch={in_ch} and out_ch={out_ch}")
        shape = (out_ch, in_ch // groups, *per_axis(name, "kernel_size", kernel_size, 2))
        self.weight = Tensor(shape, weight_init or GlorotUniform(), requires_grad=True)
        self.bias = Tensor((out_ch,), bias_init, requires_grad=True) if use_bias else None

    def forward(self, x: TensorLike) -> Tensor:
        return conv2d(x, self.weight, self.bias, self.stride, self.dilation, self.padding, self.groups)
