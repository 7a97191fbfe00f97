"""Copies a graph for the later passes. Composite ops get their splits, tiles and layouts on the way."""

from collections.abc import Collection, Iterable

from litenn.compiler import graph
from litenn.compiler.graph import ARGUMENT, STORED, Composite, Kernel, Node, Pick, Reduce, current_scope
from litenn.compiler.target import Target


class Lowering:
    """In the copy, equal computations are one node. A node's `twin` there has its values, in their order."""

    def __init__(self, target: Target, inputs: Iterable[Node], numbers: Collection[Node]) -> None:
        self._target, self._numbers = target, numbers
        self._distinct: dict[object, Node] = {}
        self._results: dict[Node, list[Node]] = {}  # of the composite ops
        self.twin: dict[Node, Node] = {}
        for node in inputs:
            self.twin[node] = self._new(node, STORED, ())

    def copy(self, roots: Iterable[Node]) -> None:
        for node in graph.uncomputed(roots, self.twin):
            if isinstance(node.op, Pick) and node.inputs[0] in self._results:
                self.twin[node] = self._results[node.inputs[0]][node.op.position]
                graph.pass_on_role(node, node, self.twin[node])
                continue
            inputs = tuple(self.twin[each] for each in node.inputs)
            for old, new in zip(node.inputs, inputs):
                graph.pass_on_role(node, old, new)
            if isinstance(node.op, Composite):
                self._lower(node, node.op, inputs)
            else:
                self.twin[node] = self._merged(node, inputs if node.base is node else (inputs[0].base,))

    def _lower(self, node: Node, op: Composite, inputs: tuple[Node, ...]) -> None:
        token = current_scope.set(node.scope)
        try:
            if not op.takes_16_bits:
                inputs = tuple(graph.converted(each, graph.widened_type(each.dtype)) for each in inputs)
            found = op.lower(self._target, *inputs)
            results = [
                graph.copied(each) if each.base in self.twin else graph.packed(each)
                for each in (found if isinstance(found, list) else [graph.converted(found, node.dtype)])
            ]
        finally:
            current_scope.reset(token)
        if node.role:
            node.scope.roles[results[0].base.serial] = node.role
            for step in graph.uncomputed(results, self.twin):
                if isinstance(step.op, Kernel | Reduce):
                    node.scope.roles.setdefault(step.serial, f"partial_{node.role.removeprefix('partial_')}")
        self.copy(results)
        if isinstance(found, list):
            self._results[node] = [self.twin[each] for each in results]
        else:
            self.twin[node] = self.twin[results[0]]

    def _merged(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        op = ARGUMENT if node in self._numbers else node.op
        key = node if op is ARGUMENT else (type(op), op, inputs, node.shape, node.dtype, repr(node.value))
        if key not in self._distinct:
            self._distinct[key] = self._new(node, op, inputs)
        return self._distinct[key]

    def _new(self, node: Node, op: object, inputs: tuple[Node, ...]) -> Node:
        copy = Node(op, inputs, node.shape, node.dtype, node.device)  # type: ignore[arg-type]
        copy.value, copy.scope = node.value, node.scope
        graph.pass_on_role(node, node, copy)
        self.twin[copy] = copy
        return copy
