"""Running sums."""

import math
from dataclasses import dataclass

from litenn.compiler import graph
from litenn.compiler.codegen import templates
from litenn.compiler.codegen.items import for_each_item
from litenn.compiler.codegen.loops import ceil_div
from litenn.compiler.codegen.writer import Call, KernelWriter
from litenn.compiler.graph import FLOAT32, INT32, Kernel, Node
from litenn.core.operation import derive, operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor, node_of, wrap
from litenn.ops.arguments import as_axis
from litenn.ops.checks import check_fits
from litenn.ops.elementwise.formula import promoted
from litenn.ops.reduce.reductions import sum_may_overflow
from litenn.ops.shape.arranging import flip, pad
from litenn.ops.shape.views import with_shape

_CHUNK = 128  # terms that one work-item adds up


@dataclass(frozen=True)
class _RunningSum(Kernel):
    """Along the middle one of three axes."""

    name = "cumsum"

    def write(self, writer: KernelWriter, node: Node) -> Call:
        _, length, spacing = node.shape
        writer.output(node, "totals")
        writer.input(node.inputs[0], "terms")
        code = templates.render(
            "ops/reduce/cumsum.cl",
            length=writer.size(length, "length"),
            spacing=writer.size(spacing, "spacing"),
            type="float" if node.dtype == FLOAT32 else "uint",  # which may overflow, unlike an int
        )
        comment = "Running sums along one axis. An item is one line of terms."
        return for_each_item(writer, self.name, comment, node.size // length, code)


@operation
def cumsum(x: TensorLike, axis: int | None = None) -> Tensor:
    """Each element plus all before it along `axis`. Without an axis, `x` is flat."""
    given = as_tensor(x)
    (x,) = promoted(given, least=INT32)
    if axis is None:
        x, axis = with_shape(x, (x.size,)), 0
    along = as_axis("cumsum", axis, x.shape)
    lines = with_shape(
        x.detach(), (math.prod(x.shape[:along]), x.shape[along], math.prod(x.shape[along + 1 :]))
    )
    node = graph.reshaped(node_of(_running_sums(lines)), x.shape)
    if sum_may_overflow(given.dtype, x.shape[along]):
        check_fits("cumsum", wrap(node), cumsum(x.astype(FLOAT32), along))
    return derive(node, [x], lambda grad, out, x: [flip(cumsum(flip(grad, along), along), along)])


def _running_sums(x: Tensor) -> Tensor:
    """A long line is summed in chunks, each of which then gains the total of those before it."""
    before, length, after = x.shape
    if length <= _CHUNK:
        return wrap(graph.apply(_RunningSum(), (graph.packed(node_of(x)),), x.shape, x.dtype))
    chunks = ceil_div(length, _CHUNK)
    padded = pad(x, [(0, 0), (0, chunks * _CHUNK - length), (0, 0)])
    within = _running_sums(with_shape(padded, (before * chunks, _CHUNK, after)))
    within = with_shape(within, (before, chunks, _CHUNK, after))
    earlier = pad(_running_sums(within[:, :-1, -1]), [(0, 0), (1, 0), (0, 0)])
    return with_shape(within + earlier[:, :, None], padded.shape)[:, :length]
