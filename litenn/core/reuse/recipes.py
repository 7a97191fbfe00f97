"""What an eager op did, in a form that can be repeated on the arguments of another call."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from litenn import graph
from litenn.core.cell import Cell, Output
from litenn.core.context import context
from litenn.core.reuse.descriptions import Description
from litenn.core.reuse.tapes import Playback, Tape, Unrepeatable
from litenn.core.tensor import Tensor, from_cell
from litenn.graph import ARGUMENT, Node, Program, View
from litenn.runtime.binding import Executable

Draw = tuple[Callable[[], Sequence[Any]], list[Node]]  # an action of the host, and the nodes of its numbers


class _Value(NamedTuple):
    """A tensor that the op gives. Its nodes are numbered: the arguments', the numbers drawn, the results."""

    place: int
    view: View | None
    history: int | None  # its place on the tape
    position: int
    lacks_history: bool

    def node(self, nodes: Sequence[Node]) -> Node:
        base, view = nodes[self.place], self.view
        return base if view is None else Node(view, (base,), view.shape, base.dtype, base.device)

    def tensor(self, nodes: Sequence[Node], playback: Playback | None) -> Tensor:
        origin = (
            playback and self.history is not None and Output(playback.history(self.history), self.position)
        )
        cell = Cell(self.node(nodes), origin or None, None)
        cell.lacks_history = self.lacks_history
        return from_cell(cell)


class Recipe:
    def __init__(
        self, call: Description, since: float, runs: Sequence[tuple[Program, Executable]], result: Any
    ) -> None:
        """Of the op that began at the time `since`, made these `runs`, and is about to return."""
        draws: list[Draw] | None = context.draws
        tensors = [] if result is None else result if type(result) in (list, tuple) else [result]
        if draws is None or len(runs) > 1 or any(type(x) is not Tensor for x in tensors):
            raise Unrepeatable
        program = runs[0][0] if runs else Program([], [], [])
        self._executable = runs[0][1] if runs else None
        slots = {program.nodes[at]: slot for at, slot in runs[0][1].results.items()} if runs else {}
        drawn = [node for _, nodes in draws for node in nodes]
        places = {node: at for at, node in enumerate((*call.nodes, *drawn, *slots))}

        self._draws = [(action, [(x.dtype, x.device) for x in nodes]) for action, nodes in draws]
        self._inputs = [_place(x, places) for x in program.inputs]
        self._numbers = [x.value for x in program.numbers]
        self._drawn = [(at, _place(x, places)) for at, x in enumerate(program.numbers) if x.op is ARGUMENT]
        self._outputs = [(slot - len(self._inputs), x.shape, x.dtype, x.device) for x, slot in slots.items()]

        made = [x._cell for x in tensors if x._cell not in call.cells]
        ends = [x.origin.history for x in made if isinstance(x.origin, Output)]
        self._tape = Tape(ends, since, places, [x.source for x in call.cells]) if ends else None
        self._form = type(result)
        self._results = [
            call.cells[x._cell] if x._cell in call.cells else self._value(x._cell, places) for x in tensors
        ]
        changes = dict.fromkeys(
            (owner, name) for owner, name, _ in context.changes if isinstance(owner, Cell)
        )
        if any(cell not in call.cells or name not in ("node", "grad") for cell, name in changes):
            raise Unrepeatable
        self._assigned = [
            (call.cells[x], self._value(x, places, is_leaf=True)) for x, name in changes if name == "node"
        ]
        self._grads = [
            (call.cells[x], self._value(cast(Tensor, x.grad)._cell, places))
            for x, name in changes
            if name == "grad"
        ]

    def repeat(self, call: Description) -> Any:
        """The op's result. If this raises, `context.changes` says what to put back."""
        nodes, given = list(call.nodes), call.tensors
        for action, specs in self._draws:
            for value, (dtype, device) in zip(action(), specs):
                nodes.append(number := Node(ARGUMENT, (), (), dtype, device))
                number.value = value
        if self._executable is not None:
            numbers = self._numbers.copy() if self._drawn else self._numbers
            for at, place in self._drawn:
                numbers[at] = nodes[place].value
            buffers = self._executable.run([nodes[at].buffer for at in self._inputs], numbers)  # type: ignore[misc]
            nodes += [
                graph.stored(buffers[at], shape, dtype, device) for at, shape, dtype, device in self._outputs
            ]
        playback = Playback(self._tape, nodes, [cell.source for cell in call.cells]) if self._tape else None
        results = [given[x] if isinstance(x, int) else x.tensor(nodes, playback) for x in self._results]
        for at, value in self._assigned:
            context.changes.append((cell := given[at]._cell, "node", cell.node))
            cell.node = value.node(nodes)
        for at, value in self._grads:
            context.changes.append((cell := given[at]._cell, "grad", cell.grad))
            cell.grad = value.tensor(nodes, None)
        return (
            results[0]
            if self._form is Tensor
            else self._form(results)
            if self._form in (list, tuple)
            else None
        )

    def _value(self, cell: Cell, places: dict[Node, int], is_leaf: bool = False) -> _Value:
        node, history, position = cell.node, None, 0
        if isinstance(cell.origin, Output) and self._tape and not is_leaf:
            history, position = self._tape.serials.index(cell.origin.history.serial), cell.origin.position
        elif cell.requires_grad and not is_leaf:
            raise Unrepeatable
        view = None if node.base is node else node.view
        return _Value(_place(node.base, places), view, history, position, cell.lacks_history)


def _place(node: Node, places: dict[Node, int]) -> int:
    if node not in places:
        raise Unrepeatable
    return places[node]
