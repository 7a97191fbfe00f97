"""The choices for a chain's kernel, and a model of what they cost. It goes by sizes and traits alone."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.chains.arrays import Array, allocate, bytes_for, peak_bytes
from litenn.chains.blocks import STEP, Blocks, Cycles, Shape, best_blocks, whole
from litenn.chains.links import AddUp, Chain, Link, LoadWeight, Multiply
from litenn.compiler.codegen.local_memory import HOPPER_BYTES, usable_bytes
from litenn.compiler.target import Target
from litenn.graph import BFLOAT16, FLOAT32, Node, ceil_div, lifted
from litenn.ops.matrix_units import MatrixUnits, probe

MOST_CYCLES = 1 << 28  # in one launch: a fraction of the two seconds after which a desktop resets its GPU
MOST_PARTS = 4  # work-items that share the sum of a column
_CPU_BYTES, _CPU_CACHE_BYTES = 256 << 10, 384 << 10
_CACHE_BYTES = 96 << 10  # that the outer cache can spare for a work-group's spilled arrays
_CPU_TILES, _GPU_TILES = (1, 2, 4, 6, 8, 12, 24, 48, 96, 256), (1, 2, 4, 8, 16, 32, 64, 128, 256)
_CPU_LAUNCH_CYCLES = 15_000
_WORKING_REGISTERS = 64
_CROWDED = 170  # sums in registers, beside which too few loads can be on their way
_MOST_ROWS = 1 << 14  # of a work-group with totals. Longer sums would lose digits
_MEMORY_CYCLES = 500


class Tiling(NamedTuple):
    units: MatrixUnits | None
    group_size: int
    rows: int  # of a tile
    keeps_weights: bool = True  # in local memory, for matrix units. Else each product loads its own


class Unfit(Exception):
    """This chain cannot have that tiling."""


class Layout:
    """All that follows from a tiling: each link's blocks, and each value's array."""

    def __init__(self, chain: Chain, tiling: Tiling, traits: Traits) -> None:
        self.tiling, self.traits, self._chain = tiling, traits, chain
        self.once, self.links = _with_weights(chain, tiling.keeps_weights)
        self.room = _room(traits, tiling.units)
        self.blocks: dict[Node, Blocks] = {}
        self.held: dict[Node, int] = {}  # the totals that stay in registers, and how many those take
        self.arrays = self._arrays([*self.once, *chain.before, *self.links, *chain.after])
        self.peak = peak_bytes(self.arrays.values())
        if peak_bytes(x for x in self.arrays.values() if x.is_swizzled) > self.room:
            raise Unfit
        self.cycles = Cycles(*map(sum, zip(*map(self._cycles, self.links))))

    @property
    def is_in_registers(self) -> bool:
        """Whether a work-item has one element of each value, and needs no tile."""
        return self._chain.is_elementwise and not self.traits.is_cpu

    @property
    def resident(self) -> int:
        """The work-groups that a core holds at once."""
        family, size = self.traits.family, self.tiling.group_size
        if self.traits.is_cpu:
            return 1
        registers = min(family.registers, 32 + 64 * bool(self.blocks) + 2 * sum(self.held.values()))
        by_memory = family.core_local_bytes // (min(self.peak, self.room) + 1024)
        return max(min(by_memory, family.core_registers // (size * registers), family.core_items // size), 1)

    def turns(self, rows: int, members: int) -> int:
        """The tiles of each work-group. A CPU's threads get several groups, in case one falls behind."""
        groups = self.traits.compute_units * (4 if self.traits.is_cpu else self.resident)
        return lifted(
            _turns, ceil_div(rows, self.tiling.rows), members, groups, _MOST_ROWS // self.tiling.rows
        )

    def total_cycles(self, rows: int, members: int, steps: int) -> float:
        """For so many `rows` of each member."""
        turns, (busy, waiting) = self.turns(rows, members), self.cycles
        groups = ceil_div(members * ceil_div(rows, turns * self.tiling.rows), self.traits.compute_units)
        together = min(groups, self.resident)
        each = max(together * busy, busy + waiting) + 0.2 * min(together * busy, waiting)
        each *= (
            1.4
            if sum(self.held.values()) + max([0, *(x.sums for x in self.blocks.values())]) > _CROWDED
            and not self.traits.is_cpu
            else 1
        )
        results = sum(x.first.size for x in self.links if isinstance(x.first.op, AddUp))
        return ceil_div(groups, together) * turns * steps * each + groups * results * 8 / _bandwidth(
            self.traits
        )

    def finish(self) -> "Layout":
        """Give the arrays their places."""
        allocate(self.arrays.values(), self.room)
        if any(x.is_swizzled and x.is_spilled for x in self.arrays.values()):
            raise Unfit
        return self

    def bytes(self, is_spilled: bool) -> int:
        return 0 if self.is_in_registers else bytes_for(self.arrays.values(), is_spilled, self.traits.is_cpu)

    def padded_width(self, link: Link) -> int:
        is_swizzled = any(x in self.arrays and self.arrays[x].is_swizzled for x in link.values)
        return whole(link.extent.width, STEP if is_swizzled else 1)

    def _arrays(self, links: Sequence[Link]) -> dict[Node, Array]:
        chain, arrays = self._chain, dict[Node, Array]()
        written = {x: at for at, link in reversed([*enumerate(links)]) for x in link.values}
        lasting = {x for link in (*self.once, *chain.before) for x in link.values}
        for at, link in enumerate(links):
            for x in link.reads:
                arrays[x] = arrays.get(x) or self._array(x, written[x])
                arrays[x].last = len(links) if x in lasting else at
                if self.traits.is_cpu and x.dtype != FLOAT32:  # C lets no other type share a float's place
                    arrays[x].first, arrays[x].last = 0, len(links)
        for x, array in arrays.items():
            if array.is_swizzled and array.width % STEP and array.width != links[written[x]].extent.width:
                raise Unfit  # nothing would write its zeros
        return arrays

    def _array(self, x: Node, first: int) -> Array:
        (lines, width), is_factor = self._chain.extents[x], x in self._chain.factors
        if isinstance(x.op, LoadWeight):
            return Array(x, whole(lines, STEP), width, whole(width, 64), True, first, first)
        lines *= self.tiling.rows
        if is_factor and x.dtype == BFLOAT16:
            if lines % STEP:
                raise Unfit
            return Array(x, lines, width, whole(width, 64), True, first, first)
        # On a GPU, an odd number of vectors spreads a column over the banks.
        pitch = whole(width, self.traits.vector_width) if self.traits.is_cpu else whole(width, 4) | 4
        return Array(x, lines, width, pitch if is_factor or width > 8 else width, False, first, first)

    def _cycles(self, link: Link) -> Cycles:
        """Of one tile. On the way, this chooses the link's blocks."""
        traits, tiling, elements = self.traits, self.tiling, math.prod(link.extent)
        if isinstance(link.first.op, LoadWeight):
            return Cycles(2 * elements / _cache_bandwidth(traits), _MEMORY_CYCLES)
        spilled = max(1 - self.room / self.peak, 0) if self.peak else 0
        bandwidth = (_cache_bandwidth if self.peak - self.room <= _CACHE_BYTES else _bandwidth)(traits)
        moving = 4 * elements * spilled * (len(link.reads) + 1) / bandwidth
        moving += link.loaded / (2 * _bandwidth(traits))
        if traits.is_cpu:
            busy, waiting = _cpu_cycles(link, traits) * tiling.rows + 20, 0.0
        else:  # each of a work-item's instructions waits for the one before
            own = (link.cost + 3 * len(link.values)) * ceil_div(elements * tiling.rows, tiling.group_size)
            busy = 0.7 * own * max(tiling.group_size / 128, 1)
            waiting = 100 + own + _MEMORY_CYCLES * (1 if link.loaded else spilled)
        product = self._product_cycles(link)
        return Cycles(busy + product.busy + moving * tiling.rows, waiting + product.waiting)

    def _product_cycles(self, link: Link) -> Cycles:
        node, tiling, traits = link.first, self.tiling, self.traits
        if isinstance(node.op, Multiply):
            a = self.arrays[node.inputs[0]]
            shape = Shape(a.lines, self.padded_width(link), a.width, False, not node.op.is_k_major)
        elif isinstance(node.op, AddUp) and len(node.inputs) == 2:
            a, b = (self.arrays[x] for x in node.inputs)
            shape = Shape(a.width, b.width, a.lines, True, True)
        else:
            if isinstance(node.op, AddUp):
                self.held[node] = ceil_div(node.size, tiling.group_size)
            return Cycles(0)
        found = best_blocks(shape, tiling.units if a.is_swizzled else None, traits, tiling.group_size)
        if found is None:
            raise Unfit
        blocks, (busy, waiting) = found
        self.blocks[node] = blocks
        if not shape.is_total:
            passes = blocks.height // blocks.rows if traits.is_cpu else 1
            streams = not blocks.units and self._chain.weight_bytes > self._cache_bytes
            return Cycles(
                max(busy, streams * passes * 4 * shape.k * shape.width / _cache_bandwidth(traits)), waiting
            )
        registers = (
            tiling.units.registers(traits) // tiling.units.instruction.registers_a_sum
            if tiling.units
            else traits.family.registers
        )
        fits = sum(self.held.values()) + blocks.sums <= 0.8 * (registers - _WORKING_REGISTERS)
        if fits and blocks.turns(tiling.group_size) == 1 and not traits.is_cpu:
            self.held[node] = blocks.sums
            return Cycles(busy, waiting)
        return Cycles(
            busy + 8 * node.size / _cache_bandwidth(traits), waiting + _MEMORY_CYCLES * (not traits.is_cpu)
        )

    @property
    def _cache_bytes(self) -> int:
        return (
            _CPU_CACHE_BYTES
            if self.traits.is_cpu
            else self.traits.family.core_local_bytes - min(self.peak, self.room)
        )


class Search:
    """For the forms of one chain: with each kind of matrix units, and without."""

    def __init__(self, forms: dict[MatrixUnits | None, Chain], target: Target, is_scan: bool) -> None:
        self._forms, self._is_scan, (self._device, self._traits) = forms, is_scan, target
        self.layouts = {layout.tiling: layout for layout in self._all()}
        self.best = functools.cache(self._best)

    def _all(self) -> Iterator[Layout]:
        traits = self._traits
        largest = 128 if self._forms[None].is_elementwise else 256
        sizes = {min(x, largest, traits.group_size) for x in (256, 128)}
        tiles = [x for x in (_CPU_TILES if traits.is_cpu else _GPU_TILES) if self._is_scan or x >= 12]
        for (units, chain), size, rows in itertools.product(self._forms.items(), sorted(sizes), tiles):
            if chain.is_elementwise and not traits.is_cpu and rows != size:
                continue
            for keeps_weights in (True, False) if units else (True,):
                with contextlib.suppress(Unfit):
                    yield Layout(chain, Tiling(units, size, rows, keeps_weights), traits)
                    break

    def _best(self, rows: int, members: int) -> Tiling | None:
        """None unless it clearly beats a kernel for each link."""
        steps = 100 if self._is_scan else 1
        cycles = {x: each.total_cycles(rows, members, steps) for x, each in self.layouts.items()}
        most = 0.9 * steps * min(self._plain_cycles(units, rows * members) for units in self._forms)
        for tiling in sorted(cycles, key=cycles.__getitem__):
            pays = cycles[tiling] <= min(most, steps * MOST_CYCLES)
            if pays and (tiling.units is None or probe.works(self._device, tiling.units)):
                with contextlib.suppress(Unfit):
                    return self.layouts[tiling].finish().tiling
        return None

    def _plain_cycles(self, units: MatrixUnits | None, rows: int) -> float:
        traits, chain, total = self._traits, self._forms[units], 0.0
        rate = 1.6 * traits.vector_width if traits.is_cpu else 0.7 * units.instruction.rate if units else 75
        launch: float = _CPU_LAUNCH_CYCLES if traits.is_cpu else traits.family.launch_cycles
        launch *= 1.5 if self._is_scan else 0.5 if traits.merges else 1  # the host paces a loop
        for link in chain.links:
            node, elements = link.first, math.prod(link.extent)
            if link.steps:
                terms = chain.extents[node.inputs[0]].width if isinstance(node.op, Multiply) else 0
                terms = (
                    node.size // link.extent.width
                    if isinstance(node.op, AddUp) and len(node.inputs) == 2
                    else terms
                )
                arrays = [
                    x for x in (*link.reads, node) if x in chain.extents and not isinstance(x.op, LoadWeight)
                ]
                moved = link.loaded + sum(math.prod(chain.extents[x]) * x.dtype.itemsize for x in arrays)
                work = elements * terms / rate + (
                    _cpu_cycles(link, traits) if traits.is_cpu else elements * link.cost / 128
                )
                moving = moved / _bandwidth(traits)
                each = work + moving if traits.is_cpu else max(work, 0.8 * moving) + 0.3 * min(work, moving)
                total += launch + rows * each / traits.compute_units
        return total


def _with_weights(chain: Chain, keeps_weights: bool) -> tuple[list[Link], list[Link]]:
    """The links that run once, and those for each tile. Weights that are kept are loaded by the first."""
    first_use = {x.op: x for x in reversed(chain.weight_tiles)}
    tile_for = {x: first_use[x.op] if keeps_weights else x for x in chain.weight_tiles}
    loads, links = {x: Link({x: x}, [], chain.extents[x]) for x in tile_for.values()}, []
    for link in chain.links:
        links += [loads[x] for x in link.reads if x in loads and not keeps_weights]
        links.append(link._replace(reads=[tile_for.get(x, x) for x in link.reads]))
    return [*loads.values()] * keeps_weights, links


def _room(traits: Traits, units: MatrixUnits | None) -> int:
    """The bytes for a work-group's arrays."""
    if traits.is_cpu:
        return _CPU_BYTES
    if traits.compute_capability == 90 and traits.matrix_instructions:
        return HOPPER_BYTES
    return units.local_bytes(traits) if units else usable_bytes(traits)


def _turns(tiles: int, members: int, groups: int, most: int) -> int:
    return min(ceil_div(tiles, max(groups // members, 1)), most)


def _cpu_cycles(link: Link, traits: Traits) -> float:
    """Of its element-wise ops, for each row."""
    lines, width = link.extent
    vectors = 1 / traits.vector_width if width == 1 else sum(divmod(width, traits.vector_width))
    return 0.5 * lines * vectors * (link.cost + 2 * len(link.values))


def _bandwidth(traits: Traits) -> int:
    """The bytes that memory gives a core in a cycle."""
    return 8 if traits.is_cpu else 14 if traits.compute_capability in (80, 90) else 6


def _cache_bandwidth(traits: Traits) -> int:
    return 16 if traits.is_cpu else 40
