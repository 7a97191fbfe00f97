"""Decides which ops share a kernel.

First, each node either becomes a *statement* or is inlined into the statements that read it. Then each
statement joins a group that computes its inputs, if it needs them just where that group has them in
registers, or a group that loads the same data. Each group becomes one kernel.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.compiler.graph import (
    ARGUMENT,
    SEAL,
    STORED,
    Inline,
    Kernel,
    Node,
    Pick,
    Reduce,
    Shape,
    View,
    contiguous_view,
)

_CHEAP = 16  # instructions that are quicker to repeat than to store and load
_LARGEST_STATEMENT = 48  # ops
_MOST_OPERANDS = 16
_LARGEST_GROUP = 192  # ops

Layout = tuple[tuple[int, bool], ...]
"""Axes as (size, is_reduced). A *row* is all the elements that one result of the reduction combines."""


class Place(Enum):
    SAME = "element i reads element i"
    ELSEWHERE = "any other pattern"


Access = Place | Layout  # a layout means that each element reads the value of its row


class Expression(NamedTuple):
    """What it takes to compute a node from statements and stored values."""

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
    """The statements of one kernel."""

    size: int  # of the loop over elements; with a layout, other members have one element a row
    position: int
    layout: Layout | None = None
    members: dict[Node, Expression] = field(default_factory=dict)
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


def layout_of(shape: Shape, axes: Collection[int]) -> Layout:
    """The layout of a reduction over `axes`, with neighbouring axes of the same kind merged."""
    layout: list[tuple[int, bool]] = []
    for axis, size in enumerate(shape):
        if size > 1 and layout and layout[-1][1] == (axis in axes):
            layout[-1] = (layout[-1][0] * size, axis in axes)
        elif size > 1:
            layout.append((size, axis in axes))
    return tuple(layout)


def row_count(layout: Layout) -> int:
    return math.prod(size for size, is_reduced in layout if not is_reduced)


def fuse(
    nodes: Sequence[Node], outputs: Collection[Node], updates: Collection[Node], traits: Traits
) -> list[Group]:
    """Groups in an order in which they can run. `updates` are the outputs that replace an input."""
    grouping = _Grouping(traits)
    for node, expression in _statements(nodes, outputs).items():
        grouping.place(node, expression, node in updates)
    return sorted(grouping.groups, key=lambda group: group.position)


def _statements(nodes: Sequence[Node], outputs: Collection[Node]) -> dict[Node, Expression]:
    readers: Counter[Node] = Counter()
    spread: set[Node] = set()  # nodes whose elements are each read many times, as by a broadcast
    required = set(outputs)
    for node in reversed(nodes):
        if isinstance(node.op, View):
            readers[node.base] += readers[node]
            if node.size > node.base.size:
                spread.add(node.base)
        else:
            readers.update(set(node.inputs))
        if isinstance(node.op, Kernel):
            required.update(each.base for i, each in enumerate(node.inputs) if i not in node.op.by_value)

    statements: dict[Node, Expression] = {}
    inlined: dict[Node, Expression] = {}
    for node in nodes:
        expression = _expression(node, inlined)
        if isinstance(node.op, View) or (
            node not in required and _inlines(node, expression, readers, spread)
        ):
            inlined[node] = expression
        else:
            statements[node] = expression
    return statements


def _inlines(node: Node, expression: Expression, readers: Counter[Node], spread: set[Node]) -> bool:
    if isinstance(node.op, Reduce | Kernel | Pick) or node.op is SEAL:
        return False
    if len(expression.ops) > _LARGEST_STATEMENT or len(expression.operands) > _MOST_OPERANDS:
        return False
    if node in spread:  # a step that finishes a reduction is free in that reduction's kernel
        return expression.cost <= _CHEAP and not any(isinstance(each.op, Reduce) for each in expression.reads)
    if readers[node] > 1:
        bytes_read = sum(each.nbytes for each in expression.reads)
        return expression.cost <= _CHEAP and bytes_read <= 1.5 * 4 * node.size
    return True


def _expression(node: Node, inlined: dict[Node, Expression]) -> Expression:
    outer = _access(node)
    reads: dict[Node, Access] = {}
    ops = {node}
    for operand in node.inputs:
        inner = inlined.get(operand) or Expression({operand: Place.SAME}, frozenset())
        ops |= inner.ops
        for source, access in inner.reads.items():
            if outer is not Place.SAME:
                access = outer if access is Place.SAME else Place.ELSEWHERE
            reads[source] = access if reads.get(source, access) == access else Place.ELSEWHERE
    return Expression(reads, frozenset(ops))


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

    def place(self, node: Node, expression: Expression, is_update: bool) -> None:
        self._clock += 1
        op = node.op
        layout = layout_of(node.inputs[0].shape, op.axes) if isinstance(op, Reduce) else None
        size = node.inputs[0].size if layout else node.size
        producers = {self._group_of[each] for each in expression.reads if each.op is not STORED}
        if isinstance(op, Pick):
            group = self._group_of[node.inputs[0]]
        else:
            aligned = [each for each, access in expression.reads.items() if access is Place.SAME]
            siblings = {self._last_reader[each] for each in aligned if each in self._last_reader}
            candidates = (
                () if isinstance(op, Kernel) or op is SEAL else (*_latest(producers), *_latest(siblings))
            )
            fitting = (
                candidate
                for candidate in candidates
                if (candidate.updates_state or not is_update)
                and self._has_room(candidate, expression, producers)
                and _lines_up(candidate, expression, size, layout)
            )
            group = next(fitting, None) or self._open(node, size, is_update)

        others = producers - {group}
        if any(other.position > group.position for other in others):
            group.position = self._clock
        for other in others:
            other.is_needed = True
        group.needs |= others
        group.members[node] = expression
        group.operands |= {node, *expression.operands}
        group.op_count += len(expression.ops)
        group.layout = group.layout or layout
        self._group_of[node] = group
        self._last_reader.update(
            (each, group) for each, access in expression.reads.items() if access is Place.SAME
        )

    def _open(self, node: Node, size: int, is_update: bool) -> Group:
        op = node.op
        group = Group(size, self._clock, updates_state=is_update and not isinstance(op, Kernel | Reduce))
        group.is_closed = op is SEAL or (isinstance(op, Kernel) and not op.fuses_stores)
        self.groups.append(group)
        return group

    def _has_room(self, group: Group, expression: Expression, producers: set[Group]) -> bool:
        must_move_later = any(other.position > group.position for other in producers)
        return (
            not group.is_closed
            and not (must_move_later and group.is_needed)
            and group.op_count + len(expression.ops) <= _LARGEST_GROUP
            and len(group.operands | expression.operands) < self._most_operands
        )


def _latest(groups: Iterable[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: -group.position)


def _lines_up(group: Group, expression: Expression, size: int, layout: Layout | None) -> bool:
    """Whether a statement that loops over `size` elements fits the loops of `group`."""
    if layout and (group.kernel or group.updates_state or group.layout not in (None, layout)):
        return False
    shared = [(node, access) for node, access in expression.reads.items() if node in group.members]
    if size == group.size:
        return all(access == (Place.SAME if node.size == size else group.layout) for node, access in shared)
    is_per_row = layout is None and group.layout is not None and size == row_count(group.layout)
    return is_per_row and all(access is Place.SAME and node.size == size for node, access in shared)
