"""Runs the function of a transform. Its ops only make nodes, which the transform then rewrites."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from litenn import graph
from litenn.core import trees
from litenn.core.cell import Cell, History, Origin, Output, Rule, Value
from litenn.core.context import JitError, context, watches
from litenn.core.hooks import watched
from litenn.core.interrupts import will_change
from litenn.core.readouts import for_each_row, joined, read_out
from litenn.core.tensor import Tensor, cell_of, compute_soon, from_value, value_of, wrap
from litenn.core.trace import Trace, Tracer
from litenn.graph import Batching, Before, DType, Node, Pick, Rewriting, Shape
from litenn.ops.checks import run_check


class _Alias(Tracer):
    """Has the outer cell's own value and history. It only holds back what the function assigns."""

    __slots__ = ("leaf",)

    def __init__(self, outer: Cell, trace: Trace, shape: Shape | None = None) -> None:
        super().__init__(outer, trace)
        self.node = self.input = outer.node
        self.origin = self.first_origin = outer.origin
        self.lacks_history, self.tracked_since = outer.lacks_history, outer.tracked_since
        self.leaf: Cell = outer.leaf if isinstance(outer, _Alias) else outer

    @property
    def source(self) -> Origin | None:
        return self.origin or (self.leaf if self.requires_grad else None)


class Change(NamedTuple):
    """What the function did to a tensor from outside."""

    cell: Cell
    value: Value  # with a source only if it has a new history
    requires_grad: bool


class OpenTrace(Trace):
    """Unlike other traces, it cuts no history. So `nn.grad` inside reaches all that came before it."""

    reason = "it is traced before any value is known"
    draws_outside, tracer_class = True, _Alias

    def __init__(self, name: str, forward: OpenTrace | None = None) -> None:
        """That of a gradient goes on from a `forward` one, whose tensors a `custom_gradient` may hold."""
        super().__init__()
        self.name, self.subject, self.watches = name, f"the function of {name}", tuple(watches())
        self.earlier: tuple[OpenTrace, ...] = (*forward.earlier, forward) if forward else ()
        self.enclosing += self.earlier
        self.position = forward.position if forward else None
        # All histories and nodes from before the first trace lie outside.
        self.since: float = forward.since if forward else self.start
        self.outside_nodes: Before = forward.outside_nodes if forward else Before(next(graph.serials))
        self.changes: list[Change] = []
        self._pending: list[Node] = []

    def run(self, function: Callable[[], Any]) -> tuple[list[Value], Any]:
        """The values of the tensors that it returns, and the form of the tree in which they lay."""
        with self.inside():
            tensors, form = trees.taken_out(Tensor, watched(function))
            values = [*map(value_of, tensors)]
            self._pending = context.pending or []
        for each in self.tracers.values():
            origin = None if each.origin is each.first_origin else each.origin
            if each.grad_is_written:
                self.check_backward()
            if each.node is not each.input or origin or each.requires_grad != each.outer.requires_grad:
                self.changes.append(Change(each.outer, Value(each.node, origin), each.requires_grad))
        self.tracers.clear()  # they refer back to this, and a cycle would hold memory
        return values, form

    def placeholder(self, shape: Shape, like: Tensor, role: str) -> Tensor:
        """An input with the type and device of `like`, but no values and no history."""
        return wrap(graph.placeholder(shape, like._cell.node.dtype, like.device, role))

    def finish(self, rewriting: Rewriting, results: Sequence[Node], keeps_values: bool) -> None:
        """Hand on what the function does besides giving its `results`. Call it inside an op."""
        action, shown = joined(self.readouts)
        rewriting.add([*results, *self.effects, *shown])
        for check in self.effects:
            run_check(rewriting[check].base)
        if self.readouts and self.position and isinstance(rewriting, Batching):
            stacks = [*map(rewriting.stacked, (self.position, *shown))]
            read_out(functools.partial(for_each_row, action, 1), stacks)
        elif self.readouts:
            read_out(action, [rewriting[node] for node in shown])
        if keeps_values:  # or an eager backward pass would run a kernel again for another of its results
            needed = set(graph.uncomputed(results, self.outside_nodes))
            others = [x for x in self._pending if type(x.op) is Pick and x.inputs[0] in needed]
            rewriting.add(others)
            compute_soon(*(rewriting[x] for x in others))
        if context.trace is not None:
            context.trace.sites |= {rewriting[node].base: site for node, site in self.sites.items()}
        self._pending, self.effects, self.readouts, self.sites = [], [], [], {}

    def apply_changes(self, results: Sequence[Tensor]) -> None:
        """The `results` are what the transform has made of their values."""
        for (cell, value, requires_grad), new in zip(self.changes, map(cell_of, results)):
            will_change(cell, "node", "origin", "requires_grad")
            if value.node is not cell.node:
                cell.node = graph.packed(new.node)
                compute_soon(cell.node)
            cell.origin, cell.requires_grad = new.origin or cell.origin, requires_grad
        self.changes = []

    def capture(self, outer: Cell) -> Any:
        return outer if outer.trace in self.earlier else super().capture(outer)

    def check_backward(self) -> NoReturn:
        raise JitError(
            f"{self.subject} cannot use backward() or .grad. Use nn.grad, or call backward() outside"
        )

    def read_grad(self, owner: Tracer) -> NoReturn:
        self.check_backward()

    def add_action(self, action: Callable[[], Sequence[Any]], dtypes: Sequence[DType]) -> NoReturn:
        raise JitError(
            f"{self.subject} cannot set a seed, step an optimizer or meet other processes. Do that outside"
        )


def linked(x: Tensor, to: Value, rule: Rule = lambda grad, *_: [grad]) -> Tensor:
    """The values of `x`, whose gradient can be asked for. By `rule`, it then goes on `to` another value."""
    node = cell_of(x).node
    history = History(rule, [(to.node, to.source)], [node])
    return from_value(Value(node, Output(history, 0), to.lacks_history))
