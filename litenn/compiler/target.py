"""What an op is told while it is lowered: the device, and how a reduction is best split on it."""

import functools
import math
from collections.abc import Collection
from typing import NamedTuple

from litenn.backend.device import Device
from litenn.backend.traits import Traits
from litenn.compiler.codegen.gpu_loops import lanes_for
from litenn.compiler.graph import Layout, Shape, ceil_div, layout_of, row_count, size_class

_LONGEST_CHAIN = 1 << 17  # of additions to one total on a CPU; longer ones lose too many digits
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


@functools.lru_cache(maxsize=1024)
def _split(layout: Layout, traits: Traits) -> Split | None:
    outer = next(axis for axis, (_, is_reduced) in enumerate(layout) if is_reduced)
    sizes = tuple(size for size, _ in layout)
    before, size, after = sizes[:outer], sizes[outer], sizes[outer + 1 :]
    wanted = min(_parts_wanted(layout, traits), size)
    if wanted < 2:
        return None
    wanted = size_class(wanted + 1) // 2  # so that near sizes are split alike
    divisors = [parts for parts in range(max(wanted // 2, 2), 4 * wanted) if size % parts == 0]
    parts = min(divisors, key=lambda parts: abs(math.log(parts / wanted)), default=wanted)
    length = ceil_div(size, parts)
    inner = tuple(axis + 1 for axis, (_, is_reduced) in enumerate(layout) if is_reduced)
    return Split(sizes, (*before, parts * length, *after), (*before, parts, length, *after), inner, outer)


def _parts_wanted(layout: Layout, traits: Traits) -> int:
    rows = row_count(layout)
    columns = math.prod(size for size, _ in layout) // rows
    if traits.is_cpu:
        work_items = rows if layout[-1][1] else ceil_div(rows, 64)
        wanted = 4 * traits.compute_units // work_items if work_items < traits.compute_units else 1
        for_all_cores = min(wanted, rows * columns >> 16, columns // 16)
        return max(
            for_all_cores, ceil_div(columns, _LONGEST_CHAIN if layout[-1][1] else _LONGEST_CHAIN // 16)
        )
    lanes = lanes_for(layout, traits.group_size)
    terms = columns // lanes
    if terms * _TERM_CYCLES <= traits.family.launch_cycles:  # less than a second step would take
        return 1
    return max(min(traits.resident_items // (rows * lanes), terms // 16), terms >> 12)
