"""Running sums."""

import math
from dataclasses import dataclass

from litenn import graph
from litenn.compiler.codegen import Draft, KernelWriter, for_each_item, templates
from litenn.compiler.target import Target
from litenn.core.operation import operation
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.graph import FLOAT32, INT32, Composite, Kernel, Node, Span, ceil_div
from litenn.ops.arguments import as_axis
from litenn.ops.checks import check_fits
from litenn.ops.elementwise.binary import ADD
from litenn.ops.elementwise.formula import promoted
from litenn.ops.reduce.reductions import sum_may_overflow
from litenn.ops.shape.arranging import flip
from litenn.ops.shape.slicing import padded
from litenn.ops.shape.views import with_shape

_CHUNK = 128  # terms that one work-item adds up


@dataclass(frozen=True)
class CumSum(Primitive, Composite):
    axis: int

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [flip(self(flip(grad, self.axis)), self.axis)]

    def batched(self, x: Node) -> Node:
        return graph.apply(CumSum(self.axis + 1), x)

    def lower(self, target: Target, x: Node) -> Node:
        shape = (math.prod(x.shape[: self.axis]), x.shape[self.axis], math.prod(x.shape[self.axis + 1 :]))
        return graph.reshaped(_running_sums(graph.reshaped(x, shape)), x.shape)


@dataclass(frozen=True)
class _RunningSum(Kernel):
    """Along the middle one of three axes."""

    name = "cumsum"

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        _, length, stride = node.shape
        writer.declare(node, "terms", "totals")
        writer.define_each(writer.argument, length=length)
        writer.define_each(writer.size, stride=stride)
        c_type = "float" if node.dtype == FLOAT32 else "uint"  # which may overflow, unlike an int
        code = templates.render("ops/reduce/cumsum.cl", type=c_type)
        comment = "Running sums along one axis. An item is one sequence of terms."
        return for_each_item(writer, comment, node.size // length, code)


@operation
def cumsum(x: TensorLike, axis: int | None = None) -> Tensor:
    """Each element plus all before it along `axis`. Without an axis, `x` is flat."""
    given = as_tensor(x)
    (x,) = promoted(given, least=INT32)
    if axis is None:
        x, axis = with_shape(x, (x.size,)), 0
    along = as_axis("cumsum", axis, x.shape)
    totals = CumSum(along)(x)
    if sum_may_overflow(given.dtype, x.shape[along]):
        check_fits("cumsum", totals, cumsum(x.astype(FLOAT32), along))
    return totals


def _running_sums(x: Node) -> Node:
    """A long sequence is summed in chunks, each of which then gains the total of those before it."""
    before, length, after = x.shape
    if length <= _CHUNK:
        return graph.apply(_RunningSum(), graph.packed(x))
    chunks = ceil_div(length, _CHUNK)
    whole = padded(x, [*map(Span, x.shape)], (before, chunks * _CHUNK, after))
    within = _running_sums(graph.reshaped(whole, (before * chunks, _CHUNK, after)))
    within = graph.reshaped(graph.named(within, "within_chunk"), (before, chunks, _CHUNK, after))
    ends = graph.sliced(within, [Span(before), Span(chunks - 1), Span(_CHUNK - 1, _CHUNK), Span(after)])
    totals = graph.named(_running_sums(graph.reshaped(ends, (before, chunks - 1, after))), "earlier_chunks")
    earlier = padded(totals, [Span(before), Span(1, chunks), Span(after)], (before, chunks, after))
    result = ADD.record(within, graph.reshaped(earlier, (before, chunks, 1, after)))
    return graph.sliced(graph.reshaped(result, whole.shape), [*map(Span, x.shape)])
