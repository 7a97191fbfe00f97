"""Ops whose plain formulas would overflow, underflow or divide by zero."""

import ml_dtypes
import numpy as np
import pytest
from checks import assert_close, normal
from onnx_checks import run_file

import litenn as nn

pytestmark = pytest.mark.slow


def test_atan2_at_zeros_and_infinities_and_all_around(tmp_path):
    x = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan, 3e38, -1e-30, *normal(300)])
    nn.onnx.export(nn.atan2, (x[:, None], x), tmp_path / "atan2.onnx", batch_axes=[None, None])
    for found in (nn.atan2(x[:, None], x), *run_file(tmp_path / "atan2.onnx", x[:, None], x)):
        np.testing.assert_allclose(found, np.arctan2(np.float64(x[:, None]), x), rtol=4e-7, atol=1e-37)


def test_the_gradient_of_atan2_at_the_origin_and_far_from_1():
    y, x = (nn.tensor([0, size * 1e-30, size * 1e30], requires_grad=True) for size in (3, 4))
    by_y, by_x = nn.grad(nn.atan2(y, x).sum(), [y, x])
    np.testing.assert_allclose([by_y, by_x], [[0, 0.16e30, 0.16e-30], [0, -0.12e30, -0.12e-30]], rtol=1e-6)


def test_norm_and_its_gradient_at_any_scale():
    scales = np.float32([0, 1e-37, 1e-20, 1e-13, 1, 1e13, 1e20, 1e37])
    x = nn.tensor(scales[:, None] * np.float32([3, -4]), requires_grad=True)
    np.testing.assert_allclose(nn.norm(x, 1), 5 * scales, rtol=1e-6)
    assert_close(nn.grad(nn.norm(x, 1), [x], np.full(8, 1e3))[0], np.outer(scales > 0, [600.0, -800.0]))
    assert_close(nn.norm([[np.inf, 1], [np.nan, np.inf]], 1), [np.inf, np.nan])


def test_log_sigmoid_far_out():
    np.testing.assert_allclose(nn.log_sigmoid([-1e30, -200, 50]), [-1e30, -200, -np.exp(-50)], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_nan_to_num_stays_within_its_type(dtype):
    found, largest = nn.nan_to_num(nn.tensor([np.nan, np.inf, -np.inf, 2], dtype)), ml_dtypes.finfo(dtype).max
    assert found.dtype == dtype and found.numpy().tolist() == [0, largest, -largest, 2]


def test_linspace_spans_the_whole_range():
    assert nn.linspace(-3e38, 3e38, 2).tolist() == np.float32([-3e38, 3e38]).tolist()


@pytest.mark.parametrize("num", [0, 1, 2, 8, 1001])
def test_linspace_has_exact_ends(num):
    found, expected = nn.linspace(-1e3, 0.1, num).numpy(), np.linspace(-1e3, 0.1, num, dtype=np.float32)
    assert_close(found, expected, 1e-6)
    assert found[:: max(num - 1, 1)].tolist() == expected[:: max(num - 1, 1)].tolist()


def test_scatter_add_reports_bad_indices_and_overflows():
    with pytest.raises(IndexError, match=r"scatter_add.*3 is out of range"):
        nn.scatter_add(np.zeros(3), [0, 3], 1.0).numpy()
    with pytest.raises(OverflowError, match="scatter_add"):
        nn.scatter_add([0, 1], [1, 1], 2**30).numpy()


@pytest.mark.usefixtures("each_style")
@pytest.mark.parametrize(("table", "ids"), [((5, 3), (70, 3)), ((5, 3), (70, 1)), ((5, 1), (70, 3))])
def test_scatter_add_is_the_adjoint_of_take_along_axis(table, ids):
    x, ids = nn.tensor(normal(*table), requires_grad=True), np.int32(normal(*ids) * 9) % 10 - 5
    (expected,) = nn.grad(nn.take_along_axis(x, ids, 0), [x], normal(70, 3))
    assert_close(nn.scatter_add(x, ids, normal(70, 3), 0), x + expected)


def test_a_weight_of_zero_cancels_an_infinite_loss():
    logits, weight = np.float32([[-np.inf, 0, 0], [-np.inf, 0, 0]]), [0.0, 1.0, 1.0]
    assert_close(nn.cross_entropy(logits, [0, 1], label_smoothing=0.3, weight=weight), 1.1 * np.log(2))
    assert_close(nn.binary_cross_entropy_with_logits([np.inf, -np.inf], [1.0, 0.0], pos_weight=3), 0.0)
