"""Tensors made from nothing but a shape."""

import math
from dataclasses import dataclass

from numpy.typing import DTypeLike

from litenn import graph
from litenn.backend import discovery
from litenn.backend.device import Device
from litenn.compiler.codegen import Body, Expression, Index
from litenn.core.arrays import ShapeLike, as_array, as_dtype, as_shape
from litenn.core.operation import operation
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, TensorLike, as_tensor, wrap
from litenn.core.widening import takes_16_bits
from litenn.graph import INT32, Inline, Node, Shape, Span
from litenn.ops.arguments import as_int, as_number
from litenn.ops.checks import unchecked
from litenn.ops.elementwise.binary import where
from litenn.ops.shape.views import broadcast_to


@dataclass(frozen=True)
class Positions(Primitive, Inline):
    shape: Shape
    device: Device
    name = "position"
    cost = 0

    def record(self) -> Node:
        shape, device = self.shape, self.device
        return Node(self, (), shape, INT32, device) if all(shape) else graph.constant(0, shape, INT32, device)

    def emit(self, body: Body, node: Node, index: Index) -> Expression:
        return body.let("position", body.integer(index))


def positions(shape: Shape, device: Device) -> Tensor:
    """Each element's own flat index. It takes no memory when fused."""
    return Positions(shape, device)()


def filled(value: float, like: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    return wrap(
        graph.constant(value, like.shape, like.dtype if dtype is None else as_dtype(dtype), like.device)
    )


@operation
@takes_16_bits
def full(shape: ShapeLike, value: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of `shape` with `value` in every element. Its type is that of `value`, or `dtype`."""
    return broadcast_to(as_tensor(value, dtype=dtype).detach(), as_shape(shape))


def zeros(shape: ShapeLike, dtype: DTypeLike = "float32") -> Tensor:
    """Zeros of this `shape` and `dtype`."""
    return full(shape, 0, dtype)


def ones(shape: ShapeLike, dtype: DTypeLike = "float32") -> Tensor:
    """Ones of this `shape` and `dtype`."""
    return full(shape, 1, dtype)


@operation
@takes_16_bits
def zeros_like(x: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """Zeros with the shape and device of `x`, and its type unless `dtype` is given."""
    return filled(0, as_tensor(x), dtype)


@operation
@takes_16_bits
def ones_like(x: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """Ones with the shape and device of `x`, and its type unless `dtype` is given."""
    return filled(1, as_tensor(x), dtype)


@operation
def arange(
    start: float, stop: float | None = None, step: float = 1, dtype: DTypeLike | None = None
) -> Tensor:
    """`start`, `start + step`, ... up to but not including `stop`. With one argument, from 0 up to that.

    The type is that of the arguments, unless `dtype` is given.
    """
    if stop is None:
        start, stop = 0, start
    if step == 0:
        raise ValueError("arange: step must not be 0")
    own_type = as_array(graph.example([start, stop, step])).dtype
    as_tensor(stop, dtype=own_type)  # which raises unless it fits
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        count = Span(start, stop, step).size
    else:
        count = max(math.ceil((stop - start) / step), 0)
    steps = positions((count,), discovery.get_current()).astype(own_type)
    with unchecked():  # the product may wrap around, but the sum lies between start and stop
        values = start + steps * step
    return values.astype(own_type if dtype is None else dtype)


@operation
def linspace(start: float, stop: float, num: int) -> Tensor:
    """`num` evenly spaced floats from `start` to `stop`, with both of those.

    >>> nn.linspace(0, 1, 5)
    tensor([0.  , 0.25, 0.5 , 0.75, 1.  ], dtype=float32)
    """
    start, stop = as_number("linspace", "start", start), as_number("linspace", "stop", stop)
    num = as_int("linspace", "num", num, least=0)
    steps, last = positions((num,), discovery.get_current()), max(num - 1, 1)
    step = (stop - start) / last if last > 1 else 0.0  # from end to end could overflow, and is not needed
    # Each half counts from its own end, so that both ends are exact.
    with unchecked():
        return where(steps <= last - steps, start + steps * step, stop - (last - steps) * step)


@operation
def eye(n: int, m: int | None = None, dtype: DTypeLike = "float32") -> Tensor:
    """An `n` by `m` matrix of `dtype`, square by default, with ones on its diagonal."""
    rows, columns = as_shape((n, n if m is None else m))
    device = discovery.get_current()
    return (positions((rows, 1), device) == positions((columns,), device)).astype(dtype)
