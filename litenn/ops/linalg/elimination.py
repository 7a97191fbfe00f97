"""Gaussian elimination: the kernels for the LU and Cholesky factors, and for triangular systems."""

from dataclasses import dataclass

from litenn import graph
from litenn.compiler.codegen import Draft, KernelWriter
from litenn.core.operation import interpretable
from litenn.core.tensor import Tensor, node_of
from litenn.graph import FLOAT32, INT32, Node, Reducer, Spec
from litenn.ops.linalg.panels import WIDEST, OnMatrices, PanelWriter, from_panels, in_panels
from litenn.ops.shape.arranging import flip
from litenn.ops.shape.views import with_shape

# Of two (size, row), the larger or else the earlier.
_LARGEST = Reducer("largest", "({0}).x > ({1}).x || (({0}).x == ({1}).x && ({0}).y < ({1}).y) ? {0} : {1}", 0)


@dataclass(frozen=True)
class _Factor(OnMatrices):
    """With `pivots`, a[order] = L U. L has ones on its diagonal, and shares an array with U.

    Step k swapped row k with row `swaps[k]`. Without, it reads the lower triangle of a = L Lᵀ, and gives that
    of L, but with squares on the diagonal.
    """

    pivots: bool

    @property
    def name(self) -> str:  # type: ignore[override]
        return "lu" if self.pivots else "cholesky"

    def infer(self, a: Node) -> list[Spec]:
        return [(in_panels(a.shape, least_width=2), FLOAT32), *[(a.shape[:2], INT32)] * (2 * self.pivots)]

    def flops(self, node: Node) -> int:
        a = node.inputs[0]
        return (1 + self.pivots) * a.size * a.shape[1] // 3

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        count, panels, _, _ = shape = writer.results[0].shape
        writer.declare(node, "", "factors order swaps")
        writer.accessor(node.inputs[0], "a", "mij")
        is_blocked = panels > 1
        result = "LU factors" if self.pivots else "Cholesky factor"
        job = f"The {result} of each matrix. An item is one panel."
        if is_blocked:
            job += "\nA launch updates all panels by the last that was factored, and factors the next."
        # One more launch takes the last swaps to the earlier panels.
        launches = panels + self.pivots if is_blocked else None
        return PanelWriter(writer, node.inputs[0].shape[1], shape).finish(
            job,
            "factor",
            count * panels,
            launches,
            pivots=self.pivots,
            is_blocked=is_blocked,
            largest=_LARGEST,
            refines=self.pivots and not writer.traits.is_cpu,
        )


@dataclass(frozen=True)
class _Substitute(OnMatrices):
    """x from a x = b. It reads the lower triangle of a, and takes the diagonal as ones if it `is_unit`."""

    is_unit: bool
    name = "substitute"

    def infer(self, a: Node, b: Node) -> list[Spec]:
        return [(in_panels(b.shape), FLOAT32)]

    def flops(self, node: Node) -> int:
        a, b = node.inputs
        return a.size * b.shape[2]

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        (a, b), shape = node.inputs, writer.results[0].shape
        writer.declare(node, "", "x")
        writer.accessor(a, "a", "mij")
        writer.accessor(b, "b", "mij")
        writer.define_each(writer.size, columns=b.shape[2])
        is_blocked, (_, down, across) = a.shape[1] > WIDEST, map(abs, a.view.strides)
        by_rows = writer.traits.is_cpu and is_blocked and b.shape[2] == 1 and across < down
        return PanelWriter(writer, a.shape[1], shape).finish(
            "Solves a x = b for each lower triangular a. An item is one panel of x.",
            "substitute",
            shape[0] * shape[1],
            is_unit=self.is_unit,
            is_blocked=is_blocked,
            by_rows=by_rows,
        )


@interpretable
def lu_factors(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The factors, order and swaps of a stack of matrices, as `_Factor` has them."""
    factors, order, swaps = _Factor(pivots=True).all(a)
    return from_panels(factors, *a.shape[1:]), order, swaps


@interpretable
def cholesky_factors(a: Tensor) -> Tensor:
    """With squares on the diagonal, and anything above it."""
    return from_panels(_Factor(pivots=False).all(a)[0], *a.shape[1:])


@interpretable
def substituted(a: Tensor, b: Tensor, lower: bool, is_unit: bool = False) -> Tensor:
    """The solutions for a stack of triangular matrices."""
    if not lower:  # read backwards, it is a lower one
        return flip(substituted(flip(a, (1, 2)), flip(b, 1), True, is_unit), 1)
    count, rows, columns = b.shape
    if count > 1 and graph.is_shared(node_of(a)):  # then all columns fill the panels together
        side_by_side = with_shape(b.swapaxes(0, 1), (1, rows, count * columns))
        x = substituted(a[:1], side_by_side, True, is_unit)
        return with_shape(x, (rows, count, columns)).swapaxes(0, 1)
    return from_panels(_Substitute(is_unit).all(a, b)[0], rows, columns)
