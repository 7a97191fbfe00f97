"""A finished recording: checks that it still applies, runs its plan, and hands out the results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from sys import getrefcount
from typing import Any

from litenn import graph
from litenn.backend.memory import Buffer
from litenn.compiler.description import Site
from litenn.core.cell import Cell, cut_history
from litenn.core.context import context
from litenn.core.interrupts import roll_back, uninterrupted
from litenn.core.locations import Location
from litenn.core.readouts import joined
from litenn.core.tensor import Tensor, from_cell
from litenn.core.trace import Trace, Tracer
from litenn.graph import Node, Program, Symbolic
from litenn.graph.evaluation import Sizes, Template
from litenn.runtime import eager
from litenn.runtime.binding import Executable
from litenn.runtime.reuse import Bound


@dataclass(slots=True)
class _Result:
    value: Location
    has_history: bool
    requires_grad: bool
    lacks_history: bool
    grad: Location | None

    def tensor(self, buffers: Sequence[Buffer], sizes: Sizes) -> Tensor:
        value, grad = self.value, self.grad
        cell = Cell(value.node(buffers[value.slot], sizes), cut_history() if self.has_history else None, None)
        cell.requires_grad, cell.lacks_history = self.requires_grad, self.lacks_history
        if grad is not None:
            cell.grad = grad.gradient(buffers[grad.slot], sizes)
        return from_cell(cell)


@dataclass(slots=True)
class _GradWrite:
    """A port's new `.grad`. It is left as `partial(make, ...)`, as most gradients are never looked at."""

    port: int
    make: Callable[[Buffer, Sizes], Tensor] | None  # None if it has none
    slot: int
    output: int | None  # its place among the plan's outputs, if no other value shares that
    adds_to_old: bool


Compile = Callable[[Program, dict[Node, Site]], Bound]


class Replay:
    """Cells from outside are numbered as *ports*. Some are fixed; others come with each call."""

    def __init__(self, trace: Trace, wanted: Sequence[Cell | Symbolic], compile: Compile) -> None:
        tracers, self._result_count = list(trace.tracers.values()), len(wanted)
        self._numbers_returned = Template([(at, x) for at, x in enumerate(wanted) if type(x) is Symbolic])
        results = [x for x in wanted if type(x) is not Symbolic and isinstance(x, Cell)]
        action, shown = joined(trace.readouts)
        self._read_out = action if trace.readouts else None
        results = [*results, *(Cell(node, None, trace) for node in shown)]
        self._actions = [(action, len(dtypes)) for action, dtypes in trace.actions]
        self._argument_ports, self._grad_ports = trace.argument_ports, trace.grad_ports
        self._captured = {each.outer: each.port for each in tracers if each.is_captured}
        self._fixed = [each.outer if each.is_captured else None for each in tracers]

        assigned = [each for each in tracers if each.node is not each.input]
        new_cells = [cell for cell in results if not isinstance(cell, Tracer)]
        grads = {
            cell: None if cell.grad is None else cell.grad._cell.node
            for cell in (*(each for each in tracers if each.grad_is_written), *new_cells)
        }
        values = [*(cell.node for cell in (*assigned, *new_cells)), *filter(None, grads.values())]
        self._compile(trace, values, compile)

        overwritten = {each for each in assigned if self._is_in_place(each)}
        self._writes = [(each.port, self._place(each.node)) for each in assigned if each not in overwritten]
        # Plain tuples, as named ones are slow to unpack. `_inputs` says what the fields are.
        self._ports = [
            (
                each.port,
                each.outer.requires_grad if each.outer.origin is None else None,
                each.input.dtype,  # which `Module.astype` changes
                each.input in self._slot_of,
                each in overwritten,
            )
            for each in tracers
        ]
        grad_places = {cell: None if node is None else self._place(node) for cell, node in grads.items()}
        self._grad_writes = self._plan_grad_writes(
            {each.port: grad_places[each] for each in tracers if each in grads}, values
        )
        self._flag_writes = [
            (each.port, each.requires_grad, each.origin is not each.first_origin)
            for each in tracers
            if each.requires_grad != each.outer.requires_grad or each.origin is not each.first_origin
        ]
        self._changes_state = bool(assigned or self._grad_writes or self._flag_writes or self._actions)
        self._results = [
            cell.port
            if isinstance(cell, Tracer)
            else _Result(
                self._place(cell.node),
                cell.origin is not None,
                cell.requires_grad,
                cell.lacks_history,
                grad_places[cell],
            )
            for cell in results
        ]
        self._returned_grads = _returned_grads(results, grads)
        del self._slot_of

    def bind(self, arguments: Sequence[Tensor]) -> list[Cell] | None:
        """The cell for each port, or None if they are not connected as when this was recorded."""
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
        return cells

    def _inputs(self, cells: Sequence[Cell]) -> list[Buffer] | None:
        """The buffers that the plan reads, or None if a cell has another type or need of gradients now."""
        buffers = []
        for port, requires_grad, dtype, is_read, is_overwritten in self._ports:
            cell = cells[port]
            node = cell.node
            if (cell.requires_grad if cell.origin is None else None) is not requires_grad:
                return None
            if node.dtype is not dtype and node.dtype != dtype:
                return None
            # Only a value that no view, history or other tensor can see may be overwritten.
            # `node` and getrefcount's own argument are references too.
            if is_overwritten and (getrefcount(cell.node) > 3 or getrefcount(node.buffer) > 2):
                buffers.append(_make_sole_owner(cell))
            elif is_read:
                buffers.append(node.buffer or _give_buffer(cell))
        return buffers + self._constants

    def run(
        self,
        cells: Sequence[Cell],
        arguments: Sequence[Tensor],
        sizes: Sizes,
        finish: Callable[[], None] | None,
    ) -> list[Any] | None:
        """The results, or None if the cells do not fit. `finish` runs if and only if the step is taken."""
        if self._changes_state or finish:
            buffers = uninterrupted(self._step, cells, sizes, finish)
        elif (buffers := self._inputs(cells)) is not None and self._plan is not None:
            buffers += self._plan.run(buffers, self._fixed_numbers, sizes)
        if buffers is None:
            return None
        results: list[Any] = []
        for each in self._results:
            results.append(
                _holder(cells[each], arguments) if isinstance(each, int) else each.tensor(buffers, sizes)
            )
        for position, is_port, owner in self._returned_grads:
            (cells[owner] if is_port else results[owner]._cell).grad = results[position]
        for position, number in self._numbers_returned(sizes):
            results.insert(position, number)
        if self._read_out:
            self._read_out(*(x.numpy() for x in results[self._result_count :]))
        return results

    def _step(
        self, cells: Sequence[Cell], sizes: Sizes, finish: Callable[[], None] | None
    ) -> list[Buffer] | None:
        # Another thread may take a value that is about to be overwritten. It must not read that in between.
        with self._lock:
            if (buffers := self._inputs(cells)) is not None:
                self._launch(cells, buffers, sizes)
                if finish:
                    finish()
        return buffers

    def _launch(self, cells: Sequence[Cell], buffers: list[Buffer], sizes: Sizes) -> None:
        """Launch, and hand the new values to their tensors."""
        changes = context.changes
        earlier = len(changes)
        try:
            numbers: list[Any] = []
            for action, count in self._actions:
                numbers += action()[:count]  # one that was asked for no numbers may still return something
            if self._number_places is not None:
                numbers = [*map(numbers.__getitem__, self._number_places)]
            spares, grad_writes = self._take_old_grads(cells)
            if self._plan is not None:
                numbers += self._fixed_numbers
                buffers += self._plan.run(buffers, numbers, sizes, spares)
        except BaseException:
            roll_back(earlier)  # an optimizer has counted a step that did not happen
            for write in self._grad_writes:
                if not write.adds_to_old:
                    cells[write.port]._grad = None  # a spare may be half overwritten
            raise
        finally:
            del changes[earlier:]
        for port, place in self._writes:
            cells[port].node = place.node(buffers[place.slot], sizes)
        for write in grad_writes:
            cells[write.port]._grad = write.make and partial(write.make, buffers[write.slot], sizes)
        for port, requires_grad, has_new_history in self._flag_writes:
            cells[port].requires_grad = requires_grad
            cells[port].origin = cut_history() if has_new_history else cells[port].origin

    def _take_old_grads(self, cells: Sequence[Cell]) -> tuple[list[Buffer | None], list[_GradWrite]]:
        """A gradient that the last run left, and that nobody has looked at, is overwritten where it lies.

        Returns those buffers by output, and the writes that remain.
        """
        spares: list[Buffer | None] = [None] * self._plan.output_count if self._plan else []
        remaining = []
        for write in self._grad_writes:
            old = cells[write.port]._grad
            if type(old) is partial and old.func is write.make and write.output is not None:
                spares[write.output] = old.args[0]
            else:
                remaining.append(write)
                if not write.adds_to_old:
                    cells[write.port]._grad = None  # early, so that the new one can have its memory
        return spares, remaining

    def _connect(self, cells: list[Cell], ports: dict[Cell, int], port: int, cell: Cell) -> bool:
        """Tensors that were one when recorded must be one now, and those that were two must be two."""
        if cells[port] is None:
            cells[port] = cell
            return cell not in self._captured and ports.setdefault(cell, port) == port
        return cells[port] is cell

    def _compile(self, trace: Trace, values: Sequence[Node], compile: Compile) -> None:
        program = trace.program(values)
        self._input_count = len(program.inputs)
        self._constants = [node.buffer for node in program.inputs if node.buffer is not None]
        places = [trace.numbers[node] for node in program.numbers]
        takes_all = places == [*range(sum(count for _, count in self._actions))]
        self._number_places = None if takes_all else places
        self._slot_of = {node: slot for slot, node in enumerate(program.inputs)}
        self._plan: Executable | None = None
        self._fixed_numbers: Sequence[Any] = ()
        self._lock = next((node.device.lock for node in (*program.inputs, *program.outputs)), nullcontext())
        if program.outputs:
            self._plan, slots, self._fixed_numbers = compile(program, trace.sites)
            self._slot_of |= slots

    def _plan_grad_writes(
        self, places: dict[int, Location | None], values: Sequence[Node]
    ) -> list[_GradWrite]:
        first_output = self._input_count
        sharers = Counter(self._slot_of[node.base] for node in values)
        outputs = {
            slot: slot - first_output for slot, n in sharers.items() if n == 1 and slot >= first_output
        }
        read = {owner for owner, _ in self._grad_ports}
        writes = [
            _GradWrite(port, place.gradient, place.slot, outputs.get(place.slot), port in read)
            if place
            else _GradWrite(port, None, 0, None, port in read)
            for port, place in places.items()
        ]
        # The pool hands out first what it got last. In this order, each gradient keeps its block.
        return sorted(writes, key=lambda write: -write.slot)

    def _is_in_place(self, tracer: Tracer) -> bool:
        return self._slot_of.get(tracer.node, -1) == self._slot_of.get(tracer.input)

    def _place(self, node: Node) -> Location:
        return Location(node, self._slot_of)


def _returned_grads(results: Sequence[Cell], owners: Iterable[Cell]) -> list[tuple[int, bool, int]]:
    """Which results are also the `.grad` of a port or of another result, and must stay so."""
    positions = {cell: position for position, cell in enumerate(results)}
    return [
        (positions[owner.grad._cell], True, owner.port)
        if isinstance(owner, Tracer)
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


def _give_buffer(cell: Cell) -> Buffer:
    """Put the value in a buffer of its own layout, which is how a plan takes its inputs."""
    node = cell.node
    whole = graph.packed(node).base
    eager.compute([whole])
    assert whole.buffer is not None
    cell.node = graph.stored(whole.buffer, node.shape, node.dtype, node.device)
    return whole.buffer


def _make_sole_owner(cell: Cell) -> Buffer:
    node, shared = cell.node, cell.node.buffer or _give_buffer(cell)
    with node.device.lock:
        copy = node.device.runtime.duplicate(shared, node.nbytes)
    cell.node = graph.stored(copy, node.shape, node.dtype, node.device)
    return copy
