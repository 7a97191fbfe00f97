"""The matrix kernel for any GPU: a work-group shares tiles of both operands in local memory."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.compiler import templates
from litenn.compiler.graph import Node
from litenn.compiler.loops import ceil_div, powers_of_two
from litenn.compiler.writer import Call, KernelWriter
from litenn.ops.matrix.problem import Axes, Problem, Product, as_seen_by, run_length

_PADDING = 4  # floats after each line of a tile, which put the lines on different banks


class Tiles(NamedTuple):
    rows: int
    columns: int
    depth: int  # that one step brings into local memory
    item_rows: int  # of the sums that one work-item keeps in registers
    item_columns: int
    slices: int  # work-items that own the same sums, and share each step's depth between them

    @property
    def group_size(self) -> int:
        return self.rows // self.item_rows * self.columns // self.item_columns * self.slices

    @property
    def local_floats(self) -> int:
        operands = 2 * self.depth * (self.rows + self.columns + 2 * _PADDING)
        return max(operands, self.group_size * self.item_columns)


class Loader(NamedTuple):
    """How a work-group copies one operand's tile: neighbouring work-items read neighbouring floats."""

    name: str
    line: str  # "row" or "column"
    lines: int
    along_depth: bool
    width: int  # floats in one read
    reads: int  # for each work-item and step
    is_partial: bool  # whether the tile has fewer reads than the work-items could make


@dataclass(frozen=True)
class GpuProduct(Product):
    tiles: Tiles

    def write(self, writer: KernelWriter, node: Node) -> Call:
        tiles = self.tiles
        if tiles.group_size > writer.traits.group_size:  # the driver allowed less than it had promised
            tiles = min(
                _candidates(writer.traits),
                key=lambda each: _cycles(self.problem, each, self.splits, writer.traits),
            )
        batches, rows, columns, depth = self.problem.sizes
        operands = self.declare_operands(writer, node)
        constants = {
            "TILE_ROWS": tiles.rows,
            "TILE_COLUMNS": tiles.columns,
            "STEP": tiles.depth,
            "ROW_TILES": ceil_div(rows, tiles.rows),
            "COLUMN_TILES": ceil_div(columns, tiles.columns),
            "SPLIT_DEPTH": ceil_div(depth, self.splits * tiles.depth) * tiles.depth,
        }
        for name, value in constants.items():
            writer.define(f"#define {name} {value}")
        body = templates.render(
            "ops/matrix/gpu.cl",
            **operands,
            tiles=tiles,
            padding=_PADDING,
            loaders=[
                loader_for(self.problem, name, tiles, x.view.offset) for name, x in zip("ab", node.inputs)
            ],
            is_ragged=depth % tiles.depth != 0,
            store=self.store_code(writer),
        )
        comment = (
            f"{self.describe()}\nOne work-group owns a tile of {tiles.rows} × {tiles.columns} results, "
            f"and one work-item {tiles.item_rows} × {tiles.item_columns} of its sums."
        )
        groups = self.splits * batches * constants["ROW_TILES"] * constants["COLUMN_TILES"]
        return writer.finish(self.name, comment, body, groups, tiles.group_size)


def loader_for(problem: Problem, name: str, tiles: Tiles, offset: int = 0) -> Loader:
    line, lines, size = (
        ("row", problem.rows, tiles.rows) if name == "a" else ("column", problem.columns, tiles.columns)
    )
    along_depth = _nearness(problem.depth, name) > _nearness(lines, name)
    fast, slow = (problem.depth, lines) if along_depth else (lines, problem.depth)
    other_strides = [*as_seen_by(fast, name)[1][:-1], *as_seen_by((*problem.batch, *slow), name)[1]]
    is_aligned = all(each % 4 == 0 for each in (run_length(fast, name), offset, *other_strides))
    width = 4 if is_aligned else 1
    reads, spare = divmod(size * tiles.depth // width, tiles.group_size)
    return Loader(name, line, size, along_depth, width, reads + bool(spare), bool(spare))


def _nearness(axes: Axes, array: str) -> float:
    """Higher if a few neighbours along `axes` lie closer together in memory."""
    sizes, strides = as_seen_by(axes, array)
    return min(sizes[-1], 32) / max(abs(strides[-1]), 1) ** 2


def plan(name: str, problem: Problem, traits: Traits) -> tuple[float, Product]:
    """The kernel for `problem`, and an estimate of its cycles."""
    depth = problem.sizes[3]
    options = [
        (tiles, splits)
        for tiles in _candidates(traits)
        for splits in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512)
        if splits == 1 or depth >= 4 * splits * tiles.depth
    ]
    cycles, tiles, splits = min((_cycles(problem, *option, traits), *option) for option in options)
    splits = ceil_div(depth, ceil_div(depth, splits * tiles.depth) * tiles.depth)
    if run_length(problem.rows, "out") > run_length(problem.columns, "out"):
        cycles *= 100  # neighbouring work-items would store far apart; the transposed problem is better
    return cycles, GpuProduct(name, problem, splits, tiles)


def _candidates(traits: Traits) -> Iterator[Tiles]:
    sides = [side for side in powers_of_two(256) if side >= 4]
    for rows, columns, item_rows, item_columns in itertools.product(sides, sides, (4, 8), (4, 8)):
        owners = (rows // item_rows) * (columns // item_columns)
        if 0 < owners <= traits.group_size and traits.group_size // owners <= 16:
            slices = traits.group_size // owners
            for depth in (8, 16, 32, 64):
                tiles = Tiles(rows, columns, depth, item_rows, item_columns, slices)
                is_light = (rows + columns) * depth <= 24 * max(
                    traits.group_size, 16
                )  # few registers in transit
                if depth >= 4 * slices and is_light and 4 * tiles.local_floats <= traits.local_bytes:
                    yield tiles


def _cycles(problem: Problem, tiles: Tiles, splits: int, traits: Traits) -> float:
    """A rough model: a compute unit issues 128 instructions a cycle, and a step waits for its loads."""
    batches, rows, columns, depth = problem.sizes
    groups = splits * batches * ceil_div(rows, tiles.rows) * ceil_div(columns, tiles.columns)
    steps = ceil_div(depth, splits * tiles.depth)
    sums = tiles.item_rows * tiles.item_columns
    per_k = max(sums * 1.15, 4 * (tiles.item_rows + tiles.item_columns))  # multiplications, or local reads
    loads = sum(loader.reads * 10 for loader in (loader_for(problem, name, tiles) for name in "ab"))
    step = tiles.group_size / 128 * (per_k * tiles.depth / tiles.slices + loads + 20)
    storing = tiles.group_size / 128 * sums * (3 + 16 / tiles.slices)
    turns = ceil_div(groups, traits.compute_units)
    resident = min(turns, 2 if sums > 16 else 4)
    cycles = max(
        turns * (steps * step + storing), ceil_div(turns, resident) * (steps * (600 + step / 2) + 1500)
    )
    if splits > 1:
        cycles += 8000 + 2 * splits * batches * rows * columns / (3 * traits.compute_units)
    return cycles
