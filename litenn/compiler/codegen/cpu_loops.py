"""Loops for CPUs: a work-item owns a long run of elements, and the compiler vectorises its inner loop."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from litenn.backend.traits import Traits
from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.expressions import Expression, Variable, code
from litenn.compiler.codegen.index import Axis
from litenn.compiler.codegen.loops import Block, Loops, RowLoops, count
from litenn.compiler.target import CPU_STRIP
from litenn.graph import Layout, Node, ceil_div, example, roughly, surely_divides

_RUN = 4096  # elements that make a work-item worth starting
_BLOCK = 512  # elements that are worth the divisions which find them
_UNROLLED, _SHORT_LOOP, _LONG_LOOP = 4, 16, 1024
_CACHE_LINE = 16  # floats
_SHORT_ROW = 64  # elements. A loop across such rows is vectorised only if their length is a literal
VECTORIZE = "#pragma clang loop vectorize(enable) interleave_count(2)  // a partial sum in each lane"
_VECTORIZE_LOADS = "#pragma clang loop vectorize(enable)  // though some elements lie apart"


class _CpuLoops(Loops):
    """A work-item owns a *run* of the rows: `length` steps of one axis, and all of the axes after it."""

    def may_vary(self, axes: Sequence[Axis]) -> bool:
        """Only a short inner loop is faster for a literal length. Without, more layers share a build."""
        return super().may_vary(axes) or any(
            axis.size >= _LONG_LOOP or example(count(self.axes[self.axes.index(axis) + 1 :])) >= _SHORT_LOOP
            for axis in axes
        )

    def _divide_into_runs(self, rows: int, split: int | None = None) -> None:
        axes, inner = self.row_axes, self.columns * self.pack.size
        if split is None:
            split = max(len(axes) - 1, 0)
            while split > 0 and roughly(count(axes[split:]) * inner) < _BLOCK:
                split -= 1
        self._outer, self._own = axes[:split], axes[split:]
        self._length = 1 << max((rows // roughly(count(self._own[1:]))).bit_length() - 1, 0)
        self._runs = ceil_div(count(self._own[:1]), self._length)
        self._bounds: dict[Axis, tuple[Expression, Expression]] = {}
        self.groups = count(self._outer) * self._runs

    def _declare_run(self) -> None:
        """Declare the outer axes, and the work-item's steps from `first` to `last`."""
        body, run = self.body, self.group
        if not self._own or (not self.may_vary(self._own[:1]) and self._runs == 1):
            self.declare_coordinates(self.group, self._outer)
            return
        axis, extent = self._own[0], self.extent(self._own[0])
        length = self.size_of(self._own[1:], self._length, "run_length") if self._length > 1 else "1"
        if self._outer:
            runs = body.let("runs", code("({0} - 1) / {1} + 1", extent, length)) if length != "1" else extent
            self.declare_coordinates(code("{0} / {1}", self.group, runs), self._outer)
            run = code("{0} % {1}", self.group, runs)
        if self._length == 1:
            body.declare(self._own.pop(0).variable, run)
            return
        first = body.let("first", code("{0} * {1}", run, length))
        is_exact = axis == self.axes[-1] and not self.may_vary([axis]) and axis.size % self._length == 0
        size = length if is_exact else code("min({0}, {1} - {2})", length, extent, first)
        self._bounds[axis] = first, body.let("last", code("{0} + {1}", first, size))

    @contextmanager
    def _nest(self, axes: Sequence[Axis], pragma: str = "") -> Iterator[None]:
        with ExitStack() as stack:
            for axis in axes:
                if pragma and axis == axes[-1]:
                    self.body.note(pragma)
                bounds = self._bounds.get(axis) or ("0", self.extent(axis))
                stack.enter_context(self.body.loop(axis.variable, *bounds))
            yield

    def whole_kernel(self) -> Block:
        self._declare_run()
        return self._nest(self._own)


class CpuElements(_CpuLoops):
    """The inner loop goes along the last axis, or else along the `crossed` one."""

    def __init__(self, body: Body, layout: Layout, group: Expression, pack: int, crossed: int | None) -> None:
        super().__init__(body, layout, group, pack)
        self._crossed, most = crossed, _RUN
        if crossed is not None:
            body.writer.small_stride = _SHORT_ROW
            most = max(_RUN, _SHORT_ROW * roughly(count(self.axes[crossed + 1 :])) * pack)
        self._divide_into_runs(most // pack, crossed)
        self.ownership = f"One work-item owns a run of up to {most} elements."

    def each_pack(self) -> Block:
        if self._crossed is None:
            return self.whole_kernel()
        self._declare_run()
        return self._nest([*self._own[1:], *self._own[:1]], _VECTORIZE_LOADS * (self.pack.size == 1))

    def crossed_axis(self) -> int | None:
        """In a transpose, the axis along which the loads lie side by side. Stores suffer less from gaps."""
        loads = [{axis: abs(stride) for axis, stride in index.terms} for index in self.body.loads]
        steps = [each.get(self.axes[-1], 0) for each in loads]
        across = [each for each, step in zip(loads, steps) if step >= _CACHE_LINE]
        found = (at for at, axis in enumerate(self.axes) if any(each.get(axis) == 1 for each in across))
        return None if 1 in steps or self.pack.size > 1 else next(found, None)


class CpuRows(_CpuLoops, RowLoops):
    """For rows whose elements lie side by side: one row after another, with vectors along the row."""

    def __init__(self, body: Body, layout: Layout, group: Expression) -> None:
        super().__init__(body, layout, group)
        self._divide_into_runs(max(_RUN // roughly(self.columns), 1))
        self.ownership = "One work-item owns whole rows."
        self._has_lanes = layout[-1][0] >= 2 * body.writer.traits.vector_width
        if self._has_lanes:  # a compiler that knew the length might add in another order
            self._extents[self.axes[-1]] = body.writer.argument(layout[-1][0], "row_length")

    def each_element(self) -> Block:
        return self._nest(self.column_axes, VECTORIZE if self._has_lanes else "")


class CpuStrips(_CpuLoops, RowLoops):
    """A strip of rows advances together, with vectors across the rows."""

    def __init__(self, body: Body, layout: Layout, group: Expression) -> None:
        super().__init__(body, layout, group)
        fills_cores = roughly(self.rows) >= 2 * body.writer.traits.compute_units * CPU_STRIP
        self._divide_into_runs(CPU_STRIP if fills_cores else CPU_STRIP // 4, len(self.row_axes) - 1)
        self._pragma = _VECTORIZE_LOADS if layout[-1][1] else ""
        if layout[-1][1]:
            body.writer.small_stride = _SHORT_ROW
        self.ownership = f"One work-item owns a strip of up to {self._length} rows."

    def whole_kernel(self) -> Block:
        self._declare_run()
        return self._nest([])

    def each_row(self) -> Block:
        return self._nest(self._own)

    def each_element(self) -> Block:
        return self._nest([*self.column_axes, *self._own], self._pragma)

    def row_total(self, variable: Variable, start: str) -> Expression:
        totals = self.body.declare(variable, is_constant=False, length=self._length)
        total = code("{0}[{1}]", totals, self._place, type=totals.type)
        with self.each_row():
            self.body.assign(total, start)
        return total

    def row_values(self, nodes: Sequence[Node]) -> None:
        self.values_in_arrays(nodes, self._length, self._place)

    @property
    def _place(self) -> Expression:
        (axis,) = self._own
        return code("{0} - {1}", axis.variable, self._bounds[axis][0]) if self._bounds else axis.variable


def transposing_pack(row_length: int) -> int:
    """Long rows are stored a few elements at a time: each comes from a line that takes a way of the cache."""
    return 8 if roughly(row_length) > _SHORT_ROW and surely_divides(8, row_length) else 1


def suits_strips(layout: Layout, traits: Traits) -> bool:
    """For rows that lie across memory, or that are too short for vectors and too long to unroll."""
    (inner, is_reduced), columns = layout[-1], math.prod(size for size, is_reduced in layout if is_reduced)
    if is_reduced:
        is_short = len(layout) == 2 and _UNROLLED < inner < 2 * traits.vector_width
        return is_short and roughly(layout[0][0]) >= _LONG_LOOP
    return inner >= traits.vector_width or columns > _SHORT_LOOP  # or a strip would be too little work
