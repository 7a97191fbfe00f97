"""Writes a chain's kernel: its links in their order, inside a loop over tiles and, for a scan, over steps."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple, cast

from litenn import graph
from litenn.chains.arrays import Array
from litenn.chains.blocks import STEP, Blocks, whole
from litenn.chains.links import LONGEST_UNROLLED, AddUp, AlongRow, Chain, Link, LoadWeight, Multiply, Outside
from litenn.chains.tile_body import TileBody
from litenn.chains.tiling import MOST_PARTS, Layout
from litenn.compiler.codegen import Draft, Expression, Index, KernelWriter, Storage, Variable, code, naming
from litenn.compiler.codegen.index import Axis
from litenn.graph import Check, Node, Span, ceil_div, example
from litenn.ops.matrix_units import CHUNK

_STEPS_AHEAD = 16
_VECTORIZE = "#pragma clang loop vectorize(assume_safety)"
_TILE_MACROS = (
    "#define in_tile(tile, lines, line, place) ((__local ushort*)chunk_at(tile, lines, line, place))[(uint)(place) % 8]",
    "#define pair_in_tile(tile, lines, line, place) ((__local uint*)chunk_at(tile, lines, line, place))[(uint)(place) % 8 / 2]",
    "#define from_tile(tile, lines, line, place) (pair_in_tile(tile, lines, line, place) >> (uint)(place) % 2 * 16)",
)
_FRESH_ID = "// No row is below 0. But so no compiler works out all addresses before the loop, and runs out of registers."


class Grid(NamedTuple):
    groups: int  # for each member
    share: int  # the rows of each


class Steps(NamedTuple):
    time: Node  # of a launch's first step
    times: Span
    count: int  # in one launch, at most


class Place(NamedTuple):
    """Along one axis of a tile."""

    at: Expression
    is_real: Sequence[Expression] = ()  # conditions. Other places only fill the tile or its blocks


def column_parts(total: Node, group_size: int) -> int:
    """The work-items that share each result of a total, and each write a part of it."""
    return max(min(group_size // total.size, MOST_PARTS), 1) if len(total.inputs) == 1 else 1


def write_chain(
    writer: KernelWriter,
    chain: Chain,
    layout: Layout,
    grid: Grid,
    steps: Steps | None,
    outer: Mapping[Node, Node],
) -> Draft:
    """`outer` has the plan's nodes for the chain's inputs and results."""
    in_memory, homes = writer.storage
    numbers = {own: x for own, x in outer.items() if x not in in_memory and x not in writer.results}
    writer.storage = Storage(
        {*outer, *layout.arrays} - {*numbers}, {own: homes.get(x, x) for own, x in outer.items()}
    )
    writer.roles, writer.held_floats = (
        naming.Roles(is_one_op=False),
        sum(layout.held.values()) * (not layout.traits.is_cpu),
    )
    body = TileBody(writer, chain, layout)
    for own, x in numbers.items():
        body.hold(own, writer.number(x, own))
    if layout.tiling.units:
        layout.tiling.units.prepare(writer)
        writer.define(*_TILE_MACROS)
    _ChainWriter(body, chain, layout, grid, outer).write(steps)
    writer.title = naming.wrapped(_title(chain, layout, steps))
    return writer.finish("", body.finished(), grid.groups * chain.rows.members, layout.tiling.group_size)


def _title(chain: Chain, layout: Layout, steps: Steps | None) -> str:
    owner = "work-item" if layout.traits.is_cpu else "work-group"
    what = "the steps of a scan" if steps else "a chain of ops"
    if layout.is_in_registers:
        return f"Each work-item takes one of {example(chain.rows.count)} elements through {what}."
    return (
        f"One {owner} takes a tile of {layout.tiling.rows} of the {example(chain.rows.count)} rows through {what}, "
        "and then its next tile. The values between the ops stay on chip, where they take turns in one array."
    )


class _ChainWriter:
    def __init__(
        self, body: TileBody, chain: Chain, layout: Layout, grid: Grid, outer: Mapping[Node, Node]
    ) -> None:
        self._body, self._chain, self._layout, self._grid, self._outer = body, chain, layout, grid, outer
        self._writer, self._is_cpu = body.writer, layout.traits.is_cpu
        self._tile, self._size = layout.tiling.rows, layout.tiling.group_size
        self._rows = chain.rows.count // chain.rows.members
        self._is_ragged = not graph.surely_divides(self._tile, self._rows)
        self._has_barriers = not (self._is_cpu or layout.is_in_registers)
        self._read: list[Array] = []  # since the last barrier
        self._written: list[Array] = []
        self._held: dict[Node, Variable] = {}
        self._first = Variable("first_row")

    def write(self, steps: Steps | None) -> None:
        body, layout, tile = self._body, self._layout, self._tile
        self._is_scan = bool(steps)
        self._declare_ownership()
        totals = [x for x in layout.links if x.first in layout.held]
        for link in totals:
            self._held[link.first] = self._declare_sums(link.first, self._label(link.first))
        self._write_links(layout.once)
        with body.loop(self._first, self._start, self._end, tile, self._has_barriers):
            outer_id = self._id
            if layout.blocks and not (self._is_cpu or steps):
                body.note(_FRESH_ID)
                self._id = body.declare(
                    Variable("own_id", "uint"), code("{0} + ({1} < 0)", outer_id, self._first)
                )
            left = code("min({0}, {1} - {2})", tile, self._end, self._first)
            self._count = body.let("rows_in_tile", left) if self._is_ragged else str(tile)
            self._write_links(self._chain.before)
            with self._each_step(steps) if steps else nullcontext():
                self._write_links(layout.links)
            self._write_links(self._chain.after)
        self._id = outer_id
        if totals:
            body.note("\n// A later kernel adds up the parts of all groups, in a fixed order.")
        for link in totals:
            with body.branch():
                self._store_total(link.first)

    def _declare_ownership(self) -> None:
        body, writer, layout, (groups, share) = self._body, self._writer, self._layout, self._grid
        self._memory = {False: Variable("on_chip", "uint4"), True: Variable("spilled", "__global uint4*")}
        if size := layout.bytes(is_spilled=False) // 16:
            alignment = 64 if self._is_cpu else 1024 if layout.tiling.units else 16
            body.note(
                f"{'__local ' * (not self._is_cpu)}uint4 on_chip[{size}] __attribute__((aligned({alignment})));"
            )
            self._memory[False].is_fixed = True
        self._group = own = body.let("group", code("get_group_id(0)", type=None))
        self._id = "0" if self._is_cpu else body.let("id", code("get_local_id(0)", type=None), "uint")
        self._member = Index()
        if self._chain.rows.members > 1:
            each = writer.argument(groups, "groups_a_member")
            self._member = body.index(code("{0} / {1}", own, each), self._chain.rows.members, "member")
            own = code("{0} % {1}", own, each)
        own_rows, rows = writer.argument(share, "rows_a_group"), writer.argument(self._rows, "rows")
        self._start = body.let("start", code("{0} * {1}", own, own_rows))
        self._end = body.let("end", code("min({0} + {1}, {2})", self._start, own_rows, rows))
        if size := layout.bytes(is_spilled=True) // 16:
            room = writer.output(writer.results[-1], "spill_room")
            start = code("(__global uint4*){0} + {1} * {2}", room, self._group, size, type=None)
            body.declare(self._memory[True], start, is_constant=False)

    @contextmanager
    def _each_step(self, steps: Steps) -> Iterator[None]:
        body, step, sign = self._body, Variable("step"), "+" if steps.times.step > 0 else "-"
        first, stop = body.value(steps.time, Index()), self._writer.argument(steps.times.stop, "stop")
        left = code("{0} - {1}", *(stop, first)[:: steps.times.step])
        count = body.let(
            "steps", code("min({0}, {1})", left, self._writer.argument(steps.count, "most_steps"))
        )

        def enter(at: Expression) -> None:
            body.hold(steps.time, body.let("time", code(f"{{0}} {sign} {{1}}", first, at)))

        early = [x for link in self._layout.links for x in link.early]
        ahead = min(
            _STEPS_AHEAD, self._layout.traits.family.spare_registers // max(len({x.op for x in early}), 1)
        )
        if not (self._layout.is_in_registers and early and ahead > 1):
            with body.loop(step, "0", count, 1, self._has_barriers):
                enter(step)
                yield
            return
        with body.loop(step, "0", count, ahead):
            body.note("// No load needs a carry, so those of several steps are on their way together.")
            arrays = self._declare_early(early, ahead)
            with self._each("i", ahead, "#pragma unroll") as i:
                enter(code("min({0} + {1}, {2} - 1)", step, i, count))
                self._load_early(arrays, i, self._enter(self._layout.links[0], Place(self._id))[0])
            with (
                self._each("i", ahead, "#pragma unroll") as i,
                body.branch(code("{0} + {1} < {2}", step, i, count)),
            ):
                enter(code("{0} + {1}", step, i))
                self._hold_early(arrays, i)
                yield

    def _declare_early(self, loads: Sequence[Node], length: int) -> dict[Node, Variable]:
        variables = {x.op: self._body.variable_for(cast(Outside, x.op).source.base, x) for x in loads}
        for variable in variables.values():
            variable.label = f"early_{variable.label or 'value'}"
            self._body.declare(variable, is_constant=False, length=length)
        return {x: variables[x.op] for x in loads}

    def _load_early(self, arrays: Mapping[Node, Variable], at: Expression, index: Index) -> None:
        for array, node in {array: node for node, array in arrays.items()}.items():
            self._body.assign(code("{0}[{1}]", array, at), self._body.value(node, index))

    def _hold_early(self, arrays: Mapping[Node, Variable], at: Expression) -> None:
        for node, array in arrays.items():
            self._body.hold(node, code("{0}[{1}]", array, at, type=array.type))

    def _write_links(self, links: Sequence[Link]) -> None:
        body, arrays = self._body, self._layout.arrays
        for link in links:
            read, written = ([arrays[x] for x in each if x in arrays] for each in (link.reads, link.values))
            if any(x in self._written for x in read) or any(
                x.overlaps(other) for x in written for other in (*self._read, *self._written)
            ):
                self._barrier()
            self._read, self._written = self._read + read, self._written + written
            body.note(f"\n// {_caption(link, self._chain)}")
            for array in written:
                if array.node not in body.pointers:
                    body.declare_array(array.node, self._memory)
            body.members = link.values
            self._write_link(link)
            body.release(link.values)
        self._barrier()

    def _barrier(self) -> None:
        touched = [*self._read, *self._written]
        if touched and self._has_barriers:
            if any(isinstance(x.node.op, LoadWeight) for x in self._written):
                self._body.note("commit_copies();\nwait_for_copies(0);")
            if any(x.is_swizzled for x in self._written):
                self._body.note("publish_tiles();")
            flags = "CLK_LOCAL_MEM_FENCE" + " | CLK_GLOBAL_MEM_FENCE" * any(x.is_spilled for x in touched)
            self._body.note(f"barrier({flags});")
        self._read, self._written = [], []

    def _write_link(self, link: Link) -> None:
        node, (lines, width) = link.first, link.extent
        if isinstance(node.op, LoadWeight):
            self._load_weight(node)
        elif isinstance(node.op, Multiply):
            self._write_product(link, node)
        elif isinstance(node.op, AddUp):
            (self._add_columns if len(node.inputs) == 1 else self._add_outer_products)(node)
        elif self._is_cpu:
            is_simple = not (isinstance(node.op, AlongRow) and node.op.terms > LONGEST_UNROLLED)
            with self._each("line", self._lines(lines), _VECTORIZE * (width == 1 and is_simple)) as line:
                start = self._enter(link, Place(line))
                with self._each("column", width, _VECTORIZE * is_simple) as column:
                    self._write_element(link, start, Place(column))
        else:
            with self._each_place(self._tile * lines, self._layout.padded_width(link), link.loaded > 0) as (
                line,
                column,
            ):
                self._write_element(
                    link,
                    self._enter(link, Place(line)),
                    self._within(column, width, self._layout.padded_width(link)),
                )

    def _lines(self, each: int) -> Expression:
        """Those of the tile's real rows."""
        return code("{0} * {1}", self._count, each) if self._is_ragged else str(self._tile * each)

    @contextmanager
    def _each(self, label: str, count: Expression | int, pragma: str = "") -> Iterator[Expression]:
        if str(count if isinstance(count, int | str) else "") == "1":
            with self._body.branch() if label in ("line", "turn") else nullcontext():
                yield "0"
            return
        self._body.note(pragma)
        with self._body.loop(
            counter := Variable(label), "0", str(count) if isinstance(count, int) else count
        ):
            yield counter

    @contextmanager
    def _each_place(self, lines: int, width: int, loads: bool) -> Iterator[tuple[Expression, Expression]]:
        """The work-items take neighbouring elements. Short code stays in the cache, but `loads` need many turns."""
        body, turns = self._body, ceil_div(lines * width, self._size)
        most = LONGEST_UNROLLED if loads and not self._layout.traits.family.has_few_registers else 2
        with self._each("turn", turns, f"#pragma unroll {min(turns, most)}") as turn:
            at = (
                self._id
                if turns == 1
                else body.let("place", code("{0} * {1} + {2}", turn, self._size, self._id), "uint")
            )
            with self._only_if([code("{0} < {1}", at, lines * width)] * bool(lines * width % self._size)):
                column = body.let("column", code("{0} % {1}", at, width)) if width > 1 else "0"
                yield body.let("line", code("{0} / {1}", at, width)), column

    def _only_if(self, conditions: Sequence[Expression]) -> AbstractContextManager[None]:
        return self._body.branch(_all(conditions)) if conditions else nullcontext()

    @staticmethod
    def _within(at: Expression, size: int, padded: int) -> Place:
        return Place(at, [code("{0} < {1}", at, size)] * (padded > size))

    def _enter(self, link: Link, line: Place) -> tuple[Index, Sequence[Expression]]:
        """Where a line of the tile starts among all of the link's elements, and whether it is real.

        On a GPU, the lines past the last row repeat that row. So all load and compute alike.
        """
        body, (lines, width) = self._body, link.extent
        whole_line = body.index(line.at, self._tile * lines, "line")
        body.row_in_tile, part = body.unravel(whole_line, (self._tile + 1, lines))
        body.aliases[Index(Index.combine((body.row_in_tile, part), (lines, 1)).terms)] = whole_line
        own = body.integer(body.row_in_tile)
        row, is_real = code("{0} + {1}", self._first, own), []
        if self._is_ragged and not self._is_cpu:
            row = code("min((int){0}, {1} - 1)", row, self._end)
            is_real = [body.let("is_real", code("{0} < {1}", own, self._count), "bool")]
        places = self._member, body.index(row, self._rows, "row"), part
        return Index.combine(places, (self._rows * lines * width, lines * width, width)), is_real

    def _index(self, link: Link, line: Index, column: Place) -> Index:
        width = link.extent.width
        at = code("min((int){0}, {1})", column.at, width - 1) if column.is_real else column.at
        return Index.combine(
            (line, self._body.index(at, width, "real_column" if column.is_real else "column")), (1, 1)
        )

    def _write_element(
        self,
        link: Link,
        line: tuple[Index, Sequence[Expression]],
        column: Place,
        own: Mapping[Node, Expression] = {},
    ) -> None:
        """The values that have a place of their `own` go there, in place of their arrays."""
        body, arrays, width = self._body, self._layout.arrays, link.extent.width
        index, is_real = self._index(link, line[0], column), [*line[1], *column.is_real]
        body.is_real = _all(is_real) if is_real else None
        values = {
            x: body.value(source, index) for x, source in link.values.items() if not isinstance(x.op, Check)
        }
        for node, value in values.items():
            body.hold(node, value)
            if node in own:
                value = body.unrounded.get(value, value)
                body.assign(
                    own[node], code("{0} ? {1} : 0.0f", body.is_real, value) if body.is_real else value
                )
            elif node in arrays and arrays[node].is_swizzled:
                padded = column.at if arrays[node].width == width else None
                body.keep(node, body.element(node, index, padded), value, *filter(None, [body.is_real]))
            elif node in arrays:
                with self._only_if(column.is_real):
                    body.keep(node, body.element(node, index), value)
        if stored := [x for x in link.values if x in self._outer or isinstance(x.op, Check)]:
            with self._only_if(is_real):
                body.compute_and_store(stored, index)

    def _load_weight(self, node: Node) -> None:
        body, array = self._body, self._layout.arrays[node]
        source = self._chain.sources[self._chain.weight_tiles[node]]
        _, lines, width = source.shape
        with self._each_place(lines, width // CHUNK, True) as (line, chunk):
            place = code("{0} * {1}", chunk, CHUNK)
            at = Index.combine((self._member_of(source), body.index(line, lines)), (lines * width, width))
            start = code("{0} + {1} + {2}", self._writer.input(source, reader=node), body.integer(at), place)
            to = code("chunk_at({0}, {1}, {2}, {3})", body.pointers[node], array.lines, line, place)
            body.effect(code("start_copy({0}, {1}, true)", to, start))

    def _member_of(self, weight: Node) -> Index:
        return self._member if weight.shape[0] > 1 else Index()

    def _write_product(self, link: Link, node: Node) -> None:
        body, blocks, op = self._body, self._layout.blocks[node], cast(Multiply, node.op)
        a, lines = self._layout.arrays[node.inputs[0]], link.extent.lines
        with self._each_block(blocks, self._lines(lines)) as (row, column, is_own):
            has_room = (
                len({x.op for x in link.early}) * blocks.sums
                <= self._layout.traits.family.spare_registers // 2
            )
            early = self._declare_early(
                link.early * (self._is_scan and has_room and not self._is_cpu), blocks.sums
            )
            if early:
                body.note("// These loads are on their way while the product runs.")
                with self._each_own_row(blocks, row, None) as (i, line):
                    start_of_line = self._enter(link, Place(line))[0]
                    with self._each_own_column(blocks, column, link.extent.width) as (j, place):
                        self._load_early(
                            early, _own_place(blocks, i, j), self._index(link, start_of_line, place)
                        )
            sums = self._declare_sums(node, "products")
            if blocks.units:
                b = self._layout.arrays[next(x for x in link.reads if isinstance(x.op, LoadWeight))]
                self._on_units(blocks, sums, a, b, row, column, False, op.is_k_major)
            else:
                weight = self._chain.sources[node]
                start = Index.combine([self._member_of(weight)], [a.width * blocks.width])
                buffer = code(
                    "{0} + {1}", self._writer.input(weight, reader=node), body.integer(start), type=None
                )
                operands = (
                    code(
                        "{0} + {1}",
                        body.pointers[a.node],
                        code("{0} * {1}", row, a.pitch) if row != "0" else "0",
                    ),
                    a.pitch,
                    code("{0} + {1}", buffer, column),
                    blocks.width,
                    a.width,
                )
                self._on_lanes(blocks, sums, (body.space_of(a), "__global"), False, operands)
            with (
                self._only_if(is_own),
                self._each_own_row(blocks, row, self._lines(lines) if self._is_ragged else None) as (i, line),
            ):
                start_of_line = self._enter(link, Place(line))
                with self._in_pairs(link, blocks, line, column) as pairs:
                    with self._each_own_column(blocks, column, link.extent.width) as (j, place):
                        body.hold(node, body.rounded(node, self._sum(blocks, sums, i, j)))
                        self._hold_early(early, _own_place(blocks, i, j))
                        own = {x: code("{0}[{1}]", array, j) for x, array in pairs.items()}
                        self._write_element(link, start_of_line, place, own)
            body.release(early)

    @contextmanager
    def _in_pairs(
        self, link: Link, blocks: Blocks, line: Expression, first: Expression
    ) -> Iterator[dict[Node, Variable]]:
        """Private arrays for a line's results, which go into their tiles two at a time."""
        body, arrays = self._body, self._layout.arrays
        tiles = [x for x in link.values if x in arrays and arrays[x].is_swizzled and blocks.units]
        pairs = {
            x: body.declare(
                Variable(f"own_{self._label(x)}", "float"), is_constant=False, length=blocks.own_columns
            )
            for x in tiles
            if self._chain.extents[x] == link.extent
        }
        yield pairs
        for node, own in pairs.items():
            body.note("#pragma unroll")
            with body.loop(j := Variable("j"), "0", str(blocks.own_columns), 2):
                column = _plus(first, code("lane_column({0} % LANES, {1})", self._id, j))
                place = code(
                    "pair_in_tile({0}, {1}, {2}, {3})", body.pointers[node], arrays[node].lines, line, column
                )
                body.assign(place, code("pack({0}[{1}], {0}[{1} + 1])", own, j))

    def _add_outer_products(self, node: Node) -> None:
        body, blocks = self._body, self._layout.blocks[node]
        a, b = (self._layout.arrays[x] for x in node.inputs)
        with self._each_block(blocks, str(a.width)) as (row, column, is_own):
            sums = self._held.get(node) or self._declare_sums(node, "products")
            if blocks.units:
                self._on_units(blocks, sums, a, b, row, column, True, False)
            else:
                starts = (code("{0} + {1}", body.pointers[x.node], at) for x, at in ((a, row), (b, column)))
                operands = next(starts), a.pitch, next(starts), b.pitch, self._lines(a.lines // self._tile)
                self._on_lanes(blocks, sums, (body.space_of(a), body.space_of(b)), True, operands)
            if node not in self._held:
                self._store_block(node, sums, row, column, is_own)

    def _on_lanes(
        self,
        blocks: Blocks,
        sums: Variable,
        spaces: tuple[str, str],
        is_total: bool,
        operands: Sequence[Expression | int],
    ) -> None:
        arguments = (sums, *[blocks.width // blocks.vector] * self._is_cpu, *operands)
        slots = ", ".join(f"{{{at}}}" for at in range(len(arguments)))
        self._body.effect(code(f"{blocks.multiplier(self._is_cpu, *spaces, is_total)}({slots})", *arguments))

    def _on_units(
        self,
        blocks: Blocks,
        sums: Variable,
        a: Array,
        b: Array,
        row: Expression,
        column: Expression,
        is_total: bool,
        is_k_major: bool,
    ) -> None:
        assert blocks.units
        body, k = self._body, Variable("k")
        name = blocks.units.multiplier(
            blocks.rows,
            blocks.columns,
            "transposed" if is_total else "k_major",
            "k_major" if is_k_major else "transposed",
        )
        call = f"{name}({{0}}, true, {{1}}, {a.lines}, {{2}}, {{3}}, {b.lines}, {{4}}, {{5}})"
        body.effect(code(f"pin_sums({{0}}, {blocks.sums})", sums))
        body.note("begin_products();\n#pragma unroll" + " 1" * self._layout.traits.family.has_few_registers)
        with body.loop(k, "0", str(a.lines if is_total else whole(a.width, STEP)), STEP):
            body.effect(code(call, sums, body.pointers[a.node], row, body.pointers[b.node], column, k))
        body.note("commit_products();\nwait_for_products(0);")
        body.effect(code(f"pin_sums({{0}}, {blocks.sums})", sums))

    def _declare_sums(self, node: Node, label: str) -> Variable:
        blocks = self._layout.blocks.get(node)
        c_type, length = (
            (blocks.sum_type, blocks.sums // blocks.vector) if blocks else ("float", self._layout.held[node])
        )
        zeros = ["{0}"] * (not (blocks and self._is_cpu))
        return self._body.declare(Variable(label, c_type), *zeros, is_constant=False, length=length)

    @contextmanager
    def _each_block(
        self, blocks: Blocks, lines: Expression
    ) -> Iterator[tuple[Expression, Expression, Sequence[Expression]]]:
        """Its first row and column, and whether it is the crew's own: all crews take part in an instruction."""
        body, crews, across = self._body, self._size // blocks.lanes, blocks.width // blocks.columns
        if self._is_cpu:
            with body.loop(first := Variable("first_line"), "0", lines, blocks.rows):
                yield first, "0", ()
            return
        turns = blocks.turns(self._size)
        with self._each("turn", turns, "#pragma unroll 1") as turn:
            crew = code("{0} / {1}", self._id, blocks.lanes)
            block = body.let("block", code("{0} * {1} + {2}", turn, crews, crew) if turns > 1 else crew)
            is_own = [code("{0} < {1}", block, blocks.count)] * bool(blocks.count % crews)
            with self._only_if(() if blocks.units else is_own):
                down = code(
                    "{0} / {1}",
                    code("{0} % {1}", block, blocks.count) if is_own and blocks.units else block,
                    across,
                )
                row = (
                    body.let("first_line", code("{0} * {1}", down, blocks.rows))
                    if blocks.height > blocks.rows
                    else "0"
                )
                column = (
                    body.let("first_column", code("{0} % {1} * {2}", block, across, blocks.columns))
                    if across > 1
                    else "0"
                )
                yield row, column, is_own if blocks.units else ()

    @contextmanager
    def _each_own_row(
        self, blocks: Blocks, first: Expression, end: Expression | None
    ) -> Iterator[tuple[Expression, Expression]]:
        """A CPU stops at the `end`."""
        count: Expression | int = blocks.sums // blocks.own_columns
        if self._is_cpu and end:
            count = code("min({0}, {1} - {2})", count, end, first)
        with self._each("i", count, "#pragma unroll" + " 1" * self._is_cpu) as i:
            own = i
            if blocks.units:
                row = blocks.units.instruction
                own = code(f"lane_row({{0}} % LANES, {{1}} % {row.lane_rows})", self._id, i)
                own = (
                    code("{0} + {1} * {2}", own, code("{0} / {1}", i, row.lane_rows), row.rows)
                    if blocks.rows > row.rows
                    else own
                )
            yield i, self._body.let("line", _plus(first, own))

    @contextmanager
    def _each_own_column(
        self, blocks: Blocks, first: Expression, width: int
    ) -> Iterator[tuple[Expression, Place]]:
        count, pragma = (width, _VECTORIZE) if self._is_cpu else (blocks.own_columns, "#pragma unroll")
        with self._each("j", count, pragma) as j:
            own = code("lane_column({0} % LANES, {1})", self._id, j) if blocks.units else j
            column = self._body.let("column", _plus(first, own))
            yield j, self._within(column, width, width if self._is_cpu else blocks.width)

    @staticmethod
    def _sum(blocks: Blocks, sums: Variable, i: Expression, j: Expression) -> Expression:
        if not blocks.units:
            floats = "((float*){0})" if blocks.vector > 1 else "{0}"
            return code(
                f"{floats}[{{1}}]",
                sums,
                _plus(code("{0} * {1}", i, blocks.columns) if i != "0" else i, j),
                type="float",
            )
        row = blocks.units.instruction
        if blocks.rows == row.rows:
            return code("{0}[at({1}, {2})]", sums, i, j, type="float")
        strip = f"{{1}} / {row.lane_rows} * {blocks.sums * row.rows // blocks.rows}"
        return code(f"{{0}}[{strip} + at({{1}} % {row.lane_rows}, {{2}})]", sums, i, j, type="float")

    def _store_block(
        self, node: Node, sums: Variable, row: Expression, column: Expression, is_own: Sequence[Expression]
    ) -> None:
        """Sums that are not held are added to those of the group's earlier tiles."""
        body, blocks, order = (
            self._body,
            self._layout.blocks[node],
            -1 if cast(AddUp, node.op).is_swapped else 1,
        )
        height, width = node.shape[::order]
        buffer = self._writer.output(node)
        with (
            self._only_if(is_own),
            self._each_own_row(blocks, row, str(height) if blocks.height > height else None) as (i, line),
        ):
            with self._each_own_column(blocks, column, width) as (j, place):
                inside = self._within(line, height, height if self._is_cpu else blocks.height).is_real
                down, across = (line, place.at)[::order]
                at = code(
                    "{0}[({1} * {2} + {3}) * {4} + {5}]",
                    buffer,
                    self._group,
                    node.shape[0],
                    down,
                    node.shape[1],
                    across,
                    type="float",
                )
                value = self._sum(blocks, sums, i, j)
                if node not in self._held:
                    value = code(
                        "({0} > {1} ? {2} : 0.0f) + {3}", self._first, self._start, at, value, type="float"
                    )
                with self._only_if([*inside, *place.is_real]):
                    body.effect(code("{0} = {1}", at, value))

    @contextmanager
    def _each_own_total(self, node: Node) -> Iterator[tuple[Expression, Expression]]:
        """Among a work-item's sums, and among the columns."""
        body, turns = self._body, self._layout.held[node]
        with self._each("j", turns, _VECTORIZE if self._is_cpu else "#pragma unroll") as j:
            own = (
                code("{0} % {1}", self._id, node.size)
                if turns == 1
                else _plus(code("{0} * {1}", j, self._size), self._id)
            )
            column = body.let("column", own) if node.size > 1 else "0"
            with self._only_if(
                [code("{0} < {1}", column, node.size)] * bool(turns > 1 and node.size % self._size)
            ):
                yield j, column

    @contextmanager
    def _own_part(self, node: Node) -> Iterator[Expression]:
        parts = column_parts(node, self._size)
        with self._body.branch(
            *[code("{0} < {1}", self._id, parts * node.size)] * (parts * node.size < self._size)
        ):
            yield self._body.let("part", code("{0} / {1}", self._id, node.size)) if parts > 1 else "0"

    def _add_columns(self, node: Node) -> None:
        body, row = self._body, Variable("row_in_tile")
        with self._own_part(node) as part:
            body.note("#pragma unroll 8" * (not self._is_cpu))
            with (
                body.loop(row, part, self._count, column_parts(node, self._size)),
                self._each_own_total(node) as (j, column),
            ):
                body.row_in_tile = Index.of([(Axis(row, self._tile), 1)])
                total = code("{0}[{1}]", self._held[node], j, type="float")
                term = body.value(node.inputs[0], body.index(column, node.size, "column"), node)
                body.assign(total, code("{0} + {1}", total, term, type="float"))

    def _store_total(self, node: Node) -> None:
        body, sums = self._body, self._held[node]
        if blocks := self._layout.blocks.get(node):
            with self._each_block(blocks, "") as (row, column, is_own):
                self._store_block(node, sums, row, column, is_own)
            return
        with self._own_part(node) as part, self._each_own_total(node) as (j, column):
            line = _plus(code("{0} * {1}", self._group, column_parts(node, self._size)), part)
            at = _plus(code("{0} * {1}", line, node.size), column)
            body.effect(code("{0}[{1}] = {2}[{3}]", self._writer.output(node), at, sums, j))

    def _label(self, node: Node) -> str:
        return self._writer.roles.of_output(node)


def _plus(a: Expression, b: Expression) -> Expression:
    return b if a == "0" else code("{0} + {1}", a, b)


def _own_place(blocks: Blocks, i: Expression, j: Expression) -> Expression:
    return _plus(code("{0} * {1}", i, blocks.own_columns) if i != "0" else i, j)


def _all(conditions: Sequence[Expression]) -> Expression:
    return functools.reduce(lambda a, b: code("{0} && {1}", a, b), conditions)


def _caption(link: Link, chain: Chain) -> str:
    """The user's calls that it has steps of."""
    if isinstance(link.first.op, LoadWeight):
        return "A weight goes on chip"
    if link in chain.before or link in chain.after:
        return f"The {'first' if link in chain.before else 'last'} carry"
    steps = (x for x in link.steps if x.inputs and x.base is x)
    names = ", ".join(naming.scopes_of(steps)) or "The carry for the next step"
    return (
        f"{names}: this tile's part of the sum over all rows" if isinstance(link.first.op, AddUp) else names
    )
