"""Ops that take indices on the device, or give them."""

import math

from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor, device_of, node_of
from litenn.core.widening import takes_16_bits
from litenn.graph import FLOAT32, INT32, UINT32, DType, Shape, Span, example, inverse_order
from litenn.ops.arguments import as_axis, as_int
from litenn.ops.checks import check_fits, check_range, checks_arithmetic, unchecked
from litenn.ops.elementwise.formula import common_shape, promoted
from litenn.ops.index.gathering import Scatter, gather
from litenn.ops.index.indexing import as_indices, from_front
from litenn.ops.index.ordering import first_in_order
from litenn.ops.shape.creation import positions
from litenn.ops.shape.slicing import take_spans
from litenn.ops.shape.views import (
    Broadcast,
    check_broadcasts_to,
    expand_dims,
    reshape,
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
    shape = common_shape(op, _with_size(x.shape, axis, 1), indices.shape)
    ids = from_front("take_along_axis", _without_repeats(indices, axis), x.shape[axis])
    rows, others = _Rows(ids, axis), common_shape(op, _with_size(x.shape, axis, 1), ids.shape)
    table = Broadcast(_with_size(others, axis, x.shape[axis]))(x)
    return Broadcast(shape)(rows.unfolded(gather(rows.folded(table), rows.ids), table.shape))


@operation
def scatter_add(x: TensorLike, indices: TensorLike, values: TensorLike, axis: int | None = -1) -> Tensor:
    """`x` with each of `values` added where `take_along_axis` with these `indices` and `axis` would read it.

    Repeated indices add up, always in the same order. Whole rows are quickest: give `indices` the size 1
    along them, or broadcast them within the same jitted function.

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
    shape = common_shape(op, _with_size(x.shape, along, 1), indices.shape)
    check_broadcasts_to(f"{op} (values)", values.shape, shape)
    ids = from_front("scatter_add", _without_repeats(indices, along), x.shape[along])
    rows = _Rows(ids, along)

    def total(dtype: DType) -> Tensor:
        terms = rows.folded(Broadcast(shape)(values.astype(dtype)))
        sums = rows.unfolded(Scatter(x.shape[along])(terms, rows.ids), shape)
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


class _Rows:
    """The axes along which the ids do not change become features, so that whole rows move at once."""

    def __init__(self, ids: Tensor, axis: int) -> None:
        others = [each for each in range(ids.ndim) if each != axis]
        self._axis, self._batch = axis, [each for each in others if ids.shape[each] != 1]
        self._order = [*self._batch, axis, *(each for each in others if each not in self._batch)]
        self.ids = with_shape(folded := self.folded(ids), folded.shape[:2])

    def folded(self, x: Tensor) -> Tensor:
        """As (batch, rows, features)."""
        moved, rank = transpose(x, self._order), len(self._batch)
        before, (size, *after) = moved.shape[:rank], moved.shape[rank:]
        return with_shape(moved, (math.prod(before), size, math.prod(after)))

    def unfolded(self, rows: Tensor, shape: Shape) -> Tensor:
        """Back to this `shape`, but for the number of rows."""
        shape = _with_size(shape, self._axis, rows.shape[1])
        moved = with_shape(rows, tuple(shape[axis] for axis in self._order))
        return transpose(moved, inverse_order(self._order))


def _without_repeats(indices: Tensor, axis: int) -> Tensor:
    """Of indices that were broadcast along other axes, one serves the whole row."""
    sizes, strides, _ = node_of(indices).view
    repeats = [each != axis and sizes[each] > 1 and strides[each] == 0 for each in range(indices.ndim)]
    spans = [Span(1 if is_repeat else size) for size, is_repeat in zip(sizes, repeats)]
    return take_spans(indices, spans) if any(repeats) else indices


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
