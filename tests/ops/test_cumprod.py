"""Running products with zeros, with products that leave a float's range, and along long axes."""

import numpy as np
import pytest
from checks import assert_close, normal
from onnx_checks import assert_file_gives

import litenn as nn


def gradient(x, grad):
    """Along the last axis, from the definition: for each factor, the products without it."""
    x, found = np.float64(x), np.zeros(x.shape)
    for at in range(x.shape[-1]):
        others = np.where(np.arange(x.shape[-1]) == at, 1, x)
        found[..., at] = (np.cumprod(others, -1) * grad)[..., at:].sum(-1)
    return found


def both_passes(x, grad, axis=-1):
    x = nn.tensor(x, requires_grad=True)
    y = nn.cumprod(x, axis)
    return y, nn.grad(y, [x], grad)[0]


@pytest.mark.usefixtures("each_style")
@pytest.mark.parametrize("axis", [0, 1])
def test_lines_of_several_chunks(axis):
    x, grad = np.sign(normal(3, 1031)) * (1 + normal(3, 1031, seed=1) / 50), normal(3, 1031, seed=2)
    x[1, 700] = x[2, [64, 901]] = 0
    found = both_passes(*(nn.tensor(each).swapaxes(axis, 1) for each in (x, grad)), axis)
    assert_close(found[0].swapaxes(axis, 1), np.cumprod(np.float64(x), 1))
    assert_close(found[1].swapaxes(axis, 1), gradient(x, grad))


@pytest.mark.usefixtures("each_style")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_part_of_the_product_may_overflow_or_underflow():
    x, grad = np.ones((6, 1031), np.float32), np.ones((6, 1031))
    x[0, 1], x[0, 2:900] = 0, 2
    x[1, [0, 640, 641]] = 1e-30, 1e30, 1e30
    x[2, [0, 640, 641]] = 1e30, 1e-30, 1e-30
    x[3, [5, 700]], x[4, [5, 700]], x[5, [5, 700]] = (np.inf, 0), (0, np.inf), (np.nan, 0)
    y, by_x = both_passes(x, grad)
    np.testing.assert_allclose(y, np.cumprod(x, 1), 1e-6)
    np.testing.assert_array_equal(by_x[0], np.float32(gradient(x[0], 1)))


def test_a_gradient_outlives_a_product_that_underflows():
    x = np.float32([[1e-30, 1e-30, 3]])
    np.testing.assert_allclose(both_passes(x, [[0, 0, 1]])[1], [[3e-30, 3e-30, 0]], 1e-6)


@pytest.mark.slow
def test_a_third_derivative_where_all_factors_are_zero():
    x = nn.tensor(np.zeros(3), requires_grad=True)
    found = nn.cumprod(x)
    for at in (2, 0, 1):
        (found,) = nn.grad(found[at], [x], create_graph=True)
    assert found.tolist() == [0, 0, 1]


@pytest.mark.slow
@pytest.mark.usefixtures("each_style")
def test_a_million_factors():
    x = 1 + normal(1_000_003) / 1000
    y, by_x = both_passes(x, np.ones(x.shape))
    expected = np.cumprod(np.float64(x))
    assert_close(y, expected, 2e-4)
    assert_close(by_x, np.cumsum(expected[::-1])[::-1] / x, 1e-3)


@pytest.mark.slow
def test_integers():
    assert nn.cumprod(np.arange(100)).tolist() == [0] * 100
    assert_close(nn.cumprod([[True, False], [True, True]]), [1, 0, 0, 0])
    assert nn.cumprod(nn.full(3, 2**15 + 1, "uint32")).tolist() == [
        (2**15 + 1) ** n % 2**32 for n in (1, 2, 3)
    ]
    with pytest.raises(OverflowError, match="cumprod"):
        nn.cumprod([2**16, 2**16, 0]).numpy()


def test_its_onnx_form_follows_the_batch_and_gives_gradients(tmp_path):
    def model(x):
        return nn.cumprod(x, 0), nn.cumprod(x > 0, 1), both_passes(x, nn.ones_like(x))[1]

    nn.onnx.export(model, normal(2, 3), tmp_path / "cumprod.onnx")
    for x in (normal(1, 3), np.round(normal(5, 3))):
        expected = np.cumprod(x, 0), np.cumprod(x > 0, 1), gradient(x, 1)
        assert_file_gives(tmp_path / "cumprod.onnx", x, expected)
