"""What a trace has come to assume about its free sizes. The sizes for which all of it holds are a *class*."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from litenn.graph.polynomials import Interval, Polynomial, interval_of, primitive_part

SMALLEST_FREE_SIZE = 2  # 0 and 1 are fixed, as empty tensors and broadcasts take other ways everywhere


class Variable(NamedTuple):
    """Of the polynomials: a free size, or the result of a function that no polynomial can stand for."""

    function: Callable[..., Any] | None
    operands: tuple[Any, ...]
    example: Any  # its value in the call that is being traced


class Condition(NamedTuple):
    """A polynomial lies in an interval, and has none of some values."""

    polynomial: Polynomial
    low: float
    high: float
    excluded: frozenset[int]


class Conditions:
    def __init__(self) -> None:
        self.variables: list[Variable] = []  # the free sizes come first
        self.fixed: dict[int, None] = {}  # variables that are no ints, and must keep their example's value
        self.before_pins: list[Condition] | None = None  # all that held when a size was first pinned
        self._intervals: dict[Polynomial, Interval] = {}
        self._excluded: dict[Polynomial, set[int]] = {}  # has all that need checking

    def __iter__(self) -> Iterator[Condition]:
        for p, excluded in self._excluded.items():
            low, high = self._intervals.get(p, (-math.inf, math.inf))
            yield Condition(p, low, high, frozenset(x for x in excluded if low <= x <= high))

    def interval(self, p: Polynomial) -> Interval:
        """Encloses the values of `p` throughout the class."""
        scale, part, shift = primitive_part(p)
        low, high = self._noted(part)
        if len(part) > 1 or len(part[0][0]) > 1:
            lowest, highest = interval_of(part, lambda number: self._noted((((number,), 1),)))
            low, high = max(low, lowest), min(high, highest)
        ends = low * scale + shift, high * scale + shift
        return min(ends), max(ends)

    def confine(self, p: Polynomial, low: float, high: float, is_certain: bool = False) -> None:
        """Assume that `low` ≤ `p` ≤ `high`. What `is_certain` needs no check."""
        known = (-math.inf, math.inf) if is_certain else self.interval(p)
        if low <= known[0] and known[1] <= high:
            return
        scale, part, shift = primitive_part(p)
        first, last = (low - shift, high - shift) if scale > 0 else (shift - high, shift - low)
        first = -(-first // abs(scale)) if math.isfinite(first) else first
        last = last // abs(scale) if math.isfinite(last) else last
        before = self._noted(part)
        self._intervals[part] = max(first, before[0]), min(last, before[1])
        if not is_certain:
            self._excluded.setdefault(part, set())

    def pin(self, p: Polynomial, value: int) -> None:
        if self.before_pins is None and self.interval(p) != (value, value):
            self.before_pins = list(self)
        self.confine(p, value, value)

    def exclude_zero(self, p: Polynomial) -> None:
        (low, high), (scale, part, shift) = self.interval(p), primitive_part(p)
        if low == 0 or high == 0:
            self.confine(p, low + (low == 0), high - (high == 0))
        elif low < 0 < high and shift % scale == 0:
            self._excluded.setdefault(part, set()).add(-shift // scale)

    def _noted(self, part: Polynomial) -> Interval:
        return self._intervals.get(part, (-math.inf, math.inf))
