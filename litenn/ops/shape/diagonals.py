"""From matrices to their diagonals, and back."""

from litenn import graph
from litenn.core.operation import operation
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.core.widening import takes_16_bits
from litenn.graph import Node, Span, View
from litenn.ops.arguments import as_axes, as_int
from litenn.ops.shape.arranging import tril, triu
from litenn.ops.shape.slicing import Pad
from litenn.ops.shape.views import Broadcast, transpose, with_shape


class Diagonal(Primitive):
    """Of square matrices on the last two axes. It is a view, whose step is one row and one column."""

    gradient_reads = ()

    def record(self, x: Node) -> Node:
        shape, (*outer, row, column), offset = x.view
        return graph.viewed(x, View(shape[:-1], (*outer, row + column), offset))

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [triu(tril(Broadcast(x.shape)(with_shape(grad, (*grad.shape, 1)))))]


@operation
@takes_16_bits
def diagonal(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements at i along `axis1` and i + `offset` along `axis2`, as a new last axis in place of those.

    >>> nn.diagonal([[1, 2, 3], [4, 5, 6]], 1)
    tensor([2, 6], dtype=int32)
    """
    x, offset = as_tensor(x), as_int("diagonal", "offset", offset)
    pair = as_axes("diagonal", (axis1, axis2), x.shape)
    moved = transpose(x, [*(axis for axis in range(x.ndim) if axis not in pair), *pair])
    corner = moved[..., max(-offset, 0) :, max(offset, 0) :]
    size = min(corner.shape[-2:])
    return Diagonal()(corner[..., :size, :size])


@operation
@takes_16_bits
def diag(x: TensorLike, k: int = 0) -> Tensor:
    """The `k`-th diagonal of a matrix. Of a vector, the square matrix that has it there, among zeros.

    >>> nn.diag([1, 2]).tolist()
    [[1, 0], [0, 2]]
    """
    x, k = as_tensor(x), as_int("diag", "k", k)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag: x must be a vector or a matrix, not {x.shape}. nn.diagonal takes more axes")
    first_column = max(k, 0)
    each_row = Pad((Span(first_column, first_column + x.size),), (x.size + abs(k),))(x)
    return triu(tril(each_row, k), k)
