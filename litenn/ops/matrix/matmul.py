"""Matrix products."""

from litenn.core.operation import named, operation
from litenn.core.tensor import Tensor, TensorLike
from litenn.graph import example
from litenn.ops.elementwise.formula import as_float, as_floats, common_shape, promoted, typed_like
from litenn.ops.matrix.contraction import Contract
from litenn.ops.shape.views import with_shape

_BATCH_AXES = "ABCDEFGH"


@operation
def matmul(a: TensorLike, b: TensorLike) -> Tensor:
    """a @ b over the last two axes, as in NumPy: leading axes broadcast, and vectors work.

    >>> nn.matmul(nn.ones((7, 2, 3)), nn.ones(3)).shape
    (7, 2)
    """
    a, b = promoted(a, b, wraps=True)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: the columns of {a.shape} must be as many as the rows of {b.shape}")
    batch_shape = common_shape(
        f"matmul of {example(a.shape)} and {example(b.shape)}", a.shape[:-2], b.shape[:-2]
    )
    batch = _BATCH_AXES[: len(batch_shape)]

    def labelled(x: Tensor, matrix: str) -> tuple[Tensor, str]:
        """`x` without the axes that it only broadcasts along, and the letters of those that are left."""
        own = zip(batch[::-1], x.shape[-3::-1], batch_shape[::-1])
        kept = [(letter, size) for letter, size, common in own if size == common][::-1]
        shape = (*(size for _, size in kept), *x.shape[-2:])
        return with_shape(x, shape), "".join(letter for letter, _ in kept) + matrix

    rows, columns = "M" * (a.ndim > 1), "n" * (b.ndim > 1)
    (a, a_axes), (b, b_axes) = labelled(a, f"{rows}k"), labelled(b, f"k{columns}")
    return Contract(a_axes, b_axes, batch + rows + columns).checked("matmul", a, b)


@operation
def dense(x: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """x @ weight.T + bias, for `weight` of shape (out, in)."""
    x, weight = as_floats(x, weight)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ValueError(
            f"dense: the last axis of x {x.shape} must match the weight (out, in) = {weight.shape}"
        )
    batch = _BATCH_AXES[: x.ndim - 1]
    product = Contract(f"{batch}i", "oi", f"{batch}o")(x, weight)
    if bias is None:
        return product
    bias = as_float(bias, x.device)
    if bias.shape != weight.shape[:1]:
        raise ValueError(f"dense: the bias must have the shape {weight.shape[:1]}, not {bias.shape}")
    return typed_like(named(product, "product") + bias, product)
