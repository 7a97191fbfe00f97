"""How the work-items of a group share one product of a tile. A *crew* of them computes a *block* at a time.

With matrix units, a crew is the lanes of an instruction. Without, it is one work-item.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.compiler.codegen import helpers, templates
from litenn.graph import ceil_div, round_up
from litenn.ops.matrix_units import MatrixUnits

STEP = 16  # of K in a matrix instruction
_CPU_SHAPES = (6, 4), (4, 4), (6, 2), (4, 3), (4, 2), (2, 4), (8, 1), (6, 1), (1, 8), (1, 4), (1, 1)


class Cycles(NamedTuple):
    busy: float  # in which a core can do nothing else
    waiting: float = 0  # in which another work-group could run


class Shape(NamedTuple):
    """Of a product. A weight's gradient `is_total`: its K goes across the lines of both operands."""

    height: int
    width: int
    k: int
    is_total: bool
    is_transposed: bool  # whether K goes across the lines of the second operand


class Blocks(NamedTuple):
    height: int  # of the result, with its padding
    width: int
    rows: int  # of a block
    columns: int
    cycles: Cycles  # for all blocks
    units: MatrixUnits | None = None
    vector: int = 1  # floats
    panel: int = 1  # vectors of each row whose sums are in registers together

    @property
    def lanes(self) -> int:
        return self.units.instruction.lanes if self.units else 1

    @property
    def number(self) -> int:
        return self.height // self.rows * (self.width // self.columns)

    @property
    def sums(self) -> int:
        """Of each work-item."""
        return self.rows * self.columns // self.lanes

    @property
    def own_columns(self) -> int:
        return self.columns // self.units.instruction.sharers if self.units else self.columns

    @property
    def sum_type(self) -> str:
        return f"float{self.vector}" if self.vector > 1 else "float"

    def own_rows(self, lines: int) -> int:
        """Of a work-item, in a result that has so many real `lines`. An instruction's lie eight apart."""
        count = self.sums // self.own_columns
        return min(count, ceil_div(lines, 8)) if self.units else count

    def turns(self, group_size: int) -> int:
        return ceil_div(self.number, group_size // self.lanes)

    def multiplier(self, is_cpu: bool, a: str, b: str, is_total: bool) -> str:
        """The name of a function from `multiply.cl`, for operands in these address spaces."""
        size = f"{self.rows}x{self.vector * self.panel}"
        name = "_".join(filter(None, ("outer_products" if is_total else "multiply", size, a[2:], b[2:])))
        values = {"name": name, "a_space": a, "b_space": b, "is_total": is_total, "is_cpu": is_cpu}
        return helpers.define(templates.render("chains/multiply.cl", blocks=self, **values))


@functools.lru_cache(maxsize=4096)
def best_blocks(shape: Shape, units: MatrixUnits | None, traits: Traits, group_size: int) -> Blocks | None:
    most = 16 if traits.family.has_few_registers and not units else 64 if shape.is_total else 32  # sums
    if traits.is_cpu:
        found = _on_a_cpu(shape, traits.vector_width)
    else:
        found = _on_units(shape, units, group_size, most) if units else _on_lanes(shape, group_size, most)
    return min(found, key=lambda blocks: (sum(blocks.cycles), blocks.width), default=None)


def _on_a_cpu(shape: Shape, vector: int) -> Iterator[Blocks]:
    """A block is some whole rows. It needs ten sums to keep the multipliers busy, and few loads."""
    for rows, panel in _CPU_SHAPES:
        if rows * panel <= (24 if vector == 16 else 12) and (shape.is_total or shape.height % rows == 0):
            height, width = round_up(shape.height, rows), round_up(shape.width, panel * vector)
            steps = height // rows * width // (panel * vector) * (shape.k + 4)
            each = max(rows * panel / 2, (rows + panel) * 0.7, 4.5, panel * vector / 6)
            yield Blocks(height, width, rows, width, Cycles(steps * each), None, vector, panel)


def _on_lanes(shape: Shape, group_size: int, most: int) -> Iterator[Blocks]:
    height, width = round_up(shape.height, 4 if shape.is_total else 1), round_up(shape.width, 4)
    for rows, columns in itertools.product((8, 4, 2, 1), (8, 4, 1)):
        if rows * columns <= most and height % rows == width % columns == 0:
            count = height // rows * width // columns
            warps, steps = ceil_div(min(count, group_size), 32), ceil_div(count, group_size) * shape.k
            each = max(rows * columns * ceil_div(warps, 4), warps * (rows / 4 + max(columns / 2, 1)))
            cycles = Cycles(1.15 * steps * each, steps * (8 if shape.is_total else 24))
            yield Blocks(height, width, rows, columns, cycles, None, min(columns, 4), ceil_div(columns, 4))


def _on_units(shape: Shape, units: MatrixUnits, group_size: int, most: int) -> Iterator[Blocks]:
    """Each crew reads its operands from local memory, at 128 bytes a cycle."""
    row, crews = units.instruction, group_size // units.instruction.lanes
    height, width = round_up(shape.height, row.rows), round_up(shape.width, STEP)
    for rows, columns in itertools.product((8, 16, 32, 64), range(STEP, width + 1, STEP)):
        is_aligned = (
            not (row.is_async and shape.is_transposed)
            or columns == width
            or 0 in (columns % 64, 64 % columns)
        )
        fits = rows * columns // row.lanes * row.registers_a_sum <= most
        if fits and is_aligned and height % rows == rows % row.rows == width % columns == 0:
            steps = ceil_div(height // rows * width // columns, crews) * ceil_div(shape.k, STEP)
            each = max(rows * columns * STEP / row.rate, (rows + columns) / 4)
            yield Blocks(height, width, rows, columns, Cycles(steps * crews * each, 50 + steps * 10), units)
