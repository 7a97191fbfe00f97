"""The matrix kernel for CPUs: a block of sums stays in vector registers while packed panels stream by."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.compiler.codegen import Draft, KernelWriter, helpers, templates
from litenn.graph import Node, ceil_div, example, round_up
from litenn.ops.matrix.problem import Axis, Estimate, MatrixKernel, Problem, as_seen_by, merged, run_length

# The largest tile and its panels fit into a second-level cache together. A narrower one takes longer steps.
_MOST_ROWS, _MOST_COLUMNS, _MOST_VECTORS = 288, 256, 32
_SHORTEST_STEP, _LONGEST_STEP = 128, 512
_STRIP_ROWS = 48  # whole blocks, and whole lines of the cache
_FAR = 128  # floats; a CPU does not see a longer leap coming
_LONG_ROW = 4096  # floats; a tile's rows then outgrow the cache
# (rows, vectors) of the sums in registers, of which AVX-512 has 32 and the others 16.
_BLOCKS = {True: ((6, 4), (8, 3), (8, 2), (9, 2), (8, 1)), False: ((6, 2), (8, 1))}
_FLAT_BLOCK = (4, 3)  # for a matrix with no more rows, such as a small group's weights
_SHORT_RUN = 32  # results that are not worth a vectorised loop of their own


class Tiles(NamedTuple):
    width: int  # floats in a vector
    vectors: int  # across a block, and across a panel
    block_rows: int  # whose sums are in registers together
    rows: int  # of a work-item's tile
    columns: int
    k: int  # of a panel
    copies_a: str  # in runs along its "rows" or its "k", or "" if it is read where it lies


@dataclass(frozen=True)
class CpuProduct(MatrixKernel):
    tiles: Tiles

    def converts(self, name: str) -> bool:
        return name == "b"

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        plain = replace(self, problem=_with_plain_stores(self.problem))
        problem, (_, rows, columns, k) = plain.problem, plain.problem.sizes
        panel_columns, most_columns = self.tiles.vectors * self.tiles.width, _most_columns(self.tiles.width)
        step = _evened(ceil_div(k, self.splits), self.tiles.k, self.tiles.width)
        # The tiles were chosen for a class of sizes, in which a slice may have lost its gaps.
        copies_a = self.tiles.copies_a if _is_one_run(problem, self.tiles.copies_a) else ""
        tiles = _evened_tiles(self.tiles, rows, columns)._replace(k=step, copies_a=copies_a)
        operands = plain.declare_operands(writer, node)
        writer.define_each(writer.argument, tile_rows=tiles.rows, tile_columns=tiles.columns, step=tiles.k)
        writer.define(BLOCK_ROWS=tiles.block_rows, STRIP_ROWS=_STRIP_ROWS, PANEL_COLUMNS=panel_columns)
        writer.define(SHORTEST_STEP=_SHORTEST_STEP, LONGEST_STEP=_LONGEST_STEP)
        writer.define(MOST_ROWS=_MOST_ROWS, MOST_COLUMNS=most_columns)
        writer.define(PACKED_FLOATS=(_SHORTEST_STEP + 1) * most_columns)
        work_items = plain.declare_tiles(writer, tiles.rows, tiles.columns, tiles.k)
        packing = _packing(problem, tiles.width)
        run = writer.argument(run_length(problem.columns if packing == "runs" else problem.k, "b"), "b_run")
        writer.define(f"#define b_run_from(i) ({run} - (i) % {run})  // how many are neighbours")
        helpers.define(templates.render("ops/matrix/transpose.cl", width=tiles.width))
        body = templates.render(
            "ops/matrix/cpu.cl",
            **operands,
            tiles=tiles,
            vector=f"float{tiles.width}",
            packing=packing,
            stores_columns=_stores_columns(problem),
        )
        owner = f"One work-item owns a tile of {example(tiles.rows)} × {example(tiles.columns)} results."
        comment = f"{self.describe()}\n{owner}"
        return writer.finish(comment, body, work_items, 1)


def estimates(name: str, given: Problem, traits: Traits) -> Iterator[Estimate]:
    problem, cores = _with_plain_stores(given), traits.compute_units
    batches, rows, columns, k = problem.sizes
    fewest_splits = ceil_div(k, 1 << 18)  # longer sums lose too many digits
    split_counts = {max(min(each, k // 512), fewest_splits) for each in (1, 2, 4, cores, 2 * cores)}
    for tiles in _tilings(problem, traits.vector_width):
        even = _evened_tiles(tiles, rows, columns)
        each_k, once = _cycles_of_tile(problem, even)
        for splits in split_counts:
            items = splits * batches * ceil_div(rows, even.rows) * ceil_div(columns, even.columns)
            rounds = ceil_div(items, cores) + 0.1  # cores never finish quite together
            cycles = rounds * (k / splits * each_k + once)
            if splits > 1:  # a small gain is not worth the kernel that adds the parts up
                cycles = 1.05 * cycles + 20_000 + 0.3 * splits * batches * rows * columns
            yield Estimate(cycles, CpuProduct(name, given, splits, tiles))


def _tilings(problem: Problem, width: int) -> Iterator[Tiles]:
    """Their sizes are limits. Of those that cut this problem alike, the highest suits its class best."""
    _, rows, columns, _ = problem.sizes
    widest = _most_columns(width)
    for block_rows, vectors in _BLOCKS[width == 16] + (_FLAT_BLOCK,) * (rows <= _FLAT_BLOCK[0]):
        panel = vectors * width
        heights = {_evened(rows, most, block_rows): most for most in (24, 48, 96, 144, _MOST_ROWS)}
        for most in sorted({max(widest // share // panel, 1) * panel for share in (1, 2, 4, 8, 16)}):
            copies_a = "" if _STRIP_ROWS % block_rows else _copies_a(problem, most)
            step = _SHORTEST_STEP * (1 if copies_a == "rows" else widest // most)
            for height in heights.values():
                yield Tiles(width, vectors, block_rows, height, most, min(step, _LONGEST_STEP), copies_a)
            if most >= columns:
                break


def _cycles_of_tile(problem: Problem, tiles: Tiles) -> tuple[float, float]:
    """For each term of its sums, and once. A core does two vector products a cycle."""
    results, step = tiles.rows * tiles.columns, min(tiles.k, problem.sizes[3])
    products = results / tiles.width * ((1 + 0.3 / tiles.vectors**2) / 2 + 4 / step)
    fetching = tiles.rows * _cycles_for_a(problem, tiles) + tiles.columns * _cycles_for_b(problem, tiles)
    each, lines = (0.8, tiles.columns) if _stores_columns(problem) else (0.2, tiles.rows)
    return products + fetching, each * results + 5 * lines + 200


def _cycles_for_a(problem: Problem, tiles: Tiles) -> float:
    """To fetch one float."""
    if tiles.copies_a:
        return 0.6 * (round_up(tiles.rows, _STRIP_ROWS) / tiles.rows if tiles.copies_a == "rows" else 1)
    return 0.45 if _has_long_rows(problem) else min(0.15 + _leap(problem) / 200, 2)


def _cycles_for_b(problem: Problem, tiles: Tiles) -> float:
    """To pack one float."""
    run = run_length(problem.columns, "b")
    return {
        "rows": 0.5 + 12 / tiles.columns,
        "transposed": 1.0,
        "runs": 0.55 + 1.4 * (tiles.width - math.gcd(run, tiles.width)) / run,
        "gathered": 1.4,
    }[_packing(problem, tiles.width)]


def _copies_a(problem: Problem, tile_columns: int) -> str:
    """As a rule, `a` is best read where it lies. A copy pays if it hides the waits for memory."""
    if _leap(problem) >= _FAR and _is_one_run(problem, "rows"):
        return "rows"
    return "k" if _has_long_rows(problem) and tile_columns >= _MOST_COLUMNS // 2 else ""


def _is_one_run(problem: Problem, part: str) -> bool:
    """Whether all of a's "rows", or all of its "k", are neighbours in memory."""
    return as_seen_by(getattr(problem, part, ()), "a")[1] == (1,)


def _leap(problem: Problem) -> int:
    """From one of a's terms to the next. For a weight's gradient, that is the width of a layer."""
    return min((abs(axis.a) for axis in problem.k), default=1)


def _has_long_rows(problem: Problem) -> bool:
    """Whether a's rows lie along K, and come from memory anew for each tile, as a large vocabulary's do."""
    return _is_one_run(problem, "k") and problem.sizes[3] >= _LONG_ROW


def _most_columns(width: int) -> int:
    return min(_MOST_COLUMNS, _MOST_VECTORS * width)


def _evened_tiles(tiles: Tiles, rows: int, columns: int) -> Tiles:
    return tiles._replace(
        rows=_evened(rows, tiles.rows, tiles.block_rows),
        columns=_evened(columns, tiles.columns, tiles.vectors * tiles.width),
    )


def _evened(size: int, most: int, step: int) -> int:
    """The length of the fewest equal parts of `size` that are at most `most` long, in whole steps."""
    return round_up(ceil_div(size, ceil_div(size, most)), step)


def size_class(size: int, width: int) -> int:
    """A CPU's best kernel hardly depends on the batch, once that fills a vector."""
    return width if size <= width else 160 if size <= 1024 else 5120 if size <= 32768 else 163_840


def _packing(problem: Problem, width: int) -> str:
    """How a panel of `b` is read: by whole vectors along its columns or its K, or one float at a time.

    An image's windows have "runs" of neighbouring columns. A vector that spans two of those is gathered.
    """
    if as_seen_by(problem.columns, "b")[1] == (1,):
        return "rows"
    if run_length(problem.k, "b") >= 2 * width:
        return "transposed"
    return "runs" if run_length(problem.columns, "b") >= width else "gathered"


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
