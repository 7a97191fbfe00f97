"""Sums, means, extremes and moments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from litenn.core.methods import Axes
from litenn.core.operation import named, operation
from litenn.core.primitive import Decomposed
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.graph import BOOL, FLOAT32, INT32, UINT8, UINT32, DType, Span, kept_shape
from litenn.ops.arguments import as_axes
from litenn.ops.checks import check_fits, checked_total, checks_arithmetic, unchecked
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import as_float, promoted
from litenn.ops.elementwise.unary import exp, isfinite, log, sqrt, square
from litenn.ops.reduce.primitives import (
    Max,
    Min,
    Moments,
    Product,
    Sum,
    count_along,
    is_extreme,
)
from litenn.ops.shape.creation import filled, positions
from litenn.ops.shape.slicing import take_spans
from litenn.ops.shape.views import with_shape


@operation
def sum(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum along `axis`, by default of all elements. Integers add up as int32; an overflow raises.

    With `keepdims`, the reduced axes stay, with size 1.

    >>> nn.sum([[1, 2], [3, 4]], axis=0, keepdims=True)
    tensor([[4, 6]], dtype=int32)
    """
    given = as_tensor(x)
    (x,) = promoted(given, least=INT32)
    axes = as_axes("sum", axis, x.shape)
    total = Sum(axes, bool(keepdims))(x)
    if sum_may_overflow(given.dtype, count_along(x, axes)):
        check_fits("sum", total, sum(x.astype(FLOAT32), axes, keepdims))
    return total


@operation
def mean(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean along `axis`, by default of all elements.

    With `keepdims`, the reduced axes stay, with size 1.

    >>> nn.mean([[1, 2], [3, 4]]).item()
    2.5
    """
    x = as_float(x)
    axes = as_axes("mean", axis, x.shape)
    return named(sum(x, axes, keepdims), "total") / count_along(x, axes)


@operation
def moments(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance along `axis`.

    With `keepdims`, the reduced axes stay, with size 1.
    """
    x = as_float(x)
    axes = as_axes("moments", axis, x.shape)
    average, variance = map(named, Moments(axes).all(x), ("mean", "variance"))
    return finished(average, axes, keepdims), finished(variance, axes, keepdims)


@operation
def var(x: TensorLike, axis: Axes = None, keepdims: bool = False, ddof: float = 0) -> Tensor:
    """The sum of squared deviations along `axis`, divided by their number less `ddof`.

    With `keepdims`, the reduced axes stay, with size 1.
    """
    x = as_float(x)
    axes = as_axes("var", axis, x.shape)
    # The mean of equal numbers may be a rounding off. Their distances from the first are exactly 0.
    starts = [Span(size)[:kept] for size, kept in zip(x.shape, kept_shape(x.shape, axes))]
    count, (_, variance) = count_along(x, axes), moments(x - take_spans(x.detach(), starts), axes, keepdims)
    return variance * (count / (count - ddof) if count > ddof else math.inf) if ddof else variance


@operation
def std(x: TensorLike, axis: Axes = None, keepdims: bool = False, ddof: float = 0) -> Tensor:
    """The square root of `var`, with its `axis`, `keepdims` and `ddof`. Where it is 0, so is its gradient."""
    x = as_float(x)
    variance = var(x, as_axes("std", axis, x.shape), keepdims, ddof)
    return where(variance == 0, 0.0, sqrt(where(variance == 0, 1.0, variance)))


@operation
def norm(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The Euclidean length along `axis`, even if the squares do not fit a float. At 0, its gradient is 0.

    With `keepdims`, the reduced axes stay, with size 1.

    >>> nn.norm([[3, 4], [5, 12]], axis=1)
    tensor([ 5., 13.], dtype=float32)
    """
    x = as_float(x)
    axes = as_axes("norm", axis, x.shape)
    return finished(_Length(axes)(x), axes, keepdims)


@dataclass
class _Length(Decomposed):
    axes: tuple[int, ...]

    def decompose(self, x: Tensor) -> Tensor:
        largest = named(max(abs(x), self.axes, True), "largest") if x.size else sum(x, self.axes, True)
        # A power of two changes no digit.
        scale = named(where(largest > 2.0**45, 2.0**-90, where(largest < 2.0**-45, 2.0**90, 1.0)), "scale")
        return sqrt(named(sum(square(x * scale), self.axes, keepdims=True), "squares")) / scale

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [where(out == 0, 0.0, grad) * (x / where(out == 0, 1.0, out))]


@operation
def prod(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The product along `axis`, by default of all elements.

    With `keepdims`, the reduced axes stay, with size 1.
    """
    (x,) = promoted(x, least=INT32)
    axes = as_axes("prod", axis, x.shape)
    return checked_total("prod", Product(axes, bool(keepdims)), x)


@operation
def logsumexp(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """log(sum(eˣ)) along `axis`, without its overflow.

    With `keepdims`, the reduced axes stay, with size 1.
    """
    x = as_float(x)
    axes = as_axes("logsumexp", axis, x.shape)
    largest = max(x.detach(), axes, keepdims=True) if x.size else filled(0, sum(x, axes, keepdims=True))
    shift = where(isfinite(largest), largest, 0.0)
    return finished(log(sum(exp(x - shift), axes, keepdims=True)) + shift, axes, keepdims)


@operation
def any(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some element along `axis` is not zero.

    With `keepdims`, the reduced axes stay, with size 1.
    """
    x = as_tensor(x)
    return sum(x.astype(BOOL), as_axes("any", axis, x.shape), keepdims) > 0


@operation
def all(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether no element along `axis` is zero.

    With `keepdims`, the reduced axes stay, with size 1.
    """
    x = as_tensor(x)
    return sum(~x.astype(BOOL), as_axes("all", axis, x.shape), keepdims) == 0


@operation
def max(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element along `axis`. Ties share the gradient evenly.

    With `keepdims`, the reduced axes stay, with size 1.
    """
    return _extreme("max", as_tensor(x), axis, keepdims, largest=True)


@operation
def min(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest element along `axis`. Ties share the gradient evenly.

    With `keepdims`, the reduced axes stay, with size 1.
    """
    return _extreme("min", as_tensor(x), axis, keepdims, largest=False)


@operation
def argmax(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Where the first largest element is along `axis`; with several axes, counted through them all.

    With `keepdims`, the reduced axes stay, with size 1.

    >>> nn.argmax([[1, 5, 2], [7, 0, 7]], axis=1)
    tensor([1, 0], dtype=int32)
    """
    return _position_of_extreme("argmax", as_tensor(x).detach(), axis, keepdims, largest=True)


@operation
def argmin(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Where the first smallest element is along `axis`; with several axes, counted through them all.

    With `keepdims`, the reduced axes stay, with size 1.
    """
    return _position_of_extreme("argmin", as_tensor(x).detach(), axis, keepdims, largest=False)


def finished(result: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    """A reduction's result, without its axes of size 1 unless they are to be kept."""
    if keepdims:
        return result
    return with_shape(result, tuple(size for axis, size in enumerate(result.shape) if axis not in axes))


def sum_may_overflow(dtype: DType, count: int) -> bool:
    """NumPy adds integers up in 64 bits. litenn has only 32, and only uint32 is meant to wrap around."""
    return dtype in (UINT8, INT32) and checks_arithmetic() and count * np.iinfo(dtype).max >= 2**31


def as_comparable(x: Tensor) -> Tensor:
    """float32 or int32 values that are in the same order as those of `x`."""
    if x.dtype != UINT32:
        return x if x.dtype == FLOAT32 else x.astype(INT32)
    with unchecked():
        return (x ^ 2**31).astype(INT32)


def from_comparable(x: Tensor, dtype: DType) -> Tensor:
    if dtype != UINT32:
        return x if dtype == FLOAT32 else x.astype(dtype)
    return x.astype(UINT32) ^ 2**31


def _extreme(op: str, x: Tensor, axis: Axes, keepdims: bool, largest: bool) -> Tensor:
    axes = as_axes(op, axis, x.shape)
    if not count_along(x, axes):
        raise ValueError(f"{op}: the shape {x.shape} has no elements along the axes {axes}")
    reduction = (Max if largest else Min)(axes, bool(keepdims))
    return from_comparable(reduction(as_comparable(x)), x.dtype)


def _position_of_extreme(op: str, x: Tensor, axis: Axes, keepdims: bool, largest: bool) -> Tensor:
    axes = as_axes(op, axis, x.shape)
    chosen = is_extreme(x, _extreme(op, x, axes, True, largest))
    position = positions(tuple(size if i in axes else 1 for i, size in enumerate(x.shape)), x.device)
    return min(where(chosen, position, count_along(x, axes)), axes, keepdims)
