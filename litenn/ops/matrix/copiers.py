"""How a work-group copies 16-bit operands into its tiles, in aligned *chunks* of eight values."""

from typing import NamedTuple

from litenn.compiler.codegen import KernelWriter
from litenn.graph import surely_divides
from litenn.ops.matrix.problem import Axes, Problem, as_seen_by, extent, run_length
from litenn.ops.matrix.tiled import GroupTiles
from litenn.ops.matrix_units import CHUNK, Instruction, TileLayout


class Border(NamedTuple):
    """An operand is zero where a coordinate, such as a pixel's y, is below 0 or has reached `size`."""

    name: str  # of the operand
    steps: Problem  # whose strides in "out" are the coordinate's
    start: int
    size: int


class Copier(NamedTuple):
    """One work-item's part of an operand's tile."""

    name: str
    outer: str  # "row" or "column"
    size: int  # of the tile's outer dimension
    is_ragged: bool
    layout: TileLayout  # in global memory
    tile_layout: TileLayout
    neighbours: int  # work-items that copy the chunks of a line side by side
    lines: int  # that the work-group copies at once
    width: int  # of those, in values
    borders: dict[str, Border]  # by the letters of their coordinates

    @staticmethod
    def of(
        problem: Problem, name: str, tiles: GroupTiles, instruction: Instruction, borders: tuple[Border, ...]
    ) -> "Copier":
        outer, size = ("row", tiles.rows) if name == "a" else ("column", tiles.columns)
        layout = _layout(problem, name)
        tile_layout = instruction.layouts[name == "b"] if instruction.layouts else layout
        all_lines, length = (size, tiles.k) if layout == "k_major" else (tiles.k, size)
        # A chunk that is transposed lands in the same banks as its neighbours in the line.
        neighbours = min(length // CHUNK, 8 if tile_layout == layout else 2)
        lines = min(tiles.group_size // neighbours, all_lines)
        is_ragged = not surely_divides(size, extent(_outer_axes(problem, name)))
        width, own = CHUNK * tiles.group_size // lines, [each for each in borders if each.name == name]
        lettered = dict(zip("zyx"[3 - len(own) :], own))
        return Copier(name, outer, size, is_ragged, layout, tile_layout, neighbours, lines, width, lettered)

    @property
    def spacings(self) -> tuple[int, int]:
        """Between a work-item's chunks, along the outer dimension and along K."""
        return (self.lines, self.width) if self.layout == "k_major" else (self.width, self.lines)

    def declare_borders(self, writer: KernelWriter) -> None:
        """A coordinate is found like an address: `A_FIRST_Y + a_row_y(row) + a_k_y(k)`."""
        for letter, (name, steps, start, size) in self.borders.items():
            for part, axes in ((self.outer, _outer_axes(steps, name)), ("k", steps.k)):
                writer.define_flat_accessor(f"{name}_{part}_{letter}", *as_seen_by(axes, "out"))
            writer.define_each(
                writer.constant, **{f"{name}_first_{letter}": start, f"{name}_end_{letter}": size}
            )


def lies_in_chunks(problem: Problem, name: str) -> bool:
    near, far = _near_and_far(problem, name, _layout(problem, name))
    strides = [*as_seen_by(near, name)[1][:-1], *as_seen_by((*problem.batch, *far), name)[1]]
    return not any(each % CHUNK for each in (run_length(near, name), *strides))


def keeps_chunks_whole(problem: Problem, border: Border) -> bool:
    """Whether each chunk is on one side of it, and is so in every batch."""
    near, _ = _near_and_far(border.steps, border.name, _layout(problem, border.name))
    sizes, steps = as_seen_by(near, "out")
    return steps[-1] == sizes[-1] % CHUNK == 0 and not any(as_seen_by(border.steps.batch, "out")[1])


def _near_and_far(problem: Problem, name: str, layout: TileLayout) -> tuple[Axes, Axes]:
    """The axes along a tile's lines, and those across them."""
    outer = _outer_axes(problem, name)
    return (problem.k, outer) if layout == "k_major" else (outer, problem.k)


def _layout(problem: Problem, name: str) -> TileLayout:
    return "k_major" if run_length(problem.k, name) > 1 else "transposed"


def _outer_axes(problem: Problem, name: str) -> Axes:
    return problem.rows if name == "a" else problem.columns
