"""The tiles that `pipelined.py` can have, and what they cost. The costs were fitted on an H200."""

import functools
import itertools
from collections.abc import Iterator

from litenn.backend.traits import Traits
from litenn.ops.matrix import tiled
from litenn.ops.matrix.pipelined import PipelinedProduct, Tiles
from litenn.ops.matrix.problem import Estimate, Problem
from litenn.ops.matrix.tiled import Costs, Loader, Operand
from litenn.ops.matrix_units import MatrixUnits

# Rows, columns, K, stages and work-items. With fewer stages, more work-groups fit a core.
_FOR_HOPPER = (
    (128, 256, 64, 4, 256),
    (128, 192, 64, 4, 256),
    (128, 128, 64, 4, 256),
    (128, 128, 64, 3, 256),
    (256, 64, 64, 2, 256),
    (64, 192, 64, 3, 128),
    (128, 128, 64, 3, 128),
    (64, 128, 64, 3, 128),
    (128, 64, 64, 4, 128),
    (128, 64, 64, 3, 128),
    (128, 64, 64, 2, 128),
    (64, 128, 64, 4, 128),
    (64, 64, 64, 4, 128),
)
_GROUP_SIZES = (128, 256)
_MOST_SUMS = 128
_OTHER_REGISTERS = 56  # for addresses, and for the epilogue


def estimates(
    name: str, problem: Problem, traits: Traits, units: MatrixUnits, rounds: bool
) -> Iterator[Estimate]:
    _, rows, columns, _ = problem.sizes
    operands = [Operand.of(problem, each) for each in "ab"] if rounds else []
    most_rows, most_columns = (
        (4 * max(rows, 32), 4 * max(columns, 16)) if rounds else (2 * max(rows, 64), 2 * max(columns, 64))
    )
    for tiles in tilings(traits, units, rounds):
        if tiles.rows < most_rows and tiles.columns < most_columns:
            costs = _costs_of_rounding(tiles, operands) if rounds else _costs(tiles)
            for splits, cycles in tiled.timings(problem, tiles, costs, traits):
                yield Estimate(cycles, PipelinedProduct(name, problem, splits, tiles))


@functools.cache
def tilings(traits: Traits, units: MatrixUnits, rounds: bool) -> list[Tiles]:
    """All that fit the device. Its smallest always count as fitting its registers."""
    every = [Tiles(*shape, units, rounds) for shape in _shapes(units, rounds)]
    most_bytes = units.local_bytes(traits) // (2 if rounds and units.instruction.local_bytes else 1)
    fitting = [
        tiles
        for tiles in every
        if tiles.crew_shapes
        and tiles.sums <= _MOST_SUMS
        and tiles.stages * tiles.places % 64 == 0  # whole blocks of chunks
        and tiles.local_bytes <= most_bytes
        and _in_transit(tiles) <= 64
        and (tiled.fits(tiles) or not rounds)
    ]
    most_registers = max(units.registers(traits), min(map(_registers, fitting), default=0))
    return [tiles for tiles in fitting if _registers(tiles) <= most_registers]


def _shapes(units: MatrixUnits, rounds: bool) -> Iterator[tuple[int, int, int, int, int]]:
    if rounds:
        sides = (32, 64, 128, 256)
        yield from itertools.product(sides, sides, (16, 32, 64), [2], _GROUP_SIZES)
    elif units.instruction.is_async:
        yield from _FOR_HOPPER
    else:
        stages = (2, 4) if units.copies_async else (2,)
        yield from itertools.product((64, 128, 256), (64, 128, 256), [32], stages, _GROUP_SIZES)


def _in_transit(tiles: Tiles) -> int:
    """The registers that hold a work-item's part of the next step."""
    values = (tiles.rows + tiles.columns) * tiles.k // tiles.group_size
    return values if tiles.rounds else 0 if tiles.units.copies_async else values // 2


def _registers(tiles: Tiles) -> int:
    row, (crew_rows, _) = tiles.units.instruction, tiles.crew_shapes[0]
    fragments = 0 if row.is_async else (crew_rows // row.rows + 1) * int(row.a.type.removeprefix("uint"))
    # Floats may come one by one. Intel's and AMD's compilers then keep an address for each.
    addresses = _in_transit(tiles) if tiles.rounds and not tiles.units.copies_async else 0
    return row.registers_a_sum * tiles.sums + fragments + _in_transit(tiles) + addresses + _OTHER_REGISTERS


def _costs(tiles: Tiles) -> Costs:
    results, lines = tiles.rows * tiles.columns, tiles.rows + tiles.columns
    return Costs(
        step=tiles.k * (results / tiles.units.instruction.rate + tiles.lines_read / 128),
        latency=(340 if tiles.stages > 2 else 1200) + 100 * lines / tiles.group_size,
        ends=(0.16 if tiles.persists else 0.11) * results,  # or another work-group's products hide some
        registers=_registers(tiles),
        local_bytes=tiles.local_bytes,
        persists=tiles.persists,
    )


def _costs_of_rounding(tiles: Tiles, operands: list[Operand]) -> Costs:
    results, floats = tiles.rows * tiles.columns, (tiles.rows + tiles.columns) * tiles.k
    multiplying = results * tiles.places / (2 * tiles.units.instruction.rate)
    sharing = floats / 16 + results / tiles.crew_shapes[0][1] * tiles.k / 36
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
