"""What the two GPU matrix kernels share: how a work-group finds its tile and fetches its operands."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from litenn import graph
from litenn.backend.traits import Traits
from litenn.graph import ceil_div, example, is_free, surely_divides
from litenn.ops.matrix.problem import Axes, Problem, as_seen_by, extent, run_length

_SPLITS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 44, 52, 64, 88, 128, 192, 256, 512)
_WAVE_CYCLES = 2400


class GroupTiles(Protocol):
    """A work-group's tile of results, and the part of K that one step brings into local memory."""

    @property
    def rows(self) -> int: ...
    @property
    def columns(self) -> int: ...
    @property
    def k(self) -> int: ...
    @property
    def group_size(self) -> int: ...


class Operand(NamedTuple):
    """How an operand lies in memory. Its *outer* dimension is the rows of `a`, or the columns of `b`."""

    name: str
    outer: str  # "row" or "column"
    outer_size: int
    along_k: bool  # whether neighbours in memory lie along K, rather than along the outer dimension
    width: int  # 4 if they can be read as aligned vectors, else 1
    k_sizes: tuple[int, ...]

    @staticmethod
    def of(problem: Problem, name: str, offset: int = 0) -> "Operand":
        outer, axes = ("row", problem.rows) if name == "a" else ("column", problem.columns)
        along_k = _nearness(example(problem.k), name) > _nearness(example(axes), name)
        near, far = (problem.k, axes) if along_k else (axes, problem.k)
        strides = [*as_seen_by(near, name)[1][:-1], *as_seen_by((*problem.batch, *far), name)[1]]
        is_aligned = all(each % 4 == 0 for each in (run_length(near, name), offset, *strides))
        k_sizes, _ = as_seen_by(problem.k, name)
        return Operand(name, outer, extent(axes), along_k, 4 if is_aligned else 1, k_sizes)


class Loader(NamedTuple):
    """One work-item's part of an operand's tile. Neighbouring work-items read neighbouring floats."""

    operand: Operand
    outer_size: int  # of the tile
    width: int  # floats in one read
    neighbours: int  # work-items that read side by side
    reads: int  # in one step
    is_ragged: bool  # whether the last tile reaches past the last row or column
    regular: int  # consecutive steps of K whose distances are the same in every step

    @staticmethod
    def of(operand: Operand, tiles: GroupTiles, in_fours: bool = False) -> "Loader":
        """With `in_fours`, a work-item that reads along the outer dimension still gets K in fours."""
        outer_size = tiles.rows if operand.name == "a" else tiles.columns
        gathers = in_fours and not operand.along_k
        width = 1 if gathers else operand.width
        neighbours = (tiles.k if operand.along_k else outer_size) // width
        reads = max(outer_size * tiles.k // width // tiles.group_size, 4 if gathers else 1)
        regular = _regular_run(operand.k_sizes, reads)
        return Loader(
            operand,
            outer_size,
            width,
            neighbours,
            reads,
            not surely_divides(outer_size, operand.outer_size),
            regular,
        )

    @property
    def instructions(self) -> float:
        """About how many a work-item spends in one step: to read, to store, and to find addresses."""
        addresses = 1 if self.operand.along_k else self.reads // self.regular
        stores = self.width if self.operand.along_k else 1
        return self.reads * (2 + stores) + addresses * 4 * len(self.operand.k_sizes)


def size_class(size: int) -> int:
    """The next power of two. Large sizes have a class halfway too, as whole waves of tiles count there."""
    power = graph.size_class(size)
    return 3 * power // 4 if size > 4096 and 5 * size <= 4 * power else power


def fits(tiles: GroupTiles) -> bool:
    """Whether a loader can give each work-item one place along the direction of its reads."""
    return max(tiles.rows, tiles.columns, tiles.k) <= tiles.group_size


class Costs(NamedTuple):
    """What one work-group asks of its compute unit. The constants behind these were fitted on an H200."""

    step: float  # cycles for which a step keeps the unit busy
    latency: float  # cycles that a step takes on an otherwise idle unit
    ends: float  # cycles to start, and to store the results
    registers: float  # of each work-item
    local_bytes: int
    persists: bool = False  # whether it takes its unit's later tiles too, and so starts only once


def timings(problem: Problem, tiles: GroupTiles, costs: Costs, traits: Traits) -> Iterator[tuple[int, float]]:
    """The numbers of parts worth trying for K, each with about how many cycles the product takes."""
    batches, rows, columns, k = problem.sizes
    groups = batches * ceil_div(rows, tiles.rows) * ceil_div(columns, tiles.columns)
    steps, units, family = ceil_div(k, tiles.k), traits.compute_units, traits.family
    by_registers = family.core_registers / (min(costs.registers, family.registers) * tiles.group_size)
    resident = max(int(min(by_registers, family.core_local_bytes / costs.local_bytes)), 1)

    def wave(together: int, length: int) -> float:
        """Groups that share a unit fill each other's waits."""
        step = math.hypot(together * costs.step, costs.latency)
        return length * step + together * costs.ends + _WAVE_CYCLES if together else 0

    useful = (splits for splits in _SPLITS if steps >= 2 * splits and groups * splits <= 8 * units)
    for length in {steps, *(ceil_div(steps, splits) for splits in useful)}:
        splits = ceil_div(steps, length)  # so that no part is empty
        waves, rest = divmod(ceil_div(splits * groups, units), resident)
        summing = 0 if splits == 1 else family.launch_cycles + splits * batches * rows * columns / (3 * units)
        saved = (waves - 1) * _WAVE_CYCLES if costs.persists else 0
        yield splits, waves * wave(resident, length) + wave(rest, length) + summing - saved


def _nearness(axes: Axes, array: str) -> float:
    """Higher if a few neighbours along `axes` lie closer together in memory."""
    sizes, strides = as_seen_by(axes, array)
    return min(sizes[-1], 32) / max(abs(strides[-1]), 1) ** 2


def _regular_run(sizes: tuple[int, ...], run: int) -> int:
    """The longest run, up to `run`, that is a box of whole inner axes wherever it starts at a multiple."""
    left = run
    for size in sizes[:0:-1]:
        if surely_divides(left, size):
            break
        if is_free(size) or left % size:
            return _regular_run(sizes, run // 2)
        left //= size
    return run
