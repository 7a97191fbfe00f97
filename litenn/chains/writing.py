"""Writes a chain's kernel: its links in their order, inside a loop over tiles and, for a scan, over steps."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from litenn.chains.arrays import Array
from litenn.chains.column_sums import ColumnSums
from litenn.chains.layout import Layout
from litenn.chains.links import LONGEST_UNROLLED, AddUp, AlongRow, Link, LoadWeight, Multiply
from litenn.chains.products import Product, load_weight
from litenn.chains.tile import IN_VECTORS, TILE_MACROS, Column, Tile
from litenn.compiler.codegen import Draft, Expression, Index, KernelWriter, Storage, Variable, code, naming
from litenn.compiler.codegen.statements import Declare
from litenn.graph import Node, Span, example

_STEPS_AHEAD = 16
_FRESH_ID = """\
// The local id, as no `count` is below 0. A compiler cannot know that, and so works out the links' addresses
// where they are needed. Else it would do so before the loop, and run out of registers.
#define fresh_id(count, link) ((uint)get_local_id(0) + ((count) < -(link)))"""


class Grid(NamedTuple):
    groups: int  # for each member
    share: int  # the rows of each


class Steps(NamedTuple):
    time: Node  # of a launch's first step
    times: Span
    most: int  # in one launch


def write_chain(
    writer: KernelWriter,
    layout: Layout,
    grid: Grid,
    steps: Steps | None,
    weights: Mapping[Node, Node],
    outer: Mapping[Node, Node],
) -> Draft:
    """`outer` has the plan's nodes for the chain's inputs and results."""
    in_memory, homes = writer.storage
    in_buffers = {own: homes.get(x, x) for own, x in outer.items() if x in in_memory or x in writer.results}
    writer.storage = Storage({*in_buffers, *layout.arrays}, in_buffers)
    writer.roles = naming.Roles(is_one_op=False)
    writer.held_floats = 0 if layout.traits.is_cpu else sum(layout.held.values()) + bool(layout.blocks)
    tile = Tile(writer, layout, in_buffers)
    for own in (x for x in outer if x not in in_buffers):
        tile.hold(own, writer.number(outer[own], own))
    writer.define(_FRESH_ID)
    if layout.tiling.units:
        layout.tiling.units.prepare(writer)
        writer.define(*TILE_MACROS)
    _Writer(tile, steps, weights).write(grid)
    writer.title = naming.wrapped(_title(layout, steps))
    groups = grid.groups * layout.chain.rows.members
    return writer.finish("", tile.finished(), groups, layout.tiling.group_size)


def _title(layout: Layout, steps: Steps | None) -> str:
    rows, what = example(layout.chain.rows.total), "the steps of a scan" if steps else "a chain of ops"
    if layout.is_in_registers:
        return f"Each work-item takes one of {rows} elements through {what}."
    owner, tile = "work-item" if layout.traits.is_cpu else "work-group", layout.tiling.rows
    return (
        f"One {owner} takes a tile of {tile} of the {rows} rows through {what}, and then its next tile. "
        "The values between the ops take turns in one array on chip."
    )


class _Writer:
    def __init__(self, tile: Tile, steps: Steps | None, weights: Mapping[Node, Node]) -> None:
        self._tile, self._layout, self._steps, self._weights = tile, tile.layout, steps, weights
        self._has_barriers = not (tile.is_cpu or tile.layout.is_in_registers)
        self._on_chip = Variable("on_chip", is_fixed=True)
        self._spilled = Variable("spilled", "__global uint4*")
        self._held: dict[Node, Variable] = {}
        self._read: list[Array] = []  # since the last barrier
        self._written: list[Array] = []

    def write(self, grid: Grid) -> None:
        tile, layout, rows = self._tile, self._layout, self._layout.tiling.rows
        self._declare_ownership(grid)
        self._declare_memory()
        held = (x for x in layout.links if x.first in layout.held)
        totals = {x.first: Product(tile, x) if x.terms else ColumnSums(tile, x.first) for x in held}
        self._held = {x: total.declare_sums(tile.writer.roles.of_output(x)) for x, total in totals.items()}
        self._write_links(layout.once)
        with tile.loop(tile.first_row, tile.start, tile.end, rows, self._has_barriers):
            if tile.is_ragged:
                left = code("min({0}, {1} - {2})", rows, tile.end, tile.first_row)
                tile.count = tile.let("rows_in_tile", left)
            self._write_links(layout.chain.before)
            with self._each_step(self._steps) if self._steps else nullcontext():
                self._write_links(layout.links, self._counter())
            self._write_links(layout.chain.after)
        tile.note("\n// A later kernel adds up the parts of all groups, in a fixed order." * bool(totals))
        for node, total in totals.items():
            with self._block():
                total.store_held(self._held[node])

    def _declare_ownership(self, grid: Grid) -> None:
        tile, argument, rows = self._tile, self._tile.writer.argument, self._layout.chain.rows
        tile.group = own = tile.let("group", code("get_group_id(0)", type=None))
        if not tile.is_cpu:
            tile.id = tile.let("id", code("get_local_id(0)", type=None), "uint")
        if rows.members > 1:
            each = argument(grid.groups, "groups_a_member")
            tile.member = tile.index(code("{0} / {1}", own, each), rows.members, "member")
            own = code("{0} % {1}", own, each)
        share, count = argument(grid.share, "rows_a_group"), argument(rows.each, "rows")
        tile.start = tile.let("start", code("{0} * {1}", own, share))
        tile.end = tile.let("end", code("min({0} + {1}, {2})", tile.start, share, count))

    def _declare_memory(self) -> None:
        tile, layout = self._tile, self._layout
        if size := layout.bytes(is_spilled=False) // 16:
            space, alignment = ("", 64) if tile.is_cpu else ("__local ", 1024 if layout.tiling.units else 16)
            tile.note(f"{space}uint4 on_chip[{size}] __attribute__((aligned({alignment})));")
        if size := layout.bytes(is_spilled=True) // 16:
            room = tile.writer.output(tile.writer.results[-1], "spill_room")
            start = code("(__global uint4*){0} + {1} * {2}", room, tile.group, size, type=None)
            tile.declare(self._spilled, start, is_constant=False)

    @contextmanager
    def _each_step(self, steps: Steps) -> Iterator[None]:
        tile, layout, done = self._tile, self._layout, Variable("done")
        first, stop = tile.value(steps.time, Index()), tile.writer.argument(steps.times.stop, "stop")
        left = code("{0} - {1}", *(stop, first)[:: steps.times.step])
        count = tile.let("steps", code("min({0}, {1})", left, tile.writer.argument(steps.most, "most_steps")))

        def go_to(step: Expression) -> None:
            now = code("{0} + {1}" if steps.times.step > 0 else "{0} - {1}", first, step)
            tile.hold(steps.time, tile.let("now", now))

        loads = [x for link in layout.links for x in link.early if layout.is_in_registers]
        sources = len({x.op for x in loads})
        ahead = sources and min(_STEPS_AHEAD, layout.traits.family.spare_registers // sources)
        if ahead < 2:
            with tile.loop(done, "0", count, 1, self._has_barriers):
                go_to(done)
                yield
            return
        with tile.loop(done, "0", count, ahead):
            tile.note("// No load needs a carry, so those of several steps are on their way together.")
            early = tile.declare_early(loads, ahead)
            with tile.each("ahead", ahead, "#pragma unroll") as i:
                go_to(code("min({0} + {1}, {2} - 1)", done, i, count))
                tile.load_early(early, i, tile.enter(layout.links[0], tile.id).start)
            with (
                tile.each("ahead", ahead, "#pragma unroll") as i,
                tile.branch(code("{0} + {1} < {2}", done, i, count)),
            ):
                go_to(code("{0} + {1}", done, i))
                tile.hold_early(early, i)
                yield

    def _counter(self) -> Expression | None:
        """Of the innermost loop, if fresh ids follow from it. A scan has registers to spare, as a rule."""
        if not self._has_barriers or (self._steps and not self._layout.saves_registers):
            return None
        return self._tile.value(self._steps.time, Index()) if self._steps else self._tile.first_row

    def _fresh_id(self, counter: Expression, link: int) -> Variable:
        return self._tile.declare(Variable("own_id", "uint"), code("fresh_id({0}, {1})", counter, link))

    def _write_links(self, links: Sequence[Link], counter: Expression | None = None) -> None:
        """With a loop's `counter`, they get a fresh id. Where registers are few, each gets its own."""
        tile, arrays, own_id = self._tile, self._layout.arrays, self._tile.id
        if counter and not self._layout.saves_registers:
            tile.id, counter = self._fresh_id(counter, 0), None
        for number, link in enumerate(links):
            read, written = ([arrays[x] for x in each if x in arrays] for each in (link.reads, link.values))
            touched = self._read + self._written
            if any(x in self._written for x in read) or any(x.overlaps(y) for x in written for y in touched):
                self._barrier()
            self._read, self._written = self._read + read, self._written + written
            tile.note(f"\n// {link.caption}")
            for array in (x for x in written if x.node not in tile.pointers):
                tile.declare_array(array, self._spilled if array.is_spilled else self._on_chip)
            tile.members = link.values
            with self._block():
                tile.id = self._fresh_id(counter, number) if counter else tile.id
                self._write_link(link)
            tile.release(link.values)
        tile.id = own_id
        self._barrier()

    @contextmanager
    def _block(self) -> Iterator[None]:
        """Braces, unless what they would hold has its own."""
        with self._tile.branch():
            yield
        if not any(isinstance(x, Declare) for x in self._tile.statements[-1].body):
            self._tile.statements[-1:] = self._tile.statements[-1].body

    def _barrier(self) -> None:
        tile, touched, units = self._tile, [*self._read, *self._written], self._layout.tiling.units
        if touched and self._has_barriers:
            if units and units.copies_async and any(isinstance(x.node.op, LoadWeight) for x in self._written):
                tile.note("commit_copies();\nwait_for_copies(0);")
            if units and units.instruction.is_async and any(x.is_swizzled for x in self._written):
                tile.note("publish_tiles();")
            also_global = " | CLK_GLOBAL_MEM_FENCE" * any(x.is_spilled for x in touched)
            tile.note(f"barrier(CLK_LOCAL_MEM_FENCE{also_global});")
        self._read, self._written = [], []

    def _write_link(self, link: Link) -> None:
        tile, node, layout = self._tile, link.first, self._layout
        if isinstance(node.op, LoadWeight):
            load_weight(tile, layout.arrays[node], self._weights[layout.chain.weight_tiles[node]])
        elif isinstance(node.op, Multiply):
            Product(tile, link).write_with_weight(self._weights[node], bool(self._steps) and not tile.is_cpu)
        elif isinstance(node.op, AddUp) and link.terms:
            Product(tile, link).add_tile(self._held.get(node))
        elif isinstance(node.op, AddUp):
            ColumnSums(tile, node).add_tile(self._held[node])
        else:
            self._write_elements(link)

    def _write_elements(self, link: Link) -> None:
        tile, (lines, width), op = self._tile, link.extent, link.first.op
        if not tile.is_cpu:
            padded = self._layout.padded_width(link)
            with tile.each_place(self._layout.tiling.rows * lines, padded, link.loaded > 0) as (line, column):
                tile.compute(link, tile.enter(link, line), Column.within(column, width, padded))
            return
        pragma = "" if isinstance(op, AlongRow) and op.terms > LONGEST_UNROLLED else IN_VECTORS
        with tile.each("line", tile.real_lines(lines), pragma * (width == 1)) as line:
            own_line = tile.enter(link, line)
            with tile.each("column", width, pragma) as column:
                tile.compute(link, own_line, Column(column))
