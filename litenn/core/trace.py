"""Runs a function on tracers, which gives a program. `jit`, `scan` and export all do that, and may nest."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from litenn.compiler.description import Site
from litenn.core.arrays import check_size
from litenn.core.cell import Cell, clock, cut_history
from litenn.core.context import JitError, context, forbid_reuse, setting, watches
from litenn.core.readouts import Readout
from litenn.core.sites import current_site
from litenn.core.tensor import Tensor, from_cell
from litenn.core.watch.watch import Watch
from litenn.graph import (
    NO_SCOPE,
    DType,
    Node,
    Program,
    Shape,
    by_serial,
    current_scope,
    placeholder,
    uncomputed,
)

HostAction = tuple[Callable[[], Sequence[Any]], Sequence[DType]]


class Tracer(Cell):
    """Takes the place of a cell from outside, so that tracing changes nothing real."""

    __slots__ = (
        "first_origin",
        "grad_is_written",
        "input",
        "is_captured",
        "knows_grad",
        "outer",
        "port",
    )

    def __init__(self, outer: Cell, trace: Trace, shape: Shape | None = None) -> None:
        """A `shape` with free sizes stands for the cell's own."""
        real = outer.node
        self.input = placeholder(shape or real.shape, real.dtype, real.device, outer.role)
        self.first_origin = outer.origin and cut_history()
        super().__init__(self.input, self.first_origin, trace)
        self.requires_grad, self.is_state, self.serial = outer.requires_grad, outer.is_state, outer.serial
        if self.first_origin:
            self.first_origin.history.serial = trace.start
        self.outer, self.role = outer, outer.role
        self.port = len(trace.tracers)
        self.is_captured = False  # reached through a closure or a module, not only as an argument
        self.knows_grad = self.grad_is_written = False

    @property
    def grad(self) -> Tensor | None:
        if not self.knows_grad:
            self._grad, self.knows_grad = self.trace.read_grad(self), True
        return super().grad

    @grad.setter
    def grad(self, value: Tensor | partial[Tensor] | None) -> None:
        self._grad = value
        self.knows_grad = self.grad_is_written = True


class Trace:
    subject, reason = "a jitted function", "a replay runs no Python"  # as errors put them
    draws_outside = False  # whether its random keys come from what lies around it
    position: Node | None = None  # which step or example it stands for, so that each draws its own numbers
    tracer_class = Tracer

    def __init__(self, interpreter: Callable[..., Any] | None = None) -> None:
        """Without an `interpreter` of its own, it has that of the trace that it lies in."""
        forbid_reuse()
        self.start = next(clock)
        self.tracers: dict[Cell, Tracer] = {}
        self.argument_ports: list[int] = []
        self.grad_ports: list[tuple[int, int | None]] = []  # whose `.grad` was read, and which cell that was
        self.watch = Watch()
        self.watches = (self.watch, *watches())  # with those of the traces around it
        parent = self.parent = context.trace
        self.enclosing: tuple[Trace, ...] = (parent, *parent.enclosing) if parent else ()  # innermost first
        self.limits_sizes: bool = parent.limits_sizes if parent else True
        self.actions: list[HostAction] = []
        self.numbers: dict[Node, int] = {}  # the place of each among all that the actions return
        self.effects: list[Node] = []
        self.readouts: list[Readout] = []
        self.sites: dict[Node, Site] = {}
        self._tensors: list[weakref.ref[Tensor]] = []
        self._interpreter, self._outer_pending = interpreter or context.interpreter, context.pending

    @contextmanager
    def inside(self) -> Iterator[None]:
        """Ops in this block add to its program."""
        token = current_scope.set(NO_SCOPE)
        try:
            with setting("interpreter", self._interpreter), _tracing_into(self, []):
                yield
        finally:
            current_scope.reset(token)
            self.enclosing = self.watches = ()  # a tracer may outlive it
            self.parent = self._outer_pending = None

    def outside(self) -> AbstractContextManager[None]:
        """Within `inside`: ops in this block belong to whatever lies around it."""
        return _tracing_into(self.parent, self._outer_pending)

    def program(self, values: Sequence[Node]) -> Program:
        """What it takes to compute `values` and the effects. Its inputs are tracers, then uploaded arrays."""
        bases = dict.fromkeys(node.base for node in (*values, *self.effects))
        used = {*bases, *(each for node in uncomputed(bases) for each in node.inputs)}
        if len({node.device for node in used}) > 1:
            raise JitError(f"{self.subject} works on one device; use one function for each")
        inputs = dict.fromkeys(each.input for each in self.tracers.values() if each.input in used)
        inputs |= dict.fromkeys(sorted((node for node in used if node.buffer is not None), key=by_serial))
        outputs = dict.fromkeys(node for node in bases if node not in inputs)
        updates = {
            each.node: each.input
            for each in self.tracers.values()
            if each.node in outputs and each.input in used and each.input not in bases
        }
        return Program(list(inputs), [node for node in self.numbers if node in used], list(outputs), updates)

    def track(self, tensor: Tensor) -> Tensor:
        node = tensor._cell.node
        if self.limits_sizes:
            check_size(node.shape)
        self._tensors.append(weakref.ref(tensor))
        if node.base not in self.sites:
            self.sites[node.base] = current_site()
        return tensor

    def capture(self, outer: Cell) -> Tracer:
        if self.parent and outer.trace is not self.parent:
            outer = self.parent.capture(outer)
        tracer = self._tracer(outer)
        tracer.is_captured = True
        return tracer

    def argument(self, outer: Cell, shape: Shape) -> Tensor:
        tracer = self._tracer(outer, shape)
        self.argument_ports.append(tracer.port)
        return self.track(from_cell(tracer))

    def read_grad(self, owner: Tracer) -> Tensor | None:
        grad = owner.outer.grad
        if grad is None:
            self.grad_ports.append((owner.port, None))
            return None
        tracer = self._tracer(grad._cell, owner.input.shape)
        self.grad_ports.append((owner.port, tracer.port))
        return self.track(from_cell(tracer))

    def check_backward(self) -> None:
        """Raises if its function may not call `backward`."""

    def add_action(self, action: Callable[[], Sequence[Any]], dtypes: Sequence[DType]) -> int:
        """Returns the place of the action's first number."""
        first = sum(len(earlier) for _, earlier in self.actions)
        self.actions.append((action, dtypes))
        return first

    def check_nothing_escaped(self) -> None:
        """Call once the results are dropped: a tensor that is still alive was left somewhere."""
        for tracer in self.tracers.values():
            tracer.grad = None
        if any(reference() is not None for reference in self._tensors):
            gc.collect()
        for reference in self._tensors:
            if (tensor := reference()) is not None:
                raise JitError(
                    f"{self.subject} left a tensor of shape {tensor.shape} in an attribute, a list or a "
                    "variable outside, where replays would not update it. Return it, or assign() it to a "
                    "tensor that exists before the call"
                )

    def _tracer(self, outer: Cell, shape: Shape | None = None) -> Tracer:
        if outer not in self.tracers:
            self.tracers[outer] = self.tracer_class(outer, self, shape)
        return self.tracers[outer]


@contextmanager
def _tracing_into(trace: Trace | None, pending: list[Node] | None) -> Iterator[None]:
    with setting("trace", trace), setting("pending", pending):
        yield
