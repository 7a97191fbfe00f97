"""How element-wise ops meet their operands: type promotion, broadcasting, and the formula's node."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from litenn.backend.device import Device
from litenn.compiler import graph
from litenn.compiler.codegen import helpers
from litenn.compiler.graph import BOOL, C_TYPES, FLOAT32, INT32, UINT8, DType, Formula, Inline, Shape
from litenn.core.arrays import as_dtype
from litenn.core.cell import Rule
from litenn.core.operation import derive, interceptable, operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor, device_of, node_of, wrap

helpers.define_file(Path(__file__).with_name("maths.cl"))

_RANKS = {BOOL: 0, UINT8: 1, INT32: 2, FLOAT32: 3}
_CASTS = {dtype: Formula(f"to_{dtype}", f"({C_TYPES[dtype]}){{0}}") for dtype in _RANKS}
_CASTS[BOOL] = Formula("to_bool", "{0} != 0")
_FLOAT_CASTS = {  # a plain cast of a float that does not fit is undefined
    INT32: Formula("to_int32", "convert_int_sat({0})"),
    UINT8: Formula("to_uint8", "(uchar)convert_int_sat({0})"),
}


@operation
def astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`x` in another element type. Floats become integers by dropping their fraction."""
    target = as_dtype(dtype)
    if x.dtype == target:
        return derive(node_of(x), (x,), lambda grad, out, x: [grad])
    formula = _FLOAT_CASTS.get(target) if x.dtype == FLOAT32 else None
    return wrap(graph.apply(formula or _CASTS[target], (node_of(x),), x.shape, target))


def as_float(x: TensorLike, device: Device | None = None) -> Tensor:
    x = as_tensor(x, device)
    return x if x.dtype == FLOAT32 else astype(x, FLOAT32)


def as_floats(*values: TensorLike) -> list[Tensor]:
    return promoted(*values, least=FLOAT32)


def promoted(*values: TensorLike, least: DType = BOOL, device: Device | None = None) -> list[Tensor]:
    """The operands as tensors of one type. A Python number brings only its kind, as in NumPy 2."""
    device = device or device_of(*values)
    operands = [
        value if isinstance(value, bool | int | float) else as_tensor(value, device) for value in values
    ]
    dtype, has_python_int = least, False
    for operand in operands:
        own = (
            operand.dtype if isinstance(operand, Tensor) else FLOAT32 if isinstance(operand, float) else BOOL
        )
        dtype = own if _RANKS[own] > _RANKS[dtype] else dtype
        has_python_int |= isinstance(operand, int) and not isinstance(operand, bool)
    if dtype == BOOL and has_python_int:
        dtype = INT32
    return [
        (operand if operand.dtype == dtype else astype(operand, dtype))
        if isinstance(operand, Tensor)
        else wrap(_number(operand, dtype, device))
        for operand in operands
    ]


@interceptable
def apply_formula(
    formula: Inline,
    operands: Sequence[Tensor],
    rule: Rule | None,
    dtype: DType | None = None,
    reads: Sequence[int] | None = None,
) -> Tensor:
    """`formula` on operands that broadcast. The result has the type of the last, unless `dtype` is given."""
    shape = common_shape(formula.name, *[operand.shape for operand in operands])
    nodes = tuple([graph.broadcast(node_of(operand), shape) for operand in operands])
    node = graph.apply(formula, nodes, shape, nodes[-1].dtype if dtype is None else dtype)
    if rule is None:
        return wrap(node)

    def broadcasting_rule(grad: Tensor, out: Tensor, *inputs: Tensor) -> list[Tensor | None]:
        parts = zip(rule(grad, out, *inputs), inputs)
        return [
            unbroadcast(part, x.shape) if part is not None and x.requires_grad else None for part, x in parts
        ]

    return derive(node, operands, broadcasting_rule, reads)


def common_shape(op: str, *shapes: Shape) -> Shape:
    longest = max(shapes, key=len)
    if all(shape == longest or not shape for shape in shapes):
        return longest
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"{op}: the shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def unbroadcast(grad: Tensor, shape: Shape) -> Tensor:
    """The gradient for a tensor of `shape`, given that of its broadcast."""
    if grad.shape == shape:
        return grad
    padded = (1,) * (grad.ndim - len(shape)) + shape
    return grad.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)


def _number(value: float, dtype: DType, device: Device) -> graph.Node:
    try:
        return graph.constant(value, (), dtype, device)
    except OverflowError:
        raise ValueError(f"the number {value} does not fit {dtype}; convert the tensor with astype") from None
