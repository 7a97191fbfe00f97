"""Some operators take integers, yet compute with fractions. Their result is right, or an error."""

from litenn.core.tensor import Tensor
from litenn.graph import FLOAT32, UINT8
from litenn.ops.checks import report_any
from litenn.ops.elementwise.binary import clip


def as_factor(number: float, x: Tensor) -> float:
    """An attribute, as an int if it is whole and `x` holds integers. They then stay integers."""
    return int(number) if x.dtype != FLOAT32 and float(number).is_integer() else number


def check_digits(op: str, *integers: Tensor) -> None:
    """For integers that have to pass through float32: the next host read raises if they lose digits."""
    for x in integers:
        problem = "it computes in float32, which holds integers only below 2**24"
        report_any(op, abs(x.astype(FLOAT32)) >= 2.0**24, problem, OverflowError)


def in_type_of(op: str, x: Tensor, result: Tensor) -> Tensor:
    """The `result` that an operator has computed from `x`, perhaps with fractions, in the type of `x`."""
    if result.dtype == FLOAT32 != x.dtype:
        check_digits(op, x, result)
        result = clip(result, 0, 255) if x.dtype == UINT8 else result  # a cubic overshoots
    return result.astype(x.dtype)
