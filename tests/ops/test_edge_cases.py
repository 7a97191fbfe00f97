"""Inputs that have broken other frameworks, eager and under jit."""

import math

import numpy as np
import pytest
from checks import assert_close
from numpy import inf, nan

import litenn as nn


@pytest.fixture(params=["eager", "jit"])
def run(request):
    return lambda function, *data: (nn.jit(function) if request.param == "jit" else function)(
        *map(nn.tensor, map(np.float32, data))
    )


def gradient_of(function):
    def gradient(x, *others):
        x = nn.tensor(x, requires_grad=True)
        return nn.grad(function(x, *others).sum(), [x])[0]

    return gradient


def test_softmax_of_infinities(run):
    assert_close(run(nn.softmax, [[0, -inf], [-inf, -inf], [1e4, 0]]), [[1, 0], [nan, nan], [1, 0]])


def test_cross_entropy_of_huge_and_masked_logits(run):
    loss = run(lambda x: nn.cross_entropy(x, [0, 0], reduction="none"), [[1e6, 1e6, -inf], [-1e3, 0, 0]])
    np.testing.assert_allclose(loss, [np.log(2), 1e3 + np.log(2)], rtol=1e-6)


def test_variance_does_not_cancel(run):
    x = 100 + 0.001 * np.arange(16)
    assert run(nn.BatchNorm2D(1), x.reshape(16, 1, 1, 1)).numpy().flat[0] == pytest.approx(-1.341, abs=0.01)


def test_nan_survives_comparisons(run):
    def all_of_them(x):
        flat = x.reshape(4)
        return (
            nn.max_pool2d(x),
            nn.relu(flat[1]),
            x.max(),
            x.min(),
            nn.clip(flat[1], 0, 1),
            nn.maximum(9, flat[1]),
        )

    assert all(np.isnan(each.item()) for each in run(all_of_them, [[[[1, nan], [5, 6]]]]))
    assert run(nn.argmax, [1, nan, 5, nan]).item() == 1


def test_ties(run):
    assert_close(run(gradient_of(nn.max), [1, 3, 3, 3]), [0, 1 / 3, 1 / 3, 1 / 3])
    assert_close(run(gradient_of(nn.max_pool2d), [[[[1, 3], [3, 3]]]]), [[[[0, 1], [0, 0]]]])
    assert run(nn.argmax, [1, 3, 3, 3]).item() == 1


def test_pools_ignore_padding(run):
    def pool(x):
        return nn.max_pool2d(x, (1, 2), padding=(0, (3, 0)))

    assert_close(run(pool, [[[[-inf]]]]), [[[[0, -inf]]]])
    assert_close(run(gradient_of(pool), [[[[-inf]]]]), [[[[1.0]]]])
    assert_close(run(gradient_of(pool), [[[[0]]]]), [[[[1.0]]]])


def test_functions_at_their_extremes(run):
    x = np.float32([-inf, -200, -100, -87, -1e-6, 0, 1e-30, 0.3, 0.4, 88.7, 89, inf, nan])
    results = run(lambda x: (nn.exp(x), nn.expm1(x), nn.tanh(x), nn.sigmoid(x)), x)
    with np.errstate(over="ignore"):
        wide = x.astype(np.float64)
        for result, wanted in zip(
            results, (np.exp(wide), np.expm1(wide), np.tanh(wide), 1 / (1 + np.exp(-wide)))
        ):
            np.testing.assert_allclose(result, wanted.astype(np.float32), rtol=1e-6, atol=1e-37)


def test_power_at_zero(run):
    assert_close(run(gradient_of(lambda x, p: x**p), [0, 0, 0], [0, 1, 4]), [0.0, 1, 0])


def test_one_tensor_used_and_listed_twice(run):
    w = nn.tensor(1.0, requires_grad=True)
    optimizer = nn.optim.SGD([w, w], lr=0.1)
    run(lambda x: ((w * w * x).backward(), optimizer.step()), 1)
    assert w.item() == pytest.approx(0.8)


def test_reading_what_is_being_written(run):
    x = nn.tensor([[1.0, 2], [3, 4]])
    run(lambda: x.assign(x + x.T))
    assert_close(x, [[2.0, 5], [5, 8]])


def test_empty_tensors(run):
    def shapes(x, images):
        convolved = nn.conv2d(images, np.ones((2, 1, 3, 3)))
        return (
            x.sum(0),
            x.T @ x,
            nn.softmax(x),
            nn.relu(x).mean(),
            nn.max_pool2d(convolved),
            gradient_of(nn.exp)(x),
        )

    total, product, odds, mean, pooled, gradient = run(shapes, np.zeros((0, 3)), np.zeros((0, 1, 4, 4)))
    assert_close(total, np.zeros(3))
    assert_close(product, np.zeros((3, 3)))
    assert np.isnan(mean.item())
    assert (odds.numpy().shape, pooled.numpy().shape, gradient.numpy().shape) == (
        (0, 3),
        (0, 2, 2, 2),
        (0, 3),
    )


@pytest.mark.parametrize("label", [3, -1])
def test_a_label_out_of_range_raises_at_the_next_read(run, label):
    with pytest.raises(IndexError, match=f"{label} is out of range for size 3"):
        run(lambda x: nn.cross_entropy(x, [0, label]), np.zeros((2, 3))).item()
    assert nn.ones(1).item() == 1


def test_sines_of_any_angle(run, rng):
    anywhere = np.ldexp(rng.uniform(-1, 1, 4000), rng.integers(-10, 128, 4000))
    x = np.float32([*anywhere, *np.arange(-500, 500) * np.pi / 2, 1, 1e-30, inf, -inf, nan])
    results = run(lambda x: (nn.sin(x), nn.cos(x), nn.tan(x)), x)
    with np.errstate(invalid="ignore"):
        for result, function in zip(results, (np.sin, np.cos, np.tan)):
            np.testing.assert_allclose(result, function(np.float64(x)), rtol=6e-7)


@pytest.mark.parametrize("equal", [[2] * 3, [0.1] * 7, [1e6 / 3] * 1001])
def test_equal_numbers_have_no_deviation_and_its_root_has_no_gradient(run, equal):
    assert run(nn.std, equal).item() == 0
    assert not run(gradient_of(nn.std), equal).numpy().any()


def test_binary_cross_entropy_does_not_overflow(run):
    def loss(x):
        return nn.binary_cross_entropy_with_logits(x, [0, 1, 0], reduction="sum")

    assert run(loss, [100, -100, 0]).item() == pytest.approx(200.6931)
    assert_close(run(gradient_of(loss), [100, -100, 0]), [1, -1, 0.5])


def test_layer_norm_does_not_cancel(run):
    assert run(nn.layer_norm, 100 + 0.001 * np.arange(16))[0].item() == pytest.approx(-1.341, abs=0.01)


def test_powers_are_within_two_ulps_and_exact_where_a_float_can_be(rng):
    bases = np.float32(np.exp(rng.uniform(-100, 88, 20_000) * rng.choice([1, 0.01, 1e-4], 20_000)))
    exponents = np.float32(rng.uniform(-87, 88, 20_000) / (np.log(np.float64(bases)) + 1e-9))
    most_ulps = 2 if nn.devices.get_current().traits.is_cpu else 16  # which OpenCL allows a driver's own
    expected = np.float64(bases) ** exponents
    np.testing.assert_allclose((nn.tensor(bases) ** exponents).numpy(), expected, most_ulps * 2.0**-23)
    bases, exponents = np.float32(np.meshgrid(range(-10, 11), range(8)))
    np.testing.assert_allclose(
        (nn.tensor(bases) ** exponents).numpy(), bases**exponents, (most_ulps - 2) * 2.0**-23
    )


def test_powers_of_special_values_are_those_of_c():
    values = np.float32([0, 1e-42, 0.5, 1, 2, 3, 2.5, 2**24 + 2, 1e38, np.inf, np.nan])
    bases, exponents = np.meshgrid(*[np.concatenate([values, -values])] * 2)
    with np.errstate(all="ignore"):
        expected = np.float32(np.float64(bases) ** exponents)
    found = (nn.tensor(bases) ** exponents).numpy()
    np.testing.assert_allclose(found, expected, 2e-6, 1e-44)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


@pytest.mark.usefixtures("each_style")
def test_gelu_and_its_slope_over_all_floats(device):
    sizes = np.float32([*np.linspace(0, 9, 2000), *np.geomspace(1e-30, 3e38, 200)])
    x = nn.tensor([np.inf, np.nan, *sizes, *-sizes], requires_grad=True)
    y = nn.gelu(x)
    slope, y, x = nn.grad(y.sum(), [x])[0].numpy(), y.numpy(), np.float64(x.numpy()[2:])
    cdf = np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2
    assert y[0] == np.inf and np.isnan([y[1], slope[1]]).all()
    assert (abs(y[2:] - x * cdf) <= 2e-7 * abs(x)).all()
    np.testing.assert_allclose(slope[2:], cdf + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi), 0, 2.5e-7)
    if not device.traits.is_cpu:  # 1 + erf would cancel
        np.testing.assert_allclose(y[2:][x > -5], (x * cdf)[x > -5], 2e-3)


@pytest.mark.usefixtures("each_style")
def test_the_gradient_of_cross_entropy_has_no_subnormal_numbers():
    logits = nn.tensor([-np.arange(120.0)], requires_grad=True)
    grad = nn.grad(nn.cross_entropy(logits, [1]), [logits])[0].numpy()[0]
    np.testing.assert_allclose(grad[2:55], (1 - 1 / np.e) * np.exp(-np.arange(2.0, 55)), 1e-5)
    assert not grad[56:].any()
