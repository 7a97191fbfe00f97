"""Normalisation."""

from collections.abc import Sequence

from litenn.core.context import no_grad
from litenn.core.operation import derive
from litenn.core.tensor import Tensor, node_of
from litenn.ops.functions import rsqrt
from litenn.ops.reductions import moments


def standardize(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """(x - mean) / √(variance + eps) along `axes`, followed by that mean and variance."""
    mean, variance = moments(x, axes, keepdims=True)
    scale = rsqrt(variance + eps)
    with no_grad():
        result = (x - mean) * scale

    def rule(grad: Tensor, out: Tensor, x: Tensor, scale: Tensor) -> list[Tensor | None]:
        # The whole derivative, through the mean and the variance too. Its two sums take one pass.
        along_out = (grad * out).mean(axes, keepdims=True)
        return [scale * (grad - grad.mean(axes, keepdims=True) - out * along_out), None]

    return derive(node_of(result), [x, scale], rule), mean, variance
