"""Watches one call of a jitted function: what it reads from outside, and what it would change there."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from litenn.compiler.description import Site
from litenn.compiler.graph import STORED, DType, Node, Scope
from litenn.core.cell import Cell, clock, cut_history
from litenn.core.context import JitError
from litenn.core.jit.watch import Watch
from litenn.core.readouts import Readout
from litenn.core.sites import current_site
from litenn.core.tensor import Tensor, from_cell

HostAction = tuple[Callable[[], Sequence[Any]], Sequence[DType]]


class StandIn(Cell):
    """Takes the place of a cell from outside, so that recording changes nothing real."""

    __slots__ = (
        "first_origin",
        "grad_is_written",
        "input",
        "is_captured",
        "knows_grad",
        "outer",
        "port",
    )

    def __init__(self, outer: Cell, recording: Recording) -> None:
        real = outer.node
        self.input = Node(STORED, (), real.shape, real.dtype, real.device)
        self.input.scope = Scope("", {self.input.serial: outer.role})
        self.first_origin = outer.origin and cut_history()
        super().__init__(self.input, self.first_origin, recording)
        self.requires_grad, self.is_state, self.serial = outer.requires_grad, outer.is_state, outer.serial
        if self.first_origin:
            self.first_origin.history.serial = recording.start
        self.outer, self.role = outer, outer.role
        self.port = len(recording.stand_ins)
        self.is_captured = False  # reached through a closure or a module, not only as an argument
        self.knows_grad = self.grad_is_written = False

    @property
    def grad(self) -> Tensor | None:
        if not self.knows_grad:
            assert self.recording is not None
            self._grad, self.knows_grad = self.recording.read_grad(self), True
        return super().grad

    @grad.setter
    def grad(self, value: Tensor | partial[Tensor] | None) -> None:
        self._grad = value
        self.knows_grad = self.grad_is_written = True


class Recording:
    subject = "a jitted function"  # as errors call it
    enclosing: tuple[Recording, ...] = ()  # those that it lies in, from the innermost out

    def __init__(self) -> None:
        self.start = next(clock)
        self.stand_ins: dict[Cell, StandIn] = {}
        self.argument_ports: list[int] = []
        self.grad_ports: list[tuple[int, int | None]] = []  # whose `.grad` was read, and which cell that was
        self.watch = Watch()
        self.watches: tuple[Watch, ...] = (self.watch,)  # with those of the recordings around it
        self.actions: list[HostAction] = []
        self.numbers: dict[Node, int] = {}  # the place of each among all that the actions return
        self.effects: list[Node] = []
        self.readouts: list[Readout] = []
        self.sites: dict[Node, Site] = {}
        self._tensors: list[weakref.ref[Tensor]] = []

    def track(self, tensor: Tensor) -> Tensor:
        self._tensors.append(weakref.ref(tensor))
        if tensor._cell.node.base not in self.sites:
            self.sites[tensor._cell.node.base] = current_site()
        return tensor

    def capture(self, outer: Cell) -> StandIn:
        stand_in = self._stand_in(outer)
        stand_in.is_captured = True
        return stand_in

    def argument(self, outer: Cell) -> Tensor:
        stand_in = self._stand_in(outer)
        self.argument_ports.append(stand_in.port)
        return self.track(from_cell(stand_in))

    def read_grad(self, owner: StandIn) -> Tensor | None:
        grad = owner.outer.grad
        if grad is None:
            self.grad_ports.append((owner.port, None))
            return None
        stand_in = self._stand_in(grad._cell)
        self.grad_ports.append((owner.port, stand_in.port))
        return self.track(from_cell(stand_in))

    def add_action(self, action: Callable[[], Sequence[Any]], dtypes: Sequence[DType]) -> int:
        """Returns the place of the action's first number."""
        first = sum(len(earlier) for _, earlier in self.actions)
        self.actions.append((action, dtypes))
        return first

    def check_nothing_escaped(self) -> None:
        """Call once the results are dropped: a tensor that is still alive was left somewhere."""
        for stand_in in self.stand_ins.values():
            stand_in.grad = None
        if any(reference() is not None for reference in self._tensors):
            gc.collect()
        for reference in self._tensors:
            if (tensor := reference()) is not None:
                raise JitError(
                    f"{self.subject} left a tensor of shape {tensor.shape} in an attribute, a list or a "
                    "variable outside, where replays would not update it. Return it, or assign() it to a "
                    "tensor that exists before the call"
                )

    def _stand_in(self, outer: Cell) -> StandIn:
        if outer not in self.stand_ins:
            self.stand_ins[outer] = StandIn(outer, self)
        return self.stand_ins[outer]
