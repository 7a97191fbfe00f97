import numpy as np
import pytest
from checks import assert_close, counting, normal
from op_table.fused import second_moment, snake, variance

import litenn as nn


def test_snake_is_accurate_from_alpha_0_to_large_angles():
    alpha = np.float32([0, 1e-40, 1e-20, 1e-6, -1e-3, 0.5, 30.3, -1234.567])
    x = nn.tensor(7 * normal(1, 8, 300), requires_grad=True)
    each_alpha = nn.tensor(np.repeat(alpha, 300), requires_grad=True)
    y = nn.snake(x.reshape(1, -1), each_alpha)
    by_x, by_alpha = nn.grad(y.sum(), [x, each_alpha])

    wide, alpha = x.numpy().astype(np.float64), alpha.astype(np.float64)[:, None]
    ratio = wide * np.sinc(alpha * wide / np.pi)
    assert_close(y.numpy().reshape(x.shape), snake(wide, alpha), 1e-6)
    assert_close(by_x, 1 + np.sin(2 * alpha * wide), 2e-6)
    for found, expected in zip(
        by_alpha.numpy().reshape(8, 300), (ratio * (2 * wide * np.cos(alpha * wide) - ratio))[0]
    ):
        assert_close(found, expected, 4e-6)


def test_snake_of_huge_and_broken_values():
    y = nn.snake(np.float32([[1e12, -3e30, np.nan, np.inf]]), 2.0).numpy()
    np.testing.assert_array_equal(y, np.float32([[1e12, -3e30, np.nan, np.nan]]))


def test_one_kernel_forward_and_no_large_temporary(each_style):
    x, grad = nn.tensor(normal(4, 8, 512), requires_grad=True), nn.tensor(normal(4, 8, 512, seed=1))
    layer = nn.Snake(8, correction="max")
    with counting() as forward:
        y = layer(x)
    with nn.profile() as backward:
        y.backward(grad)
    assert forward.launches == 1
    written = [shape for kernel in backward.kernels for shape in kernel.description.writes]
    assert sum(np.prod(shape) >= x.size for shape in written) == 1
    assert backward.launches <= 2
    wide = x.numpy().astype(np.float64)
    slopes = (wide * np.sin(wide) / 0.5 - np.sin(0.5 * wide) ** 2 / 0.25) * grad.numpy() / 1.0971017221
    assert_close(layer.alpha.grad, slopes.sum((0, 2)))


def test_moments_gains_and_corrections_of_numbers():
    assert nn.snake_variance(0) == nn.snake_second_moment(0.0) == nn.snake_gain("approx") == 1
    assert nn.snake_variance(np.float32(0.5)) == pytest.approx(variance(0.5))
    assert nn.snake_gain(2) == pytest.approx(second_moment(2.0) ** -0.5)
    assert nn.snake_gain("max") == pytest.approx(1 / 1.1787158655)
    assert nn.snake_correction("max") == pytest.approx(1.0971017221)
    assert nn.snake_correction("std", 0.3) == pytest.approx(variance(0.3) ** 0.5)
    assert (nn.snake_correction(None), nn.snake_correction(2)) == (1, 2)


def test_the_std_correction_has_a_gradient_at_alpha_0():
    x, layer = normal(2, 3, 5), nn.Snake(3, init=0, correction="std")
    y = layer(x)
    y.sum().backward()
    assert_close(y, x)
    assert_close(layer.alpha.grad, (x**2).sum((0, 2)))


def test_starting_values():
    assert_close(nn.Snake(3, init=lambda count: np.arange(count) / 2).alpha, [0, 0.5, 1])
    alpha = nn.Snake(40_000, init="periodic").alpha.numpy()
    assert (alpha.mean(), alpha.var()) == pytest.approx((15, 150), rel=0.05)
    uniform = nn.initializer.SnakeKaimingUniform(0.3, "std")((200, 50, 4)).numpy()
    assert uniform.std() == pytest.approx(variance(0.3) / np.sqrt(second_moment(0.3) * 200), rel=0.02)
    drawn = nn.initializer.SnakeKaimingNormal("max", 2.0, "fan_out")((200, 50, 4)).numpy()
    assert drawn.std() == pytest.approx(4 / 1.1787158655 / np.sqrt(800), rel=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Snake(4)(normal(2, 3, 5)), r"\(C,\), not \(2, 3, 5\) and \(4,\)"),
        (lambda: nn.snake(normal(3), normal(3)), r"\(B, C, \.\.\.\)"),
        (lambda: nn.snake(normal(2, 3), 1.0, normal(2)), "correction a number"),
        (lambda: nn.Snake(3, correction="mean"), "'std', 'max'"),
        (lambda: nn.Snake(3, init="random"), "'periodic'"),
        (lambda: nn.Snake(3, init=lambda count: np.ones(2)), r"\(2,\)"),
        (lambda: nn.snake_gain("exact"), "'approx', 'max'"),
        (lambda: nn.snake_correction("std"), "alpha"),
        (lambda: nn.initializer.SnakeKaimingNormal(correction="std"), "needs a number"),
        (lambda: nn.initializer.SnakeKaimingUniform(mode="fan"), "'fan_in', 'fan_out'"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
