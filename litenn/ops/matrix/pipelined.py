"""The matrix kernel for stored 16-bit operands on NVIDIA's tensor cores. Copies run some steps ahead."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

from litenn.backend.families import NVIDIA
from litenn.backend.traits import Traits
from litenn.compiler.codegen import Draft, KernelWriter, templates
from litenn.compiler.codegen.epilogue import tile_totals
from litenn.graph import ELEMENT_TYPES, Layout, Node, Reduce, literal, surely_divides
from litenn.ops.matrix import tiled
from litenn.ops.matrix.problem import Axes, Estimate, MatrixKernel, Problem, as_seen_by, extent, run_length
from litenn.ops.matrix.tiled import Costs
from litenn.ops.tensor_cores import CHUNK, TensorCores, TileLayout

# Rows, columns, warp groups, and stages. With fewer stages, more work-groups fit a unit.
_SHAPES = (
    (128, 256, 2, 4),
    (128, 192, 2, 4),
    (128, 128, 2, 4),
    (128, 128, 2, 3),
    (128, 64, 1, 4),
    (128, 64, 1, 3),
    (128, 64, 1, 2),
    (64, 128, 1, 4),
    (64, 64, 1, 4),
)


class Tiles(NamedTuple):
    rows: int
    columns: int
    warp_groups: int  # of 128 work-items each, one below the other
    stages: int  # steps of K that local memory holds
    cores: TensorCores

    @property
    def k(self) -> int:
        return 64

    @property
    def group_size(self) -> int:
        return 128 * self.warp_groups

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
    layout: TileLayout
    size: int  # of the tile's outer dimension
    is_ragged: bool


class Total(NamedTuple):
    """A reduction of the columns of each tile."""

    role: str
    type: str  # of one element
    vector: str  # of a pack
    identity: str
    combine: Callable[[str, str], str]

    @staticmethod
    def of(role: str, node: Node, pack: int) -> "Total":
        reducer, c_type = cast(Reduce, node.op).reducer, ELEMENT_TYPES[node.dtype].computed
        identity = literal(node.dtype.type(reducer.identity))
        return Total(role, c_type, f"{c_type}{pack}" if pack > 1 else c_type, identity, reducer.code.format)


@dataclass(frozen=True)
class PipelinedProduct(MatrixKernel):
    tiles: Tiles

    @property
    def summed_layout(self) -> Layout | None:
        problem, tiles = self.problem, self.tiles
        batches, rows, columns, _ = problem.sizes
        is_in_order = as_seen_by((*problem.batch, *problem.rows, *problem.columns), "out")[1] == (1,)
        keeps_columns = tiles.group_size % tiles.columns == 0  # a work-item's, from one row to its next
        has_whole_tiles = self.splits == 1 and is_in_order and keeps_columns and rows % tiles.rows == 0
        if has_whole_tiles and batches * rows > tiles.rows:
            return (batches * rows // tiles.rows, False), (tiles.rows, True), (columns, False)
        return None

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        tiles, problem, pack = self.tiles, self.problem, self._pack(writer)
        sides = (("a", "row", problem.rows, tiles.rows), ("b", "column", problem.columns, tiles.columns))
        copiers = [
            Copier(name, outer, _layout(problem, name), size, not surely_divides(size, extent(axes)))
            for name, outer, axes, size in sides
        ]
        body = templates.render(
            "ops/matrix/pipelined.cl",
            **self.declare_operands(writer, node, pack),
            local_array=writer.local_array,
            tiles=tiles,
            copiers=copiers,
            multiply=tiles.cores.multiplier(tiles.columns, *(x.layout for x in copiers)),
            is_ragged=self.is_ragged(tiles.k),
            pack=pack,
            totals=[Total.of(*each, pack) for each in tile_totals(writer).items()],
        )
        tiles.cores.define_macros(writer)
        writer.define(TILE_ROWS=tiles.rows, TILE_COLUMNS=tiles.columns, STEP=tiles.k, STAGES=tiles.stages)
        writer.held_floats = tiles.sums
        groups = self.declare_tiles(writer, tiles.rows, tiles.columns, tiles.k)
        comment = (
            f"{self.describe()}\nOne work-group owns a tile of {tiles.rows} × {tiles.columns} results, "
            f"which tensor cores compute from stored {node.inputs[0].dtype} values."
        )
        return writer.finish(comment, body, groups, tiles.group_size)

    def _pack(self, writer: KernelWriter) -> int:
        """How many results a work-item stores together: up to 16 bytes."""
        stored = [x for x in writer.results if x in writer.storage.in_memory and not isinstance(x.op, Reduce)]
        widest = max((x.dtype.itemsize for x in stored), default=2)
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
    every = (Tiles(*shape[:3], shape[3] if cores.is_async else 2, cores) for shape in _SHAPES)
    return [tiles for tiles in dict.fromkeys(every) if tiles.local_bytes <= cores.local_bytes(traits)]


def _layout(problem: Problem, name: str) -> TileLayout:
    return "k_major" if run_length(problem.k, name) > 1 else "transposed"


def _lies_in_chunks(problem: Problem, name: str, outer: Axes) -> bool:
    near, far = (problem.k, outer) if _layout(problem, name) == "k_major" else (outer, problem.k)
    strides = [*as_seen_by(near, name)[1][:-1], *as_seen_by((*problem.batch, *far), name)[1]]
    return not any(each % CHUNK for each in (run_length(near, name), *strides))


def _costs(tiles: Tiles) -> Costs:
    results, lines = tiles.rows * tiles.columns, tiles.rows + tiles.columns
    lines_read = tiles.rows + tiles.rows // 64 * tiles.columns
    return Costs(
        step=results / 38 + lines_read / 2,
        latency=(340 if tiles.stages > 2 else 1200) + 100 * lines / tiles.group_size,
        ends=(0.16 if 2 * tiles.local_bytes > NVIDIA.core_local_bytes else 0.11) * results,  # or they overlap
        registers=tiles.sums + 56,
        local_bytes=tiles.local_bytes,
    )
