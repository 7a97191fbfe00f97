"""Activation functions."""

from litenn.compiler.graph import Formula
from litenn.core.context import no_grad
from litenn.core.operation import derive, operation
from litenn.core.tensor import Tensor, TensorLike, node_of
from litenn.ops.arguments import as_axis
from litenn.ops.formulas import as_float
from litenn.ops.functions import exp, log, unary
from litenn.ops.operators import where

relu = unary(
    Formula("relu", "{0} < 0.0f ? 0.0f : {0}"),  # not fmax, which would hide a NaN
    lambda grad, out, x: where(out <= 0, 0.0, grad),
    "max(x, 0).",
    integers="{0} < 0 ? 0 : {0}",
)
sigmoid = unary(
    Formula("sigmoid", "1.0f / (1.0f + exp(-{0}))", 10, "1.0f / (1.0f + vector_exp(-{0}))"),
    lambda grad, out, x: grad * out * (1 - out),
    "1 / (1 + e⁻ˣ).",
)


@operation
def softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """eˣ, scaled to add up to 1 along `axis`."""
    x = as_float(x)
    axis = as_axis("softmax", axis, x.shape)
    with no_grad():
        powers = exp(below_peak(x, axis))
        result = powers / powers.sum(axis, keepdims=True)
    return derive(
        node_of(result), [x], lambda grad, out, x: [out * (grad - (grad * out).sum(axis, keepdims=True))]
    )


@operation
def log_softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    x = as_float(x)
    shifted = below_peak(x, as_axis("log_softmax", axis, x.shape))
    return shifted - log(exp(shifted).sum(axis, keepdims=True))


def below_peak(x: Tensor, axis: int) -> Tensor:
    """`x` less its largest value along `axis`: a softmax is the same, but `exp` cannot overflow."""
    return x - x.detach().max(axis, keepdims=True) if x.size else x
