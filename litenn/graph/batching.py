"""Turns the graph of one example into that of a batch. Each op has the rule for that, as `batched`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from litenn.graph.copies import reshaped
from litenn.graph.nodes import CONSTANT, Node, Op, Pick, broadcast, constant, pass_on_role, permuted, viewed
from litenn.graph.rewriting import Before, Rewriting, view_into
from litenn.graph.scope import in_scope
from litenn.graph.view import View

R = TypeVar("R")


class Batching(Rewriting):
    """What follows from the `given` nodes gains a first axis of `size` examples. All else is shared."""

    def __init__(self, size: int, given: Mapping[Node, Node], outside: Before = Before(0)) -> None:  # noqa: B008
        super().__init__(given, outside)
        self.size = size
        self.results: dict[Node, list[Node]] = {}  # of the ops that have several

    def extended(self, given: Mapping[Node, Node]) -> "Batching":
        """Another, which starts from all that this one has made and from more nodes that are `given`."""
        other = Batching(self.size, {**self.new, **given}, self._outside)
        other.results |= self.results
        return other

    def stacked(self, node: Node) -> Node:
        """Its value in each example. A shared one only repeats."""
        return self.new.get(node) or broadcast(node, (self.size, *node.shape))

    def _rewritten(self, node: Node) -> Node | None:
        if self.new.keys().isdisjoint(node.inputs):
            return None
        op, first, shape = node.op, node.inputs[0], (self.size, *node.shape)
        if not all(shape):
            return constant(0, shape, node.dtype, node.device)
        if isinstance(op, Pick):
            return self.results[first][op.position]
        if isinstance(op, View):
            view = View(shape, (first.size, *op.strides), op.offset)
            return by_rule(node, lambda whole: view_into(whole, view), [self.new[first]])
        assert isinstance(op, Op)
        found = by_rule(node, op.batched, [*map(self.stacked, node.inputs)])
        if isinstance(found, list):
            self.results[node] = found
            return found[0]
        return found


def by_rule(node: Node, rule: Callable[..., R], inputs: Sequence[Node]) -> R:
    """`rule(*inputs)`, whose nodes belong to the same call as `node`, under the same names."""
    with in_scope(node.scope):
        result = rule(*inputs)
    for old, new in ((node, result), *zip(node.inputs, inputs)):
        if isinstance(new, Node):
            pass_on_role(node, old, new)
    return result


def is_shared(batch: Node) -> bool:
    """Whether all its examples are the same elements in memory."""
    return batch.op is CONSTANT or batch.view.strides[0] == 0


def first_example(batch: Node) -> Node:
    shape, strides, offset = batch.view
    return viewed(batch, View(shape[1:], strides[1:], offset))


def folded(batch: Node, axis: int) -> Node:
    """Its examples, one after another along their own `axis`."""
    size, *shape = batch.shape
    moved = permuted(batch, [*range(1, axis + 1), 0, *range(axis + 1, len(batch.shape))])
    return reshaped(moved, (*shape[:axis], size * shape[axis], *shape[axis + 1 :]))


def unfolded(x: Node, axis: int, size: int) -> Node:
    """The inverse of `folded`, for so many examples."""
    apart = reshaped(x, (*x.shape[:axis], size, x.shape[axis] // size, *x.shape[axis + 1 :]))
    return permuted(apart, [axis, *range(axis), *range(axis + 1, len(apart.shape))])
