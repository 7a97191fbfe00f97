"""How a fused kernel walks its elements: the part of its body that differs between CPUs and GPUs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.expressions import Expression, Variable, code
from litenn.compiler.codegen.index import Axis, Index
from litenn.graph import Layout, Node, Reducer, is_free

Block = AbstractContextManager[None]


class Loops:
    """Loops over `layout`, for the work-group whose number is `group`. Its last axis counts packs."""

    def __init__(self, body: Body, layout: Layout, group: Expression, pack: int = 1) -> None:
        self.body, self.group, self.pack = body, group, Axis(Variable("k"), pack)
        kinds = [is_reduced for _, is_reduced in layout]
        names = {False: "row" if any(kinds) else "i", True: "column"}
        numbers = [str(kinds[:at].count(kind)) * (kinds.count(kind) > 1) for at, kind in enumerate(kinds)]
        labels = body.axis_names or [names[kind] + number for kind, number in zip(kinds, numbers)]
        self.axes = [Axis(Variable(label), size) for label, (size, _) in zip(labels, layout)]
        self.row_axes = [axis for axis, is_reduced in zip(self.axes, kinds) if not is_reduced]
        self.column_axes = [axis for axis in self.axes if axis not in self.row_axes]
        self.rows, self.columns = count(self.row_axes), count(self.column_axes)
        self.element_index = Index.row_major([*self.axes, self.pack])
        self.row_index = Index.row_major([*self.row_axes, *[self.pack] * (not kinds[-1])])
        self.groups = 1
        self.ownership = ""  # what one work-item does, for the kernel's opening comment
        self.local_types: set[str] = set()  # of the local arrays that the code uses
        self._extents: dict[Axis, Variable | str] = {}

    def extent(self, axis: Axis) -> Variable | str:
        if axis not in self._extents:
            self._extents[axis] = self.size_of([axis], axis.size, f"{axis.variable.label}_count")
        return self._extents[axis]

    def may_vary(self, axes: Sequence[Axis]) -> bool:
        """Whether their sizes are arguments from the start. The batch is the outermost axis, as a rule."""
        is_general = not self.body.writer.specialize
        return any(is_general or axis is self.axes[0] or is_free(axis.size) for axis in axes)

    def size_of(self, axes: Sequence[Axis], value: int, name: str) -> Variable | str:
        """A number that follows from the sizes of `axes`."""
        return (self.body.writer.argument if self.may_vary(axes) else self.body.writer.constant)(value, name)

    def declare_coordinates(self, flat: Expression, axes: Sequence[Axis]) -> None:
        """The coordinates of `flat` along `axes`, unless it is the variable of the only one."""
        for position, axis in enumerate(axes):
            steps = [("%", self.extent(axis))] if position else []
            if inner := axes[position + 1 :]:
                steps.insert(0, ("/", self.size_of(inner, count(inner), f"{axis.variable.label}_size")))
            template = "{0}" + "".join(f" {sign} {{{at}}}" for at, (sign, _) in enumerate(steps, 1))
            if flat is not axis.variable:
                value = self.body.unsigned(template, flat, *(each for _, each in steps)) if steps else flat
                self.body.declare(axis.variable, value)


class RowLoops(Loops, ABC):
    """Loops for reductions, which alternate between passes over a row and steps done once a row."""

    @abstractmethod
    def whole_kernel(self) -> Block:
        """The block around all passes and steps."""

    @abstractmethod
    def each_element(self) -> Block:
        """A block that runs for each element that the work-item owns, with all axes defined."""

    def each_row(self) -> Block:
        """A block that runs once for each row, with the row's axes defined."""
        return nullcontext()

    def row_owner(self) -> Block:
        """Inside `each_row`, a block that only one work-item of those that share the row enters."""
        return nullcontext()

    def row_total(self, variable: Variable, start: str) -> Expression:
        """Declare a variable that has one value a row, and return the current row's."""
        return self.body.declare(variable, start, is_constant=False)

    def row_values(self, nodes: Sequence[Node]) -> None:
        """Compute values that are the same along a row, for all later passes."""
        for node in nodes:
            self.body.hold(node, self.body.value(node, self.row_index))

    def values_in_arrays(self, nodes: Sequence[Node], length: int, place: Expression) -> None:
        """`row_values` for a work-item that owns `length` rows, among which `place` is the one at hand."""
        body = self.body
        arrays = [body.declare(body.variable_for(x), is_constant=False, length=length) for x in nodes]
        with self.each_row():
            for node, array in zip(nodes, arrays):
                own = code("{0}[{1}]", array, place, type=array.type)
                body.assign(own, body.value(node, self.row_index))
                body.hold(node, own)

    def combine_lanes(self, total: Expression, c_type: str, reducer: Reducer) -> None:
        """Join the partial results of the work-items that share a row."""


def count(axes: Sequence[Axis]) -> int:
    return math.prod(axis.size for axis in axes)
