"""Loops for CPUs: a work-item owns a long run of elements, and the compiler vectorises its inner loop."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.index import Variable
from litenn.compiler.codegen.loops import Loops, RowLoops, ceil_div, count
from litenn.compiler.graph import C_TYPES, DType
from litenn.compiler.passes.fuse import Layout

_RUN = 4096  # elements that make a work-item worth starting
_STRIP = 256  # rows that advance together when a row's own elements lie apart


class _Run:
    """Splits `axes` among work-items. Each owns `length` steps of one axis, and all of the axes after it."""

    def __init__(
        self, loops: Loops, axes: Sequence[Variable], elements: int, last_axis_only: bool = False
    ) -> None:
        self._loops = loops
        split = max(len(axes) - 1, 0)
        while split > 0 and count(axes[split:]) < elements and not last_axis_only:
            split -= 1
        self._outer, self._axis, self.inner = axes[:split], axes[split] if axes else None, axes[split + 1 :]
        self.length = 1 << max((elements // count(self.inner)).bit_length() - 1, 0)
        self._pieces = ceil_div(self._axis.size, self.length) if self._axis else 1
        self.groups = count(self._outer) * self._pieces

    def declare(self) -> None:
        """Declare the outer axes, and the work-item's steps from `first` to `last`."""
        if self._axis is None:
            return
        body, extent = self._loops.body, self._loops.extent(self._axis)
        if body.writer.specialize and self._pieces == 1:
            self._loops.declare_coordinates("group", self._outer)
            body.line("const int first = 0;")
            body.line(f"const int last = {extent};")
            return
        piece = "group"
        if self._outer:
            pieces = body.writer.size(self._pieces, "pieces")
            piece = f"group % {pieces}"
            self._loops.declare_coordinates(f"group / {pieces}", self._outer)
        body.line(f"const int first = {piece} * {self.length};")
        body.line(f"const int last = first + min({self.length}, {extent} - first);")

    def headers(self) -> list[str]:
        if self._axis is None:
            return []
        name = self._axis.name
        return [f"for (int {name} = first; {name} < last; {name}++)", *_headers(self._loops, self.inner)]


def _headers(loops: Loops, axes: Sequence[Variable]) -> list[str]:
    return [f"for (int {axis.name} = 0; {axis.name} < {loops.extent(axis)}; {axis.name}++)" for axis in axes]


@contextmanager
def _nest(body: Body, headers: Sequence[str], pragma: str | None = None) -> Iterator[None]:
    with ExitStack() as stack:
        for depth, header in enumerate(headers, 1):
            if pragma and depth == len(headers):
                body.line(pragma)
            stack.enter_context(body.block(header))
        yield


class CpuElements(Loops):
    def __init__(self, body: Body, layout: Layout) -> None:
        super().__init__(body, layout)
        self._run = _Run(self, self.axes, _RUN)
        self.groups = self._run.groups
        self.ownership = f"One work-item owns a run of up to {_RUN} elements."

    @contextmanager
    def each_element(self) -> Iterator[None]:
        self._run.declare()
        with _nest(self.body, self._run.headers()):
            yield


class CpuRows(RowLoops):
    """For rows whose elements lie side by side: one row after another, with vectors along the row."""

    def __init__(self, body: Body, layout: Layout) -> None:
        super().__init__(body, layout)
        self._run = _Run(self, self.row_axes, max(_RUN // self.columns, 1))
        self.groups = self._run.groups
        self.ownership = "One work-item owns whole rows."

    @contextmanager
    def whole_kernel(self) -> Iterator[None]:
        self._run.declare()
        with _nest(self.body, self._run.headers()):
            yield

    @contextmanager
    def each_element(self) -> Iterator[None]:
        pragma = "#pragma clang loop vectorize(enable)  // lets the compiler keep a partial sum in each lane"
        with _nest(self.body, _headers(self, self.column_axes), pragma):
            yield


class CpuStrips(RowLoops):
    """For rows that lie across memory: a strip of them advances together, with vectors across the rows."""

    def __init__(self, body: Body, layout: Layout) -> None:
        super().__init__(body, layout)
        self._run = _Run(self, self.row_axes, _STRIP if self.rows > 8 * _STRIP else 64, last_axis_only=True)
        self.groups = self._run.groups
        self.ownership = f"One work-item owns a strip of up to {self._run.length} rows."

    @contextmanager
    def whole_kernel(self) -> Iterator[None]:
        self._run.declare()
        yield

    @contextmanager
    def each_row(self) -> Iterator[None]:
        with _nest(self.body, self._run.headers()):
            yield

    @contextmanager
    def each_element(self) -> Iterator[None]:
        with _nest(self.body, [*_headers(self, self.column_axes), *self._run.headers()]):
            yield

    def row_variable(self, dtype: DType, name: str, start: str | None = None) -> str:
        variable = f"{name}[{self.row_axes[-1].name} - first]"
        self.body.line(f"{C_TYPES[dtype]} {name}[{self._run.length}];")
        if start:
            self.body.line(f"{self._run.headers()[0]} {variable} = {start};")
        return variable
