"""What a tensor holds: its current value, and how gradients flow back from it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from litenn.core.context import JitError, context
from litenn.graph import Node, current_scope

Tensor = Any  # which stands on this file
Rule = Callable[..., Sequence[Tensor]]
"""`rule(grad, out, *inputs)` gives a gradient or None for each input, and is itself written with ops."""

clock = itertools.count()


class Cell:
    """The mutable part of a tensor. `assign` puts a new node here, so old nodes keep their values."""

    __slots__ = (
        "_grad",
        "has_members",
        "is_state",
        "is_superseded",
        "lacks_history",
        "node",
        "origin",
        "requires_grad",
        "role",
        "serial",
        "trace",
        "tracked_since",
    )

    def __init__(self, node: Node, origin: Origin | None, trace: Any) -> None:
        self.node = node
        self.origin = origin  # None in a leaf
        self.requires_grad = origin is not None
        self._grad: Tensor | partial[Tensor] | None = None
        self.is_state = False  # of a module or an optimizer
        self.role = ""  # what that calls it
        self.has_members = False  # whether it is an `Ensemble`'s, with those on its first axis
        self.trace = trace  # the `Trace` in which it was made
        self.serial = next(clock)
        self.tracked_since = 0  # when `requires_grad` was last switched on
        self.lacks_history = False  # whether it stems from a tensor that requires grad by an unrecorded op
        self.is_superseded = False  # by `x += y`, which makes another tensor

    @property
    def grad(self) -> Tensor | None:
        if isinstance(self._grad, partial):
            self._grad = self._grad()
        elif self._grad is not None and self._grad._cell.is_superseded:
            self._grad._cell.is_superseded = False
            raise RuntimeError(
                "`g *= y` or its like was used on this gradient, which makes a new tensor and leaves .grad "
                "as it is. Write `w.grad *= y` to change it, or `g = g * y` to keep it"
            )
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | partial[Tensor] | None) -> None:
        """A replay leaves only the means to make the tensor, as most gradients are never looked at."""
        self._grad = value

    @property
    def source(self) -> Origin | None:
        """Where this value's gradient goes."""
        return self.origin or (self if self.requires_grad else None)


class History:
    """One primitive as it ran: the values that it saw and gave, and its gradient rule."""

    __slots__ = ("inputs", "outputs", "precision", "rule", "scope", "serial")

    def __init__(
        self, rule: Rule, inputs: Sequence[tuple[Node, Origin | None]], outputs: Sequence[Node]
    ) -> None:
        self.rule = rule
        self.scope = current_scope.get()
        self.inputs = inputs
        self.outputs = outputs
        self.precision = context.precision  # its gradient has the same, wherever the backward pass runs
        self.serial: float = next(clock)

    @property
    def primitive(self) -> Any:
        """The `Primitive` whose rule it has, if any."""
        return getattr(self.rule, "__self__", None)


class Output(NamedTuple):
    history: History
    position: int


Origin = Output | Cell


class Value(NamedTuple):
    """What a cell holds at one time, and where its gradient goes."""

    node: Node
    source: Origin | None
    lacks_history: bool = False

    def untracked(self) -> Value:
        """As `no_grad` would have made it."""
        return Value(self.node, None, self.lacks_history or self.source is not None)


def time_of(origin: Origin) -> float:
    """When it was made, by the `clock`."""
    return (origin.history if isinstance(origin, Output) else origin).serial


def cut_history() -> Output:
    """The origin of a value whose real history lies on the other side of a jitted call."""
    return Output(History(refuse_to_cross_jit, (), ()), 0)


def refuse_to_cross_jit(*_: Any) -> NoReturn:
    raise JitError(
        "gradients do not cross a jitted call. Move the backward pass and all that it differentiates inside "
        "the jitted function, or detach() the tensor that crosses"
    )
