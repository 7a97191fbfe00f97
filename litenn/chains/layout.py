"""All that follows from a chain's tiling: each value's array, each product's blocks, and the work-groups."""

from collections.abc import Sequence
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.chains.arrays import Array, allocate, bytes_for, peak_bytes
from litenn.chains.blocks import STEP, Blocks, Shape, best_blocks
from litenn.chains.links import AddUp, Chain, Link, LoadWeight, Multiply
from litenn.compiler.codegen.local_memory import HOPPER_BYTES, usable_bytes
from litenn.graph import BFLOAT16, FLOAT32, Node, ceil_div, lifted, round_up
from litenn.ops.matrix_units import MatrixUnits

_CPU_BYTES = 256 << 10  # of a work-item's stack
_CPU_GROUPS = 64  # that are worth their parts of the totals
_WORKING_REGISTERS = 64
_MOST_ROWS = 1 << 14  # of a work-group. Longer sums would lose digits
_MOST_PARTS = 4


class Tiling(NamedTuple):
    units: MatrixUnits | None
    group_size: int
    rows: int  # of a tile
    keeps_weights: bool  # in local memory, from tile to tile


class Unfit(Exception):
    """This chain cannot have that tiling."""


class Layout:
    def __init__(self, chain: Chain, tiling: Tiling, traits: Traits) -> None:
        self.chain, self.tiling, self.traits = chain, tiling, traits
        self.once, self.links = _with_weights(chain, tiling.keeps_weights)
        self.is_in_registers = chain.is_elementwise and not traits.is_cpu  # one element each needs no tile
        self.saves_registers = traits.family.spare_registers < _WORKING_REGISTERS  # by loading less ahead
        self.room = _room(traits, tiling.units)
        self.arrays = self._arrays([*self.once, *chain.before, *self.links, *chain.after])
        self.peak = peak_bytes(self.arrays.values())
        if peak_bytes(x for x in self.arrays.values() if not x.may_spill) > self.room:
            raise Unfit
        self.blocks: dict[Node, Blocks] = {}
        self.held: dict[Node, int] = {}  # the totals that a work-item keeps, and its floats of each
        self.weights = sum(x.terms * x.extent.width for x in self.links if isinstance(x.first.op, Multiply))
        for link in self.links:
            if link.terms:
                self._cut_into_blocks(link)
            elif isinstance(link.first.op, AddUp):
                self.held[link.first] = ceil_div(link.first.size, tiling.group_size)

    @property
    def resident(self) -> int:
        """The work-groups that a core holds at once."""
        family, size = self.traits.family, self.tiling.group_size
        wanted = 32 + _WORKING_REGISTERS * bool(self.blocks) + 2 * sum(self.held.values())
        registers = min(family.registers, wanted)
        by_memory = family.core_local_bytes // (min(self.peak, self.room) + 1024)
        most = min(by_memory, family.core_registers // (size * registers), family.core_items // size)
        return 1 if self.traits.is_cpu else max(most, 1)

    def turns(self, rows: int, members: int) -> int:
        """The tiles of each work-group. A CPU's few threads get several groups, in case one falls behind."""
        cores, tile = self.traits.compute_units, self.tiling.rows
        groups = max(min(4 * cores, _CPU_GROUPS), cores) if self.traits.is_cpu else cores * self.resident
        return lifted(_turns, ceil_div(rows, tile), members, groups, _MOST_ROWS // tile)

    def parts(self, total: Node) -> int:
        """The work-items that share each result of a total, and each write a part of it."""
        return 1 if total in self.blocks else max(min(self.tiling.group_size // total.size, _MOST_PARTS), 1)

    def allocate(self) -> bool:
        """Give the arrays their places. Returns whether those that must be on chip are."""
        allocate(self.arrays.values(), self.room)
        return all(x.may_spill or not x.is_spilled for x in self.arrays.values())

    def bytes(self, is_spilled: bool) -> int:
        return 0 if self.is_in_registers else bytes_for(self.arrays.values(), is_spilled, self.traits.is_cpu)

    def padded_width(self, link: Link) -> int:
        is_swizzled = any(x in self.arrays and self.arrays[x].is_swizzled for x in link.values)
        return round_up(link.extent.width, STEP if is_swizzled else 1)

    def weight_pitch(self, width: int) -> int:
        """Of a float32 weight. A product for matrix units may have to fill their padding."""
        return round_up(width, STEP if self.tiling.units else 1)

    def weight_tile(self, link: Link) -> Array | None:
        return next((self.arrays[x] for x in link.reads if isinstance(x.op, LoadWeight)), None)

    def _arrays(self, links: Sequence[Link]) -> dict[Node, Array]:
        arrays: dict[Node, Array] = {}
        written = {x: at for at, link in reversed([*enumerate(links)]) for x in link.values}
        lasting = {x for link in (*self.once, *self.chain.before) for x in link.values}
        for at, link in enumerate(links):
            for x in link.reads:
                array = arrays[x] = arrays.get(x) or self._array(x, written[x])
                array.last = len(links) if x in lasting else at
                if self.traits.is_cpu and x.dtype != FLOAT32:  # C lets no other type share a float's place
                    array.first, array.last = 0, len(links)
                if array.is_swizzled and array.width % STEP and array.width != links[written[x]].extent.width:
                    raise Unfit  # nothing would write its zeros
        return arrays

    def _array(self, x: Node, first: int) -> Array:
        (lines, width), is_factor, units = self.chain.extents[x], x in self.chain.factors, self.tiling.units
        if isinstance(x.op, LoadWeight) and x.dtype == FLOAT32:
            return Array(x, lines, width, self.weight_pitch(round_up(width, 4)), False, first, first)
        if isinstance(x.op, LoadWeight):
            return Array(x, round_up(lines, STEP), width, round_up(width, 64), True, first, first)
        lines *= self.tiling.rows
        if units and is_factor and x.dtype == BFLOAT16:
            padded = round_up(lines, max(STEP, units.instruction.rows))
            if padded > lines and self.chain.totals:
                raise Unfit  # which would add up the lines that nothing writes
            return Array(x, padded, width, round_up(width, 64), True, first, first)
        # On a GPU, an odd number of vectors spreads a column over the banks.
        pitch = round_up(width, self.traits.vector_width) if self.traits.is_cpu else round_up(width, 4) | 4
        return Array(x, lines, width, pitch if is_factor or width > 8 else width, False, first, first)

    def _cut_into_blocks(self, link: Link) -> None:
        node, (units, group_size, *_), traits = link.first, self.tiling, self.traits
        a, b = self.arrays[node.inputs[0]], self.arrays[node.inputs[-1]]
        if isinstance(node.op, Multiply):
            shape = Shape(a.lines, self.padded_width(link), a.width, False, not node.op.is_k_major)
        else:
            shape = Shape(a.width, b.width, a.lines, True, True)
        if (blocks := best_blocks(shape, units if a.is_swizzled else None, traits, group_size)) is None:
            raise Unfit
        self.blocks[node] = blocks
        has_room = sum(self.held.values()) + blocks.sums <= self._most_held
        if shape.is_total and has_room and blocks.turns(group_size) == 1 and not traits.is_cpu:
            self.held[node] = blocks.sums

    @property
    def _most_held(self) -> float:
        units, registers = self.tiling.units, self.traits.family.registers
        if units:
            registers = units.registers(self.traits) // units.instruction.registers_a_sum
        return (0.6 if self.saves_registers else 0.8) * (registers - _WORKING_REGISTERS)


def _with_weights(chain: Chain, keeps_weights: bool) -> tuple[list[Link], list[Link]]:
    """The links that run once, and those for each tile. Only matrix units need a weight in local memory."""
    tiles = [x for x in chain.weight_tiles if keeps_weights or x.dtype == BFLOAT16]
    first_use = {(x.op, x.dtype): x for x in reversed(tiles)}
    tile_for = {x: first_use[x.op, x.dtype] if keeps_weights else x for x in tiles}
    loads = {x: Link("A weight goes on chip", {x: x}, [], chain.extents[x]) for x in tile_for.values()}
    links: list[Link] = []
    for link in chain.links:
        reads = [tile_for.get(x, x) for x in link.reads if x in tile_for or x not in chain.weight_tiles]
        links += [*(loads[x] for x in reads if x in loads and not keeps_weights), link._replace(reads=reads)]
    return [*loads.values()] * keeps_weights, links


def _room(traits: Traits, units: MatrixUnits | None) -> int:
    """The bytes for a work-group's arrays."""
    if traits.is_cpu:
        return _CPU_BYTES
    if traits.compute_capability == 90:
        return HOPPER_BYTES
    return units.local_bytes(traits) if units else usable_bytes(traits)


def _turns(tiles: int, members: int, groups: int, most: int) -> int:
    return min(ceil_div(tiles, max(groups // members, 1)), most)
