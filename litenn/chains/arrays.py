"""The values that go from link to link. Each is an array of the tile's lines. They take turns in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from litenn.chains.links import LoadWeight
from litenn.graph import Node, round_up

_SLACK = 1024  # bytes. A CPU's blocks read on past the last line, into sums that nobody uses


@dataclass(eq=False)
class Array:
    node: Node
    lines: int
    width: int
    pitch: int  # elements from one line to the next
    is_swizzled: bool  # as matrix units want it (`chunk_at`). Its padding then holds zeros
    first: int  # the places of the links between which it is needed
    last: int
    start: int = 0  # in bytes
    is_spilled: bool = False  # whether it lies in the group's own part of a buffer, which only caches hold

    @property
    def bytes(self) -> int:
        return round_up(self.lines * self.pitch * self.node.dtype.itemsize, 64)

    @property
    def may_spill(self) -> bool:
        return not (self.is_swizzled or isinstance(self.node.op, LoadWeight))

    def overlaps(self, other: "Array") -> bool:
        is_near = self.start < other.start + other.bytes and other.start < self.start + self.bytes
        return is_near and self.is_spilled == other.is_spilled


def peak_bytes(arrays: Iterable[Array]) -> int:
    """The least room that they need."""
    changes = sorted(x for each in arrays for x in ((each.first, each.bytes), (each.last + 1, -each.bytes)))
    most = now = 0
    for _, change in changes:
        most = max(most, now := now + change)
    return most


def allocate(arrays: Iterable[Array], room: int) -> None:
    """Those that find no room are spilled: if possible those that may be, and of them the idlest."""
    placed: list[Array] = []
    for array in sorted(arrays, key=lambda x: (x.may_spill, x.last - x.first)):
        others = [x for x in placed if x.first <= array.last and array.first <= x.last]
        array.start = _first_gap([x for x in others if not x.is_spilled], array.bytes)
        if array.start + array.bytes > room:
            array.start, array.is_spilled = _first_gap([x for x in others if x.is_spilled], array.bytes), True
        placed.append(array)


def bytes_for(arrays: Iterable[Array], is_spilled: bool, is_cpu: bool) -> int:
    ends = [x.start + x.bytes + _SLACK * is_cpu for x in arrays if x.is_spilled == is_spilled]
    return max(ends, default=0)


def _first_gap(taken: Sequence[Array], size: int) -> int:
    start = 0
    for array in sorted(taken, key=lambda x: x.start):
        if array.start >= start + size:
            break
        start = max(start, array.start + array.bytes)
    return start
