"""Decides which ops share a kernel.

Each root joins a group that computes its inputs, if it needs them just where that group has them in
registers, or a group that loads the same data. Each group becomes one kernel.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from litenn.backend.traits import Traits
from litenn.compiler.passes.roots import Reads, Tree, find_roots
from litenn.graph import (
    FUSION_BARRIER,
    STORED,
    Kernel,
    Layout,
    Looping,
    Node,
    Pick,
    Reduce,
    Scope,
    View,
    is_packed,
    layout_of,
    row_count,
)

_LARGEST_GROUP = 192  # ops


@dataclass(eq=False)
class Group:
    """The roots of one kernel."""

    size: int  # of the loop over elements; with a layout, other members have one element a row
    position: int
    scope: Scope  # of its first root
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
    def looping(self) -> Looping | None:
        op = next(iter(self.members)).op
        return op if isinstance(op, Looping) else None

    @property
    def ops(self) -> set[Node]:
        return {node for each in self.members.values() for node in each.ops}

    @property
    def reads(self) -> set[Node]:
        """What it loads from memory."""
        return {node for each in self.members.values() for node in each.reads if node not in self.members}

    @property
    def phases(self) -> list[list[Node]]:
        """Each is some steps done once a row, then one pass over the row. Its reductions serve the next."""
        phase_of: dict[Node, int] = {}
        for node, tree in self.members.items():
            ready = [phase_of[each] + isinstance(each.op, Reduce) for each in tree.reads if each in phase_of]
            phase_of[node] = max(ready, default=0)
        count = max(phase_of.values()) + 1
        return [[node for node in phase_of if phase_of[node] == phase] for phase in range(count)]


def fuse(
    nodes: Sequence[Node],
    outputs: Collection[Node],
    updates: Collection[Node],
    traits: Traits,
    is_on_chip: bool = False,
) -> list[Group]:
    """Groups in an order in which they can run. `updates` are the outputs that replace an input."""
    grouping = _Grouping(traits)
    for node, tree in find_roots(nodes, outputs, is_on_chip).items():
        grouping.place(node, tree, node in updates)
    return sorted(grouping.groups, key=lambda group: group.position)


class _Grouping:
    def __init__(self, traits: Traits) -> None:
        self.groups: list[Group] = []
        self._most_operands = traits.max_arguments * 3 // 4
        self._group_of: dict[Node, Group] = {}
        self._last_reader: dict[Node | Group, Group] = {}
        self._clock = 0

    def place(self, node: Node, tree: Tree, is_update: bool) -> None:
        self._clock += 1
        op = node.op
        layout = layout_of(node.inputs[0].shape, op.axes) if isinstance(op, Reduce) else None
        size = node.inputs[0].size if layout else node.size
        producers = {self._group_of[each] for each in tree.reads if each.op is not STORED}
        aligned = [self._source(each) for each, access in tree.reads.items() if access is Reads.SAME]
        aligned += [x for x in tree.ops if isinstance(x.op, View) and x.op.is_contiguous and not is_packed(x)]
        if isinstance(op, Pick):
            group = self._group_of[node.inputs[0]]
        else:
            siblings = {self._last_reader[each] for each in aligned if each in self._last_reader}
            candidates = (
                ()
                if isinstance(op, Kernel | Looping) or op is FUSION_BARRIER
                else (*_latest(producers), *_latest(siblings))
            )
            fitting = (
                candidate
                for candidate in candidates
                if (candidate.updates_state or not is_update)
                and node.scope.repeats <= candidate.scope.repeats  # or it would be computed early, and kept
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
        group.layout = None if group.kernel else group.layout or layout
        self._group_of[node] = group
        self._last_reader.update(dict.fromkeys(aligned, group))

    def _source(self, node: Node) -> Node | Group:
        """Partial sums that stem from one product's stores count as one array, to be finished together."""
        if not isinstance(node.op, Reduce):
            return node
        group = self._group_of[node]
        is_second_step = any(
            isinstance(x.op, Reduce) and self._group_of[x].kernel for x in group.members[node].reads
        )
        return group if group.kernel or is_second_step else node

    def _open(self, node: Node, size: int, is_update: bool) -> Group:
        op = node.op
        group = Group(
            size, self._clock, node.scope, updates_state=is_update and not isinstance(op, Kernel | Reduce)
        )
        group.is_closed = op is FUSION_BARRIER or (isinstance(op, Kernel) and not op.has_epilogue)
        self.groups.append(group)
        return group

    def _has_room(self, group: Group, tree: Tree, producers: set[Group]) -> bool:
        must_move_later = any(other.position > group.position for other in producers)
        # A sum of inputs, such as the count of a masked mean, stays early: gradients are going to need it.
        must_stay = group.is_needed or (group.layout and not group.needs)
        return (
            not group.is_closed
            and not (must_move_later and must_stay)
            and group.op_count + len(tree.ops) <= _LARGEST_GROUP
            and len(group.operands | tree.operands) < self._most_operands
        )


def _latest(groups: Iterable[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: -group.position)


def _lines_up(group: Group, tree: Tree, size: int, layout: Layout | None) -> bool:
    """Whether a root that loops over `size` elements fits the loops of `group`."""
    allowed = group.kernel.summed_layout if group.kernel else group.layout or layout
    if layout and (group.updates_state or group.looping or layout != allowed):
        return False
    in_registers = [(node, access) for node, access in tree.reads.items() if node in group.members]
    if any(access is Reads.ELSEWHERE for _, access in in_registers):
        return False
    if size == group.size:
        return all(
            access == (Reads.SAME if node.size == size else group.layout) for node, access in in_registers
        )
    is_per_row = layout is None and group.layout is not None and size == row_count(group.layout)
    return is_per_row and all(access is Reads.SAME and node.size == size for node, access in in_registers)
