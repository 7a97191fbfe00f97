"""Turns a sum of products over any strided axes into the kernel that suits it and its device."""

import math
import string
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from litenn import graph
from litenn.compiler.target import Target
from litenn.core.context import context
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor
from litenn.graph import (
    FLOAT32,
    INT32,
    NARROW_TYPES,
    Composite,
    DType,
    Flow,
    Node,
    Shape,
    Span,
    Spec,
    View,
)
from litenn.ops.checks import check_fits, checks_arithmetic, report_overflow
from litenn.ops.elementwise.binary import ADD, MULTIPLY
from litenn.ops.matrix.borders import without_padding
from litenn.ops.matrix.choice import Choice, choose
from litenn.ops.matrix.chunks import is_aligned, laid_out, padded_length, pipelined_type
from litenn.ops.matrix.pipelined import PipelinedProduct
from litenn.ops.matrix.problem import Free, problem_of
from litenn.ops.matrix.widening import widened_for
from litenn.ops.reduce.primitives import Sum, count_along, unrolled

_MOST_TERMS_UNROLLED = 9
_WORTH_REARRANGING = 1 << 28  # multiplications; fewer take about as long as the launch that rearranges
_PADDED_WIDTH, _PADDED_SIZE = 64, 1 << 20  # the least of a result that gains more than padding costs
_HIDES_OVERFLOW = 2.0**48  # if terms this large cancel, their rounding spoils an estimate in floats


@dataclass(frozen=True)
class Contract(Primitive, Composite):
    """Multiply, and sum over the axes that the result lacks, as in "mk,kn->mn".

    No operand repeats a letter, and each letter is in at least two of the three. A capital letter is an
    axis whose size comes with the data, such as the batch.
    """

    a_axes: str
    b_axes: str
    result_axes: str
    precision: str = field(default_factory=lambda: context.precision)
    name: str = "matmul"
    pads_rows: bool = False
    flow, takes_16_bits, chooses_layout = Flow.PRODUCT, True, True

    def infer(self, a: Node, b: Node) -> Spec:
        sizes = self._sizes(a, b)
        return tuple([sizes[letter] for letter in self.result_axes]), graph.widened_type(a.dtype)

    def unrounded(self) -> "Contract":
        return replace(self, precision="float32")

    def in_padded_rows(self, target: Target, a: Node, b: Node) -> "Contract | None":
        may_pad = self.precision == "mixed" and self.result_axes[-1:].islower()
        if not (may_pad and self._pipelined_type(target, a, b)):
            return None
        shape, _ = self.infer(a, b)
        pays = shape[-1] > _PADDED_WIDTH and math.prod(shape) >= _PADDED_SIZE
        return replace(self, pads_rows=True) if pays and padded_length(shape[-1]) != shape[-1] else None

    def record(self, a: Node, b: Node) -> Node:
        return (
            graph.apply(self, a, b) if a.size and b.size else graph.constant(0, *self.infer(a, b), a.device)
        )

    def checked(self, op: str, a: Tensor, b: Tensor) -> Tensor:
        """Like a call, but if an int32 overflows, the next host read raises."""
        result = self(a, b)
        if result.dtype == INT32 and checks_arithmetic():
            estimate, a, b = self.unrounded(), a.astype(FLOAT32), b.astype(FLOAT32)
            check_fits(op, result, estimate(a, b))
            report_overflow(op, estimate(abs(a), abs(b)) >= _HIDES_OVERFLOW)
        return result

    def gradient(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
        return [
            Contract(self.result_axes, self.b_axes, self.a_axes)(grad, b),
            Contract(self.result_axes, self.a_axes, self.b_axes)(grad, a),
        ]

    def batched(self, a: Node, b: Node) -> Node:
        """The examples get a letter. An operand that they share lacks it, so they are rows of one product."""
        new, a_axes, b_axes = self._new_letter, self.a_axes, self.b_axes
        if graph.is_shared(b):
            a_axes, b = new + a_axes, graph.first_example(b)
        elif graph.is_shared(a):
            a, b_axes = graph.first_example(a), new + b_axes
        else:
            a_axes, b_axes = new + a_axes, new + b_axes
        return graph.apply(
            replace(self, a_axes=a_axes, b_axes=b_axes, result_axes=new + self.result_axes), a, b
        )

    def summed(self, a: Node, b: Node) -> Node:
        new = self._new_letter
        return graph.apply(replace(self, a_axes=new + self.a_axes, b_axes=new + self.b_axes), a, b)

    @property
    def _new_letter(self) -> str:
        return next(x for x in string.ascii_uppercase[::-1] if x not in self.a_axes + self.b_axes)

    def lower(self, target: Target, a: Node, b: Node) -> Node:
        shape, dtype = self.infer(a, b)
        if narrow := self._pipelined_type(target, a, b):
            a, b = self._in_chunks(a, b, narrow)
            return graph.sliced(self._product(target, a, b, narrow.name), [*map(Span, shape)])
        a, b = map(graph.unwidened, (a, b))
        precision = "bf16" if self.precision == "mixed" else self.precision
        return self._product(target, a, b, precision if a.dtype == b.dtype == dtype else "float32")

    def _sizes(self, a: Node, b: Node) -> dict[str, int]:
        return dict(zip(self.a_axes + self.b_axes, a.shape + b.shape))

    def _product(self, target: Target, a: Node, b: Node, precision: str) -> Node:
        shape, dtype = self.infer(a, b)
        a, b = self.aligned(a, b)
        if not target.traits.is_cpu and a.size >= _WORTH_REARRANGING and a.dtype == FLOAT32:
            a, b = _rearranged(a, b, len(shape))
        problem = problem_of(a.view, b.view, shape)
        as_b = _worth_converting(a, b) if target.traits.is_cpu else ""
        choice = choose(self.name, problem, self._free, target, precision, as_b) if dtype == FLOAT32 else None
        return plain_product(a, b, shape) if choice is None else tiled_product(choice, a, b, shape)

    def _pipelined_type(self, target: Target, a: Node, b: Node) -> DType | None:
        sizes = self._sizes(a, b)
        is_matrix = all(any(sizes[letter] > 1 for letter in part) for part in self._parts)
        return pipelined_type(target, self.precision, a, b, math.prod(sizes.values())) if is_matrix else None

    @property
    def _parts(self) -> tuple[list[str], list[str], list[str]]:
        """The letters of the rows, the columns and K, in the order in which they are counted."""
        rows, columns = ([x for x in self.result_axes if x not in own] for own in (self.b_axes, self.a_axes))
        return rows, columns, [letter for letter in self.a_axes if letter not in self.result_axes]

    def _in_chunks(self, a: Node, b: Node, dtype: DType) -> Iterator[Node]:
        """Each operand with chunks along K or along its outer dimension: as it lies, or else as a copy."""
        sizes = self._sizes(a, b)
        *outer, k = ([letter for letter in part if sizes[letter] > 1][-1] for part in self._parts)
        operands = [(graph.unwidened(a), self.a_axes), (graph.unwidened(b), self.b_axes)]
        inner = [
            min(axes.index(k), axes.index(own), key=lambda axis: abs(x.view.strides[axis]) or math.inf)
            for (x, axes), own in zip(operands, outer)
        ]
        padded = [axes[axis] for (_, axes), axis in zip(operands, inner)]
        sizes |= {x: padded_length(sizes[x]) for x in (*padded, *self.result_axes[-1:] * self.pads_rows)}
        for (x, axes), axis in zip(operands, inner):
            x, shape = graph.with_zero_padding(x, axis), tuple(sizes[letter] for letter in axes)
            is_most_of_base = x.dtype == dtype or 2 * x.size > x.base.size
            if shape == x.shape and is_aligned(x, axis) and is_most_of_base and x.op is not graph.CONSTANT:
                yield graph.narrowed(x, dtype)
            else:
                yield laid_out(x, dtype, [*(each for each in x.view.order if each != axis), axis], shape)

    @property
    def _free(self) -> Free:
        a, b, result = (
            set(filter(str.isupper, each)) for each in (self.a_axes, self.b_axes, self.result_axes)
        )
        return tuple(map(bool, (a & b & result, a - b, b - a, (a & b) - result)))

    def aligned(self, a: Node, b: Node) -> Iterator[Node]:
        """Both operands on the same axes: the result's, then the summed ones."""
        sizes = self._sizes(a, b)
        letters = [*self.result_axes, *(letter for letter in sizes if letter not in self.result_axes)]
        for x, axes in ((a, self.a_axes), (b, self.b_axes)):
            strides = dict(zip(axes, x.view.strides))
            view = View(
                tuple(map(sizes.__getitem__, letters)),
                tuple(strides.get(each, 0) for each in letters),
                x.view.offset,
            )
            yield graph.viewed(graph.copied_if_constant(x), view)


def tiled_product(choice: Choice, a: Node, b: Node, shape: Shape) -> Node:
    product, operands = replace(choice.product, shape=shape), (b, a) if choice.is_transposed else (a, b)
    if isinstance(product, PipelinedProduct) and not product.tiles.rounds:
        product, operands = without_padding(product, *operands)
    a, b = (
        x if product.converts(name) else widened_for(product.problem, x) for name, x in zip("ab", operands)
    )
    parts = graph.apply(product, a, b)
    return graph.reshaped(_sum(parts, range(1)), shape) if product.splits > 1 else parts


def plain_product(a: Node, b: Node, shape: Shape) -> Node:
    """Multiply and reduce, with no tiles: for skinny shapes and integers, and the tests' reference.

    The operands have the axes of the result, followed by those to sum over.
    """
    rank, summed = len(shape), range(len(shape), len(a.shape))
    larger = max(a, b, key=lambda operand: operand.base.size)
    if math.prod(a.shape[rank:]) < 32 or 1 not in larger.view.strides[rank:]:
        order = [*summed, *range(rank)]  # neighbouring results read neighbours, so they should run together
        a, b, summed = graph.permuted(a, order), graph.permuted(b, order), range(len(summed))
    dtype = graph.widened_type(a.dtype)
    products = MULTIPLY.record(*(graph.converted(x, dtype if dtype.itemsize == 4 else INT32) for x in (a, b)))
    return graph.converted(graph.reshaped(_sum(products, summed), shape), dtype)


def _worth_converting(a: Node, b: Node) -> str:
    """A CPU converts one operand while it packs it. If a 16-bit one is far the larger, it should be that."""
    pairs = zip("ab", (a.base, b.base), (b.base, a.base))
    return "".join(name for name, x, other in pairs if x.dtype in NARROW_TYPES and x.size > 4 * other.size)


def _sum(node: Node, axes: range) -> Node:
    is_short = count_along(node, axes) <= _MOST_TERMS_UNROLLED
    return unrolled(node, ADD, axes) if is_short else Sum(tuple(axes)).record(node)


def _rearranged(a: Node, b: Node, rank: int) -> tuple[Node, Node]:
    """Count a convolution's K as (channel block, tap, channel), and copy its weights into that order.

    A GPU then reads the weights as vectors, and the image at even distances instead of dividing for each
    address. A block of channels stays in cache while its taps go by.
    """
    summed = [axis for axis in range(rank, len(a.shape)) if a.shape[axis] > 1]
    has_windows = math.prod(size for size, stride in zip(a.shape, a.view.strides) if stride) > a.base.size
    if len(summed) < 2 or not has_windows or a.shape[summed[0]] % 2:
        return a, b
    first, block = summed[0], math.gcd(a.shape[summed[0]], 32)
    shape = (*a.shape[:first], a.shape[first] // block, block, *a.shape[first + 1 :])
    order = [*range(first + 1), *range(first + 2, len(shape)), first + 1]
    a, b = (graph.permuted(graph.reshaped(x, shape), order) for x in (a, b))
    return a, _copied_in_order(b)


def _copied_in_order(x: Node) -> Node:
    """Its axes lie in memory in their own order. Those that it only broadcasts along take no room."""
    return graph.broadcast(graph.named(graph.copied(graph.without_repeats(x)), "rearranged"), x.shape)
