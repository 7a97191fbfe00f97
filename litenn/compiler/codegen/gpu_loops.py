"""Loops for GPUs, where neighbouring work-items should touch neighbouring elements."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from litenn.compiler.codegen import helpers, templates
from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.index import Index, Variable
from litenn.compiler.codegen.loops import Loops, RowLoops, Scope, ceil_div, powers_of_two
from litenn.compiler.graph import C_TYPES, DType, Reduce
from litenn.compiler.passes.fuse import Layout, row_count

_ELEMENTS_IN_FLIGHT = 4  # for each work-item; with fewer, memory waits for requests
_NEIGHBOURS = 32  # rows that are read together when a row's own elements lie apart


class GpuElements(Loops):
    def __init__(self, body: Body, layout: Layout) -> None:
        super().__init__(body, layout)
        traits = body.writer.traits
        fills_device = self.rows >= 2048 * traits.compute_units * _ELEMENTS_IN_FLIGHT
        self._repeats = _ELEMENTS_IN_FLIGHT if fills_device else 1
        self.groups = ceil_div(self.rows, traits.group_size * self._repeats)
        self.ownership = (
            f"One work-item owns {self._repeats if fills_device else 'one'} element{'s' * fills_device}."
        )
        body.aliases[self.element_index] = Index.of([(Variable("i", self.rows), 1)])

    @contextmanager
    def each_element(self) -> Iterator[None]:
        body, width = self.body, self.body.writer.traits.group_size
        first = f"group * {width * self._repeats} + (uint)get_local_id(0)"
        if self._repeats > 1:
            body.line("#pragma unroll")
        with (
            body.block(f"for (int turn = 0; turn < {self._repeats}; turn++)")
            if self._repeats > 1
            else nullcontext()
        ):
            body.line(f"const uint i = {first}{f' + turn * {width}' if self._repeats > 1 else ''};")
            is_exact = body.writer.specialize and self.rows % (width * self._repeats) == 0
            with (
                nullcontext() if is_exact else body.block(f"if (i < {body.writer.size(self.rows, 'count')})")
            ):
                self.declare_coordinates("i", self.axes)
                yield


def lanes_for(layout: Layout, group_size: int) -> int:
    """How many work-items share one row."""
    columns = row_count(tuple((size, not is_reduced) for size, is_reduced in layout))
    most = group_size
    if not layout[-1][1]:
        neighbours = next((each for each in powers_of_two(_NEIGHBOURS) if each >= layout[-1][0]), _NEIGHBOURS)
        most = max(group_size // neighbours, 1)
    return max(
        lanes for lanes in powers_of_two(most) if lanes == 1 or lanes * _ELEMENTS_IN_FLIGHT <= columns + 3
    )


class GpuRows(RowLoops):
    """The lanes of a row take its elements in turn, then combine their results in local memory."""

    def __init__(self, body: Body, layout: Layout, lanes: int, passes: int) -> None:
        super().__init__(body, layout)
        self._lanes, self._turns = lanes, ceil_div(self.columns, lanes)
        spare_registers = 128 if body.writer.traits.compute_capability else 32  # NVIDIA has the most
        self._holds_row = body.writer.specialize and passes > 1 and self._turns <= spare_registers
        self._rows_per_group = body.writer.traits.group_size // lanes
        self._lanes_are_neighbours = layout[-1][1]
        self.groups = ceil_div(self.rows, self._rows_per_group)
        self.ownership = f"{lanes} work-items share a row." if lanes > 1 else "One work-item owns a row."

    @contextmanager
    def whole_kernel(self) -> Iterator[None]:
        line, writer = self.body.line, self.body.writer
        lane, slot = (f"% {self._lanes}", f"/ {self._lanes}")
        if not self._lanes_are_neighbours:
            lane, slot = (f"/ {self._rows_per_group}", f"% {self._rows_per_group}")
        rows = writer.size(self.rows, "rows")
        line(f"const uint lane = get_local_id(0) {lane};")
        line("// Every work-item must reach every barrier, so those past the last row repeat its work.")
        line(
            f"const uint row = min(group * {self._rows_per_group} + (int)get_local_id(0) {slot}, {rows} - 1);"
        )
        self._column_count = writer.size(self.columns, "columns")
        self.declare_coordinates("row", self.row_axes)
        yield

    @contextmanager
    def each_element(self) -> Iterator[None]:
        with self._each_column_unrolled() if self._holds_row else self._each_column():
            self.declare_coordinates("column", self.column_axes)
            yield

    def _each_column(self) -> Scope:
        self.body.line(f"#pragma unroll {_ELEMENTS_IN_FLIGHT}")
        return self.body.block(
            f"for (uint column = lane; column < {self._column_count}; column += {self._lanes})"
        )

    @contextmanager
    def _each_column_unrolled(self) -> Iterator[None]:
        body = self.body
        body.line("#pragma unroll  // fully, so that the row stays in registers from pass to pass")
        with body.block(f"for (uint turn = 0; turn < {self._turns}; turn++)"):
            body.line(f"const uint column = turn * {self._lanes} + lane;")
            with body.block(f"if (column < {self.columns})") if self.columns % self._lanes else nullcontext():
                yield

    def row_owner(self) -> Scope:
        return self.body.block("if (lane == 0)") if self._lanes > 1 else nullcontext()

    def combine_lanes(self, variable: str, dtype: DType, reduce: Reduce) -> None:
        if self._lanes > 1:
            c_type = C_TYPES[dtype]
            function = helpers.define(
                templates.render("compiler/codegen/combine_lanes.cl", reduce=reduce, type=c_type)
            )
            spacing = 1 if self._lanes_are_neighbours else self._rows_per_group
            self.shared_types.add(c_type)
            self.body.line(
                f"{variable} = {function}({variable}, shared_{c_type}s, lane, {self._lanes}, {spacing});"
            )
