"""Makes the nodes for what a plan has computed."""

from collections.abc import Mapping

from litenn import graph
from litenn.backend.memory import Buffer
from litenn.core.cell import Cell
from litenn.core.tensor import Tensor, from_cell
from litenn.graph import Node
from litenn.graph.evaluation import Sizes, Template


class Location:
    """Where a value is after a run: in which of the plan's buffers, and through which view."""

    __slots__ = ("_device", "_dtype", "_layout", "slot")

    def __init__(self, node: Node, slot_of: Mapping[Node, int]) -> None:
        base = node.base
        self.slot, self._dtype, self._device = slot_of[base], base.dtype, base.device
        self._layout = Template((base.shape, None if base is node else node.view))

    def node(self, buffer: Buffer, sizes: Sizes) -> Node:
        shape, view = self._layout(sizes)
        base = graph.stored(buffer, shape, self._dtype, self._device)
        return base if view is None else graph.viewed(base, view)

    def gradient(self, buffer: Buffer, sizes: Sizes) -> Tensor:
        cell = Cell(self.node(buffer, sizes), None, None)
        cell.lacks_history = True
        return from_cell(cell)
