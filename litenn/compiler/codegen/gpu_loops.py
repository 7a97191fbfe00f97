"""Loops for GPUs, where neighbouring work-items should touch neighbouring elements."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext

from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.expressions import Code, Expression, Variable, code
from litenn.compiler.codegen.index import Axis, Index
from litenn.compiler.codegen.lanes import combining_function
from litenn.compiler.codegen.loops import Block, Loops, RowLoops
from litenn.compiler.target import ELEMENTS_IN_FLIGHT
from litenn.graph import (
    Layout,
    Looping,
    Node,
    Reduce,
    Reducer,
    ceil_div,
    is_free,
    powers_of_two,
    roughly,
    size_class,
    surely_divides,
)

_RAGGED_REPEATS = 16  # held of a ragged row across the batch: more build for seconds, and gain nothing


class GpuElements(Loops):
    def __init__(self, body: Body, layout: Layout, group: Expression, pack: int) -> None:
        super().__init__(body, layout, group, pack)
        traits = body.writer.traits
        fills_device = roughly(self.rows) >= traits.resident_items * ELEMENTS_IN_FLIGHT
        has_loop = any(isinstance(node.op, Looping) for node in body.members)
        self._repeats = ceil_div(ELEMENTS_IN_FLIGHT, pack) if fills_device and not has_loop else 1
        self.groups = ceil_div(self.rows, traits.group_size * self._repeats)
        owned = self._repeats * pack
        self.ownership = f"One work-item owns {f'{owned} elements' if owned > 1 else 'one element'}."

    @contextmanager
    def each_pack(self) -> Iterator[None]:
        body, width, flat = self.body, self.body.writer.traits.group_size, _flat(self.axes, "i")
        body.aliases[self.element_index] = Index.row_major([Axis(flat, self.rows), self.pack])
        place = code("{0} * {1} + (int)get_local_id(0)", self.group, width * self._repeats)
        with ExitStack() as blocks:
            if self._repeats > 1:
                body.note("#pragma unroll")
                blocks.enter_context(body.loop(repeat := Variable("repeat"), "0", str(self._repeats)))
                place = code("{0} + {1} * {2}", place, repeat, width)
            body.declare(flat, place)
            # Without a check, all of a work-item's loads can be on their way together.
            is_exact = self._repeats > 1 and surely_divides(width * self._repeats, self.rows)
            if not (body.writer.specialize and is_exact):
                blocks.enter_context(
                    body.branch(code("{0} < {1}", flat, body.writer.argument(self.rows, "count")))
                )
            self.declare_coordinates(flat, self.axes)
            yield


class GpuRows(RowLoops):
    """The lanes of a row take its elements in turn, then combine their results."""

    def __init__(
        self, body: Body, layout: Layout, group: Expression, pack: int, lanes: int, passes: int
    ) -> None:
        super().__init__(body, layout, group, pack)
        self._owns_pack_of_rows = pack > 1 and not layout[-1][1]
        self._lanes, self._repeats = lanes, ceil_div(self.columns, lanes)
        if self.may_vary(self.column_axes) or self.columns % lanes:
            self._repeats = size_class(self._repeats)  # rows of about the same length get the same text
        most_held = max(powers_of_two(body.writer.traits.family.spare_registers), default=1)
        self._is_ragged = is_free(self.columns) or self.columns != self._repeats * lanes
        if self._is_ragged and self.may_vary(self.column_axes):
            most_held = min(most_held, _RAGGED_REPEATS)
        self._holds_row = body.writer.specialize and passes > 1 and self._repeats * pack <= most_held
        self._rows_per_group = body.writer.traits.group_size // lanes
        self._spacing = 1 if layout[-1][1] else self._rows_per_group  # between the local ids of a row's lanes
        self.groups = ceil_div(self.rows, self._rows_per_group)
        # A few work-groups that finish partial sums do nothing but wait for their loads.
        terms = [node.inputs[0].base for node in body.members if isinstance(node.op, Reduce)]
        self._is_sparse = (
            all(isinstance(x.op, Reduce) for x in terms) and body.writer.specialize and not layout[-1][1]
        )
        self.ownership = f"{lanes} work-items share a row." if lanes > 1 else "One work-item owns a row."
        if pack > 1:
            self.ownership += (
                f" It takes {pack} {'rows' if self._owns_pack_of_rows else 'elements'} at a time."
            )

    def whole_kernel(self) -> Block:
        body, per_group = self.body, self._rows_per_group
        own, divisor = code("(int)get_local_id(0)"), self._lanes if self._spacing == 1 else per_group
        low, high = code("{0} % {1}", own, divisor), code("{0} / {1}", own, divisor)
        lane, slot = (low, high) if self._spacing == 1 else (high, low)
        self._lane = body.let("lane", lane if per_group > 1 else own) if self._lanes > 1 else "0"
        row = self.group
        if per_group > 1:
            row = code("{0} * {1} + {2}", row, per_group, slot if self._lanes > 1 else own)
        if self.row_axes and per_group > 1:
            body.note("// All work-items must reach each barrier, so any past the last row repeat it.")
            row = code("min({0}, {1})", row, self.size_of(self.row_axes, self.rows - 1, "last_row"))
        self._column_count = self.size_of(self.column_axes, self.columns, "columns")
        self.declare_coordinates(body.declare(_flat(self.row_axes, "row"), row), self.row_axes)
        return nullcontext()

    @contextmanager
    def each_element(self) -> Iterator[None]:
        body, column, first = self.body, _flat(self.column_axes, "column"), Variable("first")
        with ExitStack() as blocks:
            if self._holds_row:
                body.note("#pragma unroll  // fully, so that the row stays in registers from pass to pass")
            else:
                body.note(f"#pragma unroll {ELEMENTS_IN_FLIGHT * (4 if self._is_sparse else 1)}")
            if self._holds_row:
                counter = first if self._lanes > 1 else column
                blocks.enter_context(body.loop(counter, "0", str(self._repeats * self._lanes), self._lanes))
                if self._lanes > 1:
                    body.declare(column, code("{0} + {1}", first, self._lane))
                if self._is_ragged:
                    blocks.enter_context(body.branch(code("{0} < {1}", column, self._column_count)))
            else:
                blocks.enter_context(body.loop(column, self._lane, self._column_count, self._lanes))
            self.declare_coordinates(column, self.column_axes)
            with body.each_in(self.pack):
                yield

    def each_row(self) -> Block:
        return self.body.each_in(self.pack) if self._owns_pack_of_rows else nullcontext()

    def row_total(self, variable: Variable, start: str) -> Expression:
        if not self._owns_pack_of_rows:
            return super().row_total(variable, start)
        totals = Variable(variable.label, f"{variable.type}{self.pack.size}")
        self.body.declare(totals, start, is_constant=False)
        return code(f"(({variable.type}*)&{{0}})[{{1}}]", totals, self.pack.variable, type=variable.type)

    def row_values(self, nodes: Sequence[Node]) -> None:
        if self._owns_pack_of_rows:
            self.values_in_arrays(nodes, self.pack.size, self.pack.variable)
        else:
            super().row_values(nodes)

    def row_owner(self) -> Block:
        return self.body.branch(code("{0} == 0", self._lane)) if self._lanes > 1 else nullcontext()

    def combine_lanes(self, total: Expression, c_type: str, reducer: Reducer) -> None:
        if self._lanes > 1:
            width = 1
            if isinstance(total, Code):  # the totals of a whole pack are combined together
                total, width = total.operands[0], self.pack.size
            function = combining_function(self.body.writer.traits, reducer, c_type, width)
            c_type += str(width) * (width > 1)
            call = f"{function}({{0}}, local_{c_type}s, {{1}}, {{2}}, {{3}})"
            self.local_types.add(c_type)
            self.body.assign(total, code(call, total, self._lane, self._lanes, self._spacing, type=c_type))


def _flat(axes: Sequence[Axis], label: str) -> Variable:
    """The variable that counts through all of `axes`."""
    return axes[0].variable if len(axes) == 1 else Variable(label)
