"""Makes the nodes of a scan. A product that lies on no way from carry to carry leaves the loop.

It becomes one product for all steps, as do the sums that make up a weight's gradient.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

from litenn import graph
from litenn.compiler.loop import Loop, LoopBody, in_memory
from litenn.core.arrays import check_size
from litenn.core.tensor import compute_soon
from litenn.graph import (
    STORED,
    Convert,
    Flow,
    Formula,
    Node,
    Op,
    Span,
    View,
)
from litenn.ops.checks import run_check
from litenn.ops.elementwise.binary import ADD
from litenn.ops.index.gathering import Scatter
from litenn.ops.matrix.contraction import Contract
from litenn.ops.reduce.primitives import SUM, Sum, addends
from litenn.ops.shape.joining import Concat
from litenn.ops.shape.slicing import Pad, spans_along

_LARGEST_STACK = 1 << 26  # elements that are worth holding only to save time
_COST_OF_EXP = 6

Later = Callable[[], Node]
"""Gives a node outside the loop, once the loop has been made."""


class Carried(NamedTuple):
    first: Node
    new: Node


class LoopBuilder:
    """Is told what is wanted of a step's graph, and then makes the loop.

    `carries`, `sequences` and `shared` go from the nodes that the step starts with to their values outside.
    `results` are all that may be asked for, besides the carries.
    """

    def __init__(
        self,
        time: Node,
        times: Span,
        carries: Mapping[Node, Carried],
        sequences: Mapping[Node, Node],
        shared: Mapping[Node, Node],
        results: Sequence[Node],
    ) -> None:
        self._time, self._times, self._length, self._carries = time, times, times.size, dict(carries)
        self._sequences = {item: graph.packed(x) for item, x in sequences.items()}
        self._shared = {inner: graph.packed(x) for inner, x in shared.items()}
        self._rows: dict[Node, None] = {}  # which the loop writes
        self._stacks: dict[Node, Later] = {}
        self._written: dict[Node, Node] = {}
        self._last: dict[Node, Node] = {}

        new_carries, starts = [each.new for each in carries.values()], [time, *carries, *sequences]
        self._changing = graph.dependents([*new_carries, *results], starts)
        nodes = graph.uncomputed([*new_carries, *results], {*starts, *shared})
        self._nodes = [x for x in nodes if x in self._changing]
        self._moved = self._before_the_loop()
        self._sequences |= {x: self.stacked(x)() for x in self._nodes if x in self._moved and _is_product(x)}
        self._moved |= self._after_the_loop(new_carries)

    def last(self, carry: Node) -> Later:
        return lambda: self._last.get(carry, self._carries[carry].first)

    def stacked(self, node: Node) -> Later:
        """Its value in each step, along a new first axis."""
        if node not in self._stacks:
            self._stacks[node] = cache(self._stacked(node))
        return self._stacks[node]

    def total(self, node: Node) -> Later:
        """Its sum over the steps."""
        zeros = graph.constant(0, node.shape, node.dtype, node.device)
        if not (self._length and node.size):
            return lambda: zeros
        found = [(term, self._total_outside(term)) for term in addends(node)]
        parts = [part for _, part in found if part]
        if inside := [term for term, part in found if not part]:
            so_far = Node(STORED, (), node.shape, node.dtype, node.device)
            self._carries[so_far] = Carried(zeros, reduce(ADD.record, inside, so_far))
            parts.append(self.last(so_far))
        return lambda: reduce(ADD.record, [part() for part in parts])

    def worth_saving(self) -> dict[Node, Later]:
        """What a backward pass should read, not compute again: what is costly, or is stacked anyway."""
        costly = [x for x in self._nodes if _is_costly(x) and x not in self._moved and self._fits(x)]
        at_hand = [x for x in self._nodes if x in self._sequences or (x in self._rows and x.base is x)]
        return {x: self.stacked(x) for x in (*costly, *at_hand)}

    def build(self, checks: Sequence[Node]) -> None:
        self._stacks.clear()  # they refer back to this, and a cycle would hold memory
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
        loop = Loop.of(
            LoopBody(self._time, list(carries), items, shared, new_carries, rows, checks), self._times
        )
        *results, done = graph.apply_all(loop, *map(in_memory, inputs), device=self._time.device)
        self._last, self._written = dict(zip(carries, results)), dict(zip(rows, results[len(carries) :]))
        compute_soon(*results)  # together, or the loop would run again for those that are wanted later
        if checks:
            run_check(done)

    def _fits(self, *nodes: Node) -> bool:
        return all(0 < self._length * x.size <= _LARGEST_STACK for x in nodes)

    def _can_move(self, node: Node) -> bool:
        """Whether one op can compute it for all steps."""
        changing = [x.base for x in (node, *node.inputs) if x in self._changing]
        has_rule = isinstance(node.op, Contract | Formula | Convert | View | Pad | Concat)
        return has_rule and self._fits(*changing)

    def _before_the_loop(self) -> set[Node]:
        """What follows from the sequences alone."""
        found: set[Node] = set()
        for node in filter(self._can_move, self._nodes):
            if all(x in found or x in self._sequences or x not in self._changing for x in node.inputs):
                found.add(node)
        return found

    def _after_the_loop(self, new_carries: Sequence[Node]) -> set[Node]:
        """The products and joins that nothing in the loop needs, and what follows from them.

        Without the joins, such as a slice's gradient, a loop of element-wise ops stays one.
        """
        needed, found = set(new_carries), set[Node]()
        for node in reversed(self._nodes):
            if node in needed or not self._can_move(node):
                needed.update((node, *node.inputs))
        for node in self._nodes:
            is_first = _is_product(node) or isinstance(node.op, Pad | Concat)
            if node not in needed and (is_first or not found.isdisjoint(node.inputs)):
                found.add(node)
        return found

    def _stacked(self, node: Node) -> Later:
        base, shape = node.base, (self._length, *node.shape)
        check_size(shape)
        if not all(shape):
            return lambda: graph.constant(0, shape, node.dtype, node.device)
        if node not in self._changing:
            return lambda: graph.broadcast(self._outside(node), shape)
        if node in self._sequences:
            return lambda: self._sequences[node]
        if node in self._carries:
            return self._before_each_step(node)
        is_outside = node in self._moved or base in self._sequences
        if node is not base and (is_outside or node.size >= base.size):
            whole, view = self.stacked(base), View(shape, (base.size, *node.view.strides), node.view.offset)
            return lambda: graph.viewed(graph.packed(whole()), view)
        return self._for_all_steps(node) if is_outside else self._row(node)

    def _row(self, node: Node) -> Later:
        self._rows[node] = None
        return lambda: self._written[node]

    def _before_each_step(self, carry: Node) -> Later:
        """From its new values, which are written by the kernel that computes them, not by one more."""
        first, new = self._carries[carry]
        after = self._row(new)

        def shifted() -> Node:
            forward, shape = self._times.step > 0, after().shape
            others = Span(self._length - 1) if forward else Span(1, self._length)
            parts = [
                graph.reshaped(first, (1, *first.shape)),
                graph.sliced(after(), spans_along(shape, 0, others)),
            ]
            return Concat(0).record(*parts[:: self._times.step])

        return shifted

    def _for_all_steps(self, node: Node) -> Later:
        assert isinstance(node.op, Op)
        return self._by_rule(node, node.op.batched)

    def _by_rule(self, node: Node, rule: Callable[..., Any]) -> Later:
        """To the op of `node`, the steps are the examples of a batch."""
        stacks = [*map(self.stacked, node.inputs)]
        return lambda: graph.by_rule(node, rule, [stack() for stack in stacks])

    def _outside(self, node: Node) -> Node:
        """A value that is the same in each step."""
        return graph.substituted([node], self._shared).get(node, node)

    def _total_outside(self, node: Node) -> Later | None:
        """`total` as one op on stacks, for an op that is a sum already."""
        op = node.op
        if isinstance(op, View) and node.size >= node.base.size:
            whole = self.total(node.base)
            return lambda: graph.viewed(graph.packed(whole()), op)
        is_scatter = isinstance(op, Scatter) and op.reducer is SUM
        is_sum = is_scatter or isinstance(op, Sum | Contract)
        if is_sum and isinstance(op, Op) and self._fits(*node.inputs):
            return self._by_rule(node, op.summed)
        return None


def _is_product(node: Node) -> bool:
    return isinstance(node.op, Op) and node.op.flow is Flow.PRODUCT


def _is_costly(node: Node) -> bool:
    return _is_product(node) or (isinstance(node.op, Formula) and node.op.cost >= _COST_OF_EXP)
