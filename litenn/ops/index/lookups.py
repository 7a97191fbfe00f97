"""Ops that take indices on the device, or give them."""

import math

from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor, device_of
from litenn.core.widening import takes_16_bits
from litenn.graph import FLOAT32, INT32, UINT32, DType, example, inverse_order
from litenn.ops.arguments import as_axis, as_int
from litenn.ops.checks import check_fits, check_range, checks_arithmetic, unchecked
from litenn.ops.elementwise.formula import common_shape, promoted
from litenn.ops.index.gathering import Scatter, gather
from litenn.ops.index.indexing import as_indices, from_front
from litenn.ops.index.ordering import first_in_order
from litenn.ops.shape.creation import positions
from litenn.ops.shape.views import (
    Broadcast,
    check_broadcasts_to,
    expand_dims,
    reshape,
    swapaxes,
    transpose,
    with_shape,
)


@operation
@takes_16_bits
def embedding(ids: TensorLike, weight: TensorLike) -> Tensor:
    """The rows of `weight` (count, features) that `ids` name, along a new last axis."""
    weight = as_tensor(weight, device_of(ids, weight))
    ids = as_indices("embedding", ids, weight.device)
    if weight.ndim != 2:
        raise ValueError(f"embedding: weight must be (count, features), not {weight.shape}")
    check_range("embedding", ids, len(weight))
    rows = gather(with_shape(weight, (1, *weight.shape)), with_shape(ids, (1, ids.size)))
    return reshape(rows, (*ids.shape, weight.shape[1]))


@operation
@takes_16_bits
def one_hot(x: TensorLike, classes: int) -> Tensor:
    """A new last axis of `classes` floats, with 1 at each label of `x` and 0 elsewhere."""
    labels, classes = as_indices("one_hot", x), as_int("one_hot", "classes", classes, least=0)
    check_range("one_hot", labels, classes)
    return (expand_dims(labels, -1) == positions((classes,), labels.device)).astype(FLOAT32)


@operation
@takes_16_bits
def take_along_axis(x: TensorLike, indices: TensorLike, axis: int | None = -1) -> Tensor:
    """From each row of `x` along `axis`, the elements that the same row of `indices` names."""
    x = as_tensor(x, device_of(x, indices))
    indices = as_indices("take_along_axis", indices, x.device)
    if axis is None:
        x, axis = with_shape(x, (x.size,)), 0
    op = f"take_along_axis of {example(x.shape)} by {example(indices.shape)}"
    if indices.ndim != x.ndim:
        raise ValueError(f"{op}: the two need the same number of axes")
    axis = as_axis("take_along_axis", axis, x.shape)
    table, ids = (
        swapaxes(x, axis, -1),
        swapaxes(from_front("take_along_axis", indices, x.shape[axis]), axis, -1),
    )
    rows = common_shape(op, table.shape[:-1], ids.shape[:-1])
    count, size, taken = math.prod(rows), table.shape[-1], ids.shape[-1]
    found = gather(
        with_shape(Broadcast((*rows, size))(table), (count, size, 1)),
        with_shape(Broadcast((*rows, taken))(ids), (count, taken)),
    )
    return swapaxes(with_shape(found, (*rows, taken)), axis, -1)


@operation
def scatter_add(x: TensorLike, indices: TensorLike, values: TensorLike, axis: int | None = -1) -> Tensor:
    """`x` with each of `values` added where `take_along_axis` with these `indices` and `axis` would read it.

    Repeated indices add up, always in the same order.

    >>> nn.scatter_add([0, 0, 10], [2, 0, 2], 1)
    tensor([ 1,  0, 12], dtype=int32)
    """
    x, values = promoted(x, values, device=device_of(x, indices, values), wraps=True)
    indices = as_indices("scatter_add", indices, x.device)
    if axis is None:
        return with_shape(scatter_add(with_shape(x, (x.size,)), indices, values), x.shape)
    op = f"scatter_add into {example(x.shape)} by {example(indices.shape)}"
    if indices.ndim != x.ndim:
        raise ValueError(f"{op}: the two need the same number of axes")
    along = as_axis("scatter_add", axis, x.shape)
    shape = common_shape(op, (*x.shape[:along], 1, *x.shape[along + 1 :]), indices.shape)
    check_broadcasts_to(f"{op} (values)", values.shape, shape)
    ids = from_front("scatter_add", indices, x.shape[along])

    def total(dtype: DType) -> Tensor:
        sums = _sums_along(along, x.shape[along], ids, Broadcast(shape)(values.astype(dtype)))
        with unchecked():  # the result is checked as a whole
            return x + sums.sum([i for i in range(x.ndim) if sums.shape[i] != x.shape[i]], keepdims=True)

    result = total(x.dtype if x.dtype in (FLOAT32, UINT32) else INT32)
    if x.dtype == INT32 and checks_arithmetic():
        check_fits("scatter_add", result, total(FLOAT32))
    return result.astype(x.dtype)


@operation
def topk(x: TensorLike, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` largest along `axis` in falling order, and their indices. NaN is largest; ties keep order."""
    return first_in_order("topk", as_tensor(x), as_int("topk", "k", k, least=0), axis, True)


def _sums_along(axis: int, size: int, ids: Tensor, values: Tensor) -> Tensor:
    """The axes along which the ids do not change become features, so that whole rows are added at once."""
    others = [each for each in range(ids.ndim) if each != axis]
    batch = [each for each in others if ids.shape[each] != 1]
    order = [*batch, axis, *(each for each in others if each not in batch)]
    ids, values = transpose(ids, order), transpose(values, order)
    before, (count, *after) = values.shape[: len(batch)], values.shape[len(batch) :]
    rows = (math.prod(before), count)
    sums = Scatter(size)(with_shape(values, (*rows, math.prod(after))), with_shape(ids, rows))
    return transpose(with_shape(sums, (*before, size, *after)), inverse_order(order))
