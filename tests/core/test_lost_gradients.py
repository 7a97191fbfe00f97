"""No way through a list, NumPy or missing history silently loses a gradient."""

import collections
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure

import litenn as nn


@pytest.fixture
def w():
    return nn.tensor([1.0, 2.0], requires_grad=True)


@pytest.mark.parametrize("wrap", [lambda function: function, nn.jit])
@pytest.mark.parametrize(
    "total",
    [
        lambda a, b: nn.sum([a, b]),
        lambda a, b: 2 * nn.mean((a, b)),
        lambda a, b: nn.sum([[a, 1], [0.5, b]]),
        lambda a, b: nn.tensor([a, b]).sum(),
        lambda a, b: (nn.ones(2) * collections.deque([a, b])).sum(),
        lambda a, b: nn.concat([[a], [b]]).sum(),
    ],
)
def test_a_list_of_tensors_keeps_its_history(w, total, wrap):
    wrap(lambda: total(w[0] * w[0], w[1] * w[1]).backward())()
    assert w.grad.tolist() == [2, 4]


def test_a_list_still_makes_a_new_leaf(w):
    leaf = nn.tensor([w[1], w[0]], requires_grad=True)
    leaf.sum().backward()
    assert (leaf.tolist(), leaf.grad.tolist(), w.grad) == ([2, 1], [1, 1], None)


@pytest.mark.parametrize(
    "through_numpy",
    [
        np.exp,
        np.linalg.norm,
        lambda w: np.maximum(np.ones(2), w),
        lambda w: np.maximum(w.detach(), w),
        lambda w: np.stack([w, w]),
        lambda w: np.linalg.slogdet(np.diag(w))[1],
        lambda w: 0.1 * np.abs(w).sum() + 1,
        lambda w: nn.tensor(np.square(w)[1]),
        lambda w: [np.exp(w[0]), 1.0],
        lambda w: 0.1 * np.sum([w[0] * w[0], w[1] * w[1]]),
        lambda w: np.mean([w[0] * w[0], w[1] * w[1]]),
    ],
)
def test_a_loss_that_passes_through_numpy_raises(w, through_numpy):
    for differentiate in (nn.Tensor.backward, lambda loss: nn.grad(loss, [w])):
        with pytest.raises(RuntimeError, match=r"test_lost_gradients.py:\d+.*NumPy.*detach"):
            differentiate((w.sum() + through_numpy(w)).sum())
    assert w.grad is None
    (w.sum() + through_numpy(w.detach())).sum().backward()
    assert w.grad is not None


def test_numpy_still_plots_prints_and_compares(w):
    axes = Figure().subplots()
    (line,) = axes.plot(w, np.square(w))
    axes.hist(np.abs(w))
    axes.imshow(np.outer(w, w))
    assert line.get_ydata().tolist() == [1, 4]
    assert f"{np.linalg.norm(w):.2f} {np.square(w)} {round(np.exp(w[0]), 1)}" == "2.24 [1. 4.] 2.7"
    assert repr(np.square(w)) == repr(np.float32([1, 4]))
    assert np.allclose(w, [1, 2]) and np.abs(w - np.ones(2)).max() < 2
    np.testing.assert_array_equal(w, [1, 2])
    assert type(np.asarray(w)) is type(pickle.loads(pickle.dumps(np.abs(w)))) is np.ndarray


def test_what_numpy_makes_without_need_of_a_gradient_is_a_constant(w):
    with nn.no_grad():
        frozen = np.square(w)
    (loss := (w * w).sum()).backward()
    assert np.mean([loss, loss]) == 5
    w.grad = None
    (w * frozen * np.ones_like(w) * np.isfinite(w) * np.float32(2)).sum().backward()
    w.assign(np.clip(w, 0, 1))
    assert (w.grad.tolist(), w.tolist()) == ([2, 8], [1, 1])


def under_no_grad(function, *arguments):
    with nn.no_grad():
        return function(*arguments)


def after_backward(w):
    (w**3).sum().backward()
    return w.grad


def filled_in(w):
    slopes = nn.zeros(2)
    slopes[:] = nn.grad((w**3).sum(), [w])[0]
    return slopes


@pytest.mark.parametrize(
    "without_history",
    [
        lambda w: nn.grad((w**3).sum(), [w])[0],
        lambda w: nn.grad((w**3).sum(), [w])[0] * nn.tensor(1.0, requires_grad=True),
        lambda w: under_no_grad(nn.square, w),
        lambda w: under_no_grad(nn.jit(nn.square), w),
        after_backward,
        filled_in,
    ],
)
def test_grad_gives_no_zero_for_want_of_history(w, without_history):
    y = without_history(w)
    with pytest.raises(ValueError, match=r"create_graph.*enable_grad"):
        nn.grad(y.sum(), [w])
    assert nn.grad(y.detach().sum(), [w])[0].tolist() == [0, 0]


def test_grad_for_a_tensor_that_came_too_late(w):
    x = nn.ones(2)
    y = w * x
    x.requires_grad = True
    with pytest.raises(ValueError, match="too late"):
        nn.grad(y.sum(), [x])
    with pytest.raises(ValueError, match="computed after y"):
        nn.grad(y.sum(), [w[0]])
    with pytest.raises(TypeError, match="float has no history"):
        nn.grad(y.sum().item(), [w])


def test_true_zeros_stay(w):
    unused = nn.tensor(1.0, requires_grad=True)
    (slope,) = nn.grad((3 * w).sum(), [w], create_graph=True)
    assert nn.grad(slope.sum(), [w])[0].tolist() == [0, 0]
    for y in (w > 0, nn.layer_norm(w), nn.softmax(w), w.var(), nn.cross_entropy(w, 1)):
        assert nn.grad(y.astype("float32").sum(), [unused])[0].item() == 0


def test_enable_grad_in_the_backward_of_a_custom_gradient(w):
    def recomputed(grad, out, x):
        x = nn.tensor(x, requires_grad=True)
        return nn.grad(x * x, [x], grad)

    with pytest.raises(ValueError, match="enable_grad"):
        nn.custom_gradient(nn.square, recomputed)(w).sum().backward()
    nn.custom_gradient(nn.square, nn.enable_grad()(recomputed))(w).sum().backward()
    assert w.grad.tolist() == [2, 4]


def test_a_copy_keeps_its_values_and_passes_gradients_on(w):
    twin = w.copy()
    nn.jit(lambda: w.assign(w * w))()
    (twin * twin).sum().backward()
    assert (twin.tolist(), w.tolist(), w.grad.tolist()) == ([1, 2], [1, 4], [2, 4])
