"""A graph as a value, and the walks through one."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from litenn.graph.nodes import CONSTANT, Node, by_serial, like, viewed
from litenn.graph.sizes import value_key
from litenn.graph.view import View


@dataclass
class Program:
    """What to compute from what. It holds no tensor and no plan, and its sizes may be free."""

    inputs: Sequence[Node]  # arrive in buffers
    numbers: Sequence[Node]  # arrive by value; other constants are part of the program
    outputs: Sequence[Node]  # with its effects: the checks, which no value depends on
    updates: Mapping[Node, Node] = field(default_factory=dict)  # outputs that are an input's new value

    @classmethod
    def of(cls, outputs: Sequence[Node]) -> "Program":
        """The one whose inputs are the nodes that have a buffer, and whose numbers those with a value."""
        steps = uncomputed(outputs)
        inputs = {x: None for node in steps for x in node.inputs if x.buffer is not None}
        program = cls(list(inputs), [node for node in steps if node.value is not None], outputs)
        program.equations = [node for node in steps if node.value is None]
        return program

    @cached_property
    def equations(self) -> list[Node]:
        """Each applies one op to nodes before it."""
        return uncomputed(self.outputs, {*self.inputs, *self.numbers})

    @cached_property
    def nodes(self) -> list[Node]:
        return [*self.inputs, *self.numbers, *self.equations]

    @cached_property
    def places(self) -> dict[Node, int]:
        return {node: at for at, node in enumerate(self.nodes)}

    @property
    def form(self) -> tuple[object, ...]:
        """Equal for programs that differ only in their `literals`."""
        place = self.places.get
        form: list[object] = [len(self.inputs), len(self.numbers), len(self.outputs)]
        form += [place(x) for node in self.outputs for x in (node, self.updates.get(node, node))]
        for x in (*self.inputs, *self.numbers):
            form += (x.shape, x.dtype)
        for x in self.equations:
            form += (
                type(x.op),
                x.op,
                x.shape,
                x.dtype,
                x.scope.name,
                x.scope.is_mixed,
                x.scope.repeats,
                *map(place, x.inputs),
            )
        return tuple(form)

    @property
    def literals(self) -> dict[Node, object]:
        return {node: value_key(node.value) for node in self.equations if node.op is CONSTANT}


def uncomputed(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """All that `roots` depend on and that is neither computed nor `known`, in the order of recording."""
    found = {root for root in roots if root.buffer is None and root not in known}
    stack = list(found)
    while stack:
        for node in stack.pop().inputs:
            if node.buffer is None and node not in found and node not in known:
                found.add(node)
                stack.append(node)
    return sorted(found, key=by_serial)


def dependents(roots: Iterable[Node], sources: Iterable[Node], known: Container[Node] = ()) -> set[Node]:
    """The `sources`, and all that follows from them on the way to `roots`. None lies behind `known`."""
    found = set(sources)
    for node in uncomputed(roots, known or found):
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def substituted(roots: Iterable[Node], given: Mapping[Node, Node]) -> dict[Node, Node]:
    """A copy of each node on the way to `roots`, with packed nodes `given` in the place of some bases."""
    copies = dict(given)
    for node in uncomputed(roots, given):
        inputs = [copies.get(each, each) for each in node.inputs]
        copies[node] = viewed(inputs[0], node.op) if type(node.op) is View else like(node, node.op, inputs)
    return copies
