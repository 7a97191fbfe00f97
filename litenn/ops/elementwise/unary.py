"""Element-wise functions of one tensor: a formula and a derivative each."""

import math
from collections.abc import Callable

from litenn.compiler.graph import BOOL, FLOAT32, Formula
from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.ops.elementwise.formula import apply_formula, as_float

Unary = Callable[[TensorLike], Tensor]


def unary(
    formula: Formula,
    gradient: Callable[[Tensor, Tensor, Tensor], Tensor | None],
    summary: str,
    integers: str | None = None,
) -> Unary:
    """An op from `formula` and `gradient(grad, out, x)`. Without code for `integers`, they become floats."""
    integer_formula = Formula(formula.name, integers) if integers else None

    def function(x: TensorLike) -> Tensor:
        x = as_tensor(x)
        if integer_formula and x.dtype != FLOAT32:
            return apply_formula(integer_formula, [x], None)
        return apply_formula(formula, [as_float(x)], lambda grad, out, x: [gradient(grad, out, x)])

    function.__name__ = function.__qualname__ = formula.name
    function.__doc__ = summary
    return operation(function)


def _flat(grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    """The gradient of a step function."""
    return apply_formula(_ZERO, [grad], None)


_ZERO = Formula("zero", "0.0f", cost=0)
_ISNAN = Formula("isnan", "{0} != {0}")
_ISFINITE = Formula("isfinite", "fabs({0}) < INFINITY")

abs: Unary = unary(Formula("abs", "fabs({0})"), lambda grad, out, x: grad * sign(x), "|x|.", "abs({0})")
sign: Unary = unary(
    Formula("sign", "{0} > 0.0f ? 1.0f : {0} < 0.0f ? -1.0f : {0}"),
    _flat,
    "-1, 0 or 1.",
    "({0} > 0) - ({0} < 0)",
)
floor = unary(Formula("floor", "floor({0})"), _flat, "The nearest whole number below.", "{0}")
ceil = unary(Formula("ceil", "ceil({0})"), _flat, "The nearest whole number above.", "{0}")
round = unary(
    Formula("round", "rint({0})"), _flat, "The nearest whole number; halves go to the even one.", "{0}"
)
square: Unary = unary(
    Formula("square", "{0} * {0}"), lambda grad, out, x: 2 * grad * x, "x².", "(uint){0} * (uint){0}"
)
sqrt = unary(Formula("sqrt", "sqrt({0})", 4), lambda grad, out, x: 0.5 * grad / out, "√x.")
rsqrt = unary(
    Formula("rsqrt", "rsqrt({0})", 4), lambda grad, out, x: -0.5 * grad * out * square(out), "1/√x."
)
exp: Unary = unary(Formula("exp", "exp({0})", 6, "vector_exp({0})"), lambda grad, out, x: grad * out, "eˣ.")
expm1 = unary(
    Formula("expm1", "expm1({0})", 10, "vector_expm1({0})"),
    lambda grad, out, x: grad * exp(x),
    "eˣ - 1, accurate near 0.",
)
log = unary(
    Formula("log", "log({0})", 10, "vector_log({0})"), lambda grad, out, x: grad / x, "The natural logarithm."
)
log1p = unary(
    Formula("log1p", "log1p({0})", 10, "vector_log1p({0})"),
    lambda grad, out, x: grad / (1 + x),
    "log(1 + x), accurate near 0.",
)
sin: Unary = unary(
    Formula("sin", "sin({0})", 18, "vector_sin({0})"), lambda grad, out, x: grad * cos(x), "The sine."
)
cos: Unary = unary(
    Formula("cos", "cos({0})", 18, "vector_cos({0})"), lambda grad, out, x: -grad * sin(x), "The cosine."
)
tan = unary(
    Formula("tan", "tan({0})", 20, "vector_sin({0}) / vector_cos({0})"),
    lambda grad, out, x: grad * (1 + square(out)),
    "The tangent.",
)
tanh = unary(
    Formula("tanh", "bounded_tanh({0})", 12, "vector_tanh({0})"),
    lambda grad, out, x: grad * (1 - square(out)),
    "The hyperbolic tangent.",
)
erf = unary(
    Formula("erf", "erf({0})", 14, "vector_erf({0})"),
    lambda grad, out, x: grad * (2 / math.sqrt(math.pi)) * exp(-square(x)),
    "The error function.",
)


@operation
def isnan(x: TensorLike) -> Tensor:
    """Where `x` is not a number."""
    return apply_formula(_ISNAN, [as_float(x)], None, BOOL)


@operation
def isfinite(x: TensorLike) -> Tensor:
    """Where `x` is neither infinite nor NaN."""
    return apply_formula(_ISFINITE, [as_float(x)], None, BOOL)
