"""A contraction, seen as a batch of matrix products whose rows, columns and K are strided axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from litenn.compiler.codegen import Body, Index, KernelWriter, Variable, code, index
from litenn.compiler.codegen.epilogue import write_epilogue
from litenn.compiler.codegen.naming import identifier
from litenn.graph import (
    ELEMENT_TYPES,
    FLOAT32,
    Kernel,
    Node,
    Shape,
    Spec,
    View,
    ceil_div,
    contiguous_view,
    example,
    is_free,
    size_class,
)

_SIZES = ("BATCHES", "ROWS", "COLUMNS", "K")


class Axis(NamedTuple):
    """An axis's size, and its stride in each of the two operands and in the result."""

    size: int
    a: int
    b: int
    out: int


Axes = tuple[Axis, ...]
Free = tuple[
    bool, ...
]  # for each part of a `Problem`: whether its size comes with the data, as a batch's does


class Problem(NamedTuple):
    """out[batch, row, column] = Σ over k of a[batch, row, k] · b[batch, k, column].

    Each of the four may be several axes, counted through in row-major order. For a convolution the rows
    can be (image, y, x) and K (channel, tap y, tap x): `a` is then the padded image itself.
    """

    batch: Axes
    rows: Axes
    columns: Axes
    k: Axes

    @staticmethod
    def of(kept: Iterable[Axis], summed: Iterable[Axis]) -> Problem:
        axes = [axis for axis in kept if axis.size > 1]
        return Problem(
            merged(axis for axis in axes if axis.a and axis.b),
            merged(axis for axis in axes if not axis.b),
            merged(axis for axis in axes if axis.b and not axis.a),
            merged(summed),
        )

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        return extent(self.batch), extent(self.rows), extent(self.columns), extent(self.k)

    def in_class(self, free: Free, classify: Callable[[int], int]) -> Problem:
        """With each free part about as large as its class. One of two axes is (example, time), as a rule."""

        def resized(axes: Axes) -> Axes:
            first, *inner = axes
            if len(inner) == 1:
                (time,), steps = inner, size_class(inner[0].size)
                strides = (steps * x if own == time.size * x else own for own, x in zip(first[1:], time[1:]))
                first, inner = Axis(first.size, *strides), [time._replace(size=steps)]
            return (first._replace(size=max(classify(extent(axes)) // extent(tuple(inner)), 2)), *inner)

        return Problem(*(resized(axes) if is_data and axes else axes for axes, is_data in zip(self, free)))

    def transposed(self) -> Problem:
        """The same work with the operands' roles swapped."""
        batch, rows, columns, k = (tuple(axis._replace(a=axis.b, b=axis.a) for axis in each) for each in self)
        return Problem(batch, columns, rows, k)


def problem_of(a: View, b: View, shape: Shape) -> Problem:
    out_strides = contiguous_view(shape).strides + (0,) * (len(a.shape) - len(shape))
    axes = [Axis(*each) for each in zip(a.shape, a.strides, b.strides, out_strides)]
    return Problem.of(axes[: len(shape)], axes[len(shape) :])


def extent(axes: Axes) -> int:
    return math.prod(axis.size for axis in axes)


def merged(axes: Iterable[Axis]) -> Axes:
    """As few axes as will count through the same elements."""
    result: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        if result and result[-1][1:] == tuple(stride * axis.size for stride in axis[1:]):
            axis = axis._replace(size=axis.size * result.pop().size)
        result.append(axis)
    return tuple(result)


def as_seen_by(axes: Axes, array: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The sizes and strides of `axes` in "a", "b" or "out" alone, where more of them may merge."""
    own = merged(Axis(axis.size, getattr(axis, array), 0, 0) for axis in axes)
    return tuple(axis.size for axis in own), tuple(axis.a for axis in own)


def run_length(axes: Axes, array: str) -> int:
    """How many neighbours along `axes` are also neighbours in the array's memory."""
    sizes, strides = as_seen_by(axes, array)
    return sizes[-1] if strides[-1:] == (1,) else 1


class Array(NamedTuple):
    """An operand, as a template sees it."""

    buffer: str
    plus_start: str  # the way to the work-group's batch, as terms to add
    type: str
    decoded: Callable[[str], str]  # an element as a float


@dataclass(frozen=True)
class MatrixKernel(Kernel):
    """What the kernels have in common. K is cut into `splits` parts, and each leaves its own sum."""

    name: str
    problem: Problem
    splits: int
    tiles: tuple[Any, ...]
    shape: Shape = ()  # of the result; the same tiles serve many
    free: Free = (False, False, False, False)
    has_epilogue = True

    def converts(self, name: str) -> bool:
        """Whether it can read "a" or "b" in 16 bits."""
        return True

    def infer(self, a: Node, b: Node) -> Spec:
        return (self.splits, *self.shape) if self.splits > 1 else self.shape, FLOAT32

    def flops(self, node: Node) -> int:
        return 2 * math.prod(self.problem.sizes)

    def declare_operands(self, writer: KernelWriter, node: Node, pack: int = 0) -> dict[str, Array]:
        """Define where each operand's elements lie, and how a result or a `pack` of them is stored.

        A CPU's inner loop sees no size or stride. So all are arguments there, and layers share one build.
        """
        problem, is_cpu, arrays = self.problem, writer.traits.is_cpu, {}
        for name, operand, own, outer in zip(
            "ab", node.inputs, (problem.rows, problem.columns), ("row", "column")
        ):
            for part, axes in (("batch", problem.batch), (outer, own), ("k_place", problem.k)):
                writer.define_flat_accessor(f"{name}_{part}", *as_seen_by(axes, name))
            buffer = writer.input(operand, reader=node)
            if len(buffer.label) == 1:  # as the template's own variables are
                buffer.label = f"{identifier(node.scope.op_name) or self.name}_{buffer.label}"
            start = writer.plus_offset(operand.view.offset, name)
            start += f" + {name}_batch(batch)" if problem.batch else ""
            c_type = ELEMENT_TYPES[operand.dtype].stored
            arrays[name] = Array(str(buffer), start, c_type, partial(writer.decoded, operand.dtype))
        for name, size, is_data in zip(_SIZES, problem.sizes, self.free):
            is_argument = size > 1 and (is_data or is_cpu)
            number = (writer.argument if is_argument else writer.constant)(size, f"total_{name.lower()}")
            writer.define(**{name: number})
        self._declare_store(writer, pack)
        writer.name += f"_k{example(extent(problem.k))}"
        return arrays

    def part_length(self, step: int) -> int:
        """Of K, in whole steps. The count of parts suits K's class, so the last ones may be empty."""
        return ceil_div(extent(self.problem.k), self.splits * step) * step

    def is_ragged(self, step: int) -> bool:
        """Whether the first or last step of any part reaches past the end of K."""
        k = extent(self.problem.k)
        return is_free(k) or k % step != 0 or (self.splits - 1) * self.part_length(step) >= k

    def declare_tiles(self, writer: KernelWriter, tile_rows: int, tile_columns: int, step: int) -> int:
        """Define how many tiles and parts of K there are, and return the number of work-groups."""
        batches, rows, columns, _ = self.problem.sizes
        writer.define(
            ROW_TILES="((ROWS + TILE_ROWS - 1) / TILE_ROWS)",
            COLUMN_TILES="((COLUMNS + TILE_COLUMNS - 1) / TILE_COLUMNS)",
            SPLIT_K=writer.argument(self.part_length(step), "split_k") if self.splits > 1 else "K",
        )
        return self.splits * batches * ceil_div(rows, tile_rows) * ceil_div(columns, tile_columns)

    def _declare_store(self, writer: KernelWriter, pack: int) -> None:
        """The template's `dot_product` is the element (split, batch, row, column)."""
        within = index.Axis(Variable("j"), pack) if pack else None
        body, problem = Body(writer, writer.results), self.problem
        coordinates, strides, results = [], [], math.prod(problem.sizes[:3])
        if self.splits > 1:
            unit = pack or 1
            start = code("split * {0}", writer.argument(results // unit, "part_size"))
            coordinates, strides = (
                [body.index(start, (self.splits - 1) * results // unit + 1, "part")],
                [unit],
            )
        for name, axes in (("batch", problem.batch), ("row", problem.rows), ("column", problem.columns)):
            sizes, steps = as_seen_by(axes, "out")
            if within and name == "column":
                which = body.index(Variable("column_pack", is_fixed=True), extent(axes) // pack)
                *outer, last = body.unravel(which, (*sizes[:-1], sizes[-1] // pack))
                coordinates += [*outer, Index.combine((last, Index.of([(within, 1)])), (pack, 1))]
            else:
                coordinates += body.unravel(body.index(Variable(name, is_fixed=True), extent(axes)), sizes)
            strides += steps
        write_epilogue(body, Index.combine(coordinates, strides), within)

    def describe(self) -> str:
        batches, rows, columns, k = example(self.problem.sizes)
        shapes = f"{f'{batches} × ' if batches > 1 else ''}({rows}, {k}) @ ({k}, {columns})"
        return f"It is computed as {shapes}{f', summed in {self.splits} parts' if self.splits > 1 else ''}."


class Estimate(NamedTuple):
    """A way to compute a problem, and about how many cycles it would take."""

    cycles: float
    product: MatrixKernel
