"""Formulas, casts and random numbers."""

import math
from collections.abc import Callable
from typing import Any

from litenn.core.sites import current_site
from litenn.core.tensor import Tensor, node_of
from litenn.graph import BOOL, CONSTANT, FLOAT32, INT32, UINT32
from litenn.io.onnx_export.graph import Graph, Refusal, unknown_kernel
from litenn.io.onnx_export.registry import rewrites, translates
from litenn.ops.elementwise import formula, random
from litenn.ops.elementwise.activations import sigmoid
from litenn.ops.elementwise.binary import minimum, where
from litenn.ops.elementwise.formula import Cast, Elementwise
from litenn.ops.elementwise.unary import abs, erf, exp, floor, isnan, log, round, sin, sqrt, tanh
from litenn.ops.shape.creation import filled

_SAME_NAME = """abs acos acosh add asin asinh atan atanh ceil cos cosh equal erf exp floor greater less
    log relu round sigmoid sign sin sinh softplus sqrt tan tanh where"""
_OPERATORS = {name: name.capitalize() for name in _SAME_NAME.split()} | {
    "and": "BitwiseAnd",
    "divide": "Div",
    "greater_equal": "GreaterOrEqual",
    "invert": "BitwiseNot",
    "isnan": "IsNaN",
    "less_equal": "LessOrEqual",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negate": "Neg",
    "or": "BitwiseOr",
    "power": "Pow",
    "subtract": "Sub",
    "xor": "BitwiseXor",
}
_ON_BOOLS = {"invert": "Not", "and": "And", "or": "Or", "xor": "Xor"}


def _log1p(x: Tensor) -> Tensor:
    """Near 0, the last term makes up for what rounding 1 + x lost."""
    rounded = 1 + x
    return log(rounded) + where(abs(x) < 0.5, (x - (rounded - 1)) / rounded, 0.0)


def _log2(x: Tensor) -> Tensor:
    """The quotient alone would miss some powers of two by a rounding."""
    quotient = log(x) / math.log(2)
    return where(2.0 ** round(quotient) == x, round(quotient), quotient)


def _product_or_zero(a: Tensor, b: Tensor) -> Tensor:
    return where(isnan(a * b) & ~isnan(a) & ~isnan(b), 0.0, a * b)


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    return round((a - a % b) / b)


def _snake(x: Tensor, alpha: Tensor) -> Tensor:
    sine = sin(alpha * x)
    return x + sine * sine / where(alpha == 0, 1.0, alpha)


def _wrapping_power(base: Tensor, exponent: Tensor) -> Tensor:
    """By repeated squaring, as a runtime's `Pow` goes through floats."""
    result = filled(1, base)
    for bit in range(32):
        result, base = where((exponent & 2**bit) != 0, result * base, result), base * base
    return result


_ON_UINT32: dict[str, Callable[..., Tensor]] = {
    "negate": lambda x: 0 - x,
    "power": _wrapping_power,
    "relu": lambda x: x,
    "where": lambda mask, a, b: a * mask + b * ~mask,  # older runtimes have no Where for it
}
# Formulas that ONNX has no operator for.
_COMPOSITES: dict[str, Callable[..., Tensor]] = {
    "cast": lambda x: x,
    "expm1": lambda x: tanh(x / 2) * (exp(x) + 1),  # exp(x) - 1 would cancel
    "gelu": lambda x: x * (erf(x / math.sqrt(2)) + 1) * 0.5,
    "isfinite": lambda x: abs(x) < math.inf,
    "log1p": _log1p,
    "log2": _log2,
    "log10": lambda x: log(x) / math.log(10),
    "normal_cdf": lambda x: (erf(x / math.sqrt(2)) + 1) * 0.5,
    "normal_density": lambda x: exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
    "not_equal": lambda a, b: ~(a == b),
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "product_or_zero": _product_or_zero,
    "rsqrt": lambda x: 1 / sqrt(x),
    "snake": _snake,
    "square": lambda x: x * x,
    "swish": lambda x: x * sigmoid(x),
    "zero": lambda x: filled(0, x),
}


@translates(Elementwise)
def elementwise(graph: Graph, out: Tensor, op: Elementwise, *operands: Tensor) -> str:
    name, dtype = op.name, operands[-1].dtype
    if name in _COMPOSITES:
        return graph.name(_COMPOSITES[name](*operands))
    if op is formula.SETTING:
        return graph.name(operands[0])
    if name == "uniform":
        if node_of(operands[0]).op is CONSTANT:
            raise Refusal("ONNX cannot repeat the mask of a dropout with a seed")
        return graph("RandomUniformLike", graph.cast(operands[-1], FLOAT32))
    if name in ("lgamma", "polygamma"):
        raise Refusal("ONNX has no counterpart of lgamma")
    if name == "atan2":
        return _atan2(graph, *operands)
    if name in ("remainder", "floor_divide"):
        return _division(graph, name, *operands)
    if name not in _OPERATORS:
        raise unknown_kernel(f"{name} at {':'.join(map(str, current_site()))}")
    if dtype != FLOAT32 and name in ("floor", "ceil", "round"):
        return graph.name(operands[0])
    if dtype == UINT32 and name in _ON_UINT32:
        return graph.name(_ON_UINT32[name](*operands))
    if dtype in (FLOAT32, INT32, UINT32):
        return graph(_OPERATORS[name], *operands)
    if dtype == BOOL and name in _ON_BOOLS:
        return graph(_ON_BOOLS[name], *operands)
    # Runtimes have few operators for bools and bytes.
    wide = [x if name == "where" and place == 0 else graph.cast(x, INT32) for place, x in enumerate(operands)]
    return graph.cast(graph(_OPERATORS[name], *wide), out.dtype)


def _atan2(graph: Graph, y: Tensor, x: Tensor) -> str:
    def sign_of(value: Tensor) -> Tensor:
        return where(value + 1 / value < 0, -1.0, 1.0)  # that of -0 too

    slope = where(abs(y) == abs(x), where(y == 0, 0.0, 1.0), abs(y / x))  # 0 / 0 and inf / inf are NaN
    angle = graph.tensor(graph("Atan", slope), slope.shape, slope)
    return graph.name(where(sign_of(x) < 0, math.pi - angle, angle) * sign_of(y))


def _division(graph: Graph, name: str, a: Tensor, b: Tensor) -> str:
    if a.dtype == FLOAT32:
        if name == "floor_divide":
            return graph.name(_floor_divide(a, b))
        rest = graph.tensor(graph("Mod", a, b, fmod=1), formula.common_shape(name, a.shape, b.shape), a)
        return graph.name(where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest))
    top, bottom = formula.promoted(a, b, least=INT32)
    left = graph("Mod", top, bottom)
    result = left if name == "remainder" else graph("Div", graph("Sub", top, left), bottom)
    return graph.cast(result, a.dtype)


@translates(Cast)
def cast(graph: Graph, out: Tensor, op: Cast, x: Tensor) -> str:
    return graph.cast(x, out.dtype)


@rewrites(random.randint)
def randint(graph: Graph, low: int, high: int, shape: Any) -> Tensor:
    if high - low > 2**24:
        raise Refusal("ONNX draws only floats, which cannot tell more than 2**24 integers apart")
    return low + minimum(floor(random.rand(shape) * (high - low)).astype(INT32), high - low - 1)
