"""Bias, activation and gain in one kernel each way, as in StyleGAN2 (Karras et al. 2020)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from litenn.core.operation import operation
from litenn.core.primitive import Decomposed
from litenn.core.tensor import Tensor, TensorLike, device_of
from litenn.ops.arguments import as_axis, check_choice
from litenn.ops.elementwise import activations
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import as_float
from litenn.ops.elementwise.unary import expm1, square, tanh
from litenn.ops.shape.views import with_shape

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


class _Activation(NamedTuple):
    function: Callable[[Tensor], Tensor]
    # The derivative in terms of the result. It is written with ops, so it is exact to any order.
    slope: Callable[[Tensor], Tensor] | None
    gain: float = 1.0


def _leaky_relu(alpha: float) -> _Activation:
    return _Activation(
        lambda x: activations.leaky_relu(x, alpha),
        (lambda y: where(y > 0, 1.0, alpha)) if alpha >= 0 else None,
        math.sqrt(2),
    )


_ACTIVATIONS = {
    "linear": _Activation(lambda x: x, None),
    "relu": _Activation(activations.relu, lambda y: where(y <= 0, 0.0, 1.0), math.sqrt(2)),
    "lrelu": _leaky_relu(0.2),
    "tanh": _Activation(tanh, lambda y: 1 - square(y)),
    "sigmoid": _Activation(activations.sigmoid, lambda y: y * (1 - y)),
    "elu": _Activation(activations.elu, lambda y: where(y > 0, 1.0, y + 1)),
    "selu": _Activation(activations.selu, lambda y: where(y > 0, _SELU_SCALE, y + _SELU_SCALE * _SELU_ALPHA)),
    "softplus": _Activation(activations.softplus, lambda y: -expm1(-y)),
    "swish": _Activation(activations.swish, None, math.sqrt(2)),  # two inputs can give the same result
}


@operation
def fused_bias_act(
    x: TensorLike,
    b: TensorLike | None = None,
    axis: int = 1,
    act: str = "linear",
    alpha: float | None = None,
    gain: float | None = None,
    impl: str = "fused",
) -> Tensor:
    """gain · act(x + b), with `b` along `axis`. `alpha` is the slope of "lrelu" below 0, by default 0.2.

    `gain` defaults to √2 for "relu", "lrelu" and "swish", and otherwise to 1. The "fused" backward pass reads
    the result and not `x`, so under `jit` a convolution before it never stores `x`. "ref" is the plain ops.
    `impl` chooses between those two.
    """
    check_choice("fused_bias_act", "act", act, _ACTIVATIONS)
    check_choice("fused_bias_act", "impl", impl, ("fused", "ref"))
    if alpha is not None and act != "lrelu":
        raise ValueError(f"fused_bias_act: alpha is the slope of 'lrelu', and {act!r} has none")
    function, slope, usual_gain = _ACTIVATIONS[act] if alpha is None else _leaky_relu(float(alpha))
    scale = usual_gain if gain is None else float(gain)
    x = as_float(x, device_of(x, b))
    if b is not None:
        x = x + _along_axis(as_float(b, x.device), x, as_axis("fused_bias_act", axis, x.shape))
    if impl == "ref" or slope is None or scale == 0:
        return function(x) * scale
    return _Activate(function, slope, scale)(x)


@dataclass
class _Activate(Decomposed):
    function: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor | float]  # from the function's result
    scale: float

    def decompose(self, x: Tensor) -> Tensor:
        return self.function(x) * self.scale

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [grad * (self.scale * self.slope(out * (1 / self.scale)))]


def _along_axis(b: Tensor, x: Tensor, axis: int) -> Tensor:
    if b.shape != (x.shape[axis],):
        raise ValueError(
            f"fused_bias_act: along axis {axis} of {x.shape}, b must be ({x.shape[axis]},), not {b.shape}"
        )
    return with_shape(b, (len(b), *[1] * (x.ndim - axis - 1)))
