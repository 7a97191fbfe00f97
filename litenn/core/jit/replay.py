"""A finished recording: checks that it still applies, runs its plan, and hands out the results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from sys import getrefcount
from typing import Any, NamedTuple

from litenn.backend.device import Device
from litenn.backend.memory import Buffer
from litenn.compiler import eager, graph
from litenn.compiler.build import Job, build
from litenn.compiler.graph import DType, Node, Shape, View
from litenn.compiler.plan import Plan
from litenn.compiler.sizes import SizeHistory
from litenn.core.cell import Cell, Origin, cut_history
from litenn.core.context import JitError, context
from litenn.core.interrupts import roll_back, uninterrupted
from litenn.core.jit.recording import Recording, StandIn
from litenn.core.tensor import Tensor, from_cell


class _Place(NamedTuple):
    """Where a value is after a run: in which of the plan's buffers, and through which view."""

    slot: int
    shape: Shape
    dtype: DType
    device: Device
    view: View | None

    def node(self, buffer: Buffer) -> Node:
        base = graph.stored(buffer, self.shape, self.dtype, self.device)
        return base if self.view is None else graph.viewed(base, self.view)

    def tensor(self, buffer: Buffer, origin: Origin | None = None) -> Tensor:
        return from_cell(Cell(self.node(buffer), origin, None))


class _Result(NamedTuple):
    value: _Place
    has_history: bool
    requires_grad: bool
    grad: _Place | None


class Replay:
    """Cells from outside are numbered as *ports*. Some are fixed; others come with each call."""

    def __init__(self, recording: Recording, results: Sequence[Cell], history: SizeHistory) -> None:
        stand_ins = list(recording.stand_ins.values())
        self._actions = [action for action, _ in recording.actions]
        self._argument_ports, self._grad_ports = recording.argument_ports, recording.grad_ports
        self._captured = {each.outer: each.port for each in stand_ins if each.is_captured}
        self._fixed = [each.outer if each.is_captured else None for each in stand_ins]
        self._flags = _gradient_flags([each.outer for each in stand_ins])
        self._dtypes = [each.input.dtype for each in stand_ins]  # which `Module.astype` changes

        assigned = [each for each in stand_ins if each.node is not each.input]
        new_cells = [cell for cell in results if not isinstance(cell, StandIn)]
        grads = {
            cell: None if cell.grad is None else cell.grad._cell.node
            for cell in (*(each for each in stand_ins if each.grad_is_written), *new_cells)
        }
        values = [*(cell.node for cell in (*assigned, *new_cells)), *filter(None, grads.values())]
        self._compile(recording, values, assigned, history)

        self._writes = [(each.port, self._place(each.node)) for each in assigned]
        self._overwritten = [each.port for each in assigned if self._is_in_place(each)]
        self._writes = [write for write in self._writes if write[0] not in self._overwritten]
        grad_places = {cell: None if node is None else self._place(node) for cell, node in grads.items()}
        self._grad_writes = [(each.port, grad_places[each]) for each in stand_ins if each in grads]
        self._flag_writes = [
            (each.port, each.requires_grad, each.origin is not each.first_origin)
            for each in stand_ins
            if each.requires_grad != each.outer.requires_grad or each.origin is not each.first_origin
        ]
        read_grads = {owner for owner, _ in self._grad_ports}
        # The pool hands out first what it got last. In this order, each gradient keeps its buffer.
        last_first = sorted(self._grad_writes, key=lambda write: -write[1].slot if write[1] else 0)
        self._discarded_grads = [port for port, _ in last_first if port not in read_grads]
        self._changes_state = bool(assigned or self._grad_writes or self._flag_writes or self._actions)
        self._results = [
            cell.port
            if isinstance(cell, StandIn)
            else _Result(
                self._place(cell.node), cell.origin is not None, cell.requires_grad, grad_places[cell]
            )
            for cell in results
        ]
        self._returned_grads = _returned_grads(results, grads)
        del self._slot_of

    def bind(self, arguments: Sequence[Tensor]) -> list[Cell] | None:
        """The cell for each port, or None if things differ from when this was recorded."""
        cells: list[Cell] = self._fixed.copy()  # type: ignore[assignment]
        ports: dict[Cell, int] = {}
        for port, argument in zip(self._argument_ports, arguments):
            if not self._connect(cells, ports, port, argument._cell):
                return None
        for owner, grad_port in self._grad_ports:
            grad = cells[owner].grad
            if grad is None or grad_port is None:
                if grad is not None or grad_port is not None:
                    return None
            elif not self._connect(cells, ports, grad_port, grad._cell):
                return None
        fits = _gradient_flags(cells) == self._flags and [cell.node.dtype for cell in cells] == self._dtypes
        return cells if fits else None

    def run(
        self, cells: Sequence[Cell], arguments: Sequence[Tensor], finish: Callable[[], None] | None
    ) -> list[Tensor]:
        """`finish` changes Python's state. It happens if and only if the tensors change."""
        for port in self._overwritten:
            # Only a value that no view, history or other tensor can see may be overwritten.
            cell = cells[port]
            if getrefcount(cell.node) > 2 or getrefcount(cell.node.buffer) > 2:  # one is getrefcount's own
                _make_sole_owner(cell)
        buffers = [cells[port].node.buffer or _give_buffer(cells[port]) for port in self._input_ports]
        buffers += self._constants
        if self._changes_state or finish:
            uninterrupted(self._step, cells, buffers, finish)
        else:
            self._launch(buffers)
        results = [
            _holder(cells[each], arguments) if isinstance(each, int) else _tensor(each, buffers)
            for each in self._results
        ]
        for position, is_port, owner in self._returned_grads:
            (cells[owner] if is_port else results[owner]._cell).grad = results[position]
        return results

    def _launch(self, buffers: list[Buffer]) -> None:
        numbers: list[Any] = []
        for action in self._actions:
            numbers += action()
        if self._plan is not None:
            buffers += self._plan.run(buffers, numbers and [numbers[place] for place in self._number_places])

    def _step(self, cells: Sequence[Cell], buffers: list[Buffer], finish: Callable[[], None] | None) -> None:
        """Launch, and hand the new values to their tensors."""
        for port in self._discarded_grads:  # early, so that the new gradients can have the same buffers
            cells[port]._grad = None
        changes = context.changes
        earlier = len(changes)
        try:
            self._launch(buffers)
        except BaseException:
            roll_back(earlier)  # an optimizer has counted a step that did not happen
            raise
        finally:
            del changes[earlier:]
        for port, place in self._writes:
            cells[port].node = place.node(buffers[place.slot])
        for port, grad in self._grad_writes:
            cells[port]._grad = None if grad is None else partial(grad.tensor, buffers[grad.slot])
        for port, requires_grad, has_new_history in self._flag_writes:
            cells[port].requires_grad = requires_grad
            cells[port].origin = cut_history() if has_new_history else cells[port].origin
        if finish:
            finish()

    def _connect(self, cells: list[Cell], ports: dict[Cell, int], port: int, cell: Cell) -> bool:
        """Tensors that were one when recorded must be one now, and those that were two must be two."""
        if cells[port] is None:
            cells[port] = cell
            return cell not in self._captured and ports.setdefault(cell, port) == port
        return cells[port] is cell

    def _compile(
        self, recording: Recording, values: Sequence[Node], assigned: Sequence[StandIn], history: SizeHistory
    ) -> None:
        bases = dict.fromkeys(node.base for node in (*values, *recording.effects))
        used = {*bases, *(each for node in graph.uncomputed(bases) for each in node.inputs)}
        if len({node.device for node in used}) > 1:
            raise JitError("a jitted function works on one device; use one function for each")
        stand_ins = [each for each in recording.stand_ins.values() if each.input in used]
        constants = sorted((node for node in used if node.buffer is not None), key=lambda node: node.serial)
        inputs = [*(each.input for each in stand_ins), *constants]
        numbers = [node for node in recording.numbers if node in used]
        self._input_ports = [each.port for each in stand_ins]
        self._constants = [node.buffer for node in constants if node.buffer is not None]
        self._number_places = [recording.numbers[node] for node in numbers]
        self._slot_of = {node: slot for slot, node in enumerate(inputs)}
        self._plan: Plan | None = None

        outputs = [node for node in bases if node not in self._slot_of]
        updates = {
            each.node: each.input
            for each in assigned
            if each.node in bases
            and each.node not in self._slot_of
            and each.input in used
            and each.input not in bases
        }
        if outputs:
            self._plan, slots = build(Job(inputs, numbers, outputs, updates, history, sites=recording.sites))
            self._slot_of |= slots

    def _is_in_place(self, stand_in: StandIn) -> bool:
        return self._slot_of.get(stand_in.node, -1) == self._slot_of.get(stand_in.input)

    def _place(self, node: Node) -> _Place:
        base = node.base
        return _Place(
            self._slot_of[base], base.shape, base.dtype, base.device, None if base is node else node.view
        )


def _gradient_flags(cells: Sequence[Cell]) -> list[bool | None]:
    """Whether each requires grad; None for one that has a history."""
    return [cell.requires_grad if cell.origin is None else None for cell in cells]


def _returned_grads(results: Sequence[Cell], owners: Iterable[Cell]) -> list[tuple[int, bool, int]]:
    """Which results are also the `.grad` of a port or of another result, and must stay so."""
    positions = {cell: position for position, cell in enumerate(results)}
    return [
        (positions[owner.grad._cell], True, owner.port)
        if isinstance(owner, StandIn)
        else (positions[owner.grad._cell], False, positions[owner])
        for owner in owners
        if owner.grad is not None and owner.grad._cell in positions
    ]


def _holder(cell: Cell, arguments: Sequence[Tensor]) -> Tensor:
    """A function that returns its argument gives back the caller's own tensor."""
    for argument in arguments:
        if argument._cell is cell:
            return argument
    return from_cell(cell)


def _tensor(result: _Result, buffers: Sequence[Buffer]) -> Tensor:
    value, has_history, requires_grad, grad = result
    tensor = value.tensor(buffers[value.slot], cut_history() if has_history else None)
    tensor._cell.requires_grad = requires_grad
    tensor._cell.grad = None if grad is None else grad.tensor(buffers[grad.slot])
    return tensor


def _give_buffer(cell: Cell) -> Buffer:
    """Put the value in a buffer of its own layout, which is how a plan takes its inputs."""
    node = cell.node
    whole = graph.packed(node).base
    eager.compute([whole])
    assert whole.buffer is not None
    cell.node = graph.stored(whole.buffer, node.shape, node.dtype, node.device)
    return whole.buffer


def _make_sole_owner(cell: Cell) -> None:
    node, shared = cell.node, cell.node.buffer or _give_buffer(cell)
    with node.device.lock:
        copy = node.device.runtime.duplicate(shared, node.nbytes)
    cell.node = graph.stored(copy, node.shape, node.dtype, node.device)
