"""Decides which nodes are *roots*, which a kernel computes for their own sake. The others are inlined."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from enum import Enum
from typing import NamedTuple

from litenn.graph import (
    ARGUMENT,
    FLOAT32,
    FUSION_BARRIER,
    NARROW_TYPES,
    STORED,
    Convert,
    Inline,
    Kernel,
    Layout,
    Looping,
    Node,
    Pick,
    Reduce,
    Usage,
    View,
    contiguous_view,
    layout_of,
)

_CHEAP = 16  # instructions that are quicker to repeat than to store and load
_CHEAP_ON_CHIP = 4
_LARGEST_TREE = 48  # ops
_MOST_OPERANDS = 16


class Reads(Enum):
    SAME = "element i reads element i"
    ELSEWHERE = "any other pattern"


Access = Reads | Layout  # a layout means that each element reads the value of its row


class Tree(NamedTuple):
    """What it takes to compute a node from roots and stored values."""

    reads: dict[Node, Access]
    ops: frozenset[Node]

    @property
    def cost(self) -> int:
        return sum(node.op.cost for node in self.ops if isinstance(node.op, Inline))

    @property
    def operands(self) -> set[Node]:
        return {*self.reads, *(node for node in self.ops if node.op is ARGUMENT)}


def find_roots(nodes: Sequence[Node], outputs: Collection[Node], is_on_chip: bool) -> dict[Node, Tree]:
    """Within a chain, a root `is_on_chip`, where it costs less to keep."""
    readers: Counter[Node] = Counter()
    broadcast: set[Node] = set()  # nodes whose elements are each read many times, as by a broadcast
    required = set(outputs)
    for node in reversed(nodes):
        if isinstance(node.op, View):
            readers[node.base] += readers[node]
            if node.size > node.base.size:
                broadcast.add(node.base)
        elif isinstance(node.op, Inline) and not node.op.is_elementwise:
            usage = list(zip(node.inputs, node.op.usage(node)))
            readers.update({x for x, how in usage if how is not Usage.LEFTOVERS})
            required.update(x.base for x, how in usage if how is Usage.COSTLY and x.base.inputs)
        else:
            readers.update(set(node.inputs))
        if isinstance(node.op, Kernel):
            required.update(x.base for x in node.inputs if not (x.base.op is ARGUMENT and node.op.is_chain))

    roots: dict[Node, Tree] = {}
    inlined: dict[Node, Tree] = {}
    of_rows: set[Node] = set()  # the roots that finish reductions
    reduction = Looping if is_on_chip else Reduce
    for node in nodes:
        tree = _tree(node, inlined)
        finishes = any(
            isinstance(x.op, reduction) or (x in of_rows and at is Reads.SAME) for x, at in tree.reads.items()
        )
        is_optional = node not in required and _inlines(node, tree, readers, broadcast, finishes, is_on_chip)
        if isinstance(node.op, View) or is_optional:
            inlined[node] = tree
        else:
            roots[node] = tree
            if finishes and not isinstance(node.op, Reduce) and {*tree.reads.values()} == {Reads.SAME}:
                of_rows.add(node)
    return roots


def _inlines(
    node: Node, tree: Tree, readers: Counter[Node], broadcast: set[Node], finishes: bool, is_on_chip: bool
) -> bool:
    if isinstance(node.op, Reduce | Looping | Kernel | Pick) or node.op is FUSION_BARRIER:
        return False
    if len(tree.ops) > _LARGEST_TREE or len(tree.operands) > _MOST_OPERANDS:
        return False
    rounds = isinstance(node.op, Convert) and node.dtype in NARROW_TYPES
    if rounds and any(x.dtype == FLOAT32 and x.op is not STORED and x.size >= node.size for x in tree.reads):
        return False  # or what it rounds would be stored in its place
    cheap = _CHEAP_ON_CHIP if is_on_chip else _CHEAP
    if node in broadcast:  # a step that finishes a reduction is free in that reduction's kernel
        return tree.cost <= cheap and not finishes
    if readers[node] > 1:
        if (node.dtype in NARROW_TYPES or is_on_chip) and _replaces_product(node, tree, readers):
            return False
        bytes_read = sum(each.nbytes for each in tree.reads)
        bytes_if_stored = (2 if node.dtype in NARROW_TYPES else 4) * node.size
        return tree.cost <= cheap and 2 * bytes_read <= 3 * bytes_if_stored
    return True


def _replaces_product(node: Node, tree: Tree, readers: Counter[Node]) -> bool:
    """Whether an epilogue can store it in the place of its product. A bias is then added only once."""
    aligned = [x for x, access in tree.reads.items() if access is Reads.SAME]
    products = [x for x in aligned if isinstance(x.op, Kernel) and x.op.has_epilogue]
    return bool(products) and all(readers[x] == 1 for x in (*products, *tree.ops) if x is not node)


def _tree(node: Node, inlined: dict[Node, Tree]) -> Tree:
    outer = _access(node)
    reads: dict[Node, Access] = {}
    ops = {node}
    for operand in node.inputs:
        inner = inlined.get(operand) or Tree({operand: Reads.SAME}, frozenset())
        ops |= inner.ops
        for source, access in inner.reads.items():
            if outer is not Reads.SAME:
                access = outer if access is Reads.SAME else Reads.ELSEWHERE
            reads[source] = access if reads.get(source, access) == access else Reads.ELSEWHERE
    return Tree(reads, frozenset(ops))


def _access(node: Node) -> Access:
    """How `node` reads its inputs."""
    op = node.op
    if isinstance(op, View):
        repeated = [axis for axis, stride in enumerate(op.strides) if stride == 0 and op.shape[axis] > 1]
        distinct = op._replace(shape=tuple(1 if i in repeated else size for i, size in enumerate(op.shape)))
        if distinct.merged() != contiguous_view(node.base.shape).merged():
            return Reads.ELSEWHERE
        return layout_of(op.shape, repeated) if repeated else Reads.SAME
    is_aligned = isinstance(op, Reduce) or (isinstance(op, Inline) and op.is_elementwise)
    return Reads.SAME if is_aligned else Reads.ELSEWHERE
