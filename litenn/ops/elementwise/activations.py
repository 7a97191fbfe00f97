"""Activation functions."""

import math
from dataclasses import dataclass

from litenn.core.operation import named, operation
from litenn.core.primitive import Decomposed
from litenn.core.tensor import Tensor, TensorLike
from litenn.graph import Flow
from litenn.ops.arguments import as_axis, check_choice
from litenn.ops.elementwise.binary import clip, where
from litenn.ops.elementwise.formula import as_float, typed_like
from litenn.ops.elementwise.unary import Unary, exp, expm1, log, unary

# Not fmax, which would hide a NaN.
relu = unary(
    "relu",
    "{0} < 0.0f ? 0.0f : {0}",
    lambda grad, out, x: where(out <= 0, 0.0, grad),
    "max(x, 0).",
    integers="{0} < 0 ? 0 : {0}",
)
sigmoid = unary(
    "sigmoid", "1.0f / (1.0f + $exp(-{0}))", lambda grad, out, x: grad * out * (1 - out), "1 / (1 + e⁻ˣ).", 10
)
swish = unary(
    "swish",
    "{0} / (1.0f + $exp(-{0}))",
    lambda grad, out, x: grad * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
    "x · sigmoid(x), also known as SiLU.",
    10,
)
softplus = unary(
    "softplus",
    "({0} > 0.0f ? {0} : 0.0f) + $log1p($exp(-fabs({0})))",
    lambda grad, out, x: grad * sigmoid(x),
    "log(1 + eˣ), without its overflow.",
    18,
    flow=Flow.WIDENING,
)
_exact_gelu = unary(
    "gelu", "{0} * $normal_cdf({0})", lambda grad, out, x: grad * _gelu_slope(x), "x · Φ(x).", 17
)
_normal_cdf = unary(
    "normal_cdf", "$normal_cdf({0})", lambda grad, out, x: grad * _normal_density(x), "Φ(x).", 16
)
_normal_density: Unary = unary(
    "normal_density",
    "0.39894228f * $exp2({0} * {0} * (-0.5f * M_LOG2E_F))",
    lambda grad, out, x: -grad * x * out,
    "The slope of Φ.",
    8,
    flow=Flow.WIDENING,
)
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


@operation
def log_sigmoid(x: TensorLike) -> Tensor:
    """The logarithm of `sigmoid`, without its underflow."""
    return -softplus(-as_float(x))


@operation
def leaky_relu(x: TensorLike, alpha: TensorLike = 0.2) -> Tensor:
    """x above 0, and alpha · x elsewhere."""
    x = as_float(x)
    return where(x > 0, x, x * alpha)


@operation
def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """x above 0, and alpha · (eˣ - 1) elsewhere."""
    x = as_float(x)
    return where(x > 0, x, alpha * expm1(where(x > 0, 0.0, x)))  # an unused eˣ = inf would spoil the gradient


@operation
def selu(x: TensorLike) -> Tensor:
    """The multiple of `elu` that keeps a mean of 0 and a variance of 1."""
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


@operation
def gelu(x: TensorLike, approximate: bool = False) -> Tensor:
    """x · Φ(x), where Φ is the standard normal distribution function.

    With `approximate`, Φ is the usual approximation by tanh.
    """
    check_choice("gelu", "approximate", approximate, (False, True))
    x = as_float(x)
    if not approximate:
        return _exact_gelu(x)
    bounded = clip(x, -20, 20)  # Φ is 0 or 1 out there, and the cube cannot overflow
    return x * sigmoid(math.sqrt(8 / math.pi) * (bounded + 0.044715 * bounded**3))  # (1 + tanh u)/2 = σ(2u)


def _gelu_slope(x: Tensor) -> Tensor:
    return named(named(_normal_cdf(x), "cdf") + x * named(_normal_density(x), "density"), "slope")


@operation
def softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """eˣ, scaled to add up to 1 along `axis`.

    >>> nn.softmax([[0.0, 0.0]])
    tensor([[0.5, 0.5]], dtype=float32)
    """
    x = as_float(x)
    return Softmax(as_axis("softmax", axis, x.shape))(x)


@dataclass
class Softmax(Decomposed):
    axis: int

    def decompose(self, x: Tensor) -> Tensor:
        powers = named(exp(below_max(x, self.axis)), "power")
        return powers / named(powers.sum(self.axis, keepdims=True), "total")

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [out * (grad - named((grad * out).sum(self.axis, keepdims=True), "mean_grad"))]


@operation
def log_softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """The logarithm of `softmax` along `axis`, without its underflow."""
    x = as_float(x)
    shifted = below_max(x, as_axis("log_softmax", axis, x.shape))
    return shifted - named(log(named(exp(shifted).sum(axis, keepdims=True), "total")), "log_total")


def below_max(x: Tensor, axis: int) -> Tensor:
    """`x` less its largest value along `axis`: a softmax is the same, but `exp` cannot overflow."""
    if not x.size:
        return x
    return typed_like(named(x - named(x.detach().max(axis, keepdims=True), "row_max"), "shifted"), x)
