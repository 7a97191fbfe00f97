"""Arithmetic, comparisons and logic on operands that broadcast."""

from collections.abc import Callable

from litenn.compiler.graph import BOOL, FLOAT32, INT32, UINT8, DType, Formula
from litenn.core.cell import Rule
from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor, device_of
from litenn.ops.elementwise import unary
from litenn.ops.elementwise.formula import apply_formula, astype, promoted

Binary = Callable[[TensorLike, TensorLike], Tensor]


def _binary(
    name: str,
    floats: str | None,
    integers: str | None,
    rule: Rule | None = None,
    bools: str | None = None,
    least: DType = BOOL,
    cost: int = 1,
) -> Binary:
    """An op with a formula for each kind of operand that it takes."""
    codes = {FLOAT32: floats, INT32: integers, UINT8: integers, BOOL: bools}
    formulas = {dtype: Formula(name, code, cost) for dtype, code in codes.items() if code}

    def binary(a: TensorLike, b: TensorLike) -> Tensor:
        operands = promoted(a, b, least=least)
        if operands[0].dtype not in formulas:
            raise TypeError(f"{name} does not take {operands[0].dtype} tensors; convert them with astype")
        return apply_formula(formulas[operands[0].dtype], operands, rule)

    binary.__name__ = binary.__qualname__ = name
    return operation(binary)


def _comparison(name: str, symbol: str) -> Binary:
    formula = Formula(name, f"{{0}} {symbol} {{1}}")

    def compare(a: TensorLike, b: TensorLike) -> Tensor:
        return apply_formula(formula, promoted(a, b, least=INT32), None, BOOL)

    compare.__name__ = compare.__qualname__ = name
    return operation(compare)


def _wrapping(symbol: str) -> str:
    """Integer arithmetic that wraps around: overflow of a signed int is undefined in C."""
    return f"(uint){{0}} {symbol} (uint){{1}}"


def _power_rule(grad: Tensor, out: Tensor, base: Tensor, exponent: Tensor) -> list[Tensor]:
    # Both guards keep 0 * inf out of places where the true derivative is 0.
    lowered = where(exponent == 0, 1.0, exponent - 1)
    logarithm = unary.log(where((base == 0) & (exponent >= 0), 1.0, base))
    return [grad * exponent * base**lowered, grad * out * logarithm]


def _extreme_rule(grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    share = where(a == b, 0.5 * grad, grad)
    return [where((x == out) | (out != out), share, 0.0) for x in (a, b)]


add = _binary("add", "{0} + {1}", _wrapping("+"), lambda grad, out, a, b: [grad, grad], bools="{0} | {1}")
subtract = _binary("subtract", "{0} - {1}", _wrapping("-"), lambda grad, out, a, b: [grad, -grad])
multiply = _binary(
    "multiply", "{0} * {1}", _wrapping("*"), lambda grad, out, a, b: [grad * b, grad * a], bools="{0} & {1}"
)
divide = _binary(
    "divide", "{0} / {1}", None, lambda grad, out, a, b: [grad / b, -grad * out / b], least=FLOAT32, cost=3
)
floor_divide = _binary(
    "floor_divide",
    "floor_divide_float({0}, {1})",
    "floor_divide_int({0}, {1})",
    lambda grad, out, a, b: [None, None],
    least=UINT8,
    cost=20,
)
remainder = _binary(
    "remainder",
    "remainder_float({0}, {1})",
    "remainder_int({0}, {1})",
    lambda grad, out, a, b: [grad, -grad * (a // b)],
    least=UINT8,
    cost=20,
)
_power = _binary("power", "pow({0}, {1})", "power_int({0}, {1})", _power_rule, least=UINT8, cost=30)

# Not fmin and fmax, which would hide a NaN.
minimum = _binary(
    "minimum", "{0} < {1} || {0} != {0} ? {0} : {1}", "min((int){0}, (int){1})", _extreme_rule, "{0} & {1}"
)
maximum = _binary(
    "maximum", "{0} > {1} || {0} != {0} ? {0} : {1}", "max((int){0}, (int){1})", _extreme_rule, "{0} | {1}"
)
minimum.__doc__ = "The smaller of `a` and `b` at each element. A tie shares the gradient."
maximum.__doc__ = "The larger of `a` and `b` at each element. A tie shares the gradient."

bitwise_and = _binary("and", None, "{0} & {1}", bools="{0} & {1}")
bitwise_or = _binary("or", None, "{0} | {1}", bools="{0} | {1}")
bitwise_xor = _binary("xor", None, "{0} ^ {1}", bools="{0} ^ {1}")

equal = _comparison("equal", "==")
not_equal = _comparison("not_equal", "!=")
less = _comparison("less", "<")
less_equal = _comparison("less_equal", "<=")
greater = _comparison("greater", ">")
greater_equal = _comparison("greater_equal", ">=")

_WHERE = Formula("where", "{0} ? {1} : {2}")
_NEGATE = {
    FLOAT32: Formula("negate", "-{0}"),
    **dict.fromkeys((INT32, UINT8), Formula("negate", "-(uint){0}")),
}
_INVERT = {BOOL: Formula("not", "!{0}"), **dict.fromkeys((INT32, UINT8), Formula("invert", "~{0}"))}


@operation
def power(base: TensorLike, exponent: TensorLike) -> Tensor:
    if isinstance(exponent, int | float) and exponent in (2, 3):  # `pow` costs as much as thirty products
        x, _ = promoted(base, exponent)
        return unary.square(x) if exponent == 2 else unary.square(x) * x
    if isinstance(exponent, float) and exponent in (0.5, -0.5):
        return unary.sqrt(base) if exponent > 0 else unary.rsqrt(base)
    if isinstance(exponent, int) and exponent < 0 and promoted(base, exponent, least=INT32)[0].dtype == INT32:
        raise ValueError("power: integers have no negative integer powers; write the exponent as a float")
    return _power(base, exponent)


@operation
def negative(x: Tensor) -> Tensor:
    if x.dtype == BOOL:
        raise TypeError("a bool tensor has no negative; use ~ to invert it")
    return apply_formula(_NEGATE[x.dtype], [x], lambda grad, out, x: [-grad])


@operation
def invert(x: Tensor) -> Tensor:
    if x.dtype == FLOAT32:
        raise TypeError("~ does not take float32 tensors")
    return apply_formula(_INVERT[x.dtype], [x], None)


@operation
def where(condition: TensorLike, a: TensorLike, b: TensorLike) -> Tensor:
    """`a` where `condition` holds, and `b` elsewhere."""
    mask = as_tensor(condition, device_of(a, b))
    a, b = promoted(a, b, device=mask.device)
    return apply_formula(
        _WHERE,
        [mask if mask.dtype == BOOL else astype(mask, BOOL), a, b],
        lambda grad, out, mask, a, b: [None, where(mask, grad, 0.0), where(mask, 0.0, grad)],
        reads=(0,),
    )


@operation
def clip(x: TensorLike, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """`x` held between `min` and `max`. An element exactly on a bound keeps its whole gradient."""
    (result,) = promoted(x)
    if min is not None:
        result = where((result >= min) | (result != result), result, min)
    if max is not None:
        result = where((result <= max) | (result != result), result, max)
    return result
