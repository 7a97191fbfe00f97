"""The matrix kernel for NVIDIA's tensor cores, through inline PTX. Operands are rounded on their way in."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from litenn.backend.driver import SM_90A
from litenn.backend.traits import Traits
from litenn.compiler.codegen import Draft, KernelWriter, templates
from litenn.compiler.codegen.local_memory import usable_bytes
from litenn.graph import Node
from litenn.ops.matrix import tiled
from litenn.ops.matrix.problem import Estimate, MatrixKernel, Problem
from litenn.ops.matrix.tiled import Costs, Loader, Operand

_HOPPER_LOCAL_BYTES = 112 * 1024  # its driver reports 48 KB, yet runs kernels that declare far more


class Tiles(NamedTuple):
    rows: int
    columns: int
    k: int
    warps_down: int
    warps_across: int
    precision: str
    is_async: bool  # Hopper's `wgmma`, rather than the `mma` that all cards since Ampere have

    @property
    def group_size(self) -> int:
        return 32 * self.warps_down * self.warps_across

    @property
    def blocks_down(self) -> int:
        return self.rows // self.warps_down // 16

    @property
    def blocks_across(self) -> int:
        return self.columns // self.warps_across // 8

    @property
    def chunk_k(self) -> int:
        """Values in 16 bytes."""
        return 4 if self.precision == "tf32" else 8

    @property
    def padding(self) -> int:
        """Chunks after each row of the tile, so that work-items side by side store to different banks."""
        return max(8 * self.chunk_k // self.k, 1)

    @property
    def local_bytes(self) -> int:
        operands = 2 * 16 * self.k // self.chunk_k * (self.rows + self.columns + 2 * self.padding)
        return max(operands, 4 * 8 * self.warps_down * (self.columns + 8))


@dataclass(frozen=True)
class TensorCoreProduct(MatrixKernel):
    tiles: Tiles
    converts = ""

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        tiles = self.tiles
        operands = [Operand.of(self.problem, name, x.view.offset) for name, x in zip("ab", node.inputs)]
        body = templates.render(
            "ops/matrix/tensor_cores.cl",
            **self.declare_operands(writer, node),
            local_array=writer.local_array,
            tiles=tiles,
            sm_90a=SM_90A,
            loaders=[Loader.of(operand, tiles, in_fours=True) for operand in operands],
            is_ragged=self.is_ragged(tiles.k),
        )
        writer.define(TILE_ROWS=tiles.rows, TILE_COLUMNS=tiles.columns, STEP=tiles.k)
        writer.held_floats = tiles.rows * tiles.columns // tiles.group_size
        groups = self.declare_tiles(writer, tiles.rows, tiles.columns, tiles.k)
        comment = (
            f"{self.describe()}\nOne work-group owns a tile of {tiles.rows} × {tiles.columns} results, "
            f"which tensor cores compute from {tiles.precision} inputs."
        )
        return writer.finish(comment, body, groups, tiles.group_size)


def estimates(
    name: str, problem: Problem, traits: Traits, precision: str, is_async: bool
) -> Iterator[Estimate]:
    _, rows, columns, _ = problem.sizes
    operands = [Operand.of(problem, each) for each in "ab"]
    for tiles in tilings(traits, precision, is_async):
        if tiles.rows < 4 * max(rows, 32) and tiles.columns < 4 * max(columns, 16):
            for splits, cycles in tiled.timings(problem, tiles, _costs(tiles, *operands), traits):
                yield Estimate(cycles, TensorCoreProduct(name, problem, splits, tiles))


def _costs(tiles: Tiles, *operands: Operand) -> Costs:
    results, floats = tiles.rows * tiles.columns, (tiles.rows + tiles.columns) * tiles.k
    multiplying = results * tiles.k / tiles.chunk_k / (600 if tiles.is_async else 250)
    sharing = floats / 16 + tiles.rows * tiles.k * tiles.warps_across / 36
    loading = 1.5 * sum(Loader.of(operand, tiles, in_fours=True).instructions for operand in operands)
    issue_slots = tiles.group_size / 128  # of the instructions that a compute unit can issue in a cycle
    step = multiplying + sharing + issue_slots * loading
    return Costs(
        step,
        latency=680 + 0.6 * step / issue_slots,
        ends=0.155 * results,
        registers=(results + floats / 4) / tiles.group_size + 2,
        local_bytes=tiles.local_bytes,
    )


@functools.cache
def tilings(traits: Traits, precision: str, is_async: bool) -> list[Tiles]:
    sides = (32, 64, 128, 256)
    warps = ((4, 1), (4, 2), (8, 1)) if is_async else ((2, 2), (2, 4), (4, 2))
    every = (
        Tiles(rows, columns, k, down, across, precision, is_async)
        for rows, columns, k, (down, across) in itertools.product(sides, sides, (16, 32, 64), warps)
    )
    return [
        tiles
        for tiles in every
        if tiles.blocks_down >= 1
        and tiles.blocks_across >= 2
        and tiles.rows * tiles.columns <= 128 * tiles.group_size  # registers for the sums
        and (tiles.rows + tiles.columns) * tiles.k <= 64 * tiles.group_size  # and for what is in transit
        and tiles.local_bytes <= (_HOPPER_LOCAL_BYTES if is_async else usable_bytes(traits))
        and tiled.fits(tiles)
    ]
