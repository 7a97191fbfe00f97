"""Operators that read or write by position."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from litenn.core.tensor import Tensor
from litenn.graph import FLOAT32
from litenn.io.onnx_import.registry import Array, Ints, Value, on_device, on_host, operator
from litenn.ops.arguments import as_axis
from litenn.ops.checks import unchecked
from litenn.ops.elementwise.binary import maximum, minimum, where
from litenn.ops.index.indexing import from_front
from litenn.ops.index.lookups import take_along_axis
from litenn.ops.index.segments import segment_max, segment_sum
from litenn.ops.shape.creation import positions
from litenn.ops.shape.joining import unstack
from litenn.ops.shape.views import expand_dims

Reduction = Literal["none", "add", "max", "min"]


@operator("Slice", folds=True)
def take_slices(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts)):
        index[axis] = slice(max(start, -x.shape[axis]), end, step)  # a backward slice starts inside, too
    return x[tuple(index)]


@operator("Gather", folds=True)
def gather(x: Tensor, indices: Value, *, axis: int = 0) -> Tensor:
    is_number = isinstance(indices, np.ndarray) and not indices.ndim  # which gives a view
    index = indices.item() if is_number else on_device(indices, x.device)
    return x[(*[slice(None)] * as_axis("Gather", axis, x.shape), index)]


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    reached = [slice(size) for size in indices.shape]
    reached[axis] = slice(None)
    return take_along_axis(x[tuple(reached)], indices, axis)


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return x[(*_counters(indices[..., 0])[:batch_dims], *unstack(indices, -1))]


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    return _scattered(x, unstack(indices, -1), updates, reduction)


@operator("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    index = _counters(indices)
    index[axis] = indices
    return _scattered(x, index, updates, reduction)


@operator("OneHot")
def one_hot(indices: Tensor, depth: int, values: Tensor, *, axis: int = -1) -> Tensor:
    labels = expand_dims(indices.astype(int), axis)
    classes = positions((depth, *[1] * (indices.ndim - axis % labels.ndim)), indices.device)
    return where((labels == classes) | (labels == classes - depth), values[1], values[0])


@operator("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Tensor:
    step = _counters(x)[time_axis]
    ends = lengths.reshape(-1, *[1] * (x.ndim - batch_axis - 1))
    source = where(step < ends, ends - 1 - step, step)
    return take_along_axis(x, source, time_axis)


@operator("NonZero")
def nonzero(x: Array) -> Array:
    """The result's shape depends on the values, so they must be known on the host."""
    return on_host(np.argwhere(x).T)


def _counters(like: Tensor) -> list[Tensor]:
    """For each axis, the positions along it, shaped to broadcast against `like`."""
    return [
        positions((size, *[1] * (like.ndim - axis - 1)), like.device) for axis, size in enumerate(like.shape)
    ]


def _scattered(x: Tensor, index: Sequence[Tensor], updates: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        result = x.astype(x.dtype)  # a new tensor, for `x` may be read again
        result[tuple(index)] = updates
        return result
    row: Any = 0
    for size, along in zip(x.shape, index):
        with unchecked():
            row = row * size + from_front("ONNX's scatter", along, size)
    rows, features = math.prod(x.shape[: len(index)]), math.prod(x.shape[len(index) :])
    values, ids = updates.reshape(row.size, features), row.reshape(row.size)
    if reduction == "add":
        return x + segment_sum(values, ids, rows).reshape(x.shape).astype(x.dtype)
    if reduction == "max":
        return maximum(x, segment_max(values, ids, rows).reshape(x.shape))
    return minimum(x, _in_reverse_order(segment_max(_in_reverse_order(values), ids, rows)).reshape(x.shape))


def _in_reverse_order(x: Tensor) -> Tensor:
    return -x if x.dtype == FLOAT32 else ~x  # the least int32 has no negative
