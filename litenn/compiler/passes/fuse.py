"""Decides which ops share a kernel.

First, each node either becomes a *root* or is inlined into the roots that read it. Then each root joins a
group that computes its inputs, if it needs them just where that group has them in registers, or a group
that loads the same data. Each group becomes one kernel.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.compiler.graph import (
    ARGUMENT,
    FUSION_BARRIER,
    NARROW_TYPES,
    STORED,
    Inline,
    Kernel,
    Layout,
    Node,
    Pick,
    Reduce,
    View,
    contiguous_view,
    layout_of,
    row_count,
)

_CHEAP = 16  # instructions that are quicker to repeat than to store and load
_LARGEST_TREE = 48  # ops
_MOST_OPERANDS = 16
_LARGEST_GROUP = 192  # ops


class Place(Enum):
    SAME = "element i reads element i"
    ELSEWHERE = "any other pattern"


Access = Place | Layout  # a layout means that each element reads the value of its row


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


@dataclass(eq=False)
class Group:
    """The roots of one kernel."""

    size: int  # of the loop over elements; with a layout, other members have one element a row
    position: int
    layout: Layout | None = None
    members: dict[Node, Tree] = field(default_factory=dict)
    needs: set[Group] = field(default_factory=set)
    operands: set[Node] = field(default_factory=set)  # at most these become kernel arguments
    op_count: int = 0
    is_needed: bool = False
    is_closed: bool = False
    updates_state: bool = False

    @property
    def kernel(self) -> Kernel | None:
        op = next(iter(self.members)).op
        return op if isinstance(op, Kernel) else None

    @property
    def ops(self) -> set[Node]:
        return {node for each in self.members.values() for node in each.ops}

    @property
    def reads(self) -> set[Node]:
        """What it loads from memory."""
        return {node for each in self.members.values() for node in each.reads if node not in self.members}


def fuse(
    nodes: Sequence[Node], outputs: Collection[Node], updates: Collection[Node], traits: Traits
) -> list[Group]:
    """Groups in an order in which they can run. `updates` are the outputs that replace an input."""
    grouping = _Grouping(traits)
    for node, tree in _roots(nodes, outputs).items():
        grouping.place(node, tree, node in updates)
    return sorted(grouping.groups, key=lambda group: group.position)


def _roots(nodes: Sequence[Node], outputs: Collection[Node]) -> dict[Node, Tree]:
    readers: Counter[Node] = Counter()
    broadcast: set[Node] = set()  # nodes whose elements are each read many times, as by a broadcast
    required = set(outputs)
    for node in reversed(nodes):
        if isinstance(node.op, View):
            readers[node.base] += readers[node]
            if node.size > node.base.size:
                broadcast.add(node.base)
        else:
            readers.update(set(node.inputs))
        if isinstance(node.op, Kernel):
            required.update(each.base for each in node.inputs)

    roots: dict[Node, Tree] = {}
    inlined: dict[Node, Tree] = {}
    for node in nodes:
        tree = _tree(node, inlined)
        if isinstance(node.op, View) or (node not in required and _inlines(node, tree, readers, broadcast)):
            inlined[node] = tree
        else:
            roots[node] = tree
    return roots


def _inlines(node: Node, tree: Tree, readers: Counter[Node], broadcast: set[Node]) -> bool:
    if isinstance(node.op, Reduce | Kernel | Pick) or node.op is FUSION_BARRIER:
        return False
    if len(tree.ops) > _LARGEST_TREE or len(tree.operands) > _MOST_OPERANDS:
        return False
    if node in broadcast:  # a step that finishes a reduction is free in that reduction's kernel
        return tree.cost <= _CHEAP and not any(isinstance(each.op, Reduce) for each in tree.reads)
    if readers[node] > 1:
        bytes_read = sum(each.nbytes for each in tree.reads)
        return (
            tree.cost <= _CHEAP and bytes_read <= 1.5 * (2 if node.dtype in NARROW_TYPES else 4) * node.size
        )
    return True


def _tree(node: Node, inlined: dict[Node, Tree]) -> Tree:
    outer = _access(node)
    reads: dict[Node, Access] = {}
    ops = {node}
    for operand in node.inputs:
        inner = inlined.get(operand) or Tree({operand: Place.SAME}, frozenset())
        ops |= inner.ops
        for source, access in inner.reads.items():
            if outer is not Place.SAME:
                access = outer if access is Place.SAME else Place.ELSEWHERE
            reads[source] = access if reads.get(source, access) == access else Place.ELSEWHERE
    return Tree(reads, frozenset(ops))


def _access(node: Node) -> Access:
    """How `node` reads its inputs."""
    op = node.op
    if isinstance(op, View):
        repeated = [axis for axis, stride in enumerate(op.strides) if stride == 0 and op.shape[axis] > 1]
        distinct = op._replace(shape=tuple(1 if i in repeated else size for i, size in enumerate(op.shape)))
        if distinct.merged() != contiguous_view(node.base.shape).merged():
            return Place.ELSEWHERE
        return layout_of(op.shape, repeated) if repeated else Place.SAME
    is_aligned = isinstance(op, Reduce) or (isinstance(op, Inline) and op.is_elementwise)
    return Place.SAME if is_aligned else Place.ELSEWHERE


class _Grouping:
    def __init__(self, traits: Traits) -> None:
        self.groups: list[Group] = []
        self._most_operands = traits.max_arguments * 3 // 4
        self._group_of: dict[Node, Group] = {}
        self._last_reader: dict[Node, Group] = {}
        self._clock = 0

    def place(self, node: Node, tree: Tree, is_update: bool) -> None:
        self._clock += 1
        op = node.op
        layout = layout_of(node.inputs[0].shape, op.axes) if isinstance(op, Reduce) else None
        size = node.inputs[0].size if layout else node.size
        producers = {self._group_of[each] for each in tree.reads if each.op is not STORED}
        if isinstance(op, Pick):
            group = self._group_of[node.inputs[0]]
        else:
            aligned = [each for each, access in tree.reads.items() if access is Place.SAME]
            siblings = {self._last_reader[each] for each in aligned if each in self._last_reader}
            candidates = (
                ()
                if isinstance(op, Kernel) or op is FUSION_BARRIER
                else (*_latest(producers), *_latest(siblings))
            )
            fitting = (
                candidate
                for candidate in candidates
                if (candidate.updates_state or not is_update)
                and self._has_room(candidate, tree, producers)
                and _lines_up(candidate, tree, size, layout)
            )
            group = next(fitting, None) or self._open(node, size, is_update)

        others = producers - {group}
        if any(other.position > group.position for other in others):
            group.position = self._clock
        for other in others:
            other.is_needed = True
        group.needs |= others
        group.members[node] = tree
        group.operands |= {node, *tree.operands}
        group.op_count += len(tree.ops)
        group.layout = group.layout or layout
        self._group_of[node] = group
        self._last_reader.update((each, group) for each, access in tree.reads.items() if access is Place.SAME)

    def _open(self, node: Node, size: int, is_update: bool) -> Group:
        op = node.op
        group = Group(size, self._clock, updates_state=is_update and not isinstance(op, Kernel | Reduce))
        group.is_closed = op is FUSION_BARRIER or (isinstance(op, Kernel) and not op.fuses_stores)
        self.groups.append(group)
        return group

    def _has_room(self, group: Group, tree: Tree, producers: set[Group]) -> bool:
        must_move_later = any(other.position > group.position for other in producers)
        return (
            not group.is_closed
            and not (must_move_later and group.is_needed)
            and group.op_count + len(tree.ops) <= _LARGEST_GROUP
            and len(group.operands | tree.operands) < self._most_operands
        )


def _latest(groups: Iterable[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: -group.position)


def _lines_up(group: Group, tree: Tree, size: int, layout: Layout | None) -> bool:
    """Whether a root that loops over `size` elements fits the loops of `group`."""
    if layout and (group.kernel or group.updates_state or group.layout not in (None, layout)):
        return False
    in_registers = [(node, access) for node, access in tree.reads.items() if node in group.members]
    if size == group.size:
        return all(
            access == (Place.SAME if node.size == size else group.layout) for node, access in in_registers
        )
    is_per_row = layout is None and group.layout is not None and size == row_count(group.layout)
    return is_per_row and all(access is Place.SAME and node.size == size for node, access in in_registers)
