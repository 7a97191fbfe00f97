import copy
import pickle

import numpy as np
import pytest
from checks import assert_close, counting, normal

import litenn as nn


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, "float32"),
        ([1, 2], "int32"),
        ([True], "bool"),
        (np.uint8([255]), "uint8"),
        (np.float16([0.5]), "float32"),
        (np.int8([-3]), "int32"),
        (np.arange(6, dtype=">f8").reshape(2, 3).T, "float32"),
        (np.arange(9, dtype=">i8")[::-2], "int32"),
        (np.array([1, 2.5], object), "float32"),
        (np.zeros((0, 3)), "float32"),
    ],
)
def test_data_in_any_form(data, dtype):
    x = nn.tensor(data)
    assert x.dtype == dtype
    assert x.numpy().tolist() == np.asarray(data).tolist()


def test_data_is_copied():
    array = np.ones(3, np.float32)
    x = nn.tensor(array)
    array[:] = 7
    x.numpy()[:] = 8
    assert x.numpy().tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        ("flag + flag", "bool"),
        ("flag + 1", "int32"),
        ("flag + byte", "uint8"),
        ("byte + 1", "uint8"),
        ("byte + np.int64(1)", "int32"),
        ("whole * 0.5", "float32"),
        ("whole / whole", "float32"),
        ("byte.sum()", "int32"),
        ("byte.max()", "uint8"),
        ("byte < 300", "bool"),
        ("np.ones(1) * whole", "float32"),
    ],
)
def test_promotion(expression, dtype):
    operands = {"flag": nn.tensor([True]), "byte": nn.tensor([1], "uint8"), "whole": nn.tensor([1])}
    result = eval(expression, {"np": np}, operands)
    assert isinstance(result, nn.Tensor)
    assert result.dtype == dtype


def test_creation():
    assert_close(nn.full((2, 3), 1.5), np.full((2, 3), 1.5))
    assert_close(nn.arange(5), np.arange(5))
    assert_close(nn.arange(1, 0, -0.25), np.arange(1, 0, -0.25))
    assert_close(nn.eye(3), np.eye(3))
    assert_close(nn.ones_like(nn.tensor([4, 5])), [1, 1])
    assert_close(nn.Tensor((2,), init=lambda shape: np.full(shape, 3)), [3.0, 3])


def test_assign_changes_one_tensor_alone():
    x = nn.tensor([[1.0, 2], [3, 4]])
    earlier = [x[0], x.T, x.reshape(4), x.detach(), copy.deepcopy(x), pickle.loads(pickle.dumps(x))]
    x.assign([0, 9])
    assert_close(x, [[0.0, 9], [0, 9]])
    assert [each.numpy().sum() for each in earlier] == [3, 10, 10, 10, 10, 10]


def test_views_launch_nothing():
    x = nn.tensor(normal(4, 6))
    with counting() as counts:
        view = x.reshape(2, 2, 6).transpose(2, 0, 1)[::-2, 1]
    assert counts.launches == 0
    assert_close(view, normal(4, 6).reshape(2, 2, 6).transpose(2, 0, 1)[::-2, 1])


def test_new_numbers_sizes_and_offsets_compile_nothing_in_eager_mode():
    x, y = nn.tensor(normal(5, 7)), nn.tensor(normal(6, 9))
    x[1] * 2.0
    with counting() as counts:
        result = y[3] * 0.3
    assert counts.builds == 0
    assert_close(result, normal(6, 9)[3] * 0.3)


def test_python_protocols():
    x = nn.tensor([[1.5], [2.5]])
    assert (len(x), float(x[0]), f"{x[1]:.2f}", [row.item() for row in x]) == (2, 1.5, "2.50", [1.5, 2.5])
    assert len({x, x, x.detach()}) == 2
    assert (x == None) is False  # noqa: E711
    assert repr(x[0]) == "tensor([1.5], dtype=float32)"


def test_augmented_assignment_makes_a_new_tensor():
    x = before = nn.tensor([1.0])
    x += 1
    assert (before.item(), x.item()) == (1, 2)


def test_augmented_assignment_on_state_points_to_assign():
    layer = nn.BatchNorm2D(2)
    moment = nn.optim.Adam(layer.trainables()).state()["0.m"]
    for tensor in (layer.gamma, layer.running_mean, moment):
        with nn.no_grad(), pytest.raises(TypeError, match="assign"):
            tensor -= 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Tensor([1, 2]), TypeError, "nn.tensor"),
        (lambda: nn.tensor([2**31]), ValueError, "2147483648 does not fit int32"),
        (lambda: nn.tensor([2**70]), ValueError, "too large"),
        (lambda: nn.tensor([1j]), TypeError, "complex"),
        (lambda: nn.tensor([1], requires_grad=True), TypeError, "float32"),
        (lambda: nn.tensor([1], "uint8") + 300, ValueError, "300 does not fit uint8"),
        (lambda: nn.zeros((1,) * 9), ValueError, "at most 8"),
        (lambda: nn.zeros((2**16, 2**16)), MemoryError, "elements"),
        (lambda: nn.zeros(2) + nn.zeros(3), ValueError, r"add: the shapes \(2,\) and \(3,\)"),
        (lambda: nn.zeros((2, 3)) @ nn.zeros((2, 3)), ValueError, r"matmul.*\(2, 3\)"),
        (lambda: nn.zeros(6).reshape(4, -1), ValueError, r"reshape.*\(6,\).*\(4, -1\)"),
        (lambda: nn.zeros(6).sum(1), ValueError, r"sum: the shape \(6,\) has no axis 1"),
        (lambda: nn.zeros(0).max(), ValueError, "no elements"),
        (lambda: nn.zeros(6)[6], IndexError, "6 is out of range"),
        (lambda: nn.zeros(6)[0, 0], IndexError, "too many"),
        (lambda: nn.zeros(2).assign([1, 2, 3]), ValueError, r"assign.*\(3,\)"),
        (lambda: bool(nn.zeros(2)), ValueError, "one element"),
        (lambda: nn.conv2d(nn.zeros((1, 2, 4, 4)), nn.zeros((1, 3, 3, 3))), ValueError, "2 channels"),
        (lambda: nn.max_pool2d(nn.zeros((1, 1, 4, 4)), 5), ValueError, "does not fit"),
        (lambda: nn.max_pool2d(nn.zeros((1, 1, 4, 4)), padding="full"), ValueError, "'same', 'valid'"),
        (lambda: nn.cross_entropy(nn.zeros((2, 3)), [0.0, 1.0]), ValueError, "integer labels"),
        (lambda: nn.mse_loss(nn.zeros((2, 1)), nn.zeros(2)), ValueError, r"mse_loss.*\(2,\).*\(2, 1\)"),
        (lambda: nn.pad(nn.zeros(2), 1, "edge", 5), ValueError, "no use for value=5"),
        (lambda: nn.fused_bias_act(nn.zeros(2), act="elu", alpha=0.5), ValueError, "'elu' has none"),
        (lambda: nn.mse_loss(0, 0, reduction="avg"), ValueError, "'mean', 'sum', 'none'"),
        (lambda: nn.dropout(nn.zeros(2), 1.0), ValueError, r"\[0, 1\)"),
    ],
)
def test_errors_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
