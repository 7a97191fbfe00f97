"""The statements for one tile: its arrays, the loops over them, and a link's work on one element."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple, cast

from litenn import graph
from litenn.chains.arrays import Array
from litenn.chains.layout import Layout
from litenn.chains.links import LONGEST_UNROLLED, Link, Outside
from litenn.compiler.codegen import Body, Expression, Index, KernelWriter, Variable, all_of, code
from litenn.graph import ELEMENT_TYPES, NARROW_TYPES, Check, Node, ceil_div

IN_VECTORS = "#pragma clang loop vectorize(assume_safety) interleave_count(1)"
TILE_MACROS = (
    "#define in_tile(tile, lines, y, x) ((__local ushort*)chunk_at(tile, lines, y, x))[(uint)(x) % 8]",
    "#define pair_in_tile(tile, lines, y, x) ((__local uint*)chunk_at(tile, lines, y, x))[(uint)(x) % 8 / 2]",
    "#define from_tile(tile, lines, y, x) (pair_in_tile(tile, lines, y, x) >> (uint)(x) % 2 * 16)",
)

Conditions = Sequence[Expression]


class Line(NamedTuple):
    start: Index  # among all of a link's elements
    is_real: Conditions  # or else it only fills the last tile


class Column(NamedTuple):
    at: Expression
    is_real: Conditions = ()  # or else it is padding

    @staticmethod
    def within(at: Expression, width: int, padded: int) -> "Column":
        return Column(at, [code("{0} < {1}", at, width)] * (padded > width))


class Tile(Body):
    """A link reads other links' values only in the row at hand, so just their place in that row counts."""

    def __init__(self, writer: KernelWriter, layout: Layout, in_buffers: Mapping[Node, Node]) -> None:
        super().__init__(writer, ())
        self.layout, self.is_cpu, self._in_buffers = layout, layout.traits.is_cpu, in_buffers
        self.is_ragged = not graph.surely_divides(layout.tiling.rows, layout.chain.rows.each)
        self.pointers: dict[Node, Variable] = {}
        # Where the kernel is.
        self.group: Expression = "0"
        self.id: Expression = "0"
        self.member, self.row_in_tile = Index(), Index()
        self.start: Expression = "0"
        self.end: Expression = "0"
        self.first_row = Variable("first_row")
        self.count: Expression = str(layout.tiling.rows)  # of its real rows
        self._unrounded: dict[Expression, Expression] = {}

    def space_of(self, array: Array) -> str:
        return "__global" if array.is_spilled else "" if self.is_cpu else "__local"

    def declare_array(self, array: Array, memory: Variable) -> None:
        label = f"{self.writer.roles.of_output(array.node)}_tile"
        c_type = "uint4" if array.is_swizzled else ELEMENT_TYPES[array.node.dtype].stored
        if self.layout.is_in_registers:
            variable = Variable(f"own_{label.removesuffix('_tile')}", c_type)
            self.pointers[array.node] = self.declare(variable, is_constant=False)
            return
        pointer = Variable(label, f"{self.space_of(array)} {c_type}*".lstrip())
        start = code("{0} + {1}", memory, array.start // 16, type=None)
        start = start if array.is_swizzled else code(f"({pointer.type}){{0}}", start, type=None)
        self.pointers[array.node] = self.declare(pointer, start, is_constant=False)

    def load(self, node: Node, index: Index, reader: Node | None) -> Expression:
        if node not in self.pointers:
            return super().load(node, index, reader)
        variable = Variable("i", ELEMENT_TYPES[node.dtype].computed, owner=self.pointers[node])
        return self.from_stored(variable, self._element(node, index, "from_tile"), node.dtype)

    def rounded(self, node: Node, value: Expression, reader: Node | None = None) -> Expression:
        self._unrounded[result := super().rounded(node, value, reader)] = value
        return result

    def real_lines(self, each: int) -> Expression:
        return code("{0} * {1}", self.count, each) if self.is_ragged else str(self.layout.tiling.rows * each)

    def only_if(self, conditions: Conditions) -> AbstractContextManager[None]:
        return self.branch(all_of(conditions)) if conditions else nullcontext()

    @contextmanager
    def each(self, label: str, count: Expression | int, pragma: str = "") -> Iterator[Expression]:
        """A loop, unless it would run just once."""
        if count in (1, "1"):
            yield "0"
            return
        self.note(pragma)
        with self.loop(counter := Variable(label), "0", str(count) if isinstance(count, int) else count):
            yield counter

    @contextmanager
    def each_place(self, lines: int, width: int, loads: bool) -> Iterator[tuple[Expression, Expression]]:
        """A GPU's work-items take neighbours. Short code stays in the cache, but `loads` should overlap."""
        size = self.layout.tiling.group_size
        turns, is_ragged = ceil_div(lines * width, size), lines * width % size > 0
        most = LONGEST_UNROLLED if loads and not self.layout.saves_registers else 2
        with self.each("turn", turns, f"#pragma unroll {min(turns, most)}") as turn:
            at = self.let("element", plus(times(turn, size), self.id), "uint")
            with self.only_if([code("{0} < {1}", at, lines * width)] * is_ragged):
                column = self.let("column", code("{0} % {1}", at, width)) if width > 1 else "0"
                yield self.let("line", code("{0} / {1}", at, width)), column

    def enter(self, link: Link, line: Expression) -> Line:
        """Go to a line of the tile. On a GPU, those past the last row repeat it, so that all load alike."""
        (lines, width), tile, rows = link.extent, self.layout.tiling.rows, self.layout.chain.rows.each
        whole = self.index(line, tile * lines, "line")
        self.row_in_tile, part = self.unravel(whole, (tile + 1, lines))
        self.aliases[Index(Index.combine((self.row_in_tile, part), (lines, 1)).terms)] = whole
        own = self.integer(self.row_in_tile)
        row, is_real = code("{0} + {1}", self.first_row, own), []
        if self.is_ragged and not self.is_cpu:
            row = code("min((int){0}, {1} - 1)", row, self.end)
            is_real = [self.let("is_real", code("{0} < {1}", own, self.count), "bool")]
        places = self.member, self.index(row, rows, "row"), part
        return Line(Index.combine(places, (rows * lines * width, lines * width, width)), is_real)

    def index_of(self, link: Link, line: Line, column: Column) -> Index:
        """Padding repeats the last column."""
        width = link.extent.width
        at = code("min((int){0}, {1})", column.at, width - 1) if column.is_real else column.at
        return Index.combine((line.start, self.index(at, width, "real_column")), (1, 1))

    def compute(self, link: Link, line: Line, column: Column, own: Mapping[Node, Expression] = {}) -> None:
        """The link's values at one place. Those with a place of their `own` go there, not to their arrays."""
        arrays, index = self.layout.arrays, self.index_of(link, line, column)
        is_real = [*line.is_real, *column.is_real]
        self.is_real = all_of(is_real) if is_real else None
        sources = {x: source for x, source in link.values.items() if not isinstance(x.op, Check)}
        values = {x: self.value(source, index) for x, source in sources.items()}
        for node, value in values.items():
            self.hold(node, value)
            if node in own:
                self.assign(own[node], self._or_zero(self._unrounded.get(value, value)))
            elif node in arrays:
                self._keep(arrays[node], link, index, column, value)
        if stored := [x for x in link.values if x in self._in_buffers or x not in sources]:
            with self.only_if(is_real):
                self.compute_and_store(stored, index)
        self.is_real = None

    def declare_early(self, loads: Sequence[Node], length: int) -> dict[Node, Variable]:
        """Private arrays, for loads that start before they are needed."""
        arrays = {x.op: self.variable_for(cast(Outside, x.op).source.base, x) for x in loads}
        for array in arrays.values():
            array.label = f"early_{array.label or 'value'}"
            self.declare(array, is_constant=False, length=length)
        return {x: arrays[x.op] for x in loads}

    def load_early(self, arrays: Mapping[Node, Variable], at: Expression, index: Index) -> None:
        for array, node in {array: node for node, array in arrays.items()}.items():
            self.assign(code("{0}[{1}]", array, at), self.value(node, index))

    def hold_early(self, arrays: Mapping[Node, Variable], at: Expression) -> None:
        for node, array in arrays.items():
            self.hold(node, code("{0}[{1}]", array, at, type=array.type))

    def _keep(self, array: Array, link: Link, index: Index, column: Column, value: Expression) -> None:
        """Matrix units read their tiles' padding too, so it gets zeros."""
        stored = self.encoded(value, array.node.dtype) if array.node.dtype in NARROW_TYPES else value
        has_padding = array.is_swizzled and array.width == link.extent.width
        with self.only_if(() if has_padding else column.is_real):
            place = self._element(array.node, index, "in_tile", column.at if has_padding else None)
            self.assign(place, self._or_zero(stored) if array.is_swizzled else stored)

    def _or_zero(self, value: Expression) -> Expression:
        return code("{0} ? {1} : 0", self.is_real, value, type=None) if self.is_real else value

    def _element(self, node: Node, index: Index, macro: str, column: Expression | None = None) -> Expression:
        array, pointer = self.layout.arrays[node], self.pointers[node]
        lines, width = self.layout.chain.extents[node]
        if self.layout.is_in_registers:
            return pointer
        _, part, own = self.unravel(index, (2, lines, width))
        line = self.integer(Index.combine((self.row_in_tile, part), (lines, 1)))
        column = column or self.integer(own)
        if array.is_swizzled:
            return code(f"{macro}({{0}}, {array.lines}, {{1}}, {{2}})", pointer, line, column, type=None)
        at = plus(times(line, array.pitch), column)
        return code("{0}[{1}]", pointer, at, type=ELEMENT_TYPES[node.dtype].stored)


def plus(a: Expression, b: Expression) -> Expression:
    return b if a == "0" else code("{0} + {1}", a, b)


def times(a: Expression, factor: int) -> Expression:
    return a if a == "0" else code("{0} * {1}", a, factor)
