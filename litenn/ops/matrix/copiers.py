"""How a work-group copies 16-bit operands into its tiles, in aligned *chunks* of eight values."""

from typing import NamedTuple

from litenn.graph import surely_divides
from litenn.ops.matrix.problem import Axes, Problem, as_seen_by, extent, run_length
from litenn.ops.matrix.tiled import GroupTiles
from litenn.ops.matrix_units import CHUNK, Instruction, TileLayout


class Copier(NamedTuple):
    """One work-item's part of an operand's tile. Neighbours copy `neighbours` chunks of a line side by side."""

    name: str
    outer: str  # "row" or "column"
    size: int  # of the tile's outer dimension
    is_ragged: bool
    layout: TileLayout  # in global memory
    tile_layout: TileLayout
    neighbours: int
    lines: int  # that the work-group copies at once
    width: int  # of those, in values

    @staticmethod
    def of(problem: Problem, name: str, tiles: GroupTiles, instruction: Instruction) -> "Copier":
        outer, size = ("row", tiles.rows) if name == "a" else ("column", tiles.columns)
        layout = _layout(problem, name)
        tile_layout = instruction.layouts[name == "b"] if instruction.layouts else layout
        all_lines, length = (size, tiles.k) if layout == "k_major" else (tiles.k, size)
        # A chunk that is transposed lands in the same banks as its neighbours in the line.
        neighbours = min(length // CHUNK, 8 if tile_layout == layout else 2)
        lines = min(tiles.group_size // neighbours, all_lines)
        is_ragged = not surely_divides(size, extent(_outer_axes(problem, name)))
        width = CHUNK * tiles.group_size // lines
        return Copier(name, outer, size, is_ragged, layout, tile_layout, neighbours, lines, width)

    @property
    def spacings(self) -> tuple[int, int]:
        """Between a work-item's chunks, along the outer dimension and along K."""
        return (self.lines, self.width) if self.layout == "k_major" else (self.width, self.lines)


def lies_in_chunks(problem: Problem, name: str) -> bool:
    outer = _outer_axes(problem, name)
    near, far = (problem.k, outer) if _layout(problem, name) == "k_major" else (outer, problem.k)
    strides = [*as_seen_by(near, name)[1][:-1], *as_seen_by((*problem.batch, *far), name)[1]]
    return not any(each % CHUNK for each in (run_length(near, name), *strides))


def _layout(problem: Problem, name: str) -> TileLayout:
    return "k_major" if run_length(problem.k, name) > 1 else "transposed"


def _outer_axes(problem: Problem, name: str) -> Axes:
    return problem.rows if name == "a" else problem.columns
