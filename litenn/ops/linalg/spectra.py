"""The eigenvalues and eigenvectors of symmetric matrices.

Householder's reflections make a matrix tridiagonal. That is torn into single numbers, whose eigenvectors are
plain, and then merged in pairs until it is whole again (Cuppen's divide and conquer).
"""

from dataclasses import dataclass

from litenn.backend.traits import Traits
from litenn.compiler.codegen import Draft, KernelWriter, for_each_item, templates
from litenn.core.operation import interpretable, named
from litenn.core.tensor import Tensor
from litenn.graph import FLOAT32, INT32, Node, Spec, pinned, size_class
from litenn.ops.elementwise.binary import maximum
from litenn.ops.elementwise.formula import Elementwise
from litenn.ops.linalg.elimination import substituted
from litenn.ops.linalg.panels import OnMatrices, PanelWriter, in_panels, vector_of
from litenn.ops.reduce.primitives import SUM
from litenn.ops.shape.arranging import pad, tril
from litenn.ops.shape.creation import filled
from litenn.ops.shape.views import with_shape

_ROOTS_A_VECTOR = 8  # on a CPU
_PANELS_ALONE_CPU, _PANELS_ALONE_GPU = 64, 8  # more are worth a launch for each step, in which all cores help
_STRETCH = 16  # rows, whose terms a CPU sums apart from the others
_MERGE_SCRATCH = "sources poles next_poles weights entries origins origin_ranks offsets"
_LEAST_NORMAL = 2.0**-126
_POWER_BELOW = Elementwise("power_below", "as_float(as_int({0}) & as_int(INFINITY))")


@dataclass(frozen=True)
class _Tridiagonalize(OnMatrices):
    """The diagonal, the couplings beside it, and each reflection's u as a row. The rest is room to work in.

    It reads the lower triangle, whose elements must be below 2.
    """

    name = "tridiagonalize"

    def infer(self, a: Node) -> list[Spec]:
        count, panels, _, width = whole = in_panels(a.shape, least_width=2)
        rows = [(count, rows, panels * width) for rows in (a.shape[1], 2, 2 * panels)]
        return [(shape, FLOAT32) for shape in (a.shape[:2], a.shape[:2], *rows, whole)]

    def flops(self, node: Node) -> int:
        a = node.inputs[0]
        return 2 * a.size * a.shape[1]

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        size, shape = node.inputs[0].shape[1], writer.results[-1].shape
        count, panels, *_ = shape
        owners = _owners(writer.traits, count, panels)
        writer.declare(node, "", "diagonal couplings reflectors products scratch reduced")
        writer.accessor(node.inputs[0], "a", "mij")
        writer.define(OWNERS=writer.size(owners, "owners"), STRETCH=_STRETCH if writer.traits.is_cpu else 1)
        job = "Makes each symmetric matrix tridiagonal, by a reflection for each row. An item is "
        job += "some of its panels.\nA launch takes one row." if owners > 1 else "one matrix."
        launches = size + 1 if owners > 1 else None
        return PanelWriter(writer, size, shape).finish(
            job, "tridiagonal", count * owners, launches, is_relay=owners > 1, sum=SUM
        )


@dataclass(frozen=True)
class _Merge(OnMatrices):
    """Joins the halves of each problem: values (B, P, 2, H), vectors (B, P, 2, H, H) and couplings (B, P).

    It gives the new values, and the rotation that takes the halves' vectors to the new ones. The rest is room
    to work in. Of a matrix's P · 2 · H places, all past its `size` are padding.
    """

    size: int
    name = "merge_spectra"

    def infer(self, values: Node, vectors: Node, couplings: Node) -> list[Spec]:
        lines = (*couplings.shape, max(2 * values.shape[-1], _ROOTS_A_VECTOR))
        scratch = [(lines, INT32 if name == "sources" else FLOAT32) for name in _MERGE_SCRATCH.split()]
        return [(lines, FLOAT32), ((*values.shape, lines[-1]), FLOAT32), *scratch]

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        (_, problems, room), each = writer.results[0].shape, _ROOTS_A_VECTOR if writer.traits.is_cpu else 1
        writer.declare(node, "", f"merged rotation {_MERGE_SCRATCH}")
        writer.small_stride = 0  # so that all levels share a kernel
        for x, name, axes in zip(node.inputs, ("values", "vectors", "couplings"), ("mpsj", "mpsij", "mp")):
            writer.accessor(x, name, axes)
        half = node.inputs[0].shape[-1]
        writer.define_each(writer.argument, size=self.size, problems=problems, room=room, half_size=half)
        writer.define(EACH=each)
        text = templates.render(
            "ops/linalg/merge.cl", each=each, vector=vector_of("float", each), mask=vector_of("int", each)
        )
        job = f"A tridiagonal matrix's spectrum from those of its halves. An item is {each} of its roots."
        return for_each_item(writer, job, writer.results[0].size // each, text, launches=4)


@interpretable
def spectra(a: Tensor) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues of a stack of matrices, and the eigenvectors as columns."""
    size = pinned(a.shape[1])
    a = tril(a)
    largest = abs(a).max((1, 2), keepdims=True)
    scale = _POWER_BELOW(maximum(largest, _LEAST_NORMAL))  # it divides exactly, and no square overflows then
    diagonal, couplings, reflectors, *_ = _Tridiagonalize().all(named(a / scale, "scaled"))
    values, vectors = _tridiagonal_spectra(diagonal, couplings)
    # All reflections together are I - Uᵀ T⁻¹ U, where T is the upper triangle of U Uᵀ with a unit diagonal.
    reflectors = reflectors[:, :, :size]
    shares = substituted(reflectors @ reflectors.swapaxes(1, 2), reflectors @ vectors, False, is_unit=True)
    return values * scale[:, 0], vectors - reflectors.swapaxes(1, 2) @ shares


def _tridiagonal_spectra(diagonal: Tensor, couplings: Tensor) -> tuple[Tensor, Tensor]:
    count, size = diagonal.shape
    whole = size_class(pinned(size))
    # A coupling c is the matrix [[|c|, c], [c, |c|]] of rank one, once |c| is taken from both its neighbours.
    torn = diagonal - abs(couplings) - pad(abs(couplings[:, :-1]), [(0, 0), (1, 0)])
    values, couplings = (pad(x, [(0, 0), (0, whole - size)]) for x in (torn, couplings))
    vectors, half = filled(1, values), 1
    while half < whole:
        halves = (count, whole // (2 * half), 2, half)
        values, vectors = with_shape(values, halves), with_shape(vectors, (*halves, half))
        values, rotation, *_ = _Merge(size).all(values, vectors, couplings[:, half - 1 :: 2 * half])
        half *= 2
        values, vectors = values[..., :half], vectors @ rotation[..., : min(half, size)]
    vectors = with_shape(vectors, (count, whole, size))
    return with_shape(values, (count, whole))[:, :size], vectors[:, :size]


def _owners(traits: Traits, count: int, panels: int) -> int:
    """How many items share a matrix. The bits are the same for any number."""
    if not traits.is_cpu:
        return panels if panels > _PANELS_ALONE_GPU else 1
    return min(panels, traits.compute_units) if panels > _PANELS_ALONE_CPU and count == 1 else 1
