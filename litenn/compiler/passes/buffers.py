"""Decides which values get a buffer, and which of them can share one."""

from collections.abc import Mapping, Sequence

from litenn.backend.memory import block_size
from litenn.compiler.codegen import Call
from litenn.compiler.graph import Node
from litenn.compiler.passes.fuse import Group, Place
from litenn.compiler.passes.schedule import Launch
from litenn.compiler.plan import Slots


def safe_overwrites(launches: Sequence[Launch], updates: Mapping[Node, Node]) -> dict[Node, Node]:
    """The updates that can be written over their input, because nothing reads the old value afterwards."""
    last_readers: dict[Node, list[Group]] = {}
    last_launch: dict[Node, int] = {}
    for position, launch in enumerate(launches):
        for group in launch:
            for node in group.reads:
                last_readers[node] = (
                    [*last_readers[node], group] if last_launch.get(node) == position else [group]
                )
                last_launch[node] = position
    return {
        node: old
        for launch in launches
        for group in launch
        if group.kernel is None and group.layout is None
        for node in group.members
        if (old := updates.get(node)) is not None
        and last_readers.get(old) == [group]
        and all(each.reads.get(old, Place.SAME) is Place.SAME for each in group.members.values())
    }


def assign_slots(
    calls: Sequence[Call], inputs: list[Node], outputs: list[Node], numbers: list[Node]
) -> Slots:
    """Give each value a buffer. Temporaries that are never alive at the same launch share one."""
    slot_of = {node: slot for slot, node in enumerate((*inputs, *outputs))}
    first_use: dict[Node, int] = {}
    lifetime: dict[Node, int] = {}  # a bit for each launch
    for position, call in enumerate(calls):
        for place, node in enumerate(call.arguments):
            if isinstance(node, Node) and place not in call.by_value and node not in slot_of:
                lifetime[node] = (2 << position) - (1 << first_use.setdefault(node, position))

    sizes: list[int] = []
    busy: list[int] = []
    for node in sorted(lifetime, key=lambda node: -node.nbytes):
        scratch = next((each for each, taken in enumerate(busy) if not taken & lifetime[node]), len(busy))
        if scratch == len(busy):
            sizes.append(block_size(node.nbytes))
            busy.append(0)
        busy[scratch] |= lifetime[node]
        slot_of[node] = len(inputs) + len(outputs) + scratch
    return Slots(slot_of, len(inputs), [block_size(node.nbytes) for node in outputs], sizes, numbers)
