"""Fused kernels against NumPy: random graphs, and reductions of every layout, in both styles of kernel."""

import numpy as np
import pytest
from checks import assert_close, counting, normal
from hypothesis import given
from hypothesis import strategies as st

import litenn as nn

pytestmark = pytest.mark.usefixtures("each_style")

# Each takes a library (nn or np) and two arrays of shape (6, 6), and gives a third.
STEPS = {
    "add": lambda lib, a, b: a + b,
    "multiply": lambda lib, a, b: lib.tanh(a) * b,
    "choose": lambda lib, a, b: lib.where(a > 0.123, b, a / 2),
    "transpose": lambda lib, a, b: a.T,
    "flip": lambda lib, a, b: a[::-1] - b[:, ::-1],
    "shuffle": lambda lib, a, b: a.reshape(2, 3, 3, 2).transpose(2, 0, 3, 1).reshape(6, 6),
    "regroup": lambda lib, a, b: a.T.reshape(4, 9)[::-1].reshape(6, 6),
    "row": lambda lib, a, b: a[2] * lib.sin(b[:, 1:2]),
    "centre rows": lambda lib, a, b: a - b.mean(1, keepdims=True),
    "peak of columns": lambda lib, a, b: a - b.max(0),
    "outer sum": lambda lib, a, b: a.mean(1) + b.mean(1, keepdims=True),
    "total": lambda lib, a, b: a + lib.cos(b.sum() / 36),  # undivided, a chain of these magnifies rounding
    "matmul": lambda lib, a, b: a @ b / 6,
}
programs = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), st.integers(1, 4), st.integers(1, 4)), min_size=4, max_size=14
)


@given(programs)
def test_random_graphs(program):
    def run(lib, *inputs):
        values = [*inputs, *inputs]
        for name, first, second in program:
            values.append(STEPS[name](lib, values[-first], values[-second]))
        return values[-1], values[-3]

    inputs = normal(6, 6), normal(6, 6, seed=1)
    for result, expected in zip(nn.jit(run)(nn, *inputs), run(np, *map(np.float64, inputs))):
        assert_close(result, expected, 1e-4)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((150_001,), (0,)),
        ((3, 1031), (1,)),
        ((20_011, 3), (0,)),
        ((67, 5, 419), (0, 2)),
        ((64, 3, 1024), (0, 2)),
        ((7, 33, 301), (1,)),
    ],
)
def test_reductions_of_each_layout(shape, axes):
    x = normal(*shape) + np.float32(7)  # so that a stray 0 would be the minimum
    results = nn.jit(lambda x: (x.sum(axes), x.min(axes), *nn.moments(x, axes)))(x)
    wide = x.astype(np.float64)
    for result, expected in zip(results, (wide.sum(axes), wide.min(axes), wide.mean(axes), wide.var(axes))):
        assert_close(result, expected)


def test_a_large_broadcast():
    x, bias = normal(37, 13, 307), normal(13, 1)
    assert_close(nn.tensor(x) + bias, x + bias)


def test_more_operands_than_a_kernel_may_have():
    xs = [nn.tensor(np.full(3, value, np.float32)) for value in range(150)]
    assert_close(nn.jit(sum)(xs), np.full(3, 149 * 75.0))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.relu(x * 2 + x[0]).T,
        lambda x: nn.softmax(x * 2),
        lambda x: nn.argmax(x, 1),
        lambda x: nn.tanh(nn.dense(x, x, x[0]) + x),
        lambda x: (x.sum(0), x.max(1), x * 2),
    ],
)
def test_takes_one_launch(function):
    x, jitted = nn.tensor(normal(12, 12)), nn.jit(function)
    with counting() as counts:
        jitted(x)
    assert counts.launches == 1


@pytest.mark.parametrize("length", [24, 1000])
def test_sums_of_negated_terms(length):
    """Intel's CPU compiler loses these if it is left to turn them into subtractions."""
    x, weights = normal(3, length), normal(3, length, seed=1) + 1
    shift = nn.tensor(normal(3, 1), requires_grad=True)
    [grad] = nn.grad(nn.tensor(x) - shift, [shift], weights)
    assert_close(grad, -weights.sum(1, keepdims=True))


@pytest.mark.parametrize("as_on_intel", [False, True])
def test_a_negated_value_lasts_across_a_barrier(as_on_intel, each_style, device, monkeypatch):
    """Intel's CPU compiler gives a row the `-x` of another, unless litenn steers around that."""
    if as_on_intel:
        monkeypatch.setattr(device, "traits", device.traits._replace(loses_subtractions=True))

    def kept(x, value):
        """`value` is read before the barriers of the sum, and after them."""
        return value, (x > value) * (x * value).sum(1, keepdims=True)

    x = normal(3, 10)
    for function in (lambda x: kept(x, x.min(1, keepdims=True)), lambda x: kept(x, -x.max(1, keepdims=True))):
        for result, expected in zip(nn.jit(function)(x), function(x)):
            assert_close(result, expected)
    special = np.float32([0.0, -0.0, np.inf, 1.5])
    assert (-nn.tensor(special)).numpy().tobytes() == (-special).tobytes()


def test_one_coordinate_may_serve_two_axes():
    """Rows and columns of these windows start at the same place, which the kernel computes once."""
    x = normal(2, 3, 3, 2)

    def corners_and_grad(x):
        x = nn.tensor(x, requires_grad=True)
        y = nn.max_pool2d(x, 2, (4, 3), (1, 1))
        return y, *nn.grad(y, [x], normal(2, 3, 1, 1))

    y, grad = nn.jit(corners_and_grad)(x)
    assert_close(y, x[..., :1, :1])
    assert_close(grad, np.pad(normal(2, 3, 1, 1), [(0, 0), (0, 0), (0, 2), (0, 1)]))
