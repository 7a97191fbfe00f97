"""Decides which values get a buffer, and which of them can share one."""

from collections.abc import Container, Mapping, Sequence

from litenn.compiler.codegen.drafts import Call, HostCall
from litenn.compiler.passes.fuse import Group
from litenn.compiler.passes.roots import Reads
from litenn.compiler.passes.schedule import Jobs
from litenn.graph import (
    NARROW_TYPES,
    STORED,
    Node,
    by_serial,
    example,
    expressions_in,
    is_symbolic,
    lifted,
    row_count,
    surely_divides,
)


def safe_overwrites(launches: Sequence[Jobs], updates: Mapping[Node, Node]) -> dict[Node, Node]:
    """The updates that can be written over their input, because nothing reads the old value afterwards."""
    last_readers = _last_readers(launches)
    return {
        node: old
        for launch in launches
        for group in launch
        if group.kernel is None and group.layout is None
        for node in group.members
        if (old := updates.get(node)) is not None and _ends_in(group, old, last_readers)
    }


def temporaries_in_place(
    launches: Sequence[Jobs], in_memory: Container[Node], outputs: Container[Node], group_size: int
) -> dict[Node, Node]:
    """Those of 16 bits that a loop or a last pass over rows can write over what it reads, as gradients do.

    Work-items past the last row repeat it, and must not find it overwritten. So the rows must fill groups.
    """
    last_readers, homes = _last_readers(launches), dict[Node, Node]()
    for group in (group for launch in launches for group in launch):
        rows = group.layout
        has_whole_rows = rows and rows[-1][1] and surely_divides(group_size, row_count(rows))
        if has_whole_rows or not (rows or group.kernel or group.looping):
            free = [x for x in group.reads if x.op is not STORED and _ends_in(group, x, last_readers)]
            written = [x for x in group.phases[-1] if x in in_memory]
            for dtype in NARROW_TYPES:
                alike = {x for x in (*written, *free) if (x.dtype, x.size) == (dtype, group.size)}
                new = [x for x in written if x in alike and x not in outputs]
                old = [x for x in sorted(free, key=by_serial) if x in alike and x not in outputs]
                homes |= {node: homes.get(home, home) for node, home in zip(new, old)}
    return homes


def _last_readers(launches: Sequence[Jobs]) -> dict[Node, list[Group]]:
    """For each value, the groups that read it in the last launch that does."""
    readers: dict[Node, list[Group]] = {}
    for launch in launches:
        own: dict[Node, list[Group]] = {}
        for group in launch:
            for node in group.reads:
                own.setdefault(node, []).append(group)
        readers |= own
    return readers


def _ends_in(group: Group, old: Node, last_readers: Mapping[Node, list[Group]]) -> bool:
    """Whether `group` alone reads it last, and each element only in that element's own place."""
    is_aligned = all(each.reads.get(old, Reads.SAME) is Reads.SAME for each in group.members.values())
    return is_aligned and last_readers.get(old) == [group]


def assign_slots(
    rounds: Sequence[Sequence[Call | HostCall]],
    inputs: list[Node],
    outputs: list[Node],
    homes: Mapping[Node, Node],
) -> tuple[dict[Node, int], list[int]]:
    """A buffer for each value, and the temporaries' bytes. Those never alive in the same round share one."""
    slot_of = {node: slot for slot, node in enumerate((*inputs, *outputs))}
    first_use: dict[Node, int] = {}
    lifetime: dict[Node, int] = {}  # a bit for each round
    for position, calls in enumerate(rounds):
        for node in (node for call in calls for node in call.buffers):
            if (home := homes.get(node, node)) not in slot_of:
                lifetime[home] = (2 << position) - (1 << first_use.setdefault(home, position))

    users: list[list[Node]] = []
    busy: list[int] = []
    for node in sorted(lifetime, key=lambda node: -example(node.nbytes)):
        scratch = next((each for each, taken in enumerate(busy) if not taken & lifetime[node]), len(busy))
        if scratch == len(busy):
            users.append([])
            busy.append(0)
        users[scratch].append(node)
        busy[scratch] |= lifetime[node]
        slot_of[node] = len(inputs) + len(outputs) + scratch
    slot_of |= {node: slot_of[home] for node, home in homes.items()}
    return slot_of, [_largest([x.nbytes for x in each]) for each in users]


def _largest(sizes: Sequence[int]) -> int:
    """A comparison would note a condition."""
    fixed = max((x for x in sizes if not is_symbolic(x)), default=0)
    largest: int = lifted(max, fixed, 0, *dict.fromkeys(expressions_in(sizes)))
    return largest
