"""Expressions of free sizes act as the numbers that they stand for, throughout their class."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from litenn.graph import FreeSizes, Span, example
from litenn.graph.evaluation import Template, membership_test

OPERATORS = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max),
    *(operator.lt, operator.le, operator.eq, operator.ne),
    lambda a, b: int(a).bit_length() if b % 5 == 0 else (a + 0).bit_length(),
    lambda a, b: round(a / b) if a < b else abs(a),
]
STEPS = st.lists(st.tuples(st.sampled_from(OPERATORS), st.integers(0, 99), st.integers(0, 99)), max_size=8)
SIZES = st.tuples(st.integers(2, 12), st.integers(2, 12))


def computed(steps, sizes):
    values = [*sizes, 2, 3, -4, 1]
    try:
        for function, a, b in steps:
            values.append(function(values[-1 - a % len(values)], values[b % len(values)]))
    except ZeroDivisionError:
        values.append("divides by zero")
    return values


@settings(max_examples=max(settings().max_examples, 300))
@given(STEPS, SIZES)
def test_arithmetic_is_right_at_all_sizes_that_meet_its_conditions(steps, sizes):
    free = FreeSizes(sizes)
    values = computed(steps, free.symbols)
    holds, fill = membership_test(free.conditions), Template(values)
    assert example(values) == computed(steps, sizes)
    if not isinstance(values[-1], str):
        assert holds(sizes)
        for other in filter(holds, ((n, m) for n in range(2, 16) for m in range(2, 16))):
            assert fill(other) == computed(steps, other)


def test_what_follows_from_the_algebra_needs_no_condition():
    free = FreeSizes([6, 10])
    n, m = free.symbols
    assert 64 * n * m // (8 * m) == 8 * n and n * m > n > 1 and (n + 2) * m % (n + 2) == 0 and n % 3 < 3
    assert list(free.conditions) == []


@given(st.integers(0, 9), st.slices(12), st.slices(12))
def test_a_span_is_sliced_as_a_range_is(size, first, second):
    assert list(Span(size)[first][second]) == list(range(size)[first][second])
