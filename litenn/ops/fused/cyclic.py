"""Slice, roll and pool. A batch of 4B holds four blocks: the same B images, each block a quarter turn on."""

from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.ops.arguments import check_choice
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import as_float
from litenn.ops.elementwise.unary import sqrt, square
from litenn.ops.fused.rotated_copies import Copies
from litenn.ops.shape.views import with_shape


@operation
def cyclic_slice(x: TensorLike) -> Tensor:
    """Each image in its four orientations: (B, C, S, S) → (4B, C, S, S)."""
    x = _checked("cyclic_slice", x, "(B, C, S, S)")
    return Copies("cyclic_slice", x.shape, False, True)(x)


@operation
def cyclic_roll(x: TensorLike) -> Tensor:
    """Each orientation gets the features of all four: (4B, F) → (4B, 4F)."""
    x = _checked("cyclic_roll", x, "(4B, F)")
    return Copies("cyclic_roll", (*x.shape, 1, 1), True, True)(x)


@operation
def cyclic_convroll(x: TensorLike) -> Tensor:
    """Each orientation gets the maps of all four, rotated to line up: (4B, C, S, S) → (4B, 4C, S, S)."""
    x = _checked("cyclic_convroll", x, "(4B, C, S, S)")
    return Copies("cyclic_convroll", x.shape, True, True)(x)


@operation
def cyclic_pool(x: TensorLike, op: str = "mean") -> Tensor:
    """The "mean", "max" or "rms", as `op` says, over the four orientations: (4B, F) → (B, F)."""
    check_choice("cyclic_pool", "op", op, ("mean", "max", "rms"))
    x = _checked("cyclic_pool", x, "(4B, F)")
    blocks = with_shape(x, (4, len(x) // 4, x.shape[1]))
    if op != "rms":
        return blocks.mean(0) if op == "mean" else blocks.max(0)
    power = square(as_float(blocks)).mean(0)
    return where(power == 0, 0.0, sqrt(where(power == 0, 1.0, power)))  # the root has no slope at 0


def _checked(op: str, x: TensorLike, form: str) -> Tensor:
    x = as_tensor(x)
    if x.ndim != form.count(",") + 1 or x.shape[2:3] != x.shape[3:] or ("4B" in form and len(x) % 4):
        needs = ["a batch that 4 divides"] * ("4B" in form) + ["square maps"] * ("S" in form)
        raise ValueError(f"{op}: x must be {form}, with {' and '.join(needs)}, not {x.shape}")
    return x
