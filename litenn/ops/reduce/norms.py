"""Normalisation."""

from collections.abc import Sequence
from dataclasses import dataclass

from litenn.core.operation import named, operation
from litenn.core.primitive import Decomposed
from litenn.core.tensor import Tensor, TensorLike, device_of
from litenn.ops.arguments import as_axis
from litenn.ops.elementwise.formula import as_float
from litenn.ops.elementwise.unary import rsqrt, square
from litenn.ops.reduce.reductions import moments


@operation
def layer_norm(
    x: TensorLike, gamma: TensorLike | None = None, beta: TensorLike | None = None, eps: float = 1e-5
) -> Tensor:
    """gamma · (x - mean) / √(variance + eps) + beta, with the mean and variance of the last axis."""
    x = as_float(x, device_of(x, gamma, beta))
    result, _, _ = standardize(x, [as_axis("layer_norm", -1, x.shape)], eps)
    if gamma is not None:
        result = result * _per_feature("layer_norm", "gamma", gamma, x)
    return result if beta is None else result + _per_feature("layer_norm", "beta", beta, x)


@operation
def rms_norm(x: TensorLike, gamma: TensorLike | None = None, eps: float = 1e-5) -> Tensor:
    """gamma · x / √(mean(x²) + eps), with the mean of the last axis."""
    x = as_float(x, device_of(x, gamma))
    mean_square = square(x).mean(as_axis("rms_norm", -1, x.shape), keepdims=True)
    result = named(x * named(rsqrt(mean_square + eps), "inverse_rms"), "normed")
    return result if gamma is None else result * _per_feature("rms_norm", "gamma", gamma, x)


def _per_feature(op: str, name: str, value: TensorLike, x: Tensor) -> Tensor:
    weight = as_float(value, x.device)
    if weight.shape not in ((), x.shape[-1:]):
        raise ValueError(
            f"{op}: for x {x.shape}, {name} must have the shape {x.shape[-1:]}, not {weight.shape}"
        )
    return weight


def standardize(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """(x - mean) / √(variance + eps) along `axes`, followed by that mean and variance."""
    mean, variance = moments(x, axes, keepdims=True)
    scale = named(rsqrt(variance + eps), "inverse_std")
    return _Standardize(axes)(x, mean, scale), mean, variance


@dataclass
class _Standardize(Decomposed):
    """Given the mean and the scale of `x`. Its gradient is the whole derivative, through those too."""

    axes: Sequence[int]

    def decompose(self, x: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
        return named((x - mean) * scale, "normed")

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor, mean: Tensor, scale: Tensor) -> list[Tensor]:
        # The two sums take one pass.
        along_out = named((grad * out).mean(self.axes, keepdims=True), "mean_grad_normed")
        mean_grad = named(grad.mean(self.axes, keepdims=True), "mean_grad")
        return [scale * named(grad - mean_grad - out * along_out, "centred_grad")]
