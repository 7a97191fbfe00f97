"""`x[...]` and `x[...] = value`, and the range check that guards every index that lives on the device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from litenn.backend.device import Device
from litenn.compiler import graph
from litenn.compiler.body import Body
from litenn.compiler.dtypes import BOOL, FLOAT32, INT32
from litenn.compiler.graph import Check, Node
from litenn.compiler.index import Index
from litenn.compiler.view import Shape
from litenn.core.arrays import as_array
from litenn.core.context import context, forbid_in_jit
from litenn.core.interrupts import will_change
from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor, cell_of, compute_soon, node_of, wrap
from litenn.ops.arguments import as_int
from litenn.ops.creation import filled, positions
from litenn.ops.formulas import common_shape
from litenn.ops.gathering import gather, scattered
from litenn.ops.operators import where
from litenn.ops.reducing import INTEGER_MAX
from litenn.ops.shapes import check_broadcasts_to, expanded, inverse_order, reshape, transpose, with_shape
from litenn.ops.slicing import embed, take_ranges


@dataclass(frozen=True)
class _CheckRange(Check):
    lowest: int
    size: int
    name = "check_range"

    def emit(self, body: Body, node: Node, index: Index) -> str:
        writer = body.writer
        value, fault = body.value(node.inputs[0], index), writer.index_fault()
        lowest, size = writer.size(self.lowest, "lowest"), writer.size(self.size, "limit")
        body.line("// The first work-item to find a bad index reports it, and the next host read raises.")
        with body.block(f"if (({value} < {lowest} || {value} >= {size}) && atomic_xchg({fault}, 1) == 0)"):
            body.line(f"{fault}[1] = {value};")
            body.line(f"{fault}[2] = {size};")
        return value


def check_range(indices: Tensor, size: int, lowest: int = 0) -> None:
    """Have the next host read raise IndexError unless all `indices` lie in [lowest, size)."""
    if indices.size:
        check = graph.apply(_CheckRange(lowest, size), (node_of(indices),), indices.shape, INT32)
        if context.recording is None:
            compute_soon(check)
        else:
            context.recording.effects.append(check)


def as_indices(op: str, values: TensorLike, device: Device | None = None) -> Tensor:
    indices = as_tensor(values, device)
    if indices.size and indices.dtype in (BOOL, FLOAT32):
        raise TypeError(f"{op}: indices must be integers, not {indices.dtype}")
    return indices.astype(INT32)


def from_front(indices: Tensor, size: int) -> Tensor:
    """Checked indices, in which -1 has become size - 1, and so on."""
    check_range(indices, size, lowest=-size)
    return where(indices < 0, indices + size, indices)


@operation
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
def setitem(x: Tensor, index: Any, value: TensorLike) -> None:
    cell = cell_of(x)
    if cell.origin is None and cell.requires_grad and context.grad_enabled:
        raise ValueError("x[...] = value: this leaf requires grad, so change it under nn.no_grad()")
    selection = _Selection(x, index)
    new = as_tensor(value if isinstance(value, Tensor) else as_array(value, x.dtype), x.device).astype(
        x.dtype
    )
    if selection.arrays:
        new = _with_rows_replaced(selection.region(x), selection, new)
    new = with_shape(_fitted(new, selection.shape), tuple(map(len, selection.ranges)))
    is_new = embed(filled(True, new, BOOL), selection.ranges, x.shape)
    result = cell_of(where(is_new, embed(new, selection.ranges, x.shape), x))
    for attribute in ("node", "origin", "requires_grad"):
        will_change(cell, attribute)
    cell.node = result.node
    if result.origin is not None:
        cell.origin, cell.requires_grad = result.origin, True
    compute_soon(cell.node)


class _Selection:
    """An index, as NumPy reads it. Its slices select a *region*, and its arrays select *rows* of that."""

    def __init__(self, x: Tensor, index: Any) -> None:
        self.device = x.device
        self.ranges: list[range] = []  # of `x`
        self.shape: Shape = ()  # of the region
        self.arrays: list[tuple[Any, range]] = []  # each with the axes of the region that it indexes
        items = [_as_item(item) for item in (index if isinstance(index, tuple) else (index,))]
        used, ellipses = sum(map(_axes_used, items)), sum(item is Ellipsis for item in items)
        if ellipses > 1 or used > x.ndim:
            raise IndexError(f"{used} indices and {ellipses} '...' are too many for the shape {x.shape}")
        picks = []  # the place of each int and array among the items, and among the region's axes
        for place, item in enumerate(items if ellipses else [*items, ...]):
            if item is Ellipsis:
                self._keep(x.shape[len(self.ranges) :][: x.ndim - used])
            elif item is None:
                self.shape += (1,)
            elif isinstance(item, slice):
                self.ranges.append(range(x.shape[len(self.ranges)])[item])
                self.shape += (len(self.ranges[-1]),)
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
        return reshape(take_ranges(x, self.ranges), self.shape)

    def as_table(self, region: Tensor) -> Tensor:
        rows = math.prod(self.shape[axis] for axis in self.picked)
        return with_shape(transpose(region, self.order), (1, rows, math.prod(self.row_shape)))

    def as_region(self, table: Tensor) -> Tensor:
        moved = with_shape(table, tuple(self.shape[axis] for axis in self.order))
        return transpose(moved, inverse_order(self.order))

    def row_ids(self) -> Tensor:
        """Where in the table each selected row is; negative for an index that is out of range."""
        arrays = [
            as_indices("x[...]", each, self.device)
            for array, _ in self.arrays
            for each in (_true_places(array) if array.dtype == BOOL else [array])
        ]
        shape = common_shape("x[...] (the index arrays)", *(array.shape for array in arrays))
        if not all(shape):  # no index is used, so none is out of range
            return wrap(graph.constant(0, shape, INT32, self.device))
        ids = as_tensor(0, self.device)
        for array, axis in zip(arrays, self.picked):
            size = self.shape[axis]
            at = from_front(array, size)
            ids = where((ids >= 0) & (at >= 0) & (at < size), ids * size + at, -1)
        return ids

    def result_order(self, rank: int) -> list[int]:
        """The transpose from (the `rank` axes of the ids, the axes of a row) to the result."""
        others = range(rank, rank + len(self.row_shape))
        return [*others[: self.place], *range(rank), *others[self.place :]]

    def _keep(self, sizes: Shape) -> None:
        self.ranges += map(range, sizes)
        self.shape += sizes

    def _pick(self, item: Any, shape: Shape) -> None:
        axis = len(self.ranges)
        if isinstance(item, int):
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(f"the index {item} is out of range for axis {axis} of {shape}")
            self.ranges.append(range(item % shape[axis], item % shape[axis] + 1))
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
        turns, flat_ids = positions((1, ids.size, 1), region.device), with_shape(ids, (1, ids.size))
        last_turn = wrap(scattered(node_of(turns), node_of(flat_ids), row_count, INTEGER_MAX))
        rows, is_new = gather(candidates, with_shape(last_turn, (1, row_count))), last_turn >= 0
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
    return expanded(value, shape)


def _as_item(item: Any) -> Any:
    """None, `...`, a slice, an int, a tensor or an array."""
    if item is None or item is Ellipsis or isinstance(item, slice | Tensor):
        return item
    if isinstance(item, bool | np.bool_) or np.ndim(item):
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
