"""The matrix kernel for CPUs: a block of sums stays in vector registers while a packed panel streams by."""

from dataclasses import dataclass
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.compiler import helpers, templates
from litenn.compiler.graph import Node
from litenn.compiler.loops import ceil_div
from litenn.compiler.writer import Call, KernelWriter
from litenn.ops.matrix.problem import Axis, Problem, Product, as_seen_by, merged, run_length

_PANEL_FLOATS = 8192  # leaves room for the rows of `a` in a first-level cache
_MOST_TILE_ROWS = 288
_LONG_RUN = 48  # results that are worth a vectorised loop of their own


class Tiles(NamedTuple):
    width: int  # floats in a vector
    vectors: int  # across a block, and across a tile
    block_rows: int  # whose sums are in registers together
    rows: int  # of a work-item's tile
    depth: int  # of a panel

    @property
    def columns(self) -> int:
        return self.width * self.vectors


@dataclass(frozen=True)
class CpuProduct(Product):
    tiles: Tiles

    def write(self, writer: KernelWriter, node: Node) -> Call:
        problem, tiles = self.problem, self.tiles
        batches, rows, columns, depth = problem.sizes
        operands = self.declare_operands(writer, node)
        constants = {
            "TILE_ROWS": tiles.rows,
            "TILE_COLUMNS": tiles.columns,
            "PANEL_DEPTH": tiles.depth,
            "ROW_TILES": ceil_div(rows, tiles.rows),
            "COLUMN_TILES": ceil_div(columns, tiles.columns),
            "SPLIT_DEPTH": ceil_div(depth, self.splits),
        }
        for name, value in constants.items():
            writer.define(f"#define {name} {value}")
        run = run_length(problem.depth, "b")
        writer.define(
            f"#define b_depth_run(i) ({run} - (i) % {run})  // how many from there on are neighbours"
        )
        helpers.define(templates.render("ops/matrix/transpose.cl", width=tiles.width))
        body = templates.render(
            "ops/matrix/cpu.cl",
            **operands,
            tiles=tiles,
            vector=f"float{tiles.width}",
            packing=_packing(problem, tiles.width),
            stores_columns=_stores_columns(problem),
            store=self.store_code(writer),
        )
        comment = f"{self.describe()}\nOne work-item owns a tile of {tiles.rows} × {tiles.columns} results."
        work_items = self.splits * batches * constants["ROW_TILES"] * constants["COLUMN_TILES"]
        return writer.finish(self.name, comment, body, work_items, 1)


def plan(name: str, problem: Problem, traits: Traits) -> tuple[float, Product]:
    """The kernel for `problem`, and an estimate of its cycles."""
    problem = _with_plain_stores(problem)
    batches, rows, columns, depth = problem.sizes
    width = traits.vector_width
    widest = 4 if width == 16 else 2  # AVX-512 has 32 registers, the others 16
    vectors = min(
        range(widest, 0, -1), key=lambda count: _rounded(columns, count * width) * (1 + 0.3 / count)
    )
    block_rows = 6 if vectors > widest // 2 else 8

    column_tiles = batches * ceil_div(columns, vectors * width)
    wanted = 4 * traits.compute_units
    row_tiles = ceil_div(rows, _MOST_TILE_ROWS)
    splits = max(min(wanted // (column_tiles * row_tiles), depth // 1024), ceil_div(depth, 1 << 18))
    row_tiles = max(row_tiles, min(ceil_div(traits.compute_units, column_tiles * splits), rows // 24))
    tile_rows = _rounded(ceil_div(rows, row_tiles), block_rows)
    panel_depth = _rounded(ceil_div(depth, ceil_div(depth * vectors * width, _PANEL_FLOATS)), width)
    tiles = Tiles(width, vectors, block_rows, tile_rows, panel_depth)

    packing = {"rows": 0.1, "transposed": 0.35, "gathered": 1.2}[_packing(problem, width)]
    per_column = depth * row_tiles * (tile_rows * (1 + 0.3 / vectors) / (2 * width) + packing)
    stores = batches * rows * columns * splits * (0.4 if _stores_columns(problem) else 0.1)
    return column_tiles * tiles.columns * per_column + stores, CpuProduct(name, problem, splits, tiles)


def _rounded(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def _packing(problem: Problem, width: int) -> str:
    """How a panel of `b` is read: by whole vectors along its columns or its depth, or one float at a time."""
    if as_seen_by(problem.columns, "b")[1] == (1,):
        return "rows"
    return "transposed" if run_length(problem.depth, "b") >= 2 * width else "gathered"


def _stores_columns(problem: Problem) -> bool:
    """Whether the results of one column are the neighbours in memory."""
    return run_length(problem.rows, "out") > run_length(problem.columns, "out")


def _with_plain_stores(problem: Problem) -> Problem:
    """Count images as a batch rather than as more rows or columns, so that stores need no division."""
    part = "rows" if _stores_columns(problem) else "columns"
    axes: tuple[Axis, ...] = getattr(problem, part)
    run, inner = run_length(axes, "out"), len(axes)
    if run < _LONG_RUN:
        return problem
    while run > 1:
        inner -= 1
        run //= axes[inner].size
    batch = merged((*problem.batch, *axes[:inner]))
    return problem._replace(batch=batch, **{part: axes[inner:]})
