"""ONNX's int64 values are computed in int32. These checks make a result right, or an OverflowError.

Graphs write "no limit" as the largest int64. On the device such a value is *saturated*: it becomes the
largest int32, which compares and selects just as well. It must not be computed with, or given out.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from litenn.compiler.graph import FLOAT32, INT32
from litenn.core.operation import operation
from litenn.core.tensor import Tensor
from litenn.io.onnx_import.registry import Value
from litenn.ops.checks import check_fits, check_none
from litenn.ops.elementwise.unary import isfinite

_LIMITS = np.iinfo(np.int32)
_SCATTERS = ("ScatterElements", "ScatterND")
_GROWING = (
    *("Abs", "Add", "CumSum", "Div", "Einsum", "Gemm", "MatMul", "Mul", "Neg", "Pow", "PRelu", "Sub"),
    *("ReduceL1", "ReduceL2", "ReduceMean", "ReduceProd", "ReduceSum", "ReduceSumSquare"),
)
# Their result's type is not the input's.
_COUNTING = ("ArgMax", "ArgMin", "CastLike", "NonZero", "Shape", "Size", "TopK")


def int32_names(graph: onnx.GraphProto) -> set[str]:
    """Values that are int32 in the file too, and so may wrap around."""
    names = {each.name for each in graph.input if each.type.tensor_type.elem_type == TensorProto.INT32}
    names.update(each.name for each in graph.initializer if each.data_type == TensorProto.INT32)
    for node in graph.node:
        if node.op_type in ("Cast", "Constant"):
            is_int32 = any(
                TensorProto.INT32 in (x.t.data_type, x.name == "to" and x.i) for x in node.attribute
            )
        else:
            source = node.input[1:2] if node.op_type == "Where" else node.input[:1]
            is_int32 = node.op_type not in _COUNTING and not names.isdisjoint(source)
        names.update(node.output if is_int32 else ())
    return names


def is_too_wide(value: Value) -> bool:
    """Whether a value on the host will be saturated on the device."""
    is_wide = isinstance(value, np.ndarray) and value.dtype == np.int64 and value.size > 0
    return bool(is_wide and (value.min() < _LIMITS.min or value.max() > _LIMITS.max))


def computes(kind: str) -> bool:
    """Whether an operator does more with its inputs than compare and move them."""
    return kind in (
        *_GROWING,
        "BitwiseAnd",
        "BitwiseNot",
        "BitwiseOr",
        "BitwiseXor",
        "Cast",
        "CastLike",
        "Mod",
    )


@operation
def check_unsaturated(op: str, value: Value) -> None:
    if isinstance(value, Tensor) and value.dtype == INT32:
        check_none(op, (value == _LIMITS.min) | (value == _LIMITS.max))


@operation
def check_result(kind: str, function: partial[Any], inputs: Sequence[Value], result: Value) -> None:
    if not isinstance(result, Tensor) or result.dtype != INT32:
        return
    op = f"ONNX's {kind}"
    if kind == "Cast" and inputs[0].dtype == FLOAT32:
        check_none(op, isfinite(inputs[0]) & ((inputs[0] >= 2.0**31) | (inputs[0] < -(2.0**31))))
    elif kind in _GROWING or (kind in _SCATTERS and function.keywords.get("reduction") == "add"):
        floats = [
            x.astype(FLOAT32) if isinstance(x, Tensor) and not (kind in _SCATTERS and place == 1) else x
            for place, x in enumerate(inputs)
        ]
        check_fits(op, result, function(*floats))
