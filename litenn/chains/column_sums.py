"""Writes a total of one array, such as a bias's gradient. A work-item keeps the sums of a few columns."""

from collections.abc import Iterator
from contextlib import contextmanager

from litenn.chains.tile import IN_VECTORS, Tile, plus, times
from litenn.compiler.codegen import Expression, Index, Variable, code
from litenn.compiler.codegen.index import Axis
from litenn.graph import Node
from litenn.ops.reduce.primitives import SUM


class ColumnSums:
    def __init__(self, tile: Tile, node: Node) -> None:
        self._tile, self._node, self._parts = tile, node, tile.layout.parts(node)
        self._size, self._count = tile.layout.tiling.group_size, tile.layout.held[node]

    def declare_sums(self, label: str) -> Variable:
        return self._tile.declare(Variable(label, "float"), "{0}", is_constant=False, length=self._count)

    def add_tile(self, sums: Variable) -> None:
        tile, node, row = self._tile, self._node, Variable("row_in_tile")
        with self._own_part() as part:
            tile.note("#pragma unroll 8" * (not tile.is_cpu))
            with tile.loop(row, part, tile.count, self._parts), self._each_column() as (j, column):
                tile.row_in_tile = Index.of([(Axis(row, tile.layout.tiling.rows), 1)])
                term = tile.value(node.inputs[0], tile.index(column, node.size, "column"), node)
                tile.combine(code("{0}[{1}]", sums, j, type="float"), SUM, term, "float")

    def store_held(self, sums: Variable) -> None:
        tile = self._tile
        with self._own_part() as part, self._each_column() as (j, column):
            at = plus(times(plus(times(tile.group, self._parts), part), self._node.size), column)
            tile.effect(code("{0}[{1}] = {2}[{3}]", tile.writer.output(self._node), at, sums, j))

    @contextmanager
    def _own_part(self) -> Iterator[Expression]:
        """Of the rows. The work-items that share a column take turns with those."""
        tile, busy = self._tile, self._parts * self._node.size
        with tile.only_if([code("{0} < {1}", tile.id, busy)] * (busy < self._size)):
            yield tile.let("part", code("{0} / {1}", tile.id, self._node.size)) if self._parts > 1 else "0"

    @contextmanager
    def _each_column(self) -> Iterator[tuple[Expression, Expression]]:
        """Among the work-item's own, and among all."""
        tile, width = self._tile, self._node.size
        with tile.each("own_column", self._count, IN_VECTORS if tile.is_cpu else "#pragma unroll") as j:
            own = (
                code("{0} % {1}", tile.id, width) if self._count == 1 else plus(times(j, self._size), tile.id)
            )
            column = tile.let("column", own) if width > 1 else "0"
            with tile.only_if(
                [code("{0} < {1}", column, width)] * (self._count > 1 and width % self._size > 0)
            ):
                yield j, column
