"""Lets einops take tensors. It looks for a backend among the subclasses of its `AbstractBackend`."""

from collections.abc import Mapping, Sequence
from typing import Any

from einops._backends import AbstractBackend
from numpy.typing import NDArray

from litenn.core.tensor import Tensor
from litenn.graph import FLOAT_TYPES, Shape
from litenn.ops.matrix.einsum import einsum
from litenn.ops.shape.joining import concat, stack
from litenn.ops.shape.views import broadcast_to, expand_dims


class _UncachedShape(tuple[int, ...]):
    """einops caches its work by any shape that it can hash. That would pin the free sizes of `jit`."""

    __hash__ = None  # type: ignore[assignment]


class LitennBackend(AbstractBackend):
    """Its base class reshapes, transposes and reduces through the methods that NumPy has too."""

    framework_name = "litenn"

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, Tensor)

    def is_float_type(self, x: Tensor) -> bool:
        return x.dtype in FLOAT_TYPES

    def to_numpy(self, x: Tensor) -> NDArray[Any]:
        return x.numpy()

    def shape(self, x: Tensor) -> Shape:
        return _UncachedShape(x.shape)

    def add_axes(self, x: Tensor, n_axes: int, pos2len: Mapping[int, int]) -> Tensor:
        x = expand_dims(x, tuple(pos2len))
        return broadcast_to(x, [pos2len.get(axis, size) for axis, size in enumerate(x.shape)])

    def stack_on_zeroth_dimension(self, tensors: Sequence[Tensor]) -> Tensor:
        return stack(tensors)

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return concat(tensors, axis)

    def einsum(self, pattern: str, *x: Tensor) -> Tensor:
        return einsum(pattern, *x)
