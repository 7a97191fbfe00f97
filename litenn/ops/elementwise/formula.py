"""How element-wise ops meet their operands: type promotion, broadcasting, and the formula's node."""

import inspect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from litenn import graph
from litenn.backend.device import Device
from litenn.compiler.codegen import helpers
from litenn.core.arrays import as_array, as_dtype
from litenn.core.cell import Rule
from litenn.core.context import context
from litenn.core.operation import named, operation
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, TensorLike, as_tensor, device_of, node_of, wrap
from litenn.core.widening import takes_16_bits
from litenn.graph import (
    BOOL,
    ELEMENT_TYPES,
    FLOAT32,
    FLOAT_TYPES,
    INT32,
    NARROW_TYPES,
    UINT8,
    UINT32,
    Convert,
    DType,
    Flow,
    Formula,
    Node,
    Shape,
)
from litenn.ops.checks import Hazard, guarded

helpers.define_file(Path(__file__).with_name("maths.cl"))
helpers.define_file(Path(__file__).with_name("power.cl"))

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def _float_outside(dtype: DType, inside: str) -> Hazard:
    problem = f"a float is NaN or does not fit {dtype}. Use nn.clip and nn.nan_to_num first"
    return Hazard(f"!({inside})", problem, types=tuple(FLOAT_TYPES))


# By the type that is cast to. An integer that becomes an unsigned one wraps around, as in NumPy.
_CAST_HAZARDS = {
    UINT8: [_float_outside(UINT8, "{0} > -1.0f && {0} < 256.0f")],
    UINT32: [_float_outside(UINT32, "{0} > -1.0f && {0} < 0x1p32f")],
    INT32: [
        _float_outside(INT32, "{0} >= -0x1p31f && {0} < 0x1p31f"),
        Hazard("{0} > INT_MAX", "a uint32 does not fit int32. Take a remainder first", types=(UINT32,)),
    ],
}
_NEGATIVE = Hazard("{0} < 0", "a negative int32 meets a uint32. Convert one of them with astype")


@dataclass(frozen=True, eq=False)
class Elementwise(Primitive, Formula):
    """A formula on operands that broadcast. Its `rule` may give gradients of the result's shape."""

    rule: Rule | None = None
    gradient_reads: Sequence[int] | None = None
    hazards: Sequence[Hazard] = ()

    def checked(self, *inputs: Tensor) -> Tensor:
        """Like a call, but if an integer has no right result, the next host read raises."""
        return guarded(self, self.hazards, inputs[-1])(*inputs)

    def record(self, *inputs: Node) -> Node:
        if len(shapes := {x.shape: None for x in inputs}) > 1:
            shape = common_shape(self.name, *shapes)
            inputs = tuple([graph.broadcast(x, shape) for x in inputs])
        return graph.apply(self, *inputs)

    def gradient(self, grad: Tensor, out: Tensor, *inputs: Tensor) -> list[Tensor | None]:
        parts = zip(self.rule(grad, out, *inputs) if self.rule else (), inputs)
        return [
            unbroadcast(part, x.shape) if part is not None and x.requires_grad else None for part, x in parts
        ]


class Cast(Primitive, Convert):
    def record(self, x: Node) -> Node:
        return graph.apply(self, x) if self.alarms else graph.converted(x, self.dtype)

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [grad]


CASTS = {dtype: Cast(dtype) for dtype in ELEMENT_TYPES}
SETTING = Elementwise("setting", "{0}", cost=0)  # a formula of constants alone gets no literal
_STAY_FLOAT32 = Elementwise("cast", "{0}", cost=0, flow=Flow.CAST, rule=lambda grad, out, x: [grad])


@operation
@takes_16_bits
def astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`x` in the element type `dtype`. Floats become integers by dropping their fraction.

    A value that does not fit raises at the next host read, but integers wrap around into uint8 and uint32.
    """
    target = as_dtype(dtype)
    hazards = _CAST_HAZARDS.get(target)
    result = (guarded(CASTS[target], hazards, x) if hazards else CASTS[target])(x)
    return _STAY_FLOAT32(result) if target == FLOAT32 and _is_users_cast_in_mixed(result) else result


def _is_users_cast_in_mixed(x: Tensor) -> bool:
    """Ops call `astype` too, but only to be sure of a type."""
    base, scope = node_of(x).base, graph.current_scope.get()
    may_be_rounded = base.scope.is_mixed and base.buffer is None and context.trace is not None
    return may_be_rounded and scope.op is inspect.unwrap(astype) and not scope.is_gradient


def typed_like(result: Tensor, x: Tensor) -> Tensor:
    """Under "mixed", a layer's `result` is an activation if `x` is, though its weights are float32."""
    graph.typed_like(node_of(result), node_of(x))
    return result


def setting_of(value: float, role: str, device: Device) -> Tensor:
    """A number that users often change. Kernels take it as an argument, so that a new one builds nothing."""
    return named(SETTING(named(wrap(graph.constant(value, (), FLOAT32, device)), role)), role)


def as_float(x: TensorLike, device: Device | None = None) -> Tensor:
    x = as_tensor(x, device)
    return x if x.dtype == FLOAT32 else astype(x, FLOAT32)


def as_floats(*values: TensorLike) -> list[Tensor]:
    return promoted(*values, least=FLOAT32)


def promoted(
    *values: TensorLike, least: DType = BOOL, device: Device | None = None, wraps: bool = False
) -> list[Tensor]:
    """The operands as tensors of one type, never of 16 bits. A Python number brings only its kind.

    A negative int32 beside a uint32 raises, unless the op `wraps`: its result is right modulo 2³² anyway.
    """
    dtype, has_python_int, operands = least, False, []
    for value in values:
        if isinstance(value, (int, float)):
            own = FLOAT32 if isinstance(value, float) else BOOL
            has_python_int |= own is BOOL and not isinstance(value, bool)
        else:
            value = value if type(value) is Tensor else as_tensor(value, device or device_of(*values))
            own = value.dtype
        dtype = own if ELEMENT_TYPES[own].rank > ELEMENT_TYPES[dtype].rank else dtype
        operands.append(value)
    if dtype in NARROW_TYPES:
        dtype = FLOAT32
    elif has_python_int and dtype == BOOL:
        dtype = INT32
    return [
        (operand if operand.dtype == dtype else _promoted(operand, dtype, wraps))
        if isinstance(operand, Tensor)
        else wrap(_number(operand, dtype, device or device_of(*values)))
        for operand in operands
    ]


def common_shape(op: str, *shapes: Shape) -> Shape:
    common = []
    for sizes in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        common.append(size := next((each for each in sizes if each != 1), 1))
        if any(each not in (1, size) for each in sizes):
            raise ValueError(f"{op}: the shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(common[::-1])


def unbroadcast(grad: Tensor, shape: Shape) -> Tensor:
    """The gradient for a tensor of `shape`, given that of its broadcast."""
    if graph.same_shape(grad.shape, shape):
        return grad
    padded = (1,) * (grad.ndim - len(shape)) + shape
    return as_float(grad).sum(tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)


def _promoted(x: Tensor, dtype: DType, wraps: bool) -> Tensor:
    return guarded(CASTS[dtype], [_NEGATIVE], x)(x) if dtype == UINT32 and not wraps else astype(x, dtype)


def _number(value: float, dtype: DType, device: Device) -> graph.Node:
    if dtype == FLOAT32 and abs(graph.example(value)) > _LARGEST_FLOAT:
        value = as_array(value, FLOAT32).item()  # which raises unless it is infinite
    try:
        return graph.constant(value, (), dtype, device)
    except OverflowError:
        raise ValueError(f"the number {value} does not fit {dtype}; convert the tensor with astype") from None
