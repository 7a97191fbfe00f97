"""Makes the nodes of a scan. A product that no carry waits for leaves the loop, as one for all steps."""

import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from litenn.compiler import graph
from litenn.compiler.graph import ARGUMENT, CONSTANT, STORED, Flow, Node, Op, View
from litenn.compiler.loop import Loop, LoopBody
from litenn.core.arrays import check_size
from litenn.core.tensor import compute_soon
from litenn.ops.checks import run_check
from litenn.ops.elementwise.binary import ADD
from litenn.ops.index.gathering import Scatter
from litenn.ops.matrix.contraction import Contract
from litenn.ops.reduce.primitives import SUM, Sum

_LARGEST_STACK = 1 << 26  # elements that are worth holding only to save time

Later = Callable[[], Node]
"""Gives a node outside the loop, once the loop has been made."""


class Carried(NamedTuple):
    first: Node
    new: Node


class LoopBuilder:
    """Is told what is wanted of a step's graph, and then makes the loop.

    `carries`, `sequences` and `shared` go from the nodes that the step starts with to their values outside.
    """

    def __init__(
        self,
        time: Node,
        length: int,
        carries: Mapping[Node, Carried],
        sequences: Mapping[Node, Node],
        shared: Mapping[Node, Node],
        results: Sequence[Node],
    ) -> None:
        """`results` are all that may be asked for, besides the carries."""
        self._time, self._length, self._carries = time, length, dict(carries)
        self._sequences = {item: graph.packed(x) for item, x in sequences.items()}
        self._shared = {inner: graph.packed(x) for inner, x in shared.items()}
        self._stacks: dict[Node, Node] = {}  # of the rows that the loop writes
        self._rows: dict[Node, None] = {}
        self._last: dict[Node, Node] = {}

        new_carries = [each.new for each in carries.values()]
        starts = [time, *carries, *sequences]
        self._changing = graph.dependents([*new_carries, *results], starts)
        self._nodes = graph.uncomputed([*new_carries, *results], {*starts, *shared})
        self._read = {x.base for node in self._nodes if node.base is node for x in node.inputs}
        self._read |= {x.base for x in new_carries}
        for node in self._nodes:
            if self._can_move(node) and self._fits(node) and all(map(self._is_known, node.inputs)):
                self._sequences[node] = self._product(node)()

    def last(self, carry: Node) -> Later:
        return lambda: self._last.get(carry, self._carries[carry].first)

    def stacked(self, node: Node) -> Later:
        """Its value in each step, along a new first axis."""
        base, shape = node.base, (self._length, *node.shape)
        check_size(shape)
        if not all(shape):
            return lambda: graph.constant(0, shape, node.dtype, node.device)
        if node in self._sequences:
            return lambda: self._sequences[node]
        if node is not base and (base in self._sequences or node.size >= base.size):
            whole, view = self.stacked(base), View(shape, (base.size, *node.view.strides), node.view.offset)
            return lambda: graph.viewed(whole(), view)
        if self._can_move(node) and node not in self._read and self._fits(*node.inputs):
            return self._product(node)
        self._rows[node] = None
        return lambda: self._stacks[node]

    def total(self, node: Node) -> Later:
        """Its sum over the steps, as for the gradient of a weight."""
        zeros = graph.constant(0, node.shape, node.dtype, node.device)
        if not (self._length and node.size):
            return lambda: zeros
        found = [(term, self._total_outside(term)) for term in _addends(node)]
        parts = [part for _, part in found if part]
        if inside := [term for term, part in found if not part]:
            so_far = Node(STORED, (), node.shape, node.dtype, node.device)
            self._carries[so_far] = Carried(zeros, reduce(ADD.record, inside, so_far))
            parts.append(self.last(so_far))
        return lambda: reduce(ADD.record, [part() for part in parts])

    def products(self) -> dict[Node, Later]:
        """What a backward pass had better read than compute again."""
        costly = [x for x in self._nodes if isinstance(x.op, Op) and x.op.flow is Flow.PRODUCT]
        return {
            x: self.stacked(x) for x in costly if x in self._changing and x in self._read and self._fits(x)
        }

    def build(self, checks: Sequence[Node], reverse: bool) -> None:
        carries = {carry: each for carry, each in self._carries.items() if carry.size}
        new_carries, rows = [each.new for each in carries.values()], list(self._rows)
        roots = [*new_carries, *rows, *checks]
        if not (roots and self._length):
            return
        nodes = graph.uncomputed(roots, {*carries, *self._sequences, *self._shared})
        used = dict.fromkeys([*(x for node in nodes for x in node.inputs), *roots])
        items = [x for x in used if x in self._sequences]
        shared = [x for x in used if x in self._shared or x.buffer is not None]  # the step may upload arrays
        inputs = [each.first for each in carries.values()]
        inputs += [*(self._sequences[x] for x in items), *(self._shared.get(x, x) for x in shared)]
        body = LoopBody(self._time, list(carries), items, shared, new_carries, rows, checks)
        loop = Loop(body, self._length, reverse)
        *results, done = graph.apply_all(loop, *map(_in_memory, inputs), device=self._time.device)
        self._last, self._stacks = dict(zip(carries, results)), dict(zip(rows, results[len(carries) :]))
        compute_soon(*results)  # together, or the loop would run again for those that are wanted later
        if checks:
            run_check(done)

    def _fits(self, *nodes: Node) -> bool:
        return all(0 < self._length * x.size <= _LARGEST_STACK for x in nodes)

    def _can_move(self, node: Node) -> bool:
        return isinstance(node.op, Contract) and node in self._changing

    def _is_known(self, node: Node) -> bool:
        """Whether its values for all steps can be had before the loop."""
        return node.base in self._sequences or node not in self._changing

    def _total_outside(self, node: Node) -> Later | None:
        """`total` as one op on stacks, for an op that is a sum already."""
        op = node.op
        if isinstance(op, View) and node.size >= node.base.size:
            whole = self.total(node.base)
            return lambda: graph.viewed(graph.packed(whole()), op)
        is_sum = isinstance(op, Sum) or (isinstance(op, Scatter) and op.reducer is SUM and node.shape[0] == 1)
        is_product = isinstance(op, Contract) and self._changing.issuperset(node.inputs)
        if not ((is_sum or is_product) and self._fits(*node.inputs)):
            return None
        operands = [*map(self.stacked, node.inputs)]
        return lambda: _summed_over_time(node, *(each() for each in operands))

    def _product(self, node: Node) -> Later:
        """`stacked`, as one product with a further axis."""
        op = node.op
        assert isinstance(op, Contract)
        time = _free_letter(op)
        a_time, b_time = (time * (x in self._changing) for x in node.inputs)
        wider = replace(
            op, a_axes=a_time + op.a_axes, b_axes=b_time + op.b_axes, result_axes=time + op.result_axes
        )
        operands = [self.stacked(x) if x in self._changing else self._outside(x) for x in node.inputs]
        return lambda: _in_scope_of(node, wider.record(*(each() for each in operands)))

    def _outside(self, node: Node) -> Later:
        """A value that is the same in each step."""
        return lambda: graph.substituted([node], self._shared).get(node, node)


def _addends(total: Node) -> list[Node]:
    addends, waiting, opened = [], [total], set()
    while waiting:
        node = waiting.pop()
        if node.op is ADD and node not in opened:
            opened.add(node)
            waiting += reversed(node.inputs)
        else:
            addends.append(node)
    return addends


def _summed_over_time(node: Node, *operands: Node) -> Node:
    """The total of `node`, given the stacks of its inputs."""
    op = node.op
    if isinstance(op, Contract):
        time = _free_letter(op)
        total = replace(op, a_axes=time + op.a_axes, b_axes=time + op.b_axes).record(*operands)
    elif isinstance(op, Sum):
        total = Sum((0, *(axis + 1 for axis in op.axes))).record(*operands)
    else:
        assert isinstance(op, Scatter)
        values, ids = operands
        total = op.record(
            graph.reshaped(values, (1, ids.size, node.shape[2])), graph.reshaped(ids, (1, ids.size))
        )
    return graph.reshaped(_in_scope_of(node, total), node.shape)


def _in_scope_of(model: Node, node: Node) -> Node:
    if isinstance(node.op, type(model.op)):
        node.scope = model.scope
        graph.pass_on_role(model, model, node)
    return node


def _free_letter(op: Contract) -> str:
    return next(letter for letter in string.ascii_uppercase[::-1] if letter not in op.a_axes + op.b_axes)


def _in_memory(node: Node) -> Node:
    return graph.copied(node) if node.base.op in (CONSTANT, ARGUMENT) else graph.packed(node)
