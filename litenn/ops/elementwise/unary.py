"""Element-wise functions of one tensor: a formula and a derivative each."""

import math
from collections.abc import Callable, Sequence

from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.graph import BOOL, Flow
from litenn.ops.checks import Hazard
from litenn.ops.elementwise.formula import Elementwise, as_float

Unary = Callable[[TensorLike], Tensor]

LEAST_INT = Hazard("{0} == INT_MIN")  # whose negative is no int32


def unary(
    name: str,
    code: str,
    gradient: Callable[[Tensor, Tensor, Tensor], Tensor | None],
    summary: str,
    cost: int = 1,
    integers: str | None = None,
    hazards: Sequence[Hazard] = (),
    flow: Flow = Flow.ELEMENTS,
) -> Unary:
    """An op from `code` and `gradient(grad, out, x)`. Without code for `integers`, they become floats."""
    formula = Elementwise(
        name,
        code,
        cost,
        integers,
        rule=lambda grad, out, x: [gradient(grad, out, x)],
        hazards=hazards,
        flow=flow,
    )

    def function(x: TensorLike) -> Tensor:
        x = as_tensor(x) if integers else as_float(x)
        return formula.checked(x) if hazards else formula(x)

    function.__name__ = function.__qualname__ = name
    function.__doc__, function.__module__ = summary, gradient.__module__  # where pickle will look for it
    return operation(function)


def _flat(grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    """The gradient of a step function."""
    return _ZERO(grad.detach())


_ZERO = Elementwise("zero", "0.0f", cost=0)
_ISNAN = Elementwise("isnan", "{0} != {0}", dtype=BOOL)
_ISFINITE = Elementwise("isfinite", "fabs({0}) < INFINITY", dtype=BOOL)

abs: Unary = unary(
    "abs", "fabs({0})", lambda grad, out, x: grad * sign(x), "|x|.", integers="abs({0})", hazards=[LEAST_INT]
)
sign: Unary = unary(
    "sign",
    "{0} > 0.0f ? 1.0f : {0} < 0.0f ? -1.0f : {0}",
    _flat,
    "-1, 0 or 1.",
    integers="({0} > 0) - ({0} < 0)",
)
floor = unary("floor", "floor({0})", _flat, "The nearest whole number below.", integers="{0}")
ceil = unary("ceil", "ceil({0})", _flat, "The nearest whole number above.", integers="{0}")
round = unary(
    "round", "rint({0})", _flat, "The nearest whole number; halves go to the even one.", integers="{0}"
)
square: Unary = unary(
    "square",
    "{0} * {0}",
    lambda grad, out, x: 2 * grad * x,
    "x².",
    integers="(uint){0} * (uint){0}",
    hazards=[Hazard("multiply_overflows({0}, {0}, {1})")],
)
sqrt = unary("sqrt", "sqrt({0})", lambda grad, out, x: 0.5 * grad / out, "√x.", 4)
rsqrt = unary("rsqrt", "rsqrt({0})", lambda grad, out, x: -0.5 * grad * out * square(out), "1/√x.", 4)
exp: Unary = unary("exp", "$exp({0})", lambda grad, out, x: grad * out, "eˣ.", 6, flow=Flow.WIDENING)
expm1 = unary("expm1", "$expm1({0})", lambda grad, out, x: grad * exp(x), "eˣ - 1, accurate near 0.", 10)
log = unary(
    "log", "$log({0})", lambda grad, out, x: grad / x, "The natural logarithm.", 10, flow=Flow.WIDENING
)
log2 = unary(
    "log2",
    "binary_log({0})",
    lambda grad, out, x: grad * math.log2(math.e) / x,
    "The logarithm to base 2, exact for a power of two.",
    10,
    flow=Flow.WIDENING,
)
log10 = unary(
    "log10",
    "decimal_log({0})",
    lambda grad, out, x: grad * math.log10(math.e) / x,
    "The logarithm to base 10.",
    10,
    flow=Flow.WIDENING,
)
log1p = unary("log1p", "$log1p({0})", lambda grad, out, x: grad / (1 + x), "log(1 + x), accurate near 0.", 10)
sin: Unary = unary("sin", "$sin({0})", lambda grad, out, x: grad * cos(x), "The sine.", 18, flow=Flow.ANGLE)
cos: Unary = unary(
    "cos", "$cos({0})", lambda grad, out, x: -grad * sin(x), "The cosine.", 18, flow=Flow.ANGLE
)
erf = unary(
    "erf",
    "$erf({0})",
    lambda grad, out, x: grad * (2 / math.sqrt(math.pi)) * exp(-square(x)),
    "The error function.",
    14,
)
tan = unary(
    "tan", "$tan({0})", lambda grad, out, x: grad * (1 + square(out)), "The tangent.", 20, flow=Flow.ANGLE
)
tanh = unary(
    "tanh", "$bounded_tanh({0})", lambda grad, out, x: grad * (1 - square(out)), "The hyperbolic tangent.", 12
)
sinh: Unary = unary(
    "sinh", "$sinh({0})", lambda grad, out, x: grad * cosh(x), "The hyperbolic sine.", 14, flow=Flow.WIDENING
)
cosh: Unary = unary(
    "cosh",
    "$cosh({0})",
    lambda grad, out, x: grad * sinh(x),
    "The hyperbolic cosine.",
    10,
    flow=Flow.WIDENING,
)
_one_minus_square = unary(
    "one_minus_square",
    "(1.0f - {0}) * (1.0f + {0})",
    lambda grad, out, x: -2 * grad * x,
    "1 - x², accurate near ±1.",
    flow=Flow.WIDENING,
)
asin = unary(
    "asin",
    "$asin({0})",
    lambda grad, out, x: grad * rsqrt(_one_minus_square(x)),
    "The inverse of the sine, from -π/2 to π/2.",
    28,
    flow=Flow.WIDENING,
)
acos = unary(
    "acos",
    "$acos({0})",
    lambda grad, out, x: -grad * rsqrt(_one_minus_square(x)),
    "The inverse of the cosine, from 0 to π.",
    28,
    flow=Flow.WIDENING,
)
atanh = unary(
    "atanh", "$atanh({0})", lambda grad, out, x: grad / _one_minus_square(x), "The inverse of `tanh`.", 14
)


@operation
def isnan(x: TensorLike) -> Tensor:
    """Where `x` is not a number."""
    return _ISNAN(as_float(x))


@operation
def isfinite(x: TensorLike) -> Tensor:
    """Where `x` is neither infinite nor NaN."""
    return _ISFINITE(as_float(x))
