"""Traces one step of a loop, eagerly or inside another trace."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from litenn import graph
from litenn.core.cell import Cell, History, Output, time_of
from litenn.core.context import JitError, context
from litenn.core.tensor import Tensor, wrap
from litenn.core.trace import Trace, Tracer
from litenn.graph import FLOAT_TYPES, DType, Node, Shape


class StepTrace(Trace):
    """The step's inputs are nodes with no values. Each tensor that it reaches outside gets a tracer."""

    subject, draws_outside = "the function of a scan", True

    def __init__(self, time: Node) -> None:
        super().__init__()
        self.position: Node = time  # the step's place along axis 0
        self._starts: list[History] = []  # where the gradients of the inputs end

    @contextmanager
    def inside(self) -> Iterator[None]:
        """Ops in this block belong to the step."""
        with super().inside():
            yield
        for start in self._starts:  # the loop's own gradient goes on from there
            start.rule = lambda *_: ()

    def placeholder(self, shape: Shape, dtype: DType, requires_grad: bool, role: str) -> Tensor:
        node = graph.placeholder(shape, dtype, self.position.device, role)
        is_tracked = requires_grad and context.grad_enabled and dtype in FLOAT_TYPES
        return wrap(node, self._origin(self.start) if is_tracked else None)

    def finish(self) -> list[Tracer]:
        """Check what the step has changed. Hand over the tracers, which in a cycle would hold memory."""
        for note in self.watch.notes:
            if note.is_read and note.has_changed():  # so the next step would differ
                self.watch.suspect(f"changes `{note.name}`", note.site)
        self.watch.close()
        tracers, self.tracers = list(self.tracers.values()), {}
        for each in tracers:
            if each.grad_is_written:
                _refuse_gradients()
            is_changed = each.node is not each.input or each.requires_grad != each.outer.requires_grad
            if is_changed and (each.requires_grad or each.outer.requires_grad):
                raise JitError(
                    f"{self.subject} changed a tensor of shape {each.node.shape} from outside that takes "
                    "part in gradients. Pass it in the carry instead"
                )
        return tracers

    def capture(self, outer: Cell) -> Tracer:
        count, tracer = len(self.tracers), super().capture(outer)
        if len(self.tracers) > count and (outer := tracer.outer).origin is not None:
            tracer.origin = tracer.first_origin = self._origin(time_of(outer.origin))
        return tracer

    def read_grad(self, owner: Tracer) -> NoReturn:
        _refuse_gradients()

    def add_action(self, action: Callable[[], Sequence[Any]], dtypes: Sequence[DType]) -> NoReturn:
        raise JitError(
            f"{self.subject} cannot set a seed, step an optimizer or meet other processes, because its "
            "steps run no Python. Do that outside, or write a Python loop"
        )

    def _origin(self, serial: float) -> Output:
        """Of a value that was made at the time `serial`, by ops that the step cannot see."""
        start = History(_refuse_gradients, (), ())
        start.serial = serial
        self._starts.append(start)
        return Output(start, 0)


def _refuse_gradients(*_: Any) -> NoReturn:
    raise JitError(
        "the function of a scan cannot use backward() or .grad, nor take a gradient through what came "
        "before its step. Differentiate the scan's results, or use nn.grad and detach() what it need not pass"
    )
