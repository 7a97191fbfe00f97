"""The matrix kernel for any GPU: a work-group shares tiles of both operands in local memory."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.compiler.codegen import Draft, KernelWriter, templates
from litenn.compiler.codegen.local_memory import usable_bytes
from litenn.graph import Node, powers_of_two
from litenn.ops.matrix import tiled
from litenn.ops.matrix.problem import Estimate, MatrixKernel, Problem
from litenn.ops.matrix.tiled import Costs, Loader, Operand

_PADDING = 4  # floats after each row of a tile, which put the rows on different banks
_SQUEEZED = 8  # registers that a compiler saves if it must, short of spilling
_FEWEST_REGISTERS = 96  # with fewer, there might be no tiles at all
SMALLEST_GROUP = 4


class Tiles(NamedTuple):
    rows: int
    columns: int
    k: int  # that one step brings into local memory
    item_rows: int  # of the sums that one work-item keeps in registers
    item_columns: int
    slices: int  # work-items that own the same sums, and share each step's K between them

    @property
    def group_size(self) -> int:
        return self.rows // self.item_rows * self.columns // self.item_columns * self.slices

    @property
    def slab(self) -> int:
        """Rows of each work-item's sums that pass through local memory together at the end."""
        return 16 // self.item_columns

    @property
    def registers(self) -> float:
        """About how many a work-item needs: for its sums, for addresses, and for what is in transit."""
        in_transit = (self.rows + self.columns) * self.k / self.group_size
        return self.item_rows * self.item_columns + 59 + 1.55 * in_transit

    @property
    def local_floats(self) -> int:
        return max(2 * self.k * (self.rows + self.columns + 2 * _PADDING), 16 * self.group_size)


@dataclass(frozen=True)
class GpuProduct(MatrixKernel):
    tiles: Tiles

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        tiles = self.tiles
        operands = [Operand.of(self.problem, name, x.view.offset) for name, x in zip("ab", node.inputs)]
        body = templates.render(
            "ops/matrix/gpu.cl",
            **self.declare_operands(writer, node),
            local_array=writer.local_array,
            tiles=tiles,
            padding=_PADDING,
            loaders=[Loader.of(operand, tiles) for operand in operands],
            is_ragged=self.is_ragged(tiles.k),
            saves_registers=writer.traits.family.has_few_registers,
        )
        writer.define(TILE_ROWS=tiles.rows, TILE_COLUMNS=tiles.columns, STEP=tiles.k)
        writer.held_floats = 2 * tiles.item_rows * tiles.item_columns  # about as many again are in transit
        groups = self.declare_tiles(writer, tiles.rows, tiles.columns, tiles.k)
        comment = (
            f"{self.describe()}\nOne work-group owns a tile of {tiles.rows} × {tiles.columns} results, "
            f"and one work-item {tiles.item_rows} × {tiles.item_columns} of its sums."
        )
        return writer.finish(comment, body, groups, tiles.group_size)


def estimates(name: str, problem: Problem, traits: Traits) -> Iterator[Estimate]:
    _, rows, columns, _ = problem.sizes
    operands = [Operand.of(problem, each) for each in "ab"]
    for tiles in _tilings(traits):
        if tiles.rows < 4 * max(rows, 8) and tiles.columns < 4 * max(columns, 8):
            for splits, cycles in tiled.timings(problem, tiles, _costs(tiles, *operands), traits):
                yield Estimate(cycles, GpuProduct(name, problem, splits, tiles))


def _costs(tiles: Tiles, *operands: Operand) -> Costs:
    loaders = [Loader.of(operand, tiles) for operand in operands]
    sums, reads = tiles.item_rows * tiles.item_columns, tiles.item_rows + tiles.item_columns
    multiplying = tiles.k / tiles.slices * (0.48 * sums + 1.65 * reads)
    loading = 2.4 * sum(loader.instructions for loader in loaders)
    transposing = 0.1 * tiles.k * sum(loader.outer_size for loader in loaders if loader.operand.along_k)
    issue_slots = tiles.group_size / 128  # of the instructions that a compute unit can issue in a cycle
    step = issue_slots * (multiplying + loading) + transposing
    return Costs(
        step,
        latency=340 + 2 * step / issue_slots,
        ends=tiles.rows * tiles.columns * (0.06 + 0.09 * tiles.slices),
        registers=tiles.registers,
        local_bytes=4 * tiles.local_floats,
    )


@functools.cache
def _tilings(traits: Traits) -> list[Tiles]:
    sides = [side for side in powers_of_two(256) if side >= 4]
    shapes = itertools.product(sides, sides, powers_of_two(64), (4, 8, 16), (4, 8), powers_of_two(16))
    return [
        tiles
        for tiles in itertools.starmap(Tiles, shapes)
        if tiles.item_columns <= tiles.item_rows <= tiles.rows
        and tiles.item_rows <= 2 * tiles.item_columns
        and tiles.item_columns <= tiles.columns
        and min(traits.group_size, 128) <= tiles.group_size <= traits.group_size
        and tiles.k >= min(max(4 * tiles.slices, 8), tiles.group_size)
        and tiles.k >= tiles.slices
        and (tiles.rows + tiles.columns) * tiles.k
        <= 32 * tiles.group_size  # registers for what is in transit
        and 4 * tiles.local_floats <= usable_bytes(traits)
        and tiles.registers - _SQUEEZED <= max(traits.family.registers, _FEWEST_REGISTERS)
        and tiled.fits(tiles)
    ]
