"""A model of what a chain costs, in one kernel and in many. It goes by sizes and traits alone.

Its numbers are cycles of one core, fitted to an H100 and to a CPU with AVX2.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Mapping

from litenn.backend.traits import Traits
from litenn.chains.blocks import Cycles
from litenn.chains.layout import Layout, Tiling, Unfit
from litenn.chains.links import AddUp, Chain, Link, LoadWeight, Multiply
from litenn.compiler.target import Target
from litenn.graph import ceil_div
from litenn.ops.matrix_units import MatrixUnits, probe

MOST_CYCLES = 1 << 28  # in one launch: a fraction of the two seconds after which a desktop resets its GPU
_CPU_TILES, _GPU_TILES = (1, 2, 4, 6, 8, 12, 24, 48, 96, 256), (1, 2, 4, 8, 16, 32, 64, 128, 256)
_FEWEST_ROWS = 12  # of a tile, unless the rows are as few as a scan's
_TYPICAL_STEPS = 100
_LARGE_WEIGHT = 128 * 128  # with which a CPU's plain product runs at full speed
MARGIN = 0.9  # the share of the plain kernels' time that a chain may take
_CPU_LAUNCH_CYCLES, _MEMORY_CYCLES = 30_000, 500
_HOST_CYCLES = 240_000  # of a step. A quicker one waits for the host, and is better off in one merged launch
_CPU_CACHE_BYTES, _GPU_CACHE_BYTES = 384 << 10, 48 << 10  # for weights
_SPILL_BYTES = 96 << 10  # that the outer cache can spare for a work-group
_CROWDED = 145  # sums in registers, with which two groups gain less from sharing a core


class Search:
    """Through the tilings of one chain. It has a form for each kind of matrix units, and one without."""

    def __init__(
        self, forms: Mapping[MatrixUnits | None, Chain], target: Target, is_scan: bool, has_tf32: bool
    ) -> None:
        self._has_tf32 = has_tf32  # which only the plain products use
        self._forms, self._is_scan, (self._device, self._traits) = forms, is_scan, target
        self.layouts = {layout.tiling: layout for layout in self._all()}
        self.best = functools.cache(self._best)

    def _all(self) -> Iterator[Layout]:
        traits, has_no_tile = self._traits, self._forms[None].is_elementwise and not self._traits.is_cpu
        sizes = sorted({min(x, traits.group_size) for x in ([128] if has_no_tile else [128, 256])})
        tiles = sizes if has_no_tile else _CPU_TILES if traits.is_cpu else _GPU_TILES
        tiles = [rows for rows in tiles if self._is_scan or rows >= _FEWEST_ROWS]
        keeping = (True, False) if self._forms[None].weight_tiles else (False,)
        for tiling in itertools.starmap(Tiling, itertools.product(self._forms, sizes, tiles, keeping)):
            with contextlib.suppress(Unfit):
                yield Layout(self._forms[tiling.units], tiling, traits)

    def _best(self, rows: int, members: int) -> Tiling | None:
        """For so many `rows` of each member. None unless it clearly beats a kernel for each link."""
        steps, neighbours = (_TYPICAL_STEPS, 0) if self._is_scan else (1, 2 * self._launch_cycles)
        cycles = {x: kernel_cycles(each, rows, members, steps) / steps for x, each in self.layouts.items()}
        plain = min(self._plain_cycles(units, rows * members) for units in self._forms)
        is_merged = self._traits.groups_cooperate and not self._is_scan and MARGIN * plain < _HOST_CYCLES
        most = 0 if is_merged else min(MOST_CYCLES, MARGIN * plain - neighbours)
        paying = sorted((x for x in cycles if cycles[x] <= most), key=cycles.__getitem__)
        fitting = (x for x in paying if self.layouts[x].allocate())
        return next((x for x in fitting if not x.units or probe.works(self._device, x.units)), None)

    @property
    def _launch_cycles(self) -> float:
        """The host paces a loop."""
        own = _CPU_LAUNCH_CYCLES if self._traits.is_cpu else self._traits.family.launch_cycles
        return own * (1.5 if self._is_scan else 0.5 if self._traits.groups_cooperate else 1)

    def _plain_cycles(self, units: MatrixUnits | None, rows: int) -> float:
        traits, chain = self._traits, self._forms[units]
        rate = 0.7 * units.instruction.rate if units else 300 if self._has_tf32 else 75
        total = 0.0
        for link in chain.links[: len(chain.links) - len(chain.after)]:
            arrays = [x for x in (*link.reads, link.first) if not isinstance(x.op, LoadWeight | AddUp)]
            moved = link.loaded + sum(math.prod(chain.extents[x]) * x.dtype.itemsize for x in arrays)
            moving, elements = moved / _bandwidth(traits), math.prod(link.extent)
            if traits.is_cpu:
                is_large = link.terms * link.extent.width >= _LARGE_WEIGHT
                products = elements * link.terms / ((2 if is_large else 1.6) * traits.vector_width)
                each = products + _cpu_cycles(link, traits) + moving
            else:
                work = elements * (link.terms / rate + link.cost / 128)
                each = max(work, 0.8 * moving) + 0.3 * min(work, moving)
            # Of the other links, many would share a kernel.
            total += (self._launch_cycles + rows * each / traits.compute_units) * (1 if link.terms else 0.6)
        return total


def kernel_cycles(layout: Layout, rows: int, members: int, steps: int) -> float:
    traits, turns = layout.traits, layout.turns(rows, members)
    busy, waiting = map(sum, zip(*(_link_cycles(layout, link) for link in layout.links)))
    groups = ceil_div(members * ceil_div(rows, turns * layout.tiling.rows), traits.compute_units)
    together = min(groups, layout.resident)
    each: float = max(together * busy, busy + waiting) + 0.2 * min(together * busy, waiting)
    sums = sum(layout.held.values()) + max([0, *(x.sums for x in layout.blocks.values())])
    each *= 1.4 if sums > _CROWDED and together > 1 else 1
    # Each group fetches the weights, and its parts of the totals go to memory and back.
    floats = layout.weights * (1 if members > 1 else 0.2) + 2 * sum(x.size for x in layout.chain.totals)
    return ceil_div(groups, together) * turns * steps * each + groups * 4 * floats / _bandwidth(traits)


def _link_cycles(layout: Layout, link: Link) -> Cycles:
    """For one tile."""
    traits, (_, group_size, rows, _), elements = layout.traits, layout.tiling, math.prod(link.extent)
    if isinstance(link.first.op, LoadWeight):
        return Cycles(2 * elements / _cache_bandwidth(traits), _MEMORY_CYCLES)
    spilled = max(layout.peak - layout.room, 0)
    share = spilled / max(layout.peak, 1)
    bandwidth = _cache_bandwidth(traits) if spilled <= _SPILL_BYTES else _bandwidth(traits)
    moving = 4 * elements * share * (len(link.reads) + 1) / bandwidth
    # A GPU's scattered requests get half of what a product's copies would. A scan's find more in the cache.
    slowness = 0.5 if layout.chain.after else 1 if traits.is_cpu else 2
    moving += slowness * (link.loaded + link.stored) / _bandwidth(traits)
    product = _product_cycles(layout, link) if link.terms else Cycles(0)
    busy = product.busy + moving * rows
    if traits.is_cpu:
        return Cycles(busy + _cpu_cycles(link, traits) * rows + 20)
    own = ceil_div(elements * rows, group_size)
    if isinstance(link.first.op, Multiply):
        blocks = layout.blocks[link.first]
        own = blocks.turns(group_size) * blocks.own_rows(link.extent.lines * rows) * blocks.own_columns
    own *= link.cost + 3 * len(link.values)  # instructions, each of which waits for the one before
    waiting = product.waiting + 100 + own + _MEMORY_CYCLES * (1 if link.loaded else share)
    return Cycles(busy + 0.7 * own * max(group_size / 128, 1), waiting)


def _product_cycles(layout: Layout, link: Link) -> Cycles:
    traits, blocks = layout.traits, layout.blocks[link.first]
    busy, waiting = blocks.cycles
    if isinstance(link.first.op, AddUp):
        goes_to_memory = link.first not in layout.held
        moving = 8 * link.first.size / _cache_bandwidth(traits)
        return Cycles(busy + goes_to_memory * moving, waiting + goes_to_memory * _MEMORY_CYCLES)
    if layout.weight_tile(link):
        return Cycles(busy, waiting if blocks.units else waiting / 3)
    is_cached = 4 * layout.weights <= (_CPU_CACHE_BYTES if traits.is_cpu else _GPU_CACHE_BYTES)
    passes = 0 if is_cached else blocks.height // blocks.rows if traits.is_cpu else 1
    return Cycles(max(busy, passes * 4 * link.terms * blocks.width / _cache_bandwidth(traits)), waiting)


def _cpu_cycles(link: Link, traits: Traits) -> float:
    """Of its element-wise ops, for each row."""
    lines, width = link.extent
    vectors = 1 / traits.vector_width if width == 1 else sum(divmod(width, traits.vector_width))
    return 0.5 * lines * vectors * (link.cost + 2 * len(link.values))


def _bandwidth(traits: Traits) -> int:
    """The bytes that memory gives a core in a cycle. Only cards for data centres have stacked memory."""
    return 8 if traits.is_cpu else 14 if traits.compute_capability in (80, 90) else 6


def _cache_bandwidth(traits: Traits) -> int:
    return 16 if traits.is_cpu else 40
