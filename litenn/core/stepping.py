"""Records one step of a loop, eagerly or inside another recording."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn

from litenn.compiler.graph import FLOAT_TYPES, NO_SCOPE, STORED, DType, Node, Scope, Shape, current_scope
from litenn.core.cell import Cell, History, Output
from litenn.core.context import JitError, context, watches
from litenn.core.jit.recording import Recording, StandIn
from litenn.core.tensor import Tensor, wrap


class StepRecording(Recording):
    """The step's inputs are nodes with no values. Each tensor that it reaches outside gets a stand-in."""

    subject = "the function of a scan"

    def __init__(self, time: Node) -> None:
        super().__init__()
        self.time = time  # the step's place along axis 0
        self._parent, self._outer_pending = context.recording, context.pending
        self.enclosing = () if self._parent is None else (self._parent, *self._parent.enclosing)
        self.watches = (self.watch, *watches())
        self._starts: list[History] = []  # where the gradients of the inputs end

    @contextmanager
    def inside(self) -> Iterator[None]:
        """Ops in this block belong to the step."""
        token = current_scope.set(NO_SCOPE)
        try:
            with _recording_into(self, []):
                yield
        finally:
            current_scope.reset(token)
        for start in self._starts:  # the loop's own gradient goes on from there
            start.rule = lambda *_: ()

    def outside(self) -> AbstractContextManager[None]:
        """Ops in this block run once, before the loop."""
        return _recording_into(self._parent, self._outer_pending)

    def placeholder(self, shape: Shape, dtype: DType, requires_grad: bool, role: str) -> Tensor:
        node = Node(STORED, (), shape, dtype, self.time.device)
        node.scope = Scope("", {node.serial: role})
        is_tracked = requires_grad and context.grad_enabled and dtype in FLOAT_TYPES
        return wrap(node, self._origin(self.start) if is_tracked else None)

    def finish(self) -> list[StandIn]:
        """Check what the step has changed. Hand over the stand-ins, which in a cycle would hold memory."""
        for note in self.watch.notes:
            if note.is_read and note.has_changed():  # so the next step would differ
                self.watch.suspect(f"changes `{note.name}`", note.site)
        self.watch.close()
        stand_ins, self.stand_ins = list(self.stand_ins.values()), {}
        for each in stand_ins:
            if each.grad_is_written:
                _refuse_gradients()
            is_changed = each.node is not each.input or each.requires_grad != each.outer.requires_grad
            if is_changed and (each.requires_grad or each.outer.requires_grad):
                raise JitError(
                    f"{self.subject} changed a tensor of shape {each.node.shape} from outside that takes "
                    "part in gradients. Pass it in the carry instead"
                )
        self._parent, self._outer_pending, self.enclosing = None, None, ()
        self.watches = ()
        return stand_ins

    def capture(self, outer: Cell) -> StandIn:
        if self._parent is not None and outer.recording is not self._parent:
            outer = self._parent.capture(outer)
        is_new, stand_in = outer not in self.stand_ins, super().capture(outer)
        if is_new and outer.origin is not None:
            made = outer.origin.history if isinstance(outer.origin, Output) else outer.origin
            stand_in.origin = stand_in.first_origin = self._origin(made.serial)
        return stand_in

    def read_grad(self, owner: StandIn) -> NoReturn:
        _refuse_gradients()

    def add_action(self, action: Callable[[], Sequence[Any]], dtypes: Sequence[DType]) -> NoReturn:
        raise JitError(
            f"{self.subject} cannot set a seed, step an optimizer or meet other processes, because its "
            "steps run no Python. Do that outside, or write a Python loop"
        )

    def _origin(self, serial: int) -> Output:
        """Of a value that was made at the time `serial`, by ops that the step cannot see."""
        start = History(_refuse_gradients, (), ())
        start.serial = serial
        self._starts.append(start)
        return Output(start, 0)


@contextmanager
def _recording_into(recording: Recording | None, pending: list[Node] | None) -> Iterator[None]:
    before = context.recording, context.pending
    context.recording, context.pending = recording, pending
    try:
        yield
    finally:
        context.recording, context.pending = before


def _refuse_gradients(*_: Any) -> NoReturn:
    raise JitError(
        "the function of a scan cannot use backward() or .grad, nor take a gradient through what came "
        "before its step. Differentiate the scan's results, or use nn.grad and detach() what it need not pass"
    )
