"""Ops that only rearrange elements. They give views, and launch nothing unless a copy is unavoidable."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from litenn import graph
from litenn.core.arrays import MAX_RANK, ShapeLike, as_shape
from litenn.core.methods import Axes
from litenn.core.operation import operation
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.core.widening import takes_16_bits
from litenn.graph import Node, Shape, inverse_order
from litenn.ops.arguments import as_axes, as_axis, as_ints
from litenn.ops.elementwise.formula import unbroadcast


@dataclass
class Reshape(Primitive):
    shape: Shape
    gradient_reads = ()

    def record(self, x: Node) -> Node:
        return graph.reshaped(x, self.shape)

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [with_shape(grad, x.shape)]


@dataclass
class Transpose(Primitive):
    order: Sequence[int]
    gradient_reads = ()

    def record(self, x: Node) -> Node:
        return graph.permuted(x, self.order)

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [Transpose(inverse_order(self.order))(grad)]


@dataclass
class Broadcast(Primitive):
    shape: Shape

    def record(self, x: Node) -> Node:
        return graph.broadcast(x, self.shape)

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [unbroadcast(grad, x.shape)]


@operation
@takes_16_bits
def reshape(x: TensorLike, shape: int | Sequence[int]) -> Tensor:
    """The same elements in another shape, in which one size may be -1 for "whatever fits".

    >>> nn.reshape(nn.ones((2, 6)), (-1, 3)).shape
    (4, 3)
    """
    x = as_tensor(x)
    wanted = as_ints("reshape", "each size", shape)
    known = math.prod(size for size in wanted if size != -1)
    sizes = wanted
    if wanted.count(-1) == 1 and known > 0:
        sizes = tuple(x.size // known if size == -1 else size for size in wanted)
    if math.prod(sizes) != x.size or any(size < 0 for size in sizes):
        raise ValueError(
            f"reshape: the {x.size} elements of the shape {x.shape} do not fill the shape {wanted}"
        )
    if len(sizes) > MAX_RANK:
        raise ValueError(f"reshape: a tensor has at most {MAX_RANK} axes, and the shape {wanted} has more")
    return with_shape(x, sizes)


def with_shape(x: Tensor, shape: Shape) -> Tensor:
    """`reshape` without its checks, for use inside ops, which may need more axes than users get."""
    return Reshape(shape)(x)


@operation
@takes_16_bits
def flatten(x: TensorLike, start_axis: int = 1) -> Tensor:
    """Merge all axes from `start_axis` on into one."""
    x = as_tensor(x)
    start = start_axis if start_axis == x.ndim else as_axis("flatten", start_axis, x.shape)
    return with_shape(x, (*x.shape[:start], math.prod(x.shape[start:])))


@operation
@takes_16_bits
def transpose(x: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """Axis i of the result is axis `axes[i]` of `x`. By default, all are reversed."""
    x = as_tensor(x)
    order = range(x.ndim)[::-1] if axes is None else as_axes("transpose", axes, x.shape)
    if len(order) != x.ndim:
        raise ValueError(f"transpose: the axes {axes} do not name each axis of the shape {x.shape}")
    return Transpose(order)(x)


@operation
@takes_16_bits
def swapaxes(x: TensorLike, axis1: int, axis2: int) -> Tensor:
    """`x` with `axis1` and `axis2` exchanged."""
    x = as_tensor(x)
    first, second = as_axis("swapaxes", axis1, x.shape), as_axis("swapaxes", axis2, x.shape)
    return transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@operation
@takes_16_bits
def squeeze(x: TensorLike, axis: Axes = None) -> Tensor:
    """`x` without the axes of size 1 that `axis` names, by default without all of them."""
    x = as_tensor(x)
    axes = as_axes("squeeze", axis, x.shape)
    if axis is not None and any(x.shape[each] != 1 for each in axes):
        raise ValueError(f"squeeze: axis {axis} of the shape {x.shape} does not have size 1")
    return with_shape(x, tuple(size for i, size in enumerate(x.shape) if size != 1 or i not in axes))


@operation
@takes_16_bits
def expand_dims(x: TensorLike, axis: int | Sequence[int]) -> Tensor:
    """`x` with new axes of size 1. `axis` is their position or positions in the result."""
    x, new = as_tensor(x), as_ints("expand_dims", "axis", axis)
    rank = x.ndim + len(new)
    axes = {each % rank for each in new if -rank <= each < rank}
    if len(axes) < len(new):
        raise ValueError(f"expand_dims: the shape {x.shape} cannot take new axes at {axis}")
    sizes = iter(x.shape)
    return reshape(x, [1 if each in axes else next(sizes) for each in range(rank)])


@operation
@takes_16_bits
def broadcast_to(x: TensorLike, shape: ShapeLike) -> Tensor:
    """`x` repeated to `shape`: along new leading axes, and along its axes of size 1."""
    x, sizes = as_tensor(x), as_shape(shape)
    check_broadcasts_to("broadcast_to", x.shape, sizes)
    return Broadcast(sizes)(x)


def check_broadcasts_to(op: str, shape: Shape, target: Shape) -> None:
    if len(shape) > len(target) or any(
        size not in (1, goal) for size, goal in zip(shape[::-1], target[::-1])
    ):
        raise ValueError(f"{op}: the shape {shape} does not broadcast to {target}")
