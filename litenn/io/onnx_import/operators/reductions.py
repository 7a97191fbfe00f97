"""Reductions, softmax and matrix products."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from litenn.core.tensor import Tensor, as_tensor
from litenn.graph import BOOL, FLOAT32, INT32, Span
from litenn.io.onnx_import.operators.elementwise import divide
from litenn.io.onnx_import.operators.fractions import as_factor, in_type_of
from litenn.io.onnx_import.registry import Flag, Ints, operator
from litenn.ops.arguments import as_axis
from litenn.ops.elementwise import activations
from litenn.ops.elementwise.unary import abs, log, sqrt, square
from litenn.ops.index import lookups
from litenn.ops.index.ordering import first_in_order
from litenn.ops.matrix.einsum import einsum
from litenn.ops.reduce import reductions
from litenn.ops.reduce.cumprod import cumprod
from litenn.ops.reduce.cumsum import cumsum
from litenn.ops.shape.arranging import flip, pad
from litenn.ops.shape.creation import filled
from litenn.ops.shape.slicing import take_span

Reduction = Callable[[Tensor, Any, bool], Tensor]


def _extreme(reduce: Reduction, is_largest: bool) -> Reduction:
    """Of no elements at all, it is the value that any other would beat."""

    def extreme(x: Tensor, axes: Any, keepdims: bool) -> Tensor:
        if x.size:
            return reduce(x, axes, keepdims)
        if x.dtype == INT32 and x.sum(axes).size:
            raise OverflowError("for no elements, it is the end of an integer range that litenn may lack")
        if x.dtype in (BOOL, FLOAT32):
            ends: tuple[float, float] = (False, True) if x.dtype == BOOL else (-math.inf, math.inf)
        else:
            ends = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        return filled(ends[not is_largest], x.sum(axes, keepdims), x.dtype)

    return extreme


def _mean(x: Tensor, axes: Any, keepdims: bool) -> Tensor:
    if x.dtype == FLOAT32:
        return x.mean(axes, keepdims)
    total = x.astype(INT32).sum(axes, keepdims)  # a uint32 would wrap around
    return divide(total, as_tensor(x.size // total.size if total.size else 1, x.device))


def _length(x: Tensor, axes: Any, keepdims: bool) -> Tensor:
    if x.dtype == FLOAT32:
        return reductions.norm(x, axes, keepdims)
    squares = square(x.astype(INT32)).sum(axes, keepdims)
    root = sqrt(squares).astype(INT32)  # which may be one off
    rest = squares - root * root
    return root - (rest < 0) + (rest > 2 * root)


_FOLDING: dict[str, Reduction] = {
    "ReduceMax": _extreme(reductions.max, is_largest=True),
    "ReduceMin": _extreme(reductions.min, is_largest=False),
    "ReduceProd": reductions.prod,
    "ReduceSum": reductions.sum,
}
_OTHERS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes, keepdims: abs(x).sum(axes, keepdims),
    "ReduceL2": _length,
    "ReduceLogSum": lambda x, axes, keepdims: log(x.sum(axes, keepdims)),
    "ReduceLogSumExp": reductions.logsumexp,
    "ReduceMean": _mean,
    "ReduceSumSquare": lambda x, axes, keepdims: square(x).sum(axes, keepdims),
}


def _reducing(name: str, reduce: Reduction) -> Callable[..., Tensor]:
    def apply(
        x: Tensor, axes: Ints | None = None, *, keepdims: Flag = 1, noop_with_empty_axes: Flag = 0
    ) -> Tensor:
        return in_type_of(name, x, reduce(x, axes or (() if noop_with_empty_axes else None), bool(keepdims)))

    return apply


def _locating(locate: Reduction) -> Callable[..., Tensor]:
    def apply(x: Tensor, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - locate(flip(x, axis), axis, bool(keepdims))
        return locate(x, axis, bool(keepdims))

    return apply


def _along_rows(normalize: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def apply(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        if opset >= 13:
            return normalize(x, -1 if axis is None else axis)
        return normalize(x.flatten(1 if axis is None else axis), -1).reshape(
            x.shape
        )  # all axes from `axis` on

    return apply


def _running(accumulate: Callable[[Tensor, int], Tensor], identity: int) -> Callable[..., Tensor]:
    def apply(x: Tensor, axis: int, *, exclusive: Flag = 0, reverse: Flag = 0) -> Tensor:
        axis = as_axis(accumulate.__name__, axis, x.shape)
        terms = flip(x, axis) if reverse else x
        if exclusive:
            delayed = pad(terms, [(int(i == axis), 0) for i in range(x.ndim)], value=identity)
            terms = take_span(delayed, axis, Span(x.shape[axis]))
        totals = accumulate(terms, axis)
        return flip(totals, axis) if reverse else totals

    return apply


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return lookups.one_hot(x.swapaxes(axis, -1).argmax(-1), x.shape[axis]).swapaxes(axis, -1)


for _name, _reduce in (_FOLDING | _OTHERS).items():
    operator(_name, folds=_name in _FOLDING)(_reducing(_name, _reduce))
operator("ArgMax")(_locating(reductions.argmax))
operator("ArgMin")(_locating(reductions.argmin))
operator("Softmax")(_along_rows(activations.softmax))
operator("LogSoftmax")(_along_rows(activations.log_softmax))
operator("Hardmax")(_along_rows(_hardmax))
operator("CumSum", folds=True)(_running(cumsum, 0))
operator("CumProd", folds=True)(_running(cumprod, 1))


@operator("TopK", outputs=2)
def topk(x: Tensor, k: int, *, axis: int = -1, largest: Flag = 1, sorted: Flag = 1) -> tuple[Tensor, Tensor]:
    """With `sorted` 0, any order will do."""
    return first_in_order("TopK", x, k, axis, bool(largest))


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = (a.swapaxes(-1, -2) if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    result = product if alpha == 1 else as_factor(alpha, a) * product
    if c is not None and beta:
        result = result + (c if beta == 1 else as_factor(beta, a) * c)
    return in_type_of("Gemm", product, result)


@operator("Einsum")
def sum_of_products(*xs: Tensor, equation: str) -> Tensor:
    return einsum(equation, *xs)
