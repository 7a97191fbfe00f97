"""Arithmetic, logic, activations and casts."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx

from litenn.core.primitive import Decomposed
from litenn.core.tensor import Tensor, device_of
from litenn.graph import BOOL, FLOAT32, INT32, DType
from litenn.io.onnx_import.element_types import DTYPES, ROUNDED_TO, ElementType
from litenn.io.onnx_import.operators.fractions import as_factor, check_digits, in_type_of
from litenn.io.onnx_import.registry import Flag, Value, is_too_wide, on_device, on_host, operator
from litenn.ops.checks import report_overflow, unchecked
from litenn.ops.elementwise import activations, binary
from litenn.ops.elementwise import unary as functions
from litenn.ops.elementwise.binary import clip, where
from litenn.ops.elementwise.random import dropout
from litenn.ops.elementwise.unary import abs, rsqrt, square, unary
from litenn.ops.shape.creation import filled


def _function(name: str, slope: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """One of OpenCL's built-in functions that litenn has no op for."""
    return unary(name, f"{name}({{0}})", lambda grad, out, x: grad * slope(x), name, cost=16)


def divide(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == FLOAT32:
        return a / b
    below = a // b
    return below + ((below < 0) & (a % b != 0))  # integers round towards zero


_FOLDING_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": abs,
    "BitwiseNot": binary.invert,
    "Ceil": functions.ceil,
    "Floor": functions.floor,
    "Neg": binary.negative,
    "Not": binary.invert,
    "Reciprocal": lambda x: 1 / x,
    "Round": functions.round,
    "Sign": functions.sign,
    "Sqrt": functions.sqrt,
}
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Acos": functions.acos,
    "Acosh": _function("acosh", lambda x: rsqrt(square(x) - 1)),
    "Asin": functions.asin,
    "Asinh": _function("asinh", lambda x: rsqrt(square(x) + 1)),
    "Atan": _function("atan", lambda x: 1 / (1 + square(x))),
    "Atanh": functions.atanh,
    "Cos": functions.cos,
    "Cosh": functions.cosh,
    "Erf": functions.erf,
    "Exp": functions.exp,
    "Expm1": functions.expm1,
    "HardSwish": lambda x: x * clip(x / 6 + 0.5, 0, 1),
    "IsNaN": functions.isnan,
    "Log": functions.log,
    "Log1p": functions.log1p,
    "Mish": lambda x: x * functions.tanh(activations.softplus(x)),
    "Relu": activations.relu,
    "Sigmoid": activations.sigmoid,
    "Sin": functions.sin,
    "Sinh": functions.sinh,
    "Softplus": activations.softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Tan": functions.tan,
    "Tanh": functions.tanh,
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **dict.fromkeys(("Add", "Sum"), binary.add),
    **dict.fromkeys(("And", "BitwiseAnd"), binary.bitwise_and),
    **dict.fromkeys(("Or", "BitwiseOr"), binary.bitwise_or),
    **dict.fromkeys(("Xor", "BitwiseXor"), binary.bitwise_xor),
    "Div": divide,
    "Mul": binary.multiply,
    "Sub": binary.subtract,
}
_SELECTING: dict[str, Callable[..., Tensor]] = {
    "Clip": clip,
    "Equal": binary.equal,
    "Greater": binary.greater,
    "GreaterOrEqual": binary.greater_equal,
    "Less": binary.less,
    "LessOrEqual": binary.less_equal,
    "Max": lambda *xs: functools.reduce(binary.maximum, xs),
    "Min": lambda *xs: functools.reduce(binary.minimum, xs),
    "Where": where,
}


def _of_one(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def apply(x: Tensor) -> Tensor:
        return function(x)

    return apply


def _of_several(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def apply(*xs: Tensor) -> Tensor:
        return functools.reduce(function, xs)

    return apply


def _selecting(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Graphs write "no limit" as the largest int64. The largest int32 serves too, unless it turns up."""
    ends = -(2**31), 2**31 - 1

    def apply(*xs: Value) -> Tensor:
        bounded = [np.asarray(x.clip(*ends)) if is_too_wide(x) else x for x in xs]
        result = function(*(x if x is None else on_device(x, device_of(*xs)) for x in bounded))
        for x in (*xs, result) if any(map(is_too_wide, xs)) else ():
            if isinstance(x, Tensor) and x.dtype == INT32:
                report_overflow(name, (x == ends[0]) | (x == ends[1]))
        return result

    return apply


for _name, _select in _SELECTING.items():
    operator(_name, folds=True)(_selecting(_name, _select))
for _name, _unary in (_UNARY | _FOLDING_UNARY).items():
    operator(_name, folds=_name in _FOLDING_UNARY)(_of_one(_unary))
for _name, _binary in _BINARY.items():
    operator(_name, folds=True)(_of_several(_binary))


@operator("Mean")
def mean(*xs: Tensor) -> Tensor:
    return functools.reduce(binary.add, xs) / len(xs)


@operator("Mod", folds=True)
def remainder(a: Tensor, b: Tensor, *, fmod: Flag = 0) -> Tensor:
    return where(a < 0, -(abs(a) % abs(b)), abs(a) % abs(b)) if fmod else a % b


@operator("Pow", folds=True)
def power(base: Tensor, exponent: Value) -> Tensor:
    if isinstance(exponent, np.ndarray) and not exponent.ndim:  # small whole powers become products
        return in_type_of("Pow", base, base ** as_factor(exponent.item(), base))
    return _power(base, on_device(exponent, base.device))


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype == FLOAT32 or exponent.dtype != FLOAT32:
        return base ** exponent.astype(base.dtype)
    is_whole = (exponent == functions.floor(exponent)) & (exponent >= 0)
    roots = in_type_of("Pow", where(is_whole, 1, base), base ** where(is_whole, 0.0, exponent))
    return where(is_whole, base ** where(is_whole, exponent, 0.0).astype(base.dtype), roots)


@operator("IsInf")
def is_infinite(x: Tensor, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Tensor:
    return ((x == -math.inf) & bool(detect_negative)) | ((x == math.inf) & bool(detect_positive))


@dataclass
class _Round(Decomposed):
    """Its gradient is not rounded: it would vanish in float16, as nothing scales the loss."""

    dtype: DType

    def decompose(self, x: Tensor) -> Tensor:
        return x.astype(self.dtype).astype(FLOAT32)

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [grad]


# `saturate` and `round_mode` apply to 8-bit floats alone, which `to` cannot name.
@operator("Cast", folds=True)
def cast(x: Tensor, *, to: ElementType, saturate: Flag = 1, round_mode: str = "up") -> Tensor:
    if to in ROUNDED_TO:
        return _Round(ROUNDED_TO[to])(x)
    if to == onnx.TensorProto.DOUBLE and x.dtype.kind in "iu":
        check_digits("Cast to double", x)
    if to == onnx.TensorProto.INT32 and x.dtype != FLOAT32:
        with unchecked():  # by the standard, a uint32 keeps its bits
            return x.astype(INT32)
    return x.astype(DTYPES[to])


@operator("CastLike")
def cast_like(
    x: Value, like: Value, *, saturate: Flag = 1, round_mode: str = "up", output_types: list[onnx.TypeProto]
) -> Value:
    """`like` does not show whether it has 16 bits in the file."""
    to: Any = output_types[0].tensor_type.elem_type or onnx.helper.np_dtype_to_tensor_dtype(like.dtype)
    if isinstance(x, Tensor):
        return cast(x, to=to)
    return on_host(x.astype(onnx.helper.tensor_dtype_to_np_dtype(to)))


@operator("Dropout", outputs=2)
def drop(
    x: Tensor, ratio: float | None = None, training_mode: bool = False, *, seed: int | None = None
) -> tuple[Tensor, Tensor]:
    if not training_mode:
        return x, filled(True, x, BOOL)
    if seed is not None and ratio != 0:
        raise ValueError("in training mode, litenn cannot follow its seed. Remove that, and call nn.seed")
    scale = dropout(filled(1, x), 0.5 if ratio is None else ratio)
    return x * scale, scale != 0


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return activations.leaky_relu(x, alpha)


@operator("PRelu")
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x > 0, x, x * slope)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0.0)


@operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    bias, limit = as_factor(bias, x), lambd if x.dtype == FLOAT32 else math.floor(lambd)
    return in_type_of("Shrink", x, where(x < -limit, x + bias, where(x > limit, x - bias, 0)))


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activations.elu(x, alpha)


@operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > 0, x, alpha * functions.expm1(where(x > 0, 0.0, x) / alpha))


@operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Tensor:
    return gamma * activations.elu(x, alpha)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return activations.gelu(x, approximate == "tanh")


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * activations.sigmoid(alpha * x)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clip(alpha * x + beta, 0, 1)
