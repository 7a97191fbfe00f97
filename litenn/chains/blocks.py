"""How the work-items of a group share one product of a tile. A *crew* of them computes a *block* at a time.

With matrix units, a crew is the lanes of an instruction. Without, it is one work-item.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.compiler.codegen import helpers, templates
from litenn.graph import ceil_div
from litenn.ops.matrix_units import MatrixUnits

STEP = 16  # of K in a matrix instruction
_CPU_SHAPES = ((6, 4), (4, 4), (6, 2), (4, 3), (4, 2), (3, 4), (2, 4), (8, 1), (6, 1), (1, 8), (1, 4), (1, 1))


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
    units: MatrixUnits | None = None
    vector: int = 1  # floats
    panel: int = 1  # vectors of each row whose sums are in registers together

    @property
    def lanes(self) -> int:
        return self.units.instruction.lanes if self.units else 1

    @property
    def count(self) -> int:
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

    def turns(self, group_size: int) -> int:
        return ceil_div(self.count, group_size // self.lanes)

    def multiplier(self, is_cpu: bool, a: str, b: str, is_total: bool) -> str:
        """The name of a function from `multiply.cl`, for operands in these address spaces."""
        size = f"{self.rows}x{self.vector * self.panel}"
        name = "_".join(filter(None, ("outer_products" if is_total else "multiply", size, a[2:], b[2:])))
        values = {"name": name, "a_space": a, "b_space": b, "is_total": is_total, "is_cpu": is_cpu}
        return helpers.define(templates.render("chains/multiply.cl", blocks=self, **values))


def whole(size: int, step: int) -> int:
    return ceil_div(size, step) * step


@functools.lru_cache(maxsize=4096)
def best_blocks(
    shape: Shape, units: MatrixUnits | None, traits: Traits, group_size: int
) -> tuple[Blocks, Cycles] | None:
    if traits.is_cpu:
        found = _on_a_cpu(shape, traits.vector_width)
    else:
        most = 16 if traits.family.has_few_registers and not units else 64 if shape.is_total else 32
        found = _on_units(shape, units, group_size, most) if units else _on_lanes(shape, group_size, most)
    return min(found, key=lambda each: sum(each[1]), default=None)


def _on_a_cpu(shape: Shape, vector: int) -> Iterator[tuple[Blocks, Cycles]]:
    """A block is some whole rows. It needs ten sums to keep the multipliers busy, and few loads."""
    for rows, panel in _CPU_SHAPES:
        if rows * panel <= (24 if vector == 16 else 12) and (shape.is_total or shape.height % rows == 0):
            height, width = whole(shape.height, rows), whole(shape.width, panel * vector)
            panels = height // rows * width // (panel * vector)
            each = max(rows * panel / 2, (rows + panel) * 0.7, 4.5, panel * vector / 6)
            yield (
                Blocks(height, width, rows, width, None, vector, panel),
                Cycles(panels * (shape.k + 4) * each),
            )


def _on_lanes(shape: Shape, group_size: int, most: int) -> Iterator[tuple[Blocks, Cycles]]:
    height, width = whole(shape.height, 4 if shape.is_total else 1), whole(shape.width, 4)
    for rows, columns in itertools.product((8, 4, 2, 1), (8, 4, 1)):
        if rows * columns <= most and height % rows == width % columns == 0:
            blocks = Blocks(height, width, rows, columns, None, min(columns, 4), ceil_div(columns, 4))
            warps = ceil_div(min(blocks.count, group_size), 32)
            each = max(rows * columns * ceil_div(warps, 4), warps * (rows / 4 + max(columns / 2, 1)))
            steps = blocks.turns(group_size) * shape.k
            yield blocks, Cycles(1.15 * steps * each, steps * (8 if shape.is_total else 24))


def _on_units(
    shape: Shape, units: MatrixUnits, group_size: int, most: int
) -> Iterator[tuple[Blocks, Cycles]]:
    """Each crew reads its operands from local memory, at 128 bytes a cycle."""
    row, width = units.instruction, whole(shape.width, STEP)
    height = whole(shape.height, row.rows) if shape.is_total else shape.height
    for rows, columns in itertools.product((8, 16, 32, 64), range(STEP, width + 1, STEP)):
        blocks = Blocks(height, width, rows, columns, units)
        is_aligned = (
            not (row.is_async and shape.is_transposed)
            or columns == width
            or not columns % 64 * (64 % columns)
        )
        fits = blocks.sums * row.registers_a_sum <= most and is_aligned
        if fits and height % rows == rows % row.rows == width % columns == 0:
            each = max(rows * columns * STEP / row.rate, (rows + columns) / 4)
            steps = blocks.turns(group_size) * ceil_div(shape.k, STEP)
            yield blocks, Cycles(steps * group_size // row.lanes * each, 50 + steps * 10)
