"""From matrices to their diagonals, and back."""

from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.core.widening import takes_16_bits
from litenn.graph import Span
from litenn.ops.arguments import as_axes, as_int
from litenn.ops.shape.arranging import tril, triu
from litenn.ops.shape.slicing import Pad
from litenn.ops.shape.views import transpose, with_shape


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
    *batch, rows, columns = moved.shape
    size = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    square = moved[..., max(-offset, 0) :, max(offset, 0) :][..., :size, :size]
    # In rows that are one longer, the diagonal is the first column. A slice's step would pin a free size.
    flat = Pad((*map(Span, batch), Span(size * size)), (*batch, size * (size + 1)))
    return with_shape(flat(with_shape(square, (*batch, size * size))), (*batch, size, size + 1))[..., 0]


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
