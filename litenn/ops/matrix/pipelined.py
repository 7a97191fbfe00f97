"""The matrix kernel for stored 16-bit operands on NVIDIA's tensor cores. Copies run some steps ahead."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.compiler.codegen import Draft, KernelWriter, templates
from litenn.compiler.graph import Node
from litenn.ops.matrix import tiled
from litenn.ops.matrix.problem import Axes, Estimate, MatrixKernel, Problem, as_seen_by, extent, run_length
from litenn.ops.matrix.tiled import Costs
from litenn.ops.tensor_cores import Layout, TensorCores

CHUNK = 8  # values that one copy moves


class Tiles(NamedTuple):
    rows: int
    columns: int
    groups_down: int  # warp groups, of 128 work-items each
    groups_across: int
    stages: int  # steps of K that local memory holds
    cores: TensorCores

    @property
    def k(self) -> int:
        return 64

    @property
    def group_size(self) -> int:
        return 128 * self.groups_down * self.groups_across

    @property
    def sums(self) -> int:
        """Of each work-item."""
        return self.rows * self.columns // self.group_size

    @property
    def overlap(self) -> int:
        """Earlier steps whose products may still be under way. Each holds on to its stage."""
        return int(self.cores.is_async and self.stages > 3)

    @property
    def local_bytes(self) -> int:
        return max(self.stages * (self.rows + self.columns) * 2 * self.k, 4 * self.rows * (self.columns + 8))


class Copier(NamedTuple):
    """One work-item's part of an operand's tile."""

    name: str
    outer: str  # "row" or "column"
    layout: Layout
    size: int  # of the tile's outer dimension
    is_ragged: bool


@dataclass(frozen=True)
class PipelinedProduct(MatrixKernel):
    tiles: Tiles

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        tiles, problem, pack = self.tiles, self.problem, self._pack(writer)
        sides = (("a", "row", problem.rows, tiles.rows), ("b", "column", problem.columns, tiles.columns))
        copiers = [
            Copier(name, outer, _layout(problem, name), size, extent(axes) % size != 0)
            for name, outer, axes, size in sides
        ]
        body = templates.render(
            "ops/matrix/pipelined.cl",
            **self.declare_operands(writer, node, pack),
            tiles=tiles,
            copiers=copiers,
            multiply=tiles.cores.multiplier(
                tiles.columns // tiles.groups_across, *(x.layout for x in copiers)
            ),
            is_ragged=self.is_ragged(tiles.k),
            pack=pack,
        )
        tiles.cores.define_macros(writer)
        writer.define(TILE_ROWS=tiles.rows, TILE_COLUMNS=tiles.columns, STEP=tiles.k, STAGES=tiles.stages)
        groups = self.declare_tiles(writer, tiles.rows, tiles.columns, tiles.k)
        comment = (
            f"{self.describe()}\nOne work-group owns a tile of {tiles.rows} × {tiles.columns} results, "
            f"which tensor cores compute from stored {node.inputs[0].dtype} values."
        )
        return writer.finish(comment, body, groups, tiles.group_size)

    def _pack(self, writer: KernelWriter) -> int:
        """How many results a work-item stores together: up to 16 bytes."""
        widest = max(x.dtype.itemsize for x in writer.results if x in writer.storage.in_memory)
        run = run_length(self.problem.columns, "out")
        return next(pack for pack in (8, 4, 2, 1) if run % pack == 0 and pack * widest <= 16)


def suits(problem: Problem) -> bool:
    return _lies_in_chunks(problem, "a", problem.rows) and _lies_in_chunks(problem, "b", problem.columns)


def estimates(name: str, problem: Problem, traits: Traits, cores: TensorCores) -> Iterator[Estimate]:
    _, rows, columns, _ = problem.sizes
    for tiles in tilings(traits, cores):
        if tiles.rows < 2 * max(rows, 64) and tiles.columns < 2 * max(columns, 64):
            for splits, cycles in tiled.timings(problem, tiles, _costs(tiles), traits):
                yield Estimate(cycles, PipelinedProduct(name, problem, splits, tiles))


def tilings(traits: Traits, cores: TensorCores) -> list[Tiles]:
    groups = ((1, 1), (2, 1), (1, 2))
    every = (
        Tiles(rows, columns, down, across, stages, cores)
        for rows, columns, (down, across), stages in itertools.product(
            (64, 128, 256), (64, 128, 192, 256), groups, (3, 4) if cores.is_async else (2,)
        )
    )
    return [
        tiles
        for tiles in every
        if tiles.rows % (64 * tiles.groups_down) == 0
        and tiles.columns % (64 * tiles.groups_across) == 0
        and (tiles.groups_across == 1 or tiles.rows == 64)
        and tiles.sums <= 128
        and tiles.local_bytes <= cores.local_bytes(traits)
    ]


def _layout(problem: Problem, name: str) -> Layout:
    return "k_major" if run_length(problem.k, name) > 1 else "transposed"


def _lies_in_chunks(problem: Problem, name: str, outer: Axes) -> bool:
    near, far = (problem.k, outer) if _layout(problem, name) == "k_major" else (outer, problem.k)
    strides = [*as_seen_by(near, name)[1][:-1], *as_seen_by((*problem.batch, *far), name)[1]]
    return not any(each % CHUNK for each in (run_length(near, name), *strides))


def _costs(tiles: Tiles) -> Costs:
    results, lines = tiles.rows * tiles.columns, tiles.rows + tiles.columns
    return Costs(
        step=max(results / 30, 3.0 * lines),
        latency=300 if tiles.overlap else 600,
        ends=0.12 * results,
        registers=tiles.sums + 56,
        local_bytes=tiles.local_bytes,
    )
