"""What an op is told while it is lowered: the device, and how a reduction is best split on it."""

import functools
import math
from collections.abc import Collection
from typing import NamedTuple

from litenn.backend.device import Device
from litenn.backend.traits import Traits
from litenn.graph import Layout, Shape, ceil_div, decided, layout_of, powers_of_two, row_count, size_class

ELEMENTS_IN_FLIGHT = 4  # for each of a GPU's work-items; with fewer, memory waits for requests
CPU_STRIP = 256  # rows that advance together on a CPU, when a row's own elements lie apart
_BEYOND_CACHES = 1 << 20  # elements
_NEIGHBOURS = 32  # rows that are read together when a row's own elements lie apart
_LONGEST_CHAIN = 1 << 17  # of additions to one total on a CPU; longer ones lose too many digits
_SHORT_ROW = 128
_LONG_PART = 32
_LONGEST_PACK = 256
_TERM_CYCLES = 156  # that a GPU's lane waits for each term of a sum


class Split(NamedTuple):
    """A reduction in two steps: over the `inner` axes of `shape` first, then over `outer`."""

    merged: Shape  # the input, on as few axes as possible
    padded: Shape  # the same, with room for parts of equal size
    shape: Shape
    inner: tuple[int, ...]
    outer: int


class Target(NamedTuple):
    device: Device
    traits: Traits  # the device's own, or less if its driver has refused or spilled a kernel

    def split(self, shape: Shape, axes: Collection[int]) -> Split | None:
        """None if one step leaves no great part of the device idle."""
        layout = layout_of(shape, axes)
        return _split(layout, self.traits) if any(is_reduced for _, is_reduced in layout) else None


def lanes_for(layout: Layout, group_size: int, pack: int = 1) -> int:
    """How many work-items share one row."""
    columns = row_count(tuple((size, not is_reduced) for size, is_reduced in layout))
    most = group_size
    if not layout[-1][1]:
        neighbours = min(size_class(layout[-1][0]), _NEIGHBOURS, 2 * _NEIGHBOURS // pack)
        most = max(group_size // neighbours, 1)
    # Short rows go by their class, as other choices do, so that they need no recordings of their own.
    room = size_class(columns) if columns <= _SHORT_ROW else columns + 3
    return max(lanes for lanes in powers_of_two(most) if lanes == 1 or lanes * ELEMENTS_IN_FLIGHT <= room)


def cpu_pack(neighbours: int) -> int:
    """How many of the `neighbours` that share a loop a CPU takes through it together."""
    return decided(_largest_divisor, neighbours, _LONGEST_PACK)


def _largest_divisor(size: int, most: int) -> int:
    return next(each for each in range(most, 0, -1) if size % each == 0)


@functools.lru_cache(maxsize=1024)
def _split(layout: Layout, traits: Traits) -> Split | None:
    outer = next(axis for axis, (_, is_reduced) in enumerate(layout) if is_reduced)
    sizes = tuple(size for size, _ in layout)
    before, size, after = sizes[:outer], sizes[outer], sizes[outer + 1 :]
    wanted = min(_parts_wanted(layout, traits), size)
    if wanted < 2:
        return None
    wanted = size_class(wanted + 1) // 2  # so that near sizes are split alike
    # Padding wastes little of a long axis, and with no search for a divisor its sizes stay in one class.
    parts = wanted if size >= _LONG_PART * wanted else decided(_divisor_near, wanted, size)
    length = ceil_div(size, parts)
    inner = tuple(axis + 1 for axis, (_, is_reduced) in enumerate(layout) if is_reduced)
    return Split(sizes, (*before, parts * length, *after), (*before, parts, length, *after), inner, outer)


def _divisor_near(wanted: int, size: int) -> int:
    divisors = [parts for parts in range(max(wanted // 2, 2), 4 * wanted) if size % parts == 0]
    return min(divisors, key=lambda parts: abs(math.log(parts / wanted)), default=wanted)


def _parts_wanted(layout: Layout, traits: Traits) -> int:
    rows = row_count(layout)
    columns = math.prod(size for size, _ in layout) // rows
    if traits.is_cpu:
        work_items = rows if layout[-1][1] else ceil_div(rows, 64)
        wanted = 4 * traits.compute_units // work_items if work_items < traits.compute_units else 1
        if not layout[-1][1] and rows * columns >= _BEYOND_CACHES:  # memory streams only in wide strips
            wanted = ceil_div(4 * traits.compute_units * CPU_STRIP, size_class(rows))
        for_all_cores = min(wanted, rows * columns // 2**16, columns // 16)
        return max(
            for_all_cores, ceil_div(columns, _LONGEST_CHAIN if layout[-1][1] else _LONGEST_CHAIN // 16)
        )
    lanes = lanes_for(layout, traits.group_size)
    terms = size_class(columns) // lanes
    if terms * _TERM_CYCLES <= traits.family.launch_cycles:  # less than a second step would take
        return 1
    return max(min(traits.resident_items // (rows * lanes), terms // 16), terms >> 12)
