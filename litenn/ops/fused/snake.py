"""The Snake activation (Ziyin et al. 2020), and what it does to the moments of a standard normal input."""

import math
from numbers import Real
from pathlib import Path
from typing import Any, overload

from litenn.compiler.codegen import helpers
from litenn.core.context import context
from litenn.core.operation import named, operation
from litenn.core.tensor import Tensor, TensorLike, device_of
from litenn.ops.arguments import check_choice
from litenn.ops.elementwise import unary
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import Elementwise, as_float
from litenn.ops.shape.views import with_shape

helpers.define_file(Path(__file__).with_name("snake.cl"))

Correction = TensorLike | str | None

_VALUE = Elementwise("snake", "snake_value({0}, {1})", cost=30, rule=lambda *tensors: _rule(*tensors))
_BY_X = Elementwise("snake_dx", "snake_by_x({0}, {1})", cost=32)
_BY_ALPHA = Elementwise("snake_dalpha", "snake_by_alpha({0}, {1})", cost=36)
_ALPHA_OF_MOST_VARIANCE = 0.5604532115
_ALPHA_OF_LARGEST_SECOND_MOMENT = 0.65797


@operation
def snake(x: TensorLike, alpha: TensorLike, correction: Correction = None) -> Tensor:
    """(x + sin²(αx)/α) / correction for `x` of shape (B, C, ...). At α = 0 it takes its limit.

    `alpha` is a number, (1,) or (C,). So is `correction`, which may also be "std" or "max".
    """
    device = device_of(x, alpha, correction)
    x = as_float(x, device)
    y = _VALUE(x, _along_channels("alpha", as_float(alpha, device), x))
    if correction is None:
        return y
    divisor = snake_correction(correction, alpha if _is_number(alpha) else as_float(alpha, device))
    return y / _along_channels("correction", as_float(divisor, device), x)


@overload
def snake_variance(alpha: float) -> float: ...
@overload
def snake_variance(alpha: TensorLike) -> float | Tensor: ...
@operation
def snake_variance(alpha: TensorLike) -> float | Tensor:
    """The variance of `snake(x, alpha)` for standard normal x. A number gives a number."""
    squared = _squared(alpha)
    variance: float | Tensor = 1 + 2 * squared * _mean_decay(4 * squared) ** 2
    return variance


@overload
def snake_second_moment(alpha: float) -> float: ...
@overload
def snake_second_moment(alpha: TensorLike) -> float | Tensor: ...
@operation
def snake_second_moment(alpha: TensorLike) -> float | Tensor:
    """The mean square of `snake(x, alpha)` for standard normal x. A number gives a number."""
    squared = _squared(alpha)
    decay = _mean_decay(2 * squared)
    q = 1 - 2 * squared * decay  # e^(-2α²)
    moment: float | Tensor = 1 + squared / 2 * decay**2 * (q * q + 2 * q + 3)
    return moment


def snake_gain(kind: float | str) -> float:
    """A gain for the weights after a Snake: 1/√(second moment).

    `kind` is α, or "max" for the α with the largest moment; "approx" gives 1.
    """
    if isinstance(kind, str):
        check_choice("snake_gain", "a kind that is not a number", kind, ("approx", "max"))
        return 1.0 if kind == "approx" else snake_gain(_ALPHA_OF_LARGEST_SECOND_MOMENT)
    if not _is_number(kind):
        raise TypeError(f"snake_gain: kind must be a number, 'approx' or 'max', not {kind!r}")
    return 1 / math.sqrt(snake_second_moment(kind))


@operation
def snake_correction(correction: Correction, alpha: TensorLike | None = None) -> float | Tensor:
    """What `snake` divides by.

    That is 1 if `correction` is None, the deviation at `alpha` for "std", its peak for "max", and otherwise
    `correction` itself.
    """
    if correction is None:
        return 1.0
    if not isinstance(correction, str):
        return float(correction) if isinstance(correction, Real) else as_float(correction, device_of(alpha))
    check_choice("snake", "a correction that is text", correction, ("std", "max"))
    if correction == "max":
        alpha = _ALPHA_OF_MOST_VARIANCE
    elif alpha is None:
        raise ValueError("snake: the correction 'std' depends on alpha, so it needs a value for that")
    variance = snake_variance(alpha)
    return unary.sqrt(variance) if isinstance(variance, Tensor) else math.sqrt(variance)


def _along_channels(name: str, values: Tensor, x: Tensor) -> Tensor:
    if not values.ndim:
        return values
    if x.ndim < 2 or values.shape not in ((1,), (x.shape[1],)):
        shapes = f"{x.shape} and {values.shape}"
        raise ValueError(f"snake: x must be (B, C, ...) and {name} a number, (1,) or (C,), not {shapes}")
    return with_shape(values, (len(values), *[1] * (x.ndim - 2)))


def _rule(grad: Tensor, out: Tensor, x: Tensor, alpha: Tensor) -> list[Tensor]:
    if not context.grad_enabled:
        return [grad * named(slope(x, alpha), "slope") for slope in (_BY_X, _BY_ALPHA)]
    # This pass will be differentiated in its turn, so the same two slopes are composed of ops.
    angle = alpha * x
    ratio = x * _sinc(angle)
    return [grad * (1 + unary.sin(2 * angle)), grad * ratio * (2 * x * unary.cos(angle) - ratio)]


def _sinc(t: Tensor) -> Tensor:
    """sin(t)/t. Near 0 it is a series, as the quotient's derivatives would cancel there."""
    is_near = unary.abs(t) < 1
    squared, far = unary.square(where(is_near, t, 0.0)), where(is_near, 1.0, t)
    series = 1 - squared / (10 * 11)
    for n in (8, 6, 4, 2):
        series = 1 - squared / (n * (n + 1)) * series
    return where(is_near, series, unary.sin(far) / far)


def _is_number(value: object) -> bool:
    return isinstance(value, Real)


def _squared(alpha: TensorLike) -> Any:
    return float(alpha) ** 2 if isinstance(alpha, Real) else unary.square(as_float(alpha))


def _mean_decay(w: Any) -> Any:
    """(1 - e⁻ʷ)/w, which is 1 at 0, for a number or a tensor that is not negative."""
    if not isinstance(w, Tensor):
        return -math.expm1(-w) / w if w else 1.0
    is_near = w < 0.01
    near, far = where(is_near, w, 0.0), where(is_near, 1.0, w)
    return where(is_near, 1 - near / 2 * (1 - near / 3 * (1 - near / 4)), -unary.expm1(-far) / far)
