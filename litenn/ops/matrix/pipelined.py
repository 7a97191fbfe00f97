"""The matrix kernel for a GPU's matrix units. Its loads run ahead of its products."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

from litenn.compiler.codegen import Draft, KernelWriter, templates
from litenn.compiler.codegen.epilogue import tile_totals
from litenn.graph import ELEMENT_TYPES, Layout, Node, Reduce, lifted, literal
from litenn.ops.matrix.copiers import Border, Copier
from litenn.ops.matrix.problem import MatrixKernel, as_seen_by, extent, run_length
from litenn.ops.matrix.tiled import Loader, Operand
from litenn.ops.matrix_units import MatrixUnits, TileLayout

_LARGEST_PACK = 8


class Tiles(NamedTuple):
    rows: int
    columns: int
    k: int  # that one step brings into local memory
    stages: int  # steps that local memory holds
    group_size: int
    units: MatrixUnits
    rounds: bool = False  # whether the operands are float32, and are rounded on their way in

    @property
    def sums(self) -> int:
        """Of each work-item."""
        return self.rows * self.columns // self.group_size

    @property
    def places(self) -> int:
        """That a step takes in a line, in 16-bit values."""
        return self.k * self.units.dtype.itemsize // 2

    @property
    def crew_shapes(self) -> list[tuple[int, int]]:
        """The rows and columns that each crew might own. With the first, they read the least."""
        row = self.units.instruction
        crews = self.group_size // row.lanes
        shapes = [(self.rows // down, self.columns * down // crews) for down in (1, 2, 4, 8, 16, 32)]
        fitting = [
            (rows, columns)
            for rows, columns in shapes
            if rows >= row.rows and row.columns <= columns <= self.columns
        ]
        return sorted(fitting, key=lambda shape: (self._lines_read(*shape), shape))

    @property
    def lines_read(self) -> int:
        """From local memory, by all crews in a step."""
        return self._lines_read(*self.crew_shapes[0])

    @property
    def overlap(self) -> int:
        """Earlier steps whose products may still be under way. Each holds on to its stage."""
        return int(self.units.instruction.is_async and self.stages > 3)

    @property
    def persists(self) -> bool:
        """A work-group that fills a Hopper core has no other to hide its start. So it takes many tiles."""
        row = self.units.instruction
        return row.is_async and not self.rounds and 2 * self.operand_bytes > row.local_bytes

    @property
    def slab_rows(self) -> int:
        """Of the results that pass through local memory together: beside the stages, or in their place."""
        rows, fewest = self.rows, max(16, _LARGEST_PACK * self.group_size // self.columns)
        room = (
            self.units.instruction.local_bytes - self.operand_bytes if self.persists else self.operand_bytes
        )
        while rows > fewest and self._result_bytes(rows) > room:
            rows //= 2
        return rows

    @property
    def local_bytes(self) -> int:
        parts = self.operand_bytes, self.slab_bytes
        return sum(parts) if self.persists else max(parts)

    @property
    def slab_bytes(self) -> int:
        return self._result_bytes(self.slab_rows)

    @property
    def operand_bytes(self) -> int:
        return 2 * self.stages * self.places * (self.rows + self.columns)

    def _result_bytes(self, rows: int) -> int:
        return 4 * rows * (self.columns + 8)

    def _lines_read(self, rows: int, columns: int) -> int:
        """Without fragments in registers, b is read again for each strip."""
        row = self.units.instruction
        return self.group_size // row.lanes * (rows + columns * (rows // row.rows if row.is_async else 1))


class Total(NamedTuple):
    """A reduction of the columns of each tile."""

    role: str
    type: str  # of one element
    vector: str  # of a pack
    identity: str
    combine: Callable[[str, str], str]

    @staticmethod
    def of(role: str, node: Node, pack: int) -> "Total":
        reducer, c_type = cast(Reduce, node.op).reducer, ELEMENT_TYPES[node.dtype].computed
        identity = literal(node.dtype.type(reducer.identity))
        return Total(role, c_type, f"{c_type}{pack}" if pack > 1 else c_type, identity, reducer.code.format)


@dataclass(frozen=True)
class PipelinedProduct(MatrixKernel):
    tiles: Tiles
    borders: tuple[Border, ...] = ()

    def converts(self, name: str) -> bool:
        return not self.tiles.rounds

    @property
    def summed_layout(self) -> Layout | None:
        problem, tiles = self.problem, self.tiles
        batches, rows, columns, _ = problem.sizes
        is_in_order = as_seen_by((*problem.batch, *problem.rows, *problem.columns), "out")[1] == (1,)
        keeps_columns = tiles.group_size % tiles.columns == 0  # a work-item's, from one row to its next
        has_whole_tiles = self.splits == 1 and is_in_order and keeps_columns and rows % tiles.rows == 0
        if has_whole_tiles and batches * rows > tiles.rows:
            return (batches * rows // tiles.rows, False), (tiles.rows, True), (columns, False)
        return None

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        tiles, units, pack = self.tiles, self.tiles.units, self._pack(writer)
        loaders: list[Loader] | list[Copier]
        if tiles.rounds:
            operands = (Operand.of(self.problem, name, x.view.offset) for name, x in zip("ab", node.inputs))
            loaders = [Loader.of(operand, tiles, in_fours=True) for operand in operands]
            layouts: list[TileLayout] = ["k_major", "k_major"]
        else:
            loaders = [Copier.of(self.problem, name, tiles, units.instruction, self.borders) for name in "ab"]
            layouts = [copier.tile_layout for copier in loaders]
            for copier in loaders:
                copier.declare_borders(writer)
        units.prepare(writer)
        body = templates.render(
            "ops/matrix/pipelined.cl",
            **self.declare_operands(writer, node, pack),
            local_array=writer.local_array,
            tiles=tiles,
            loaders=loaders,
            layouts=layouts,
            multiply=units.multiplier(*tiles.crew_shapes[0], *layouts),
            is_ragged=self.is_ragged(tiles.k),
            pack=pack,
            totals=[Total.of(*each, pack) for each in tile_totals(writer).items()],
        )
        writer.define(TILE_ROWS=tiles.rows, TILE_COLUMNS=tiles.columns, STEP=tiles.k, STAGES=tiles.stages)
        writer.held_floats = tiles.sums
        groups = self.declare_tiles(writer, tiles.rows, tiles.columns, tiles.k)
        if tiles.persists:
            count, groups = groups, lifted(min, groups, writer.traits.compute_units)
            writer.define_each(writer.argument, tiles=count, groups=groups)
        operands_are = f"rounded to {units.type}" if tiles.rounds else f"stored as {node.inputs[0].dtype}"
        owns = "goes through tiles" if tiles.persists else "owns a tile"
        comment = (
            f"{self.describe()}\nOne work-group {owns} of {tiles.rows} × {tiles.columns} results, "
            f"which matrix units compute by {units.instruction.name} from operands {operands_are}."
        )
        return writer.finish(comment, body, groups, tiles.group_size)

    def is_ragged(self, step: int) -> bool:
        """A work-group that persists takes as many steps in the last part of K as in the others."""
        k = extent(self.problem.k)
        return super().is_ragged(step) or (self.tiles.persists and self.splits * self.part_length(step) > k)

    def _pack(self, writer: KernelWriter) -> int:
        """How many results a work-item stores together: up to 16 bytes."""
        stored = [x for x in writer.results if x in writer.storage.in_memory and not isinstance(x.op, Reduce)]
        widest = max((x.dtype.itemsize for x in stored), default=2)
        run, most = run_length(self.problem.columns, "out"), min(16 // widest, self.tiles.sums)
        return next(pack for pack in (_LARGEST_PACK, 4, 2, 1) if pack <= most and run % pack == 0)
