"""Polynomials with integer coefficients, in a normal form: sizes that are equal at every call look alike."""

import math
from collections.abc import Callable, Iterable

Monomial = tuple[int, ...]  # the numbers of the variables that it multiplies, the highest first
Polynomial = tuple[tuple[Monomial, int], ...]  # with their coefficients, by falling degree
Interval = tuple[float, float]  # both ends belong to it


def polynomial(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    kept = [term for term in totals.items() if term[1]]
    return tuple(sorted(kept, key=lambda term: (len(term[0]), term[0]), reverse=True))


def scaled(p: Polynomial, factor: int) -> Polynomial:
    return tuple([(monomial, coefficient * factor) for monomial, coefficient in p]) if factor else ()


def product(p: Polynomial, q: Polynomial) -> Polynomial:
    return polynomial((tuple(sorted(m + n, reverse=True)), a * b) for m, a in p for n, b in q)


def long_division(p: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """(q, r) with p = q × divisor + r, and no term in r that the divisor's first term divides."""
    (lead, lead_coefficient), quotient, rest = divisor[0], [], []
    while p:
        (monomial, coefficient), factors = p[0], list(p[0][0])
        if coefficient % lead_coefficient or any(monomial.count(x) < lead.count(x) for x in lead):
            rest.append(p[0])
            p = p[1:]
            continue
        for each in lead:
            factors.remove(each)
        quotient.append(term := (tuple(factors), coefficient // lead_coefficient))
        p = polynomial(p + scaled(product((term,), divisor), -1))
    return tuple(quotient), tuple(rest)


def primitive_part(p: Polynomial) -> tuple[int, Polynomial, int]:
    """(scale, q, shift) with p = scale × q + shift. Facts are filed under q, which many sizes share."""
    varying, shift = (p, 0) if p[-1][0] else (p[:-1], p[-1][1])
    scale = math.gcd(*[coefficient for _, coefficient in varying]) * (1 if p[0][1] > 0 else -1)
    return scale, tuple([(monomial, coefficient // scale) for monomial, coefficient in varying]), shift


def interval_of(p: Polynomial, bounds: Callable[[int], Interval]) -> Interval:
    """Encloses its values. Each variable counts from its least value, which shows that n × m - n ≥ 0."""
    ranges = {each: bounds(each) for monomial, _ in p for each in monomial}
    if any(low == -math.inf for low, _ in ranges.values()):
        return -math.inf, math.inf
    terms: list[tuple[Monomial, int]] = []
    for monomial, coefficient in p:
        expanded: Polynomial = (((), coefficient),)
        for each in monomial:
            low, high = ranges[each]
            expanded = product(expanded, (((each,), int(high > low)), ((), int(low))))
        terms += expanded
    lowest: float = 0
    highest: float = 0
    for monomial, coefficient in polynomial(terms):
        extreme = coefficient * math.prod([ranges[each][1] - ranges[each][0] for each in monomial])
        lowest += min(extreme, 0) if monomial else extreme
        highest += max(extreme, 0) if monomial else extreme
    return lowest, highest
