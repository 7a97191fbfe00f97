"""Turns a sum of products over any strided axes into the kernel that suits it and its device."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from litenn.compiler import graph
from litenn.compiler.graph import FLOAT32, INT32, Composite, Node, Shape, Spec, View, contiguous_view
from litenn.compiler.target import Target
from litenn.core.context import context
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor
from litenn.ops.elementwise.binary import ADD, MULTIPLY
from litenn.ops.elementwise.formula import CASTS
from litenn.ops.matrix.choice import Choice, choose
from litenn.ops.matrix.problem import Axis, Free, Problem
from litenn.ops.reduce.primitives import Sum, count_along, unrolled

_MOST_TERMS_UNROLLED = 9
_WORTH_REARRANGING = 1 << 28  # multiplications; fewer take about as long as the launch that rearranges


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

    def infer(self, a: Node, b: Node) -> Spec:
        sizes = dict(zip(self.a_axes + self.b_axes, a.shape + b.shape))
        return tuple([sizes[letter] for letter in self.result_axes]), a.dtype

    def record(self, a: Node, b: Node) -> Node:
        return (
            graph.apply(self, a, b) if a.size and b.size else graph.constant(0, *self.infer(a, b), a.device)
        )

    def gradient(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
        return [
            Contract(self.result_axes, self.b_axes, self.a_axes)(grad, b),
            Contract(self.result_axes, self.a_axes, self.b_axes)(grad, a),
        ]

    def lower(self, target: Target, a: Node, b: Node) -> Node:
        shape, _ = self.infer(a, b)
        a, b = self._aligned(a, b)
        if not target.traits.is_cpu and a.size >= _WORTH_REARRANGING:
            a, b = _rearranged(a, b, len(shape))
        problem = problem_of(a.view, b.view, shape)
        choice = (
            choose(self.name, problem, self._free, target, self.precision) if a.dtype == FLOAT32 else None
        )
        return plain_product(a, b, shape) if choice is None else tiled_product(choice, a, b, shape)

    @property
    def _free(self) -> Free:
        a, b, result = (
            set(filter(str.isupper, each)) for each in (self.a_axes, self.b_axes, self.result_axes)
        )
        return tuple(map(bool, (a & b & result, a - b, b - a, (a & b) - result)))

    def _aligned(self, a: Node, b: Node) -> Iterator[Node]:
        """Both operands on the same axes: the result's, then the summed ones."""
        sizes = dict(zip(self.a_axes + self.b_axes, a.shape + b.shape))
        letters = [*self.result_axes, *(letter for letter in sizes if letter not in self.result_axes)]
        for x, axes in ((a, self.a_axes), (b, self.b_axes)):
            strides = dict(zip(axes, x.view.strides))
            view = View(
                tuple(map(sizes.__getitem__, letters)),
                tuple(strides.get(each, 0) for each in letters),
                x.view.offset,
            )
            # A constant's views have no strides to go by, so it becomes an array.
            yield graph.viewed(graph.copied(x) if x.op is graph.CONSTANT else x, view)


def tiled_product(choice: Choice, a: Node, b: Node, shape: Shape) -> Node:
    parts = graph.apply(replace(choice.product, shape=shape), *((b, a) if choice.is_transposed else (a, b)))
    return graph.reshaped(_sum(parts, range(1)), shape) if choice.product.splits > 1 else parts


def plain_product(a: Node, b: Node, shape: Shape) -> Node:
    """Multiply and reduce, with no tiles: for skinny shapes and integers, and the tests' reference.

    The operands have the axes of the result, followed by those to sum over.
    """
    rank, summed = len(shape), range(len(shape), len(a.shape))
    larger = max(a, b, key=lambda operand: operand.base.size)
    if math.prod(a.shape[rank:]) < 32 or 1 not in larger.view.strides[rank:]:
        order = [*summed, *range(rank)]  # neighbouring results read neighbours, so they should run together
        a, b, summed = graph.permuted(a, order), graph.permuted(b, order), range(len(summed))
    products = MULTIPLY.record(*(x if x.dtype == FLOAT32 else CASTS[INT32].record(x) for x in (a, b)))
    return CASTS[a.dtype].record(graph.reshaped(_sum(products, summed), shape))


def problem_of(a: View, b: View, shape: Shape) -> Problem:
    out_strides = contiguous_view(shape).strides + (0,) * (len(a.shape) - len(shape))
    axes = [Axis(*each) for each in zip(a.shape, a.strides, b.strides, out_strides)]
    return Problem.of(axes[: len(shape)], axes[len(shape) :])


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
    distinct = b.view._replace(
        shape=tuple(size if stride else 1 for size, stride in zip(b.shape, b.view.strides))
    )
    return a, graph.broadcast(graph.named(graph.copied(graph.viewed(b, distinct)), "rearranged"), b.shape)
