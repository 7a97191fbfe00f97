"""Running products, and the linear recurrence that is their gradient.

Unlike the terms of a running sum, the factors cannot be grouped at will. In 0, 1, ..., 99 the product of the
second half overflows, though each running product is 0. So these kernels take them in order.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from litenn import graph
from litenn.compiler.codegen import Draft, KernelWriter, for_each_item, templates
from litenn.compiler.target import Target
from litenn.core.operation import operation
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, TensorLike
from litenn.graph import FLOAT32, INT32, Composite, Kernel, Node, Span, Spec, ceil_div, size_class
from litenn.ops.arguments import as_axis
from litenn.ops.checks import checked_total
from litenn.ops.elementwise.formula import Elementwise, promoted
from litenn.ops.shape.arranging import flip
from litenn.ops.shape.slicing import Pad, spans_along, take_span
from litenn.ops.shape.views import with_shape

_LONGEST_WALK = 512  # steps, beyond which a GPU shares a line among several work-items

PRODUCT_OR_ZERO: Elementwise = Elementwise(
    "product_or_zero",
    "product_or_zero({0}, {1})",
    3,
    rule=lambda grad, out, a, b: [PRODUCT_OR_ZERO(grad, b), PRODUCT_OR_ZERO(grad, a)],
)


@operation
def cumprod(x: TensorLike, axis: int | None = None) -> Tensor:
    """Each element times all before it along `axis`. Without an axis, `x` is flat.

    >>> nn.cumprod([2, -3, 0, 5])
    tensor([ 2, -6,  0,  0], dtype=int32)
    """
    (x,) = promoted(x, least=INT32)
    if axis is None:
        x, axis = with_shape(x, (x.size,)), 0
    return checked_total("cumprod", Recurrence(as_axis("cumprod", axis, x.shape)), x)


@dataclass(frozen=True)
class Recurrence(Primitive, Composite):
    """state = factor · state + term at each step along `axis`, from a state of 1. The terms are optional.

    Its gradient is the same, run backwards. That divides by nothing, so zeros are no special case.
    """

    axis: int

    def gradient(self, grad: Tensor, out: Tensor, factors: Tensor, *terms: Tensor) -> list[Tensor]:
        next_factors = self._delayed(flip(factors, self.axis), first=0)
        by_state = flip(self(next_factors, flip(grad, self.axis)), self.axis)
        return [PRODUCT_OR_ZERO(self._delayed(out, first=1), by_state), *[by_state] * len(terms)]

    def batched(self, *inputs: Node) -> Node:
        return graph.apply(Recurrence(self.axis + 1), *inputs)

    def lower(self, target: Target, *inputs: Node) -> Node:
        shape, length = inputs[0].shape, inputs[0].shape[self.axis]
        lines = (math.prod(shape[: self.axis]), length, math.prod(shape[self.axis + 1 :]))
        steps = [graph.reshaped(graph.copied_if_constant(x), lines) for x in inputs]
        has_terms = len(inputs) > 1
        if target.traits.is_cpu or inputs[0].dtype != FLOAT32 or length <= _LONGEST_WALK:
            return graph.reshaped(graph.apply(_States(length, has_terms), *steps), shape)
        chunk = math.isqrt(size_class(length))  # so that there are about as many chunks as steps in each
        leaps = graph.named(graph.apply(_Leaps(chunk, has_terms), *steps), "leaps")
        return graph.reshaped(graph.apply(_States(chunk, has_terms), *steps, leaps), shape)

    def _delayed(self, x: Tensor, first: float) -> Tensor:
        """Each step gets the value of the one before it."""
        steps = Span(x.shape[self.axis])
        places = tuple(spans_along(x.shape, self.axis, steps[1:]))
        return Pad(places, x.shape, first)(take_span(x, self.axis, steps[:-1]))


@dataclass(frozen=True)
class _Walk(Kernel):
    """An item goes through one `chunk` of the middle one of three axes. It reads any view."""

    chunk: int
    has_terms: bool
    name = "cumprod"

    def draft(self, writer: KernelWriter, inputs: Sequence[Node], job: str, text: str) -> Draft:
        before, length, after = inputs[0].shape
        for x, name in zip(inputs, ["factors", "terms"][: 1 + self.has_terms]):
            writer.accessor(x, name, "bsa")
        chunks = ceil_div(length, self.chunk)
        writer.define_each(writer.argument, length=length, chunk=self.chunk, chunks=chunks)
        writer.define_each(writer.size, after=after)
        return for_each_item(writer, f"{job} An item is one chunk of a line.", before * chunks * after, text)


class _Leaps(_Walk):
    """For each chunk, the one step that does as much as all of its own."""

    def infer(self, factors: Node, *terms: Node) -> Spec:
        before, length, after = factors.shape
        return (before, ceil_div(length, self.chunk), after, 2 + self.has_terms), FLOAT32

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        writer.output(writer.results[0], "leaps")
        text = templates.render("ops/reduce/cumprod_leaps.cl", has_terms=self.has_terms)
        return self.draft(writer, node.inputs, "Joins the steps of a chunk into one leap.", text)


class _States(_Walk):
    """Its last input is the leaps, if there are several chunks."""

    def infer(self, factors: Node, *others: Node) -> Spec:
        return factors.shape, factors.dtype

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        writer.output(writer.results[0], "states")
        if has_leaps := len(node.inputs) > 1 + self.has_terms:
            writer.input(node.inputs[-1], "leaps")
        c_type = "float" if node.dtype == FLOAT32 else "uint"  # which may overflow, unlike an int
        text = templates.render(
            "ops/reduce/cumprod.cl", type=c_type, has_terms=self.has_terms, has_leaps=has_leaps
        )
        return self.draft(writer, node.inputs, "Takes a state through the steps along one axis.", text)
