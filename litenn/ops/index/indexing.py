"""`x[...]` and `x[...] = value`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from litenn import graph
from litenn.backend.device import Device
from litenn.core.arrays import as_array
from litenn.core.cell import Cell, History, Output
from litenn.core.context import context, forbid_in_jit
from litenn.core.interrupts import will_change
from litenn.core.operation import operation
from litenn.core.primitive import Decomposed, Primitive
from litenn.core.tensor import Tensor, TensorLike, as_tensor, cell_of, compute_soon, node_of, wrap
from litenn.core.widening import takes_16_bits
from litenn.graph import BOOL, FLOAT_TYPES, INT32, UINT32, Node, Shape, Span, inverse_order, sizes_of
from litenn.ops.arguments import as_int
from litenn.ops.checks import check_range, unchecked
from litenn.ops.elementwise.binary import minimum, where
from litenn.ops.elementwise.formula import common_shape
from litenn.ops.index.gathering import Scatter, gather
from litenn.ops.reduce.primitives import INTEGER_MAX
from litenn.ops.shape.creation import positions
from litenn.ops.shape.joining import unstack
from litenn.ops.shape.slicing import Pad, take_spans
from litenn.ops.shape.views import (
    Broadcast,
    check_broadcasts_to,
    reshape,
    transpose,
    with_shape,
)


def as_indices(op: str, values: TensorLike, device: Device | None = None) -> Tensor:
    indices = as_tensor(values, device)
    if indices.size and indices.dtype in (BOOL, *FLOAT_TYPES):
        raise TypeError(f"{op}: indices must be integers, not {indices.dtype}")
    if indices.dtype == UINT32:
        with unchecked():
            return minimum(indices, 2**31 - 1).astype(INT32)  # which is out of range for any tensor
    return indices if indices.dtype == INT32 else indices.astype(INT32)


def from_front(op: str, indices: Tensor, size: int) -> Tensor:
    """Checked indices, in which -1 has become size - 1, and so on."""
    check_range(op, indices, size, lowest=-size)
    flat = with_shape(indices, (indices.size,))  # ops that share their ids then share this, and their sort
    with unchecked():
        return with_shape(where(flat < 0, flat + size, flat), indices.shape)


def read(x: Tensor, index: Any) -> Tensor:
    """`x[index]`. While `x` is being filled, a view in some history would keep this whole version alive."""
    result = getitem(x, index)
    is_view = _last_write(cell_of(x)) is not None and node_of(result).base is node_of(x).base
    return own_copy(result) if is_view else result


@operation
@takes_16_bits
def own_copy(x: Tensor) -> Tensor:
    return _Copy()(x)


class _Copy(Primitive):
    gradient_reads = ()

    def record(self, x: Node) -> Node:
        return graph.copied(x)

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [grad]


@operation
@takes_16_bits
def getitem(x: Tensor, index: Any) -> Tensor:
    selection = _Selection(x, index)
    region = selection.region(x)
    if not selection.arrays:
        return region
    ids = selection.row_ids()
    rows = gather(selection.as_table(region), with_shape(ids, (1, ids.size)))
    rows = reshape(rows, (*ids.shape, *selection.row_shape))
    return transpose(rows, selection.result_order(ids.ndim))


@operation
@takes_16_bits
def setitem(x: Tensor, index: Any, value: TensorLike) -> None:
    cell = cell_of(x)
    is_weight = cell.origin is None and cell.requires_grad
    if is_weight and context.grad_enabled:
        raise ValueError("x[...] = value: this leaf requires grad, so change it under nn.no_grad()")
    selection = _Selection(x, index)
    new = as_tensor(value, x.device, x.dtype)
    if selection.arrays:
        new = _with_rows_replaced(selection.region(x), selection, new)
    new = with_shape(_fitted(new, selection.shape), sizes_of(selection.spans))
    written = cell_of(_Write.after(cell, selection)(x, new))
    will_change(cell, "node", "origin", "requires_grad")
    cell.node, cell.lacks_history = written.node, written.lacks_history and not is_weight
    if written.origin is not None:
        cell.origin, cell.requires_grad = written.origin, True
    compute_soon(cell.node)


def rows(x: Tensor) -> Iterator[Tensor]:
    """The rows share one gradient rule. With a rule each, a backward pass would take quadratic time."""
    count, node = len(x), node_of(x)
    has_history = context.grad_enabled and x.requires_grad
    shared = unstack(x) if has_history else []
    return (shared[row] if has_history and node_of(x) is node else x[row] for row in range(count))


@dataclass(frozen=True)
class _Write(Decomposed):
    """`x` after `x[spans] = new`.

    The old `x` gets no gradient there. But if all its history is writes to other places, nobody will look,
    and it can have the whole gradient with no copy. That keeps the backward pass of a loop linear.
    """

    spans: Sequence[Span]
    bounds: Sequence[Span] | None  # around all writes so far, if none overlap and `x` began with no history
    gradient_reads = ()

    @staticmethod
    def after(cell: Cell, selection: "_Selection") -> "_Write":
        own = [Span(min(x.start, x.last), max(x.start, x.last) + 1) for x in selection.spans if x.size]
        last, bounds = _last_write(cell), None
        if len(own) == len(selection.spans) and not cell.requires_grad:
            bounds = own
        elif len(own) == len(selection.spans) and last and last.bounds:
            pairs = list(zip(last.bounds, own))
            if any(a.stop <= b.start or b.stop <= a.start for a, b in pairs):
                bounds = [Span(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs]
        return _Write(selection.spans, bounds)

    def decompose(self, x: Tensor, new: Tensor) -> Tensor:
        return where(_places(self.spans, x), Pad(tuple(self.spans), x.shape)(new), x)

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor, new: Tensor) -> list[Tensor]:
        return [
            grad if self.bounds else where(_places(self.spans, x), 0.0, grad),
            take_spans(grad, self.spans),
        ]


def _last_write(cell: Cell) -> _Write | None:
    history = cell.origin.history if isinstance(cell.origin, Output) else None
    primitive = history.primitive if type(history) is History else None
    return primitive if isinstance(primitive, _Write) else None


def _places(spans: Sequence[Span], x: Tensor) -> Tensor:
    """True for the elements of `x` that `spans` select."""
    return Pad(tuple(spans), x.shape)(wrap(graph.constant(True, sizes_of(spans), BOOL, x.device)))


class _Selection:
    """An index, as NumPy reads it. Its slices select a *region*, and its arrays select *rows* of that."""

    def __init__(self, x: Tensor, index: Any) -> None:
        self.device = x.device
        self.spans: list[Span] = []  # of `x`
        self.shape: Shape = ()  # of the region
        self.arrays: list[tuple[Any, range]] = []  # each with the axes of the region that it indexes
        items = [_as_item(item) for item in (index if isinstance(index, tuple) else (index,))]
        used, ellipses = sum(map(_axes_used, items)), sum(item is Ellipsis for item in items)
        if ellipses > 1 or used > x.ndim:
            raise IndexError(f"{used} indices and {ellipses} '...' are too many for the shape {x.shape}")
        picks = []  # the place of each int and array among the items, and among the region's axes
        for place, item in enumerate(items if ellipses else [*items, ...]):
            if item is Ellipsis:
                self._keep(x.shape[len(self.spans) :][: x.ndim - used])
            elif item is None:
                self.shape += (1,)
            elif isinstance(item, slice):
                self.spans.append(Span(x.shape[len(self.spans)])[item])
                self.shape += (self.spans[-1].size,)
            else:
                picks.append((place, len(self.shape)))
                self._pick(item, x.shape)
        self.picked = [axis for _, axes in self.arrays for axis in axes]
        self.order = [*self.picked, *(axis for axis in range(len(self.shape)) if axis not in self.picked)]
        self.row_shape = tuple(self.shape[axis] for axis in self.order[len(self.picked) :])
        # The arrays' axes take the place of those that they index if these are neighbours, or else go first.
        are_neighbours = picks and picks[-1][0] - picks[0][0] == len(picks) - 1
        self.place = picks[0][1] if are_neighbours else 0

    def region(self, x: Tensor) -> Tensor:
        return reshape(take_spans(x, self.spans), self.shape)

    def as_table(self, region: Tensor) -> Tensor:
        rows = math.prod(self.shape[axis] for axis in self.picked)
        return with_shape(transpose(region, self.order), (1, rows, math.prod(self.row_shape)))

    def as_region(self, table: Tensor) -> Tensor:
        moved = with_shape(table, tuple(self.shape[axis] for axis in self.order))
        return transpose(moved, inverse_order(self.order))

    def row_ids(self) -> Tensor:
        """Where in the table each selected row is; outside it for an index that is out of range."""
        arrays = [
            as_indices("x[...]", each, self.device)
            for array, _ in self.arrays
            for each in (_true_places(array) if array.dtype == BOOL else [array])
        ]
        shape = common_shape("x[...] (the index arrays)", *(array.shape for array in arrays))
        if not all(shape):  # no index is used, so none is out of range
            return wrap(graph.constant(0, shape, INT32, self.device))
        if len(arrays) == 1:
            return from_front("x[...]", arrays[0], self.shape[self.picked[0]])
        ids = as_tensor(0, self.device)
        for array, axis in zip(arrays, self.picked):
            size = self.shape[axis]
            at = from_front("x[...]", array, size)
            with unchecked():
                ids = where((ids >= 0) & (at >= 0) & (at < size), ids * size + at, -1)
        return ids

    def result_order(self, rank: int) -> list[int]:
        """The transpose from (the `rank` axes of the ids, the axes of a row) to the result."""
        others = range(rank, rank + len(self.row_shape))
        return [*others[: self.place], *range(rank), *others[self.place :]]

    def _keep(self, sizes: Shape) -> None:
        self.spans += map(Span, sizes)
        self.shape += sizes

    def _pick(self, item: Any, shape: Shape) -> None:
        axis = len(self.spans)
        if isinstance(item, int):
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(f"the index {item} is out of range for axis {axis} of {shape}")
            place = item + shape[axis] if item < 0 else item
            self.spans.append(Span(place, place + 1))
            return
        sizes, first = shape[axis : axis + _axes_used(item)], len(self.shape)
        if item.dtype == BOOL and item.shape != sizes:
            raise IndexError(f"a mask of shape {item.shape} does not fit the shape {shape} at axis {axis}")
        self._keep(sizes)
        if not sizes:  # a lone True or False makes a new axis, and keeps or drops its one element
            item, self.shape = item.reshape(1), (*self.shape, 1)
        self.arrays.append((item, range(first, len(self.shape))))


def _with_rows_replaced(region: Tensor, selection: _Selection, value: Tensor) -> Tensor:
    table = selection.as_table(region)
    _, row_count, features = table.shape
    (array, _), *others = selection.arrays
    from_end = len(selection.row_shape) - selection.place + 1
    if array.dtype == BOOL and not others and (value.ndim < from_end or value.shape[-from_end] == 1):
        # All rows get the same, so nobody needs to know how many they are.
        rows = with_shape(_as_rows(value, selection, (1,)), (1, 1, features))
        is_new = with_shape(as_tensor(array, region.device), (1, row_count, 1))
    else:
        ids = selection.row_ids()
        candidates = with_shape(_as_rows(value, selection, ids.shape), (1, ids.size, features))
        writes, flat_ids = positions((1, ids.size, 1), region.device), with_shape(ids, (1, ids.size))
        last_write = Scatter(row_count, INTEGER_MAX)(writes, flat_ids)
        rows, is_new = gather(candidates, with_shape(last_write, (1, row_count))), last_write >= 0
    return selection.as_region(where(is_new, rows, table))


def _as_rows(value: Tensor, selection: _Selection, ids_shape: Shape) -> Tensor:
    """`value`, broadcast to what `x[index]` would give, with the axes of the ids moved to the front."""
    order, shape = selection.result_order(len(ids_shape)), (*ids_shape, *selection.row_shape)
    return transpose(_fitted(value, tuple(shape[axis] for axis in order)), inverse_order(order))


def _fitted(value: Tensor, shape: Shape) -> Tensor:
    """`value` broadcast to `shape`. As in NumPy, it may have spare leading axes of size 1."""
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = with_shape(value, value.shape[1:])
    check_broadcasts_to("x[...] = value", value.shape, shape)
    return Broadcast(shape)(value)


def _as_item(item: Any) -> Any:
    """None, `...`, a slice, an int, a tensor or an array."""
    if isinstance(item, slice) and Tensor in (type(item.start), type(item.stop), type(item.step)):
        raise TypeError(
            "x[...]: a slice's bounds decide the shape, so they cannot be tensors. Write int(n). Under jit, "
            "take x[start + nn.arange(length)], or mask by nn.arange(len(x)) < n. "
            "A NumPy integer that is passed to a jitted function becomes a tensor; a Python int does not"
        )
    if item is None or item is Ellipsis or isinstance(item, slice | Tensor):
        return item
    if isinstance(item, bool | np.bool_) or (not isinstance(item, int) and np.ndim(item)):
        return as_array(item)
    return as_int("x[...]", "an index that is not a slice or an array", item)


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return int(item.ndim) if getattr(item, "dtype", None) == BOOL else 1


def _true_places(mask: TensorLike) -> Sequence[TensorLike]:
    """One array of coordinates for each axis. Their length is a shape, which only the host can hold."""
    if isinstance(mask, Tensor):
        forbid_in_jit("select by a mask, whose values decide the shape", "Use nn.where")
    return np.nonzero(np.asarray(mask))
