"""Arithmetic, comparisons and logic on operands that broadcast."""

import functools
import math
from collections.abc import Callable

import ml_dtypes

from litenn.core.arrays import as_array
from litenn.core.cell import Rule
from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor, device_of
from litenn.core.widening import takes_16_bits
from litenn.graph import BOOL, FLOAT32, FLOAT_TYPES, INT32, NARROW_TYPES, UINT8, UINT32, DType, Flow
from litenn.ops.arguments import as_number
from litenn.ops.checks import Hazard
from litenn.ops.elementwise import unary
from litenn.ops.elementwise.formula import Elementwise, astype, promoted

Binary = Callable[[TensorLike, TensorLike], Tensor]

_BY_ZERO = Hazard(
    "{1} == 0",
    "an integer is divided by zero. Make the divisor safe first, as with nn.where(b == 0, 1, b)",
    ZeroDivisionError,
    (UINT8, INT32, UINT32),
    lambda divisor: divisor == 0,
)
_QUOTIENT_OVERFLOWS = Hazard("({0} == INT_MIN) & ({1} == -1)", is_possible=lambda divisor: divisor == -1)
_NEGATIVE_POWER = Hazard(
    "{1} < 0",
    "integers have no negative integer powers; write the exponent as a float",
    ValueError,
    is_possible=lambda exponent: exponent < 0,
)


def _binary(formula: Elementwise, least: DType = BOOL, wraps: bool = False) -> Binary:
    return operation(_on_one_type(formula, least, wraps))


def _on_one_type(formula: Elementwise, least: DType, wraps: bool = False) -> Binary:
    """A function of operands of one type, for which `formula` must have code."""
    refused = [dtype for dtype, code in ((FLOAT32, formula.code), (BOOL, formula.bool_code)) if not code]

    def binary(a: TensorLike, b: TensorLike) -> Tensor:
        if not (type(a) is Tensor and type(b) is Tensor and a.dtype is FLOAT32 is b.dtype):
            a, b = promoted(a, b, least=least, wraps=wraps)
        if a.dtype in refused:
            raise TypeError(f"{formula.name} does not take {a.dtype} tensors; convert them with astype")
        return formula(a, b) if a.dtype is FLOAT32 else formula.checked(a, b)

    binary.__name__ = binary.__qualname__ = formula.name
    return binary


def _comparison(name: str, symbol: str) -> Binary:
    formula = Elementwise(name, f"{{0}} {symbol} {{1}}", dtype=BOOL, flow=Flow.COMPARISON)
    compare = _on_one_type(formula, least=INT32)

    @functools.wraps(compare)
    def comparison(a: TensorLike, b: TensorLike) -> Tensor:
        return compare(_as_stored(a, b), _as_stored(b, a))

    return operation(takes_16_bits(comparison))


def _as_stored(value: TensorLike, other: TensorLike) -> TensorLike:
    """A number is rounded as the tensor that it is compared with was, so that 0.1 equals 0.1."""
    if type(value) in (int, float) and isinstance(other, Tensor) and other.dtype in NARROW_TYPES:
        return float(as_array(value, other.dtype))
    return value


def _bitwise(name: str, symbol: str) -> Binary:
    code = f"{{0}} {symbol} {{1}}"
    return _binary(Elementwise(name, None, integer_code=code, bool_code=code), wraps=True)


def _arithmetic(name: str, symbol: str, bools: str | None, rule: Rule) -> Elementwise:
    """Integers are computed as uints, since the overflow of a signed int is undefined in C."""
    integers, overflow = f"(uint){{0}} {symbol} (uint){{1}}", Hazard(f"{name}_overflows({{0}}, {{1}}, {{2}})")
    return Elementwise(name, f"{{0}} {symbol} {{1}}", 1, integers, bools, rule=rule, hazards=[overflow])


def _rounding_down(name: str, symbol: str, rule: Rule, *hazards: Hazard) -> Binary:
    floats, integers = (f"{name}_{kind}({{0}}, {{1}})" for kind in ("float", "int"))
    unsigned = f"{{0}} {symbol} max({{1}}, 1u)"  # a CPU would trap at 0
    formula = Elementwise(name, floats, 20, integers, uint32_code=unsigned, rule=rule, hazards=hazards)
    return _binary(formula, least=UINT8)


def _extreme(name: str, symbol: str, bools: str) -> Binary:
    """Not fmin or fmax, which would hide a NaN."""
    floats = f"{{0}} {symbol} {{1}} || {{0}} != {{0}} ? {{0}} : {{1}}"
    integers, unsigned = f"{name[:3]}((int){{0}}, (int){{1}})", f"{name[:3]}({{0}}, {{1}})"
    return _binary(Elementwise(name, floats, 1, integers, bools, uint32_code=unsigned, rule=_extreme_rule))


def _power_rule(grad: Tensor, out: Tensor, base: Tensor, exponent: Tensor) -> list[Tensor]:
    # Both guards keep 0 * inf out of places where the true derivative is 0.
    lowered = where(exponent == 0, 1.0, exponent - 1)
    logarithm = unary.log(where((base == 0) & (exponent >= 0), 1.0, base))
    return [grad * exponent * base**lowered, grad * out * logarithm]


def _where_rule(grad: Tensor, out: Tensor, mask: Tensor, a: Tensor, b: Tensor) -> list[Tensor | None]:
    return [None, where(mask, grad, 0.0), where(mask, 0.0, grad)]


def _extreme_rule(grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    part = where(a == b, 0.5 * grad, grad)
    return [where((x == out) | (out != out), part, 0.0) for x in (a, b)]


def _atan2_rule(grad: Tensor, out: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    size = maximum(unary.abs(y), unary.abs(x)).detach()  # in these units, the squares are near 1
    is_origin = size == 0
    unit = where(is_origin, 1.0, size)
    y, x = y / unit, x / unit
    factor = where(is_origin, 0.0, grad) / where(is_origin, 1.0, y * y + x * x)
    return [factor * x / unit, -factor * y / unit]


ADD = _arithmetic("add", "+", "{0} | {1}", lambda grad, *_: [grad, grad])
SUBTRACT = _arithmetic("subtract", "-", None, lambda grad, *_: [grad, -grad])
MULTIPLY = _arithmetic("multiply", "*", "{0} & {1}", lambda grad, out, a, b: [grad * b, grad * a])
DIVIDE = Elementwise("divide", "{0} / {1}", 3, rule=lambda grad, out, a, b: [grad / b, -grad * out / b])
_POWER = Elementwise(
    "power",
    "$pow({0}, {1})",
    30,
    "power_int({0}, {1})",
    flow=Flow.WIDENING,
    rule=_power_rule,
    hazards=[_NEGATIVE_POWER, Hazard("power_overflows({0}, {1})")],
)

add, subtract, multiply = (_binary(formula, wraps=True) for formula in (ADD, SUBTRACT, MULTIPLY))
divide, _power = _binary(DIVIDE, least=FLOAT32), _binary(_POWER, least=UINT8)
floor_divide = _rounding_down("floor_divide", "/", lambda *_: [None, None], _BY_ZERO, _QUOTIENT_OVERFLOWS)
remainder = _rounding_down("remainder", "%", lambda grad, out, a, b: [grad, -grad * (a // b)], _BY_ZERO)
minimum, maximum = _extreme("minimum", "<", "{0} & {1}"), _extreme("maximum", ">", "{0} | {1}")
minimum.__doc__ = "The smaller of `a` and `b` at each element. A tie shares the gradient."
maximum.__doc__ = "The larger of `a` and `b` at each element. A tie shares the gradient."

bitwise_and, bitwise_or, bitwise_xor = _bitwise("and", "&"), _bitwise("or", "|"), _bitwise("xor", "^")

equal = _comparison("equal", "==")
not_equal = _comparison("not_equal", "!=")
less = _comparison("less", "<")
less_equal = _comparison("less_equal", "<=")
greater = _comparison("greater", ">")
greater_equal = _comparison("greater_equal", ">=")

_WHERE = Elementwise("where", "{0} ? {1} : {2}", rule=_where_rule, gradient_reads=(0,))
_NEGATE = Elementwise(
    "negate",
    "-{0}",
    integer_code="-(uint){0}",
    intel_cpu_code="copysign({0}, as_float(~as_int({0})))",  # or work-items swap their results at a barrier
    rule=lambda grad, out, x: [-grad],
    hazards=[unary.LEAST_INT],
)
_INVERT = Elementwise("invert", "~{0}", bool_code="!{0}")
_ATAN2 = Elementwise("atan2", "angle_of({0}, {1})", 24, rule=_atan2_rule)


@operation
def power(base: TensorLike, exponent: TensorLike) -> Tensor:
    if isinstance(exponent, int | float) and exponent in (2, 3):  # `pow` costs as much as thirty products
        x, _ = promoted(base, exponent)
        return unary.square(x) if exponent == 2 else unary.square(x) * x
    if isinstance(exponent, float) and exponent in (0.5, -0.5):
        return unary.sqrt(base) if exponent > 0 else unary.rsqrt(base)
    if isinstance(exponent, int) and exponent < 0 and promoted(base, exponent, least=INT32)[0].dtype == INT32:
        raise ValueError(f"power: {_NEGATIVE_POWER.problem}")
    return _power(base, exponent)


@operation
def negative(x: Tensor) -> Tensor:
    if x.dtype == BOOL:
        raise TypeError("a bool tensor has no negative; use ~ to invert it")
    return _NEGATE(x) if x.dtype == FLOAT32 else _NEGATE.checked(x)


@operation
def invert(x: Tensor) -> Tensor:
    if x.dtype == FLOAT32:
        raise TypeError("~ does not take float tensors")
    return _INVERT(x)


@operation
def where(condition: TensorLike, a: TensorLike, b: TensorLike) -> Tensor:
    """`a` where `condition` holds, and `b` elsewhere.

    >>> nn.where([True, False], 1.0, [5.0, 6.0])
    tensor([1., 6.], dtype=float32)
    """
    mask = as_tensor(condition, device_of(a, b))
    a, b = promoted(a, b, device=mask.device)
    return _WHERE(mask if mask.dtype == BOOL else astype(mask, BOOL), a, b)


@operation
def clip(x: TensorLike, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """`x` held between `min` and `max`. An element exactly on a bound keeps its whole gradient."""
    (result,) = promoted(x)
    if min is not None:
        result = where((result >= min) | (result != result), result, min)
    if max is not None:
        result = where((result <= max) | (result != result), result, max)
    return result


@operation
def atan2(y: TensorLike, x: TensorLike) -> Tensor:
    """The angle of the point (`x`, `y`), from -π to π. At the origin, its gradient is 0."""
    return _ATAN2(*promoted(y, x, least=FLOAT32))


@operation
@takes_16_bits
def nan_to_num(
    x: TensorLike, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """`x` with `nan` for NaN, and `posinf` and `neginf` for infinities: by default, its type's extremes."""
    x = as_tensor(x)
    if x.dtype not in FLOAT_TYPES:
        return astype(x, x.dtype)
    largest = float(ml_dtypes.finfo(x.dtype).max)  # type: ignore[no-untyped-call]
    nan = as_number("nan_to_num", "nan", nan)
    posinf = largest if posinf is None else as_number("nan_to_num", "posinf", posinf)
    neginf = -largest if neginf is None else as_number("nan_to_num", "neginf", neginf)
    return where(x != x, nan, where(x == math.inf, posinf, where(x == -math.inf, neginf, x)))
