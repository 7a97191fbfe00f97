"""Describes a call by all that its op's Python can see of it."""

from collections.abc import Iterable, Sequence
from types import NoneType
from typing import Any, cast

import numpy as np

from litenn.backend import discovery
from litenn.core.cell import Cell, Origin, Output
from litenn.core.context import context
from litenn.core.reuse.tapes import Deferred, Playback, Unrepeatable
from litenn.core.sites import users_frame
from litenn.core.tensor import Tensor, from_cell
from litenn.graph import Node

_PLAIN = frozenset((int, bool, str, NoneType, type(...), range))
_LONGEST_LIST = 16  # of numbers. A longer one is data


class Description:
    """Calls with an equal `key` do the same to their own `cells` and `nodes`."""

    __slots__ = ("cells", "key", "nodes", "tensors")

    def __init__(self, function: object) -> None:
        device, (frame, _) = discovery.get_current(), users_frame()  # errors from kernels name the line
        self.key: list[object] = [function, frame.f_code.co_filename, frame.f_lineno, device, device.traits]
        self.key += (context.grad_enabled, context.precision, context.checks_arithmetic)
        self.tensors: list[Tensor] = []  # one for each cell
        self.cells: dict[Cell, int] = {}
        self.nodes: dict[Node, int] = {}  # those that have a value

    def add_arguments(self, values: Iterable[Any]) -> None:
        key = self.key
        for x in values:
            if (kind := type(x)) is Tensor:
                self._add_tensor(x)
            elif kind in _PLAIN or (kind is float and x):
                key += (kind, x)
            elif kind is tuple or kind is list:
                if len(x) > _LONGEST_LIST and type(x[0]) is not Tensor:
                    raise Unrepeatable
                key += (kind, len(x))
                self.add_arguments(x)
            elif kind is slice:
                key.append(slice)
                self.add_arguments((x.start, x.stop, x.step))
            elif kind is float or isinstance(x, np.generic | np.dtype):
                key += (kind, repr(x))  # which tells 0.0 from -0.0
            elif isinstance(x, type) and issubclass(x, int | float | np.generic):
                key.append(x)
            elif kind.__module__.startswith("litenn.") and hasattr(kind, "__reuse_key__"):
                key.append(kind)
                x.__reuse_key__(self)
            else:
                raise Unrepeatable

    def add_backward_pass(self, start: Origin | None, targets: Sequence[Origin | None] | None = None) -> None:
        """The tapes that lead to `start`, and their links. Without `targets`, the pass adds to `.grad`."""
        waiting = [_playback(start)]
        playbacks = set(waiting)
        for playback in waiting:  # which grows meanwhile
            for source in playback.sources:
                if type(source) is Output and (earlier := _playback(source)) not in playbacks:
                    playbacks.add(earlier)
                    waiting.append(earlier)
        waiting.sort(key=lambda playback: playback.time)
        place_of = {playback: at for at, playback in enumerate(waiting)}
        key, nodes, sources = self.key, self.nodes, [start, *(targets or ())]
        for playback in waiting:
            key.append(playback.tape)
            key += [nodes.setdefault(x, len(nodes)) for x in playback.held]
            sources += playback.sources
        for source in sources:
            if isinstance(source, Cell):
                self._add_leaf(source, targets is None)
            elif source is not None:
                if (playback := _playback(source)) not in place_of:
                    raise Unrepeatable
                key += (place_of[playback], cast(Deferred, source.history).place, source.position)

    def _add_leaf(self, cell: Cell, adds_to_grad: bool) -> None:
        is_new = cell not in self.cells
        self.key += (Cell, self.cells.setdefault(cell, len(self.cells)))
        if is_new:
            self.tensors.append(from_cell(cell))
            grad = cell.grad if adds_to_grad else None
            self.key += (cell.requires_grad, cell.node.dtype, grad is None)
            if grad is not None:
                self._add_tensor(grad)

    def _add_tensor(self, x: Tensor) -> None:
        cell, cells, nodes = x._cell, self.cells, self.nodes
        node = base = cell.node
        if cell.trace is not None or (node.buffer is None and (base := node.base).buffer is None):
            raise Unrepeatable
        if cell not in cells:
            cells[cell] = len(cells)
            self.tensors.append(x)
        self.key += (
            cells[cell],
            nodes.setdefault(base, len(nodes)),
            node.op,
            base.shape,
            node.dtype,
            node.device,
        )
        self.key += (cell.requires_grad, cell.origin is None, cell.lacks_history)


def _playback(origin: Origin | None) -> Playback:
    if not (isinstance(origin, Output) and type(origin.history) is Deferred):
        raise Unrepeatable
    return origin.history.playback
