"""Logarithms, inverse and hyperbolic functions and lgamma keep their digits over all floats."""

import numpy as np
import pytest
from onnx_checks import run_file
from scipy import special

import litenn as nn

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, outside a function's domain

STEPS = np.geomspace(2.0**-24, 1, 500)
SIZES = np.concatenate(
    [
        np.geomspace(1e-36, 3.4e38, 5000),
        np.linspace(0, 10, 5001),
        np.linspace(88, 90, 101),  # where sinh and cosh overflow
        *(centre + sign * STEPS for centre in (1, 2) for sign in (-1, 1)),
        [np.inf, np.nan],
    ]
)
X = np.float32([*SIZES, *-SIZES])


def assert_digits(found, expected, rtol, atol=0.0):
    """Results too small for a normal float may become 0."""
    np.testing.assert_allclose(found, np.float32(expected), rtol=rtol, atol=atol + 2e-38)


def derivatives(function, x, count):
    x = nn.tensor(x, requires_grad=True)
    found = [function(x)]
    for _ in range(count):
        found += nn.grad(found[-1].sum(), [x], create_graph=True)
    return [each.numpy() for each in found[1:]]


@pytest.mark.usefixtures("each_style")
def test_values():
    names = ("log2", "log10", "asin", "acos", "sinh", "cosh", "atanh")
    for name, found in zip(names, nn.jit(lambda x: [getattr(nn, each)(x) for each in names])(X)):
        expected = getattr(np, name)(np.float64(X))
        assert_digits(found, expected, 5e-7)
        assert (np.signbit(found.numpy()) == np.signbit(expected))[expected == 0].all()


def test_logarithms_of_whole_powers_are_exact(tmp_path):
    twos, tens = np.arange(-126, 128), np.arange(-37, 39)
    assert nn.log2(np.float32(2.0**twos)).tolist() == twos.tolist()
    assert nn.log10(np.float32(10.0**tens)).tolist() == tens.tolist()
    nn.onnx.export(nn.log2, np.ones(2), tmp_path / "log2.onnx")
    assert run_file(tmp_path / "log2.onnx", np.float32(2.0**twos))[0].tolist() == twos.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sign", "power"), [("asin", 1, 0.5), ("acos", -1, 0.5), ("atanh", 1, 1)])
def test_slopes_near_0_and_near_the_ends(name, sign, power):
    x = np.float64(X[abs(X) < 1])
    first, second = derivatives(getattr(nn, name), x, 2)
    assert_digits(first, sign * (1 - x * x) ** -power, 5e-7)
    assert_digits(second, sign * 2 * power * x * (1 - x * x) ** (-power - 1), 2e-6)


def test_lgamma():
    """Below -2 it has zeros, around which only its absolute error is small."""
    found, expected = nn.lgamma(X).numpy(), np.where(np.isinf(X), np.inf, special.gammaln(np.float64(X)))
    has_zeros = (X > -10) & (X < -2)
    assert_digits(found[~has_zeros], expected[~has_zeros], 1e-6)
    assert_digits(found[has_zeros], expected[has_zeros], 1e-6, 2e-6)


@pytest.mark.slow
def test_the_derivatives_of_lgamma_are_the_polygamma_functions():
    x = np.float64(X[np.isfinite(X) & ((X > 0) | (X > -1000) & (X % 1 != 0))])
    for order, found in enumerate(derivatives(nn.lgamma, x, 6)):
        expected = special.polygamma(order, x)
        has_zeros = (x < 0) & (order % 2 == 0) | (x < 2) & (order == 0)
        assert_digits(found[~has_zeros], expected[~has_zeros], 1e-6, 1e-36)
        assert_digits(found[has_zeros], expected[has_zeros], 2e-6, 1e-6 * abs(special.polygamma(order, 0.5)))


@pytest.mark.slow
def test_the_derivatives_of_lgamma_at_its_poles():
    digamma, trigamma = derivatives(nn.lgamma, [0, -3, np.inf, np.nan], 2)
    np.testing.assert_array_equal(digamma, [-np.inf, np.nan, np.inf, np.nan])
    np.testing.assert_array_equal(trigamma, [np.inf, np.inf, 0, np.nan])
