"""Writes the links that multiply: lines by a weight, and two arrays for a weight's gradient."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, cast

from litenn.chains.arrays import Array
from litenn.chains.blocks import STEP
from litenn.chains.links import AddUp, Link, Multiply
from litenn.chains.tile import IN_VECTORS, Column, Conditions, Tile, plus, times
from litenn.compiler.codegen import Expression, Index, Variable, code
from litenn.graph import Node, round_up
from litenn.ops.matrix_units import TileLayout


class Block(NamedTuple):
    first_line: Expression
    first_column: Expression
    is_own: Conditions = ()  # or else its crew only takes part in the instructions, as all must


class Operand(NamedTuple):
    """For a product without matrix units."""

    space: str
    start: Expression
    pitch: int


def load_weight(tile: Tile, array: Array, weight: Node) -> None:
    """In chunks of 16 bytes."""
    (_, lines, width), count, pointer = weight.shape, 16 // weight.dtype.itemsize, tile.pointers[array.node]
    with tile.each_place(lines, width // count, loads=True) as (line, chunk):
        at = plus(times(line, width), times(chunk, count))
        start = plus(_start_of(tile, weight, array.node), at)
        if array.is_swizzled:
            to = code("chunk_at({0}, {1}, {2}, {3})", pointer, array.lines, line, times(chunk, count))
            tile.effect(code("start_copy({0}, {1}, true)", to, start))
        else:
            to = plus(pointer, at)
            tile.effect(code("*(__local float4*){0} = *(__global const float4*){1}", to, start))


def _start_of(tile: Tile, weight: Node, reader: Node) -> Expression:
    members, lines, width = weight.shape
    own = Index.combine([tile.member], [lines * width * (members > 1)])
    return plus(tile.writer.input(weight, reader=reader), tile.integer(own))


class Product:
    """Each work-item has some rows `i` and columns `j` of its crew's block."""

    def __init__(self, tile: Tile, link: Link) -> None:
        self._tile, self._link, self._node = tile, link, link.first
        self._blocks = tile.layout.blocks[link.first]

    def declare_sums(self, label: str = "products") -> Variable:
        blocks, zeros = self._blocks, ["{0}"] * (not self._tile.is_cpu)
        sums = Variable(label, blocks.sum_type)
        return self._tile.declare(sums, *zeros, is_constant=False, length=blocks.sums // blocks.vector)

    def write_with_weight(self, weight: Node, loads_early: bool) -> None:
        """The product, and the rest of its link for each result."""
        tile, link, blocks, (lines, width) = self._tile, self._link, self._blocks, self._link.extent
        floats = len({x.op for x in link.early}) * blocks.sums
        has_room = floats <= tile.layout.traits.family.spare_registers // 2
        height, end = lines * tile.layout.tiling.rows, tile.real_lines(lines)
        with self._each_block(end) as block:
            if early := tile.declare_early(link.early if loads_early and has_room else (), blocks.sums):
                tile.note("// These loads are on their way while the product runs.")
                with self._each_row(block, height, end) as (i, line):
                    own_line = tile.enter(link, line)
                    with self._each_column(block, width) as (j, column):
                        tile.load_early(early, self._own_place(i, j), tile.index_of(link, own_line, column))
            sums = self.declare_sums()
            self._multiply_by(weight, sums, block)
            with tile.only_if(block.is_own), self._each_row(block, height, end) as (i, line):
                own_line = tile.enter(link, line)
                with self._in_pairs(block, line) as pairs, self._each_column(block, width) as (j, column):
                    tile.hold(self._node, tile.rounded(self._node, self._sum(sums, i, j)))
                    tile.hold_early(early, self._own_place(i, j))
                    own = {x: code("{0}[{1}]", each, j) for x, each in pairs.items()}
                    tile.compute(link, own_line, column, own)
        tile.release(early)

    def add_tile(self, held: Variable | None) -> None:
        tile, (a, b) = self._tile, (self._tile.layout.arrays[x] for x in self._node.inputs)
        with self._each_block(str(a.width)) as block:
            sums = held or self.declare_sums()
            if self._blocks.units:
                self._on_units(sums, block, (a, b), ("transposed", "transposed"), a.lines)
            else:
                operands = self._operand(a, block.first_line), self._operand(b, block.first_column)
                self._on_lanes(sums, operands, tile.real_lines(self._link.extent.lines))
            if not held:
                self._store(sums, block, adds=True)

    def store_held(self, sums: Variable) -> None:
        with self._each_block("") as block:
            self._store(sums, block, adds=False)

    def _multiply_by(self, weight: Node, sums: Variable, block: Block) -> None:
        tile, layout = self._tile, self._tile.layout
        a, b = layout.arrays[self._node.inputs[0]], layout.weight_tile(self._link)
        if b and b.is_swizzled:
            order: TileLayout = "k_major" if cast(Multiply, self._node.op).is_k_major else "transposed"
            self._on_units(sums, block, (a, b), ("k_major", order), round_up(a.width, STEP))
            return
        if b:
            own = self._operand(b, block.first_column)
        else:
            start = plus(_start_of(tile, weight, self._node), block.first_column)
            own = Operand("__global", start, weight.shape[2])
        self._on_lanes(sums, (self._operand(a, times(block.first_line, a.pitch)), own), str(a.width))

    def _operand(self, array: Array, offset: Expression) -> Operand:
        return Operand(self._tile.space_of(array), plus(self._tile.pointers[array.node], offset), array.pitch)

    def _on_lanes(self, sums: Variable, operands: Sequence[Operand], terms: Expression) -> None:
        (a, b), blocks, is_cpu = operands, self._blocks, self._tile.is_cpu
        name = blocks.multiplier(is_cpu, a.space, b.space, isinstance(self._node.op, AddUp))
        vectors = f"{blocks.width // blocks.vector}, " * is_cpu
        call = f"{name}({{0}}, {vectors}{{1}}, {a.pitch}, {{2}}, {b.pitch}, {{3}})"
        self._tile.effect(code(call, sums, a.start, b.start, terms))

    def _on_units(
        self, sums: Variable, block: Block, arrays: Sequence[Array], orders: Sequence[TileLayout], terms: int
    ) -> None:
        tile, blocks, (a, b), k = self._tile, self._blocks, arrays, Variable("k")
        assert blocks.units
        name = blocks.units.multiplier(blocks.rows, blocks.columns, *orders)
        call = f"{name}({{0}}, true, {{1}}, {a.lines}, {{2}}, {{3}}, {b.lines}, {{4}}, {{5}})"
        pin, is_async = code(f"pin_sums({{0}}, {blocks.sums})", sums), blocks.units.instruction.is_async
        if is_async:
            tile.effect(pin)
            tile.note("begin_products();")
        tile.note("#pragma unroll" + " 1" * tile.layout.saves_registers)
        with tile.loop(k, "0", str(terms), STEP):
            first, second = (tile.pointers[x.node] for x in arrays)
            tile.effect(code(call, sums, first, block.first_line, second, block.first_column, k))
        if is_async:
            tile.note("commit_products();\nwait_for_products(0);")
            tile.effect(pin)

    def _store(self, sums: Variable, block: Block, adds: bool) -> None:
        """The group's part of a total. Sums that are not held are added to those of its earlier tiles."""
        tile, shape, order = self._tile, self._node.shape, -1 if cast(AddUp, self._node.op).is_swapped else 1
        height, width = shape[::order]
        with (
            tile.only_if(block.is_own),
            self._each_row(block, height, str(height)) as (i, line),
            self._each_column(block, width) as (j, column),
            tile.only_if(column.is_real),
        ):
            down, across = (line, column.at)[::order]
            at = tile.let("place", plus(times(plus(times(tile.group, shape[0]), down), shape[1]), across))
            part, value = code("{0}[{1}]", tile.writer.output(self._node), at), self._sum(sums, i, j)
            if adds:
                value = code("({0} > {1} ? {2} : 0.0f) + {3}", tile.first_row, tile.start, part, value)
            tile.effect(code("{0} = {1}", part, value))

    @contextmanager
    def _each_block(self, end: Expression) -> Iterator[Block]:
        """A CPU stops at the `end` of the real lines."""
        tile, blocks, size = self._tile, self._blocks, self._tile.layout.tiling.group_size
        if tile.is_cpu:
            with tile.loop(first := Variable("first_line"), "0", end, blocks.rows):
                yield Block(first, "0")
            return
        crews, across = size // blocks.lanes, blocks.width // blocks.columns
        with tile.each("turn", blocks.turns(size), "#pragma unroll 1") as turn:
            number = tile.let("block", plus(times(turn, crews), code("{0} / {1}", tile.id, blocks.lanes)))
            is_own = [code("{0} < {1}", number, blocks.number)] * (blocks.number % crews > 0)
            with tile.only_if(() if blocks.units else is_own):
                is_own = is_own if blocks.units else []
                within = code("{0} % {1}", number, blocks.number) if is_own else number
                down = code("{0} / {1}", within, across) if blocks.height > blocks.rows else "0"
                along = code("{0} % {1}", number, across) if across > 1 else "0"
                line = tile.let("first_line", times(down, blocks.rows))
                yield Block(line, tile.let("first_column", times(along, blocks.columns)), is_own)

    @contextmanager
    def _each_row(
        self, block: Block, height: int, end: Expression
    ) -> Iterator[tuple[Expression, Expression]]:
        """Those among the first `height` lines of the result. A CPU knows where the real ones `end`."""
        tile, blocks = self._tile, self._blocks
        count: Expression | int = blocks.own_rows(height)
        if tile.is_cpu and (end != str(height) or height % blocks.rows):
            count = code("min({0}, {1} - {2})", count, end, block.first_line)
        with tile.each("own_row", count, "#pragma unroll" + " 1" * tile.is_cpu) as i:
            own = i
            if blocks.units:
                strip, within = self._in_strips(i)
                in_strip = code("lane_row({0} % LANES, {1})", tile.id, within)
                own = plus(times(strip, blocks.units.instruction.rows), in_strip)
            line = tile.let("line", plus(block.first_line, own))
            is_padded = blocks.height > height and not tile.is_cpu
            with tile.only_if([code("{0} < {1}", line, height)] * is_padded):
                yield i, line

    @contextmanager
    def _each_column(self, block: Block, width: int) -> Iterator[tuple[Expression, Column]]:
        tile, blocks = self._tile, self._blocks
        count, pragma = (width, IN_VECTORS) if tile.is_cpu else (blocks.own_columns, "#pragma unroll")
        with tile.each("column" if tile.is_cpu else "own_column", count, pragma) as j:
            yield j, Column.within(self._column(block, j), width, width if tile.is_cpu else blocks.width)

    def _column(self, block: Block, j: Expression) -> Expression:
        own = code("lane_column({0} % LANES, {1})", self._tile.id, j) if self._blocks.units else j
        return self._tile.let("column", plus(block.first_column, own))

    @contextmanager
    def _in_pairs(self, block: Block, line: Expression) -> Iterator[dict[Node, Variable]]:
        """Private arrays for a line's results, which go into their tiles two at a time."""
        tile, link, count, layout = self._tile, self._link, self._blocks.own_columns, self._tile.layout
        swizzled = [x for x in link.values if x in layout.arrays and layout.arrays[x].is_swizzled]
        paired = [x for x in swizzled if self._blocks.units and layout.chain.extents[x] == link.extent]
        pairs = {x: Variable(f"own_{tile.writer.roles.of_output(x)}", "float") for x in paired}
        for own in pairs.values():
            tile.declare(own, is_constant=False, length=count)
        yield pairs
        for node, own in pairs.items():
            tile.note("#pragma unroll")
            with tile.loop(j := Variable("own_column"), "0", str(count), 2):
                place = tile.pointers[node], layout.arrays[node].lines, line, self._column(block, j)
                pair = code("pack({0}[{1}], {0}[{1} + 1])", own, j)
                tile.assign(code("pair_in_tile({0}, {1}, {2}, {3})", *place), pair)

    def _own_place(self, i: Expression, j: Expression) -> Expression:
        return plus(times(i, self._blocks.own_columns), j)

    def _in_strips(self, i: Expression) -> tuple[Expression, Expression]:
        """Which of the block's strips of instructions has a lane's row, and which of its rows there it is."""
        assert self._blocks.units
        row = self._blocks.units.instruction
        if self._blocks.rows == row.rows:
            return "0", i
        within = code("{0} % {1}", i, row.lane_rows) if row.lane_rows > 1 else "0"
        return code("{0} / {1}", i, row.lane_rows), within

    def _sum(self, sums: Variable, i: Expression, j: Expression) -> Expression:
        blocks = self._blocks
        if not blocks.units:
            template = "((float*){0})[{1}]" if blocks.vector > 1 else "{0}[{1}]"
            return code(template, sums, self._own_place(i, j), type="float")
        strip, within = self._in_strips(i)
        first = times(strip, blocks.sums * blocks.units.instruction.rows // blocks.rows)
        return code("{0}[{1}]", sums, plus(first, code("at({0}, {1})", within, j)), type="float")
