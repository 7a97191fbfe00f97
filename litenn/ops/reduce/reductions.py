"""Sums, means, extremes and moments."""

import math
from collections.abc import Sequence

import numpy as np

from litenn.compiler import graph
from litenn.compiler.graph import BOOL, FLOAT32, INT32, DType, Formula, Node
from litenn.core.context import no_grad
from litenn.core.operation import derive, operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor, node_of, wrap
from litenn.ops.arguments import Axes, as_axes
from litenn.ops.checks import check_fits
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import as_float, promoted
from litenn.ops.elementwise.unary import exp, isfinite, log, sqrt, square
from litenn.ops.reduce.primitives import (
    INTEGER_MAX,
    INTEGER_MIN,
    PRODUCT,
    SUM,
    chunks_for,
    kept_shape,
    reduced,
)
from litenn.ops.shape.arranging import flip, pad
from litenn.ops.shape.creation import filled, positions
from litenn.ops.shape.slicing import take_ranges
from litenn.ops.shape.views import expanded, inverse_order, transpose, with_shape

# Floats are compared as integers that sort the same way. For the smallest, their signs are flipped.
SORT_KEY = Formula("key", "sort_key({0})", 2)
_TO_KEY = {True: SORT_KEY, False: Formula("key", "sort_key(-{0})", 2)}
_FROM_KEY = {True: Formula("max", "from_sort_key({0})"), False: Formula("min", "-from_sort_key({0})")}


@operation
def sum(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum along `axis`, by default of all elements. Integers add up as int32; an overflow raises."""
    given = as_tensor(x)
    (x,) = promoted(given, least=INT32)
    axes = as_axes("sum", axis, x.shape)
    total = derive(reduced(node_of(x), SUM, axes), [x], lambda grad, out, x: [expanded(grad, x.shape)])
    if sum_may_overflow(given.dtype, _count(x, axes)):
        check_fits("sum", total, sum(x.astype(FLOAT32), axes, keepdims=True))
    return finished(total, axes, keepdims)


@operation
def mean(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean along `axis`, by default of all elements."""
    x = as_float(x)
    axes = as_axes("mean", axis, x.shape)
    return sum(x, axes, keepdims) / _count(x, axes)


@operation
def moments(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance along `axis`."""
    x = as_float(x)
    axes = as_axes("moments", axis, x.shape)
    count, shape = _count(x, axes), kept_shape(x.shape, axes)
    with no_grad():
        mean_value, variance_value = (node_of(with_shape(each, shape)) for each in _moments(x, axes))
    average = derive(mean_value, [x], lambda grad, out, x: [expanded(grad / count, x.shape)])
    variance = derive(
        variance_value, [x, average], lambda grad, out, x, mu: [2 * grad / count * (x - mu), None]
    )
    return finished(average, axes, keepdims), finished(variance, axes, keepdims)


@operation
def var(x: TensorLike, axis: Axes = None, keepdims: bool = False, ddof: float = 0) -> Tensor:
    """The sum of squared deviations along `axis`, divided by their number less `ddof`."""
    x = as_float(x)
    axes = as_axes("var", axis, x.shape)
    # The mean of equal numbers may be a rounding off. Their distances from the first are exactly 0.
    starts = [range(size)[:kept] for size, kept in zip(x.shape, kept_shape(x.shape, axes))]
    count, (_, variance) = _count(x, axes), moments(x - take_ranges(x.detach(), starts), axes, keepdims)
    return variance * (count / (count - ddof) if count > ddof else math.inf) if ddof else variance


@operation
def std(x: TensorLike, axis: Axes = None, keepdims: bool = False, ddof: float = 0) -> Tensor:
    """The square root of `var`. Where it is 0, so is its gradient."""
    x = as_float(x)
    return root(var(x, as_axes("std", axis, x.shape), keepdims, ddof))


def root(x: Tensor) -> Tensor:
    """√x, with a gradient of 0 rather than infinity at 0."""
    return where(x == 0, 0.0, sqrt(where(x == 0, 1.0, x)))


@operation
def prod(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The product along `axis`, by default of all elements."""
    (x,) = promoted(x, least=INT32)
    axes = as_axes("prod", axis, x.shape)
    order = [*(each for each in range(x.ndim) if each not in axes), *axes]

    def rule(grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        moved = transpose(x, order)
        others = _products_of_others(with_shape(moved, (out.size, _count(x, axes))))
        return [grad * transpose(with_shape(others, moved.shape), inverse_order(order))]

    product = derive(reduced(node_of(x), PRODUCT, axes), [x], rule)
    if x.dtype == INT32:
        check_fits("prod", product, prod(x.astype(FLOAT32), axes, keepdims=True))
    return finished(product, axes, keepdims)


@operation
def logsumexp(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """log(sum(eˣ)) along `axis`, without its overflow."""
    x = as_float(x)
    axes = as_axes("logsumexp", axis, x.shape)
    peak = max(x.detach(), axes, keepdims=True) if x.size else filled(0, sum(x, axes, keepdims=True))
    shift = where(isfinite(peak), peak, 0.0)
    return finished(log(sum(exp(x - shift), axes, keepdims=True)) + shift, axes, keepdims)


@operation
def any(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some element along `axis` is not zero."""
    x = as_tensor(x)
    return sum(x.astype(BOOL), as_axes("any", axis, x.shape), keepdims) > 0


@operation
def all(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether no element along `axis` is zero."""
    x = as_tensor(x)
    return sum(~x.astype(BOOL), as_axes("all", axis, x.shape), keepdims) == 0


@operation
def max(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element along `axis`. Ties share the gradient evenly."""
    return _extreme("max", as_tensor(x), axis, keepdims, largest=True)


@operation
def min(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest element along `axis`. Ties share the gradient evenly."""
    return _extreme("min", as_tensor(x), axis, keepdims, largest=False)


@operation
def argmax(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Where the first largest element is along `axis`; with several axes, counted through them all."""
    return _position_of_extreme("argmax", as_tensor(x).detach(), axis, keepdims, largest=True)


@operation
def argmin(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Where the first smallest element is along `axis`; with several axes, counted through them all."""
    return _position_of_extreme("argmin", as_tensor(x).detach(), axis, keepdims, largest=False)


def finished(result: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    """A reduction's result, without its axes of size 1 unless they are to be kept."""
    if keepdims:
        return result
    return with_shape(result, tuple(size for axis, size in enumerate(result.shape) if axis not in axes))


def sum_may_overflow(dtype: DType, count: int) -> bool:
    """NumPy adds integers up in 64 bits. litenn has only 32."""
    return dtype.kind in "iu" and count * np.iinfo(dtype).max >= 2**31


def is_extreme(x: Tensor, extreme: Tensor) -> Tensor:
    """Where `x` is the element that a max or min chose. If there is a NaN, that is the one."""
    return (x == extreme) | (x != x)


def _count(x: Tensor, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _products_of_others(x: Tensor) -> Tensor:
    """For each element, the product of the rest of its row. Dividing the whole product would fail at a 0."""
    rows, length = x.shape
    if length <= 1:
        return filled(1, x)
    pairs = with_shape(pad(x, [(0, 0), (0, length % 2)], value=1), (rows, (length + 1) // 2, 2))
    outside_pair = _products_of_others(pairs[..., 0] * pairs[..., 1])
    return with_shape(outside_pair[..., None] * flip(pairs, -1), (rows, length + length % 2))[:, :length]


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Deviations are taken before they are squared: mean(x²) - mean(x)² would cancel."""
    chunks = chunks_for(x.shape, axes, x.device.traits) if x.size else None
    if chunks is None or math.prod(chunks.shape) != x.size:
        average = mean(x, axes, keepdims=True)
        return average, mean(square(x - average), axes, keepdims=True)
    # The variance within chunks plus that between them. Each chunk is then read twice while it is in cache.
    means, variances = _moments(with_shape(x, chunks.shape), chunks.inner)
    average = mean(means, chunks.outer, keepdims=True)
    return average, mean(variances + square(means - average), chunks.outer, keepdims=True)


def _extreme(op: str, x: Tensor, axis: Axes, keepdims: bool, largest: bool) -> Tensor:
    axes = as_axes(op, axis, x.shape)
    if not _count(x, axes):
        raise ValueError(f"{op}: the shape {x.shape} has no elements along the axes {axes}")

    def rule(grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        chosen = is_extreme(x, out)
        return [where(chosen, grad / sum(chosen, axes, keepdims=True), 0.0)]

    if x.dtype == FLOAT32:
        result = derive(_float_extreme(node_of(x), axes, largest), [x], rule)
    else:
        result = wrap(reduced(node_of(x.astype(INT32)), INTEGER_MAX if largest else INTEGER_MIN, axes))
    return finished(result.astype(x.dtype), axes, keepdims)


def _float_extreme(node: Node, axes: Sequence[int], largest: bool) -> Node:
    key = reduced(graph.apply(_TO_KEY[largest], (node,), node.shape, INT32), INTEGER_MAX, axes)
    return graph.apply(_FROM_KEY[largest], (key,), key.shape, FLOAT32)


def _position_of_extreme(op: str, x: Tensor, axis: Axes, keepdims: bool, largest: bool) -> Tensor:
    axes = as_axes(op, axis, x.shape)
    chosen = is_extreme(x, _extreme(op, x, axes, True, largest))
    position = positions(tuple(size if i in axes else 1 for i, size in enumerate(x.shape)), x.device)
    return min(where(chosen, position, _count(x, axes)), axes, keepdims)
