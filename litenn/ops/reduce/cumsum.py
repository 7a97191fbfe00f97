"""Running sums."""

import math
from dataclasses import dataclass

from litenn import graph
from litenn.compiler.codegen import Draft, KernelWriter, for_each_item, helpers, templates
from litenn.compiler.target import Target
from litenn.core.operation import operation
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.graph import FLOAT32, INT32, Composite, Kernel, Node, Span, ceil_div, size_class
from litenn.ops.arguments import as_axis
from litenn.ops.checks import check_fits
from litenn.ops.elementwise.binary import ADD
from litenn.ops.elementwise.formula import promoted
from litenn.ops.reduce.reductions import sum_may_overflow
from litenn.ops.shape.arranging import flip
from litenn.ops.shape.slicing import padded
from litenn.ops.shape.views import with_shape

_CHUNK_ALONG, _CHUNK_ACROSS = 1024, 128  # terms that one work-item adds up, if they lie side by side or apart
_TERMS_A_LANE = 8


@dataclass(frozen=True)
class CumSum(Primitive, Composite):
    axis: int

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [flip(self(flip(grad, self.axis)), self.axis)]

    def batched(self, x: Node) -> Node:
        return graph.apply(CumSum(self.axis + 1), x)

    def lower(self, target: Target, x: Node) -> Node:
        shape = (math.prod(x.shape[: self.axis]), x.shape[self.axis], math.prod(x.shape[self.axis + 1 :]))
        return graph.reshaped(_running_sums(target, graph.reshaped(x, shape)), x.shape)


@dataclass(frozen=True)
class _RunningSum(Kernel):
    """Within each `chunk` of the middle one of three axes. It reads any view."""

    chunk: int
    in_lanes: bool
    name = "cumsum"

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        (before, length, after), group_size = node.shape, writer.traits.group_size
        chunks = ceil_div(length, self.chunk)
        c_type = "float" if node.dtype == FLOAT32 else "uint"  # which may overflow, unlike an int
        writer.output(writer.results[0], "totals")
        writer.accessor(node.inputs[0], "terms", "bsa")
        writer.define_each(writer.argument, before=before, length=length)
        writer.define_each(writer.size, after=after, chunks=chunks)
        writer.define(CHUNK=self.chunk)
        job = "Running sums within each chunk of one axis."
        if not self.in_lanes:
            text = templates.render("ops/reduce/cumsum.cl", type=c_type)
            return for_each_item(writer, f"{job} An item is one chunk.", before * chunks * after, text)
        tile = _TERMS_A_LANE * group_size
        writer.define(GROUP_SIZE=group_size, EACH=_TERMS_A_LANE)
        text = templates.render(
            "ops/reduce/cumsum_lanes.cl",
            type=c_type,
            declare_tile=writer.local_array(c_type, "tile", tile + tile // 32),
            declare_sums=writer.local_array(c_type, "sums", group_size),
            sum_of_earlier_lanes=sum_of_earlier_lanes(c_type),
        )
        comment = f"{job} One work-group owns a tile of one or more chunks."
        return writer.finish(comment, text, ceil_div(before * chunks, tile // self.chunk), group_size)


def sum_of_earlier_lanes(c_type: str) -> str:
    """The name of that function from `earlier_lanes.cl`."""
    return helpers.define(templates.render("ops/reduce/earlier_lanes.cl", type=c_type))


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


def _running_sums(target: Target, x: Node) -> Node:
    """A long sequence is summed in chunks, each of which then gains the total of those before it."""
    (before, length, after), traits = x.shape, target.traits
    chunk = _CHUNK_ACROSS if after > 1 else _CHUNK_ALONG
    if in_lanes := after == 1 and not traits.is_cpu and length > _TERMS_A_LANE:
        chunk = min(size_class(length), _TERMS_A_LANE * traits.group_size)
    within = graph.apply(_RunningSum(chunk, in_lanes), graph.copied_if_constant(x))
    if length <= chunk:
        return within
    chunks, within = ceil_div(length, chunk), graph.named(within, "within_chunk")
    ends = graph.sliced(within, [Span(before), Span(chunk - 1, length - 1, chunk), Span(after)])
    totals = graph.named(_running_sums(target, ends), "earlier_chunks")
    earlier = padded(totals, [Span(before), Span(1, chunks), Span(after)], (before, chunks, after))
    earlier = graph.broadcast(
        graph.reshaped(earlier, (before, chunks, 1, after)), (before, chunks, chunk, after)
    )
    earlier = graph.reshaped(earlier, (before, chunks * chunk, after))
    return ADD.record(within, graph.sliced(earlier, [*map(Span, x.shape)]))
