"""The logarithm of the gamma function, and its derivatives of every order."""

import functools
from pathlib import Path

from litenn.compiler.codegen import helpers
from litenn.graph import Flow
from litenn.ops.elementwise.formula import Elementwise
from litenn.ops.elementwise.unary import unary

helpers.define_file(Path(__file__).with_name("gamma.cl"))


@functools.cache
def _zeta(s: int) -> Elementwise:
    """Hurwitz's ζ(s, x), the sum of (x + k)⁻ˢ over all k ≥ 0. Digamma is -ζ(1, x), and trigamma ζ(2, x)."""
    return Elementwise(
        "polygamma",
        f"hurwitz_zeta({s}, {{0}})",
        100,
        flow=Flow.WIDENING,
        rule=lambda grad, out, x: [-s * grad * _zeta(s + 1)(x)],
    )


lgamma = unary(
    "lgamma",
    "log_gamma({0})",
    lambda grad, out, x: -grad * _zeta(1)(x),
    "log |Γ(x)|, so that `lgamma(n + 1)` is log n!. Its gradient is the digamma function.",
    50,
    flow=Flow.WIDENING,
)
