"""Operators that make values from nothing: constants, ranges and random numbers."""

import numpy as np

from litenn.core.tensor import Tensor
from litenn.graph import FLOAT32, expressions_in
from litenn.io.onnx_import.element_types import DTYPES, ElementType, FloatType
from litenn.io.onnx_import.registry import Array, Floats, Ints, Value, on_device, operator
from litenn.ops.elementwise.random import rand, randn
from litenn.ops.shape.creation import arange, full, positions


@operator("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Array:
    if value is not None:
        return value
    if value_int is not None or value_ints is not None:
        return np.array(value_ints if value_int is None else value_int, np.int64)
    return np.array(value_floats if value_float is None else value_float, np.float32)


@operator("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: Array | None = None) -> Value:
    element = np.asarray(FLOAT32.type(0) if value is None else value.reshape(()))
    return full(shape, on_device(element)) if expressions_in(shape) else np.broadcast_to(element, shape)


@operator("Range")
def count(start: Array, limit: Array, delta: Array, *, stash_type: FloatType = 1) -> Value:
    bounds = start.item(), limit.item(), delta.item()
    return arange(*bounds) if expressions_in(bounds) else np.arange(*bounds).astype(start.dtype)


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: ElementType | None = None, k: int = 0) -> Tensor:
    rows, columns = x.shape
    is_diagonal = positions((rows, 1), x.device) + k == positions((columns,), x.device)
    return is_diagonal.astype(x.dtype if dtype is None else DTYPES[dtype])


@operator("RandomNormal")
def normal(*, shape: Ints, dtype: FloatType = 1, mean: float = 0.0, scale: float = 1.0) -> Tensor:
    return mean + scale * randn(shape)


@operator("RandomNormalLike")
def normal_like(x: Value, *, dtype: FloatType = 1, mean: float = 0.0, scale: float = 1.0) -> Tensor:
    return normal(shape=x.shape, mean=mean, scale=scale)


@operator("RandomUniform")
def uniform(*, shape: Ints, dtype: FloatType = 1, low: float = 0.0, high: float = 1.0) -> Tensor:
    return low + (high - low) * rand(shape)


@operator("RandomUniformLike")
def uniform_like(x: Value, *, dtype: FloatType = 1, low: float = 0.0, high: float = 1.0) -> Tensor:
    return uniform(shape=x.shape, low=low, high=high)
