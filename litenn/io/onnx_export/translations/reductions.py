"""Reductions, norms and matrix products."""

import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from litenn.core.methods import Axes
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.core.widening import result_type, rounded
from litenn.graph import INT32, UINT32
from litenn.io.onnx_export.graph import Graph, Operand, Refusal
from litenn.io.onnx_export.registry import rewrites, translates
from litenn.modules.norms import _BatchNorm, _ChannelNorm
from litenn.ops.arguments import as_axes
from litenn.ops.attention import flash
from litenn.ops.elementwise import activations
from litenn.ops.elementwise.formula import as_float, promoted
from litenn.ops.elementwise.unary import square
from litenn.ops.matrix import matmul
from litenn.ops.matrix.contraction import Contract
from litenn.ops.matrix.einsum import einsum
from litenn.ops.reduce import norms, reductions
from litenn.ops.reduce.cumsum import CumSum
from litenn.ops.reduce.primitives import Max, Min, Product, Reduction, Sum
from litenn.ops.shape.creation import filled

_OPERATORS = {Sum: "ReduceSum", Product: "ReduceProd", Max: "ReduceMax", Min: "ReduceMin"}


@translates(*_OPERATORS)
def reduce(graph: Graph, out: Tensor, op: Reduction, x: Tensor) -> str | None:
    if not x.size:
        return None
    if not op.axes:
        return graph.name(x)
    if x.dtype != UINT32:
        return graph(_OPERATORS[type(op)], x, op.axes, keepdims=int(op.keepdims))
    # Runtimes reduce integers through floats, which do not wrap around.
    if isinstance(op, Product):
        raise Refusal("ONNX has no prod that wraps around as that of uint32 does")
    rows = _as_rows(x, op.axes, out.size)
    return graph.reshape(rows @ filled(1, rows[0]), out.shape)


def _as_rows(x: Tensor, axes: Sequence[int], count: int) -> Tensor:
    return x.transpose([*(i for i in range(x.ndim) if i not in axes), *axes]).reshape(count, -1)


def _without_uint32(graph: Graph, operator: str, xs: Sequence[Tensor], *rest: Operand, **options: str) -> str:
    """For an operator that runtimes lack in that type. The low bits of an int64 wrap around alike."""
    if xs[0].dtype != UINT32:
        return graph(operator, *xs, *rest, **options)
    return graph.cast(graph(operator, *(graph.cast(x, np.int64) for x in xs), *rest, **options), UINT32)


@translates(reductions.mean)
def mean(graph: Graph, out: Tensor, x: TensorLike, axis: Axes, keepdims: bool) -> str | None:
    x = as_float(x)
    axes = as_axes("mean", axis, x.shape)
    return graph("ReduceMean", x, axes, keepdims=int(keepdims)) if x.size and axes else None


def _location(op: Callable[..., Tensor], operator: str) -> None:
    @translates(op)
    def locate(graph: Graph, out: Tensor, x: TensorLike, axis: Axes, keepdims: bool) -> str:
        x = as_tensor(x)
        x, axes = reductions.as_comparable(x), sorted(as_axes(operator, axis, x.shape))
        if len(axes) == 1:
            return graph.cast(graph(operator, x, axis=axes[0], keepdims=int(keepdims)), INT32)
        return graph.reshape(op(_as_rows(x, axes, out.size), 1), out.shape)


_location(reductions.argmax, "ArgMax")
_location(reductions.argmin, "ArgMin")


@rewrites(reductions.moments)
def moments(graph: Graph, x: TensorLike, axis: Axes, keepdims: bool) -> tuple[Tensor, Tensor]:
    x = as_float(x)
    return x.mean(axis, keepdims), square(x - x.mean(axis, True)).mean(axis, keepdims)


@translates(CumSum)
def running_sum(graph: Graph, out: Tensor, op: CumSum, x: Tensor) -> str:
    return _without_uint32(graph, "CumSum", [x], op.axis)


@translates(activations.softmax)
def softmax(graph: Graph, out: Tensor, x: TensorLike, axis: int) -> str:
    return graph("Softmax", as_float(x), axis=int(axis))


@translates(activations.log_softmax)
def log_softmax(graph: Graph, out: Tensor, x: TensorLike, axis: int) -> str:
    return graph("LogSoftmax", as_float(x), axis=int(axis))


@translates(norms.layer_norm)
def layer_norm(graph: Graph, out: Tensor, x: TensorLike, gamma: Any, beta: Any, eps: float) -> str | None:
    if not all(isinstance(each, Tensor) and each.shape == out.shape[-1:] for each in (gamma, beta)):
        return None
    return graph("LayerNormalization", *map(as_float, (x, gamma, beta)), epsilon=float(eps))


@rewrites(_ChannelNorm.forward)
def batch_norm(graph: Graph, norm: _ChannelNorm, x: TensorLike) -> Tensor | None:
    if not isinstance(norm, _BatchNorm) or norm.is_training():
        return None
    dtype = result_type(x, norm.gamma, norm.beta)
    x, tensors = as_float(x), (norm.gamma, norm.beta, norm.running_mean, norm.running_var)
    if x.shape[1:2] != norm.gamma.shape:
        return None
    y = graph.tensor(graph("BatchNormalization", x, *tensors, epsilon=float(norm.eps)), x.shape, x)
    return rounded(y, dtype)


@translates(matmul.dense)
def dense(
    graph: Graph, out: Tensor, x: TensorLike, weight: TensorLike, bias: TensorLike | None
) -> str | None:
    x, weight = as_float(x), as_float(weight)
    if not x.size:
        return None
    biases = [] if bias is None else [as_float(bias)]
    if x.ndim == 2:
        return graph("Gemm", x, weight, *biases, transB=1)
    product = graph("MatMul", x, weight.T)
    return graph("Add", product, *biases) if biases else product


@translates(matmul.matmul)
def matrix_product(graph: Graph, out: Tensor, a: TensorLike, b: TensorLike) -> str | None:
    return _product(graph, out, "MatMul", (a, b))


@rewrites(flash.suits_tiles)
def attention_in_parts(graph: Graph, *arguments: Any) -> bool:
    return False


@translates(einsum)
def sum_of_products(graph: Graph, out: Tensor, equation: str, *operands: TensorLike) -> str | None:
    """With two operands there is no order to choose, so its parts are the same at every size."""
    return (
        _product(graph, out, "Einsum", operands, equation="".join(equation.split())) if operands[2:] else None
    )


@translates(Contract)
def contract(graph: Graph, out: Tensor, op: Contract, a: Tensor, b: Tensor) -> str | None:
    axes = op.a_axes, op.b_axes, op.result_axes
    letters = dict(zip(map(ord, dict.fromkeys("".join(axes))), string.ascii_lowercase))
    return _product(graph, out, "Einsum", (a, b), equation="{},{}->{}".format(*axes).translate(letters))


def _product(
    graph: Graph, out: Tensor, operator: str, operands: Sequence[TensorLike], **more: str
) -> str | None:
    factors = promoted(*operands, least=INT32)
    if not all(x.size for x in factors):
        return None
    result = (
        graph(operator, *factors)
        if operator == "MatMul"
        else _without_uint32(graph, operator, factors, **more)
    )
    return result if factors[0].dtype == out.dtype else graph.cast(result, out.dtype)
