"""How a fused kernel walks its elements: the part of its text that differs between CPUs and GPUs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from litenn.backend import macros
from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.index import Index, Variable
from litenn.compiler.graph import C_TYPES, DType, Reduce
from litenn.compiler.passes.fuse import Layout

Scope = AbstractContextManager[None]


class Loops(ABC):
    """Loops over `layout`. The code around them has defined `group`, the work-group's number."""

    def __init__(self, body: Body, layout: Layout) -> None:
        self.body = body
        self.axes = [Variable(f"i{axis}", size) for axis, (size, _) in enumerate(layout)]
        self.row_axes = [axis for axis, (_, is_reduced) in zip(self.axes, layout) if not is_reduced]
        self.column_axes = [axis for axis in self.axes if axis not in self.row_axes]
        self.rows, self.columns = count(self.row_axes), count(self.column_axes)
        self.element_index = Index.row_major(self.axes)
        self.row_index = Index.row_major(self.row_axes)
        self.groups = 1
        self.ownership = ""  # what one work-item does, for the kernel's opening comment
        self.shared_types: set[str] = set()  # of the local arrays that the code uses
        self._extents: dict[Variable, str] = {}

    @abstractmethod
    def each_element(self) -> Scope:
        """A scope that runs for each element that the work-item owns, with all axes defined."""

    def extent(self, axis: Variable) -> str:
        if axis not in self._extents:
            self._extents[axis] = self.body.writer.size(axis.size, f"size{axis.name[1:]}")
        return self._extents[axis]

    def declare_coordinates(self, flat: str, axes: Sequence[Variable]) -> None:
        for axis, coordinate in zip(axes, macros.unravel(flat, [self.extent(axis) for axis in axes])):
            self.body.line(f"const int {axis.name} = {coordinate};")


class RowLoops(Loops):
    """Loops for reductions, which alternate between passes over a row and steps done once a row."""

    @abstractmethod
    def whole_kernel(self) -> Scope:
        """The scope around all passes and steps."""

    def each_row(self) -> Scope:
        """A scope that runs once for each row, with the row's axes defined."""
        return nullcontext()

    def row_owner(self) -> Scope:
        """Inside `each_row`, a scope that only one work-item of those that share the row enters."""
        return nullcontext()

    def row_variable(self, dtype: DType, name: str, start: str | None = None) -> str:
        """Declare a variable that has one value a row, and return how to write it."""
        self.body.line(f"{C_TYPES[dtype]} {name}{f' = {start}' if start else ''};")
        return name

    def combine_lanes(self, variable: str, dtype: DType, reduce: Reduce) -> None:
        """Join the partial results of the work-items that share a row."""


def count(axes: Sequence[Variable]) -> int:
    return math.prod(axis.size for axis in axes)


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def powers_of_two(limit: int) -> Iterator[int]:
    return (1 << exponent for exponent in range(limit.bit_length()))
