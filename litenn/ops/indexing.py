"""`x[...]`, and the range check that guards every index that lives on the device."""

from dataclasses import dataclass
from typing import Any

from litenn.compiler import graph
from litenn.compiler.body import Body
from litenn.compiler.dtypes import INT32
from litenn.compiler.graph import Check, Node
from litenn.compiler.index import Index
from litenn.core.context import context
from litenn.core.operation import operation
from litenn.core.tensor import Tensor, compute_soon, node_of
from litenn.ops.arguments import as_int
from litenn.ops.shapes import reshape
from litenn.ops.slicing import take_ranges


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


@operation
def getitem(x: Tensor, index: Any) -> Tensor:
    ranges: list[range] = []
    shape: list[int] = []
    for item in _without_ellipsis(index if isinstance(index, tuple) else (index,), x):
        if item is None:
            shape.append(1)
            continue
        size = x.shape[len(ranges)]
        if isinstance(item, slice):
            ranges.append(range(size)[item])
            shape.append(len(ranges[-1]))
        else:
            position = as_int("x[...]", "an index that is not a slice", item)
            if not -size <= position < size:
                raise IndexError(f"the index {position} is out of range for axis {len(ranges)} of {x.shape}")
            ranges.append(range(position % size, position % size + 1))
    return reshape(take_ranges(x, ranges), shape)


def _without_ellipsis(items: tuple[Any, ...], x: Tensor) -> tuple[Any, ...]:
    """The items, with a full slice for each axis that they leave out."""
    ellipses = [position for position, item in enumerate(items) if item is Ellipsis]
    used = sum(item is not None and item is not Ellipsis for item in items)
    if len(ellipses) > 1 or used > x.ndim:
        raise IndexError(f"{used} indices and {len(ellipses)} '...' are too many for the shape {x.shape}")
    at = ellipses[0] if ellipses else len(items)
    return (*items[:at], *[slice(None)] * (x.ndim - used), *items[at + 1 :])
