"""The matrix kernel for CPUs: a block of sums stays in vector registers while a packed panel streams by."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.compiler.codegen import Draft, KernelWriter, helpers, templates
from litenn.graph import Node, ceil_div, example
from litenn.ops.matrix.problem import Axis, Estimate, MatrixKernel, Problem, as_seen_by, merged, run_length

_PANEL_FLOATS = 8192  # leaves room for the rows of `a` in a first-level cache
_MOST_TILE_ROWS = 288
# (rows, vectors) of the sums in registers, of which AVX-512 has 32 and the others 16.
_BLOCKS = {True: ((6, 4), (8, 3), (8, 2), (9, 2), (8, 1)), False: ((6, 2), (8, 1))}
_SHORT_RUN = 32  # results that are not worth a vectorised loop of their own


class Tiles(NamedTuple):
    width: int  # floats in a vector
    vectors: int  # across a block, and across a tile
    block_rows: int  # whose sums are in registers together
    rows: int  # of a work-item's tile
    k: int  # of a panel

    @property
    def columns(self) -> int:
        return self.width * self.vectors


@dataclass(frozen=True)
class CpuProduct(MatrixKernel):
    tiles: Tiles
    converts = "b"

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        plain = replace(self, problem=_with_plain_stores(self.problem))
        problem, (_, rows, _, k) = plain.problem, plain.problem.sizes
        tiles = self.tiles._replace(
            rows=_evened(rows, self.tiles.rows, self.tiles.block_rows),
            k=_evened(k, self.tiles.k, self.tiles.width),
        )
        operands = plain.declare_operands(writer, node)
        writer.define_each(writer.argument, tile_rows=tiles.rows, step=tiles.k)
        writer.define(TILE_COLUMNS=tiles.columns, MOST_ROWS=_MOST_TILE_ROWS)
        writer.define(LONGEST_STEP=_rounded(ceil_div(_PANEL_FLOATS, tiles.columns), tiles.width))
        work_items = plain.declare_tiles(writer, tiles.rows, tiles.columns, tiles.k)
        run = writer.argument(run_length(problem.k, "b"), "b_run")
        writer.define(f"#define b_k_run(i) ({run} - (i) % {run})  // how many from there on are neighbours")
        helpers.define(templates.render("ops/matrix/transpose.cl", width=tiles.width))
        body = templates.render(
            "ops/matrix/cpu.cl",
            **operands,
            tiles=tiles,
            vector=f"float{tiles.width}",
            packing=_packing(problem, tiles.width),
            stores_columns=_stores_columns(problem),
        )
        owner = f"One work-item owns a tile of {example(tiles.rows)} × {tiles.columns} results."
        comment = f"{self.describe()}\n{owner}"
        return writer.finish(comment, body, work_items, 1)


def estimates(name: str, given: Problem, traits: Traits) -> Iterator[Estimate]:
    """A rough model: a core does two vector products a cycle; packing and storing cost for each float."""
    problem = _with_plain_stores(given)
    batches, rows, columns, k = problem.sizes
    width, cores = traits.vector_width, traits.compute_units
    packing = {"rows": 0.1, "transposed": 0.35, "gathered": 1.2}[_packing(problem, width)]
    storing = 0.4 if _stores_columns(problem) else 0.1
    row_cuts = {ceil_div(rows, most) for most in (_MOST_TILE_ROWS, 144, 72, 24)}
    fewest_splits = ceil_div(k, 1 << 18)  # longer sums lose too many digits
    split_counts = {max(min(each, k // 512), fewest_splits) for each in (1, cores, 2 * cores, 4 * cores)}
    for (block_rows, vectors), row_tiles, splits in itertools.product(
        _BLOCKS[width == 16], row_cuts, split_counts
    ):
        tile_rows, tile_columns = _rounded(ceil_div(rows, row_tiles), block_rows), vectors * width
        step = _rounded(ceil_div(k, ceil_div(k * tile_columns, _PANEL_FLOATS)), width)
        splits = ceil_div(k, _rounded(ceil_div(k, splits), step))
        products = tile_rows * (1 + 0.3 / vectors) / (2 * width)
        each = tile_columns * (k / splits * (products + packing) + tile_rows * storing) + 200
        items = splits * batches * ceil_div(rows, tile_rows) * ceil_div(columns, tile_columns)
        cycles = each * (ceil_div(items, cores) + 0.2)  # cores never finish quite together
        cycles += (splits > 1) * (20_000 + splits * batches * rows * columns * 0.3)
        cycles *= 1.1 if splits > 1 else 1  # a small gain is not worth the kernels that add the parts up
        yield Estimate(
            cycles, CpuProduct(name, given, splits, Tiles(width, vectors, block_rows, tile_rows, step))
        )


def _evened(size: int, most: int, step: int) -> int:
    """The length of the fewest equal parts of `size` that are at most `most` long, in whole steps."""
    return _rounded(ceil_div(size, ceil_div(size, most)), step)


def size_class(size: int, width: int) -> int:
    """A CPU's best kernel hardly depends on the batch, once that fills a vector."""
    return width if size <= width else 160 if size <= 1024 else 5120 if size <= 32768 else 163_840


def _rounded(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def _packing(problem: Problem, width: int) -> str:
    """How a panel of `b` is read: by whole vectors along its columns or its K, or one float at a time."""
    if as_seen_by(problem.columns, "b")[1] == (1,):
        return "rows"
    return "transposed" if run_length(problem.k, "b") >= 2 * width else "gathered"


def _stores_columns(problem: Problem) -> bool:
    """Whether the results of one column are the neighbours in memory."""
    return run_length(problem.rows, "out") > run_length(problem.columns, "out")


def _with_plain_stores(problem: Problem) -> Problem:
    """Count images as a batch rather than as more rows or columns, so that stores need no division."""
    part = "rows" if _stores_columns(problem) else "columns"
    axes: tuple[Axis, ...] = getattr(problem, part)
    run, inner = run_length(axes, "out"), len(axes)
    if run <= _SHORT_RUN:
        return problem
    while run > 1:
        inner -= 1
        run //= axes[inner].size
    batch = merged((*problem.batch, *axes[:inner]))
    return problem._replace(batch=batch, **{part: axes[inner:]})
