"""Normalisation. `stash_type` names the precision of the sums, which here is always float32."""

from typing import Literal

from litenn.core.tensor import Tensor
from litenn.io.onnx_import.element_types import FloatType
from litenn.io.onnx_import.registry import operator
from litenn.ops.arguments import as_axis
from litenn.ops.conv.windows import slides_for, windows
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.unary import abs, rsqrt, square
from litenn.ops.reduce import norms
from litenn.ops.reduce.reductions import moments, norm
from litenn.ops.shape.arranging import repeat


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,  # applies in training mode alone
    training_mode: Literal[0] = 0,
) -> Tensor:
    return _per_channel(x - _on_channels(mean, x), scale * rsqrt(variance + epsilon), bias)


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return _per_channel(norms.layer_norm(x.flatten(2), eps=epsilon).reshape(x.shape), scale, bias)


@operator("GroupNormalization")
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: FloatType = 1,
) -> Tensor:
    normal = norms.layer_norm(x.reshape(len(x), num_groups, -1), eps=epsilon).reshape(x.shape)
    repeats = x.shape[1] // len(scale)  # opset 18 has one scale for each group
    return _per_channel(normal, repeat(scale, repeats), repeat(bias, repeats))


@operator("LayerNormalization", outputs=3)
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: FloatType = 1,
    output_count: int,
) -> tuple[Tensor, ...]:
    result = norms.layer_norm(x.flatten(axis), eps=epsilon).reshape(x.shape) * scale
    result = result if bias is None else result + bias
    if output_count == 1:
        return (result,)
    mean, variance = moments(x, range(as_axis("LayerNormalization", axis, x.shape), x.ndim), keepdims=True)
    return result, mean, rsqrt(variance + epsilon)


@operator("RMSNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: FloatType = 1
) -> Tensor:
    return norms.rms_norm(x.flatten(axis), eps=epsilon).reshape(x.shape) * scale


@operator("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    length = abs(x).sum(axis, keepdims=True) if p == 1 else norm(x, axis, keepdims=True)
    return x / where(length == 0, 1.0, length)


@operator("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    across_channels = slides_for("LRN", x.shape[1:2], size, 1, 1, [((size - 1) // 2, size // 2)])
    power = windows(square(x).swapaxes(1, -1), across_channels).sum(-2).swapaxes(1, -1)
    return x / (bias + alpha / size * power) ** beta


def _per_channel(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return x * _on_channels(scale, x) + _on_channels(bias, x)


def _on_channels(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape((len(values), *[1] * (x.ndim - 2)))
