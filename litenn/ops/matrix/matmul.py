"""Matrix products."""

from litenn.core.operation import derive, interceptable, operation
from litenn.core.tensor import Tensor, TensorLike, node_of
from litenn.ops.elementwise.formula import as_float, as_floats, common_shape, promoted
from litenn.ops.matrix.contraction import contracted
from litenn.ops.shape.views import with_shape

_BATCH_AXES = "ABCDEFGH"


@operation
def matmul(a: TensorLike, b: TensorLike) -> Tensor:
    """The matrix product over the last two axes, as in NumPy: leading axes broadcast, and vectors work."""
    a, b = promoted(a, b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: the columns of {a.shape} must be as many as the rows of {b.shape}")
    batch_shape = common_shape(f"matmul of {a.shape} and {b.shape}", a.shape[:-2], b.shape[:-2])
    batch = _BATCH_AXES[: len(batch_shape)]

    def labelled(x: Tensor, matrix: str) -> tuple[Tensor, str]:
        """`x` without the axes that it only broadcasts along, and the letters of those that are left."""
        own = zip(batch[::-1], x.shape[-3::-1], batch_shape[::-1])
        kept = [(letter, size) for letter, size, common in own if size == common][::-1]
        shape = (*(size for _, size in kept), *x.shape[-2:])
        return with_shape(x, shape), "".join(letter for letter, _ in kept) + matrix

    rows, columns = "m" * (a.ndim > 1), "n" * (b.ndim > 1)
    (a, a_axes), (b, b_axes) = labelled(a, f"{rows}k"), labelled(b, f"k{columns}")
    return contract(a, b, a_axes, b_axes, batch + rows + columns)


@operation
def dense(x: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """x @ weight.T + bias, for `weight` of shape (out, in)."""
    x, weight = as_floats(x, weight)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ValueError(
            f"dense: the last axis of x {x.shape} must match the weight (out, in) = {weight.shape}"
        )
    batch = _BATCH_AXES[: x.ndim - 1]
    product = contract(x, weight, f"{batch}i", "oi", f"{batch}o")
    if bias is None:
        return product
    bias = as_float(bias, x.device)
    if bias.shape != weight.shape[:1]:
        raise ValueError(f"dense: the bias must have the shape {weight.shape[:1]}, not {bias.shape}")
    return product + bias


@interceptable
def contract(a: Tensor, b: Tensor, a_axes: str, b_axes: str, result_axes: str) -> Tensor:
    """Multiply, and sum over the axes that the result lacks. Each letter is in at least two of the three."""
    return derive(
        contracted(node_of(a), node_of(b), f"{a_axes},{b_axes}->{result_axes}", "matmul"),
        [a, b],
        lambda grad, out, a, b: [
            contract(grad, b, result_axes, b_axes, a_axes),
            contract(grad, a, result_axes, a_axes, b_axes),
        ],
    )
