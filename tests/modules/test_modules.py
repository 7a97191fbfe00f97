import copy

import numpy as np
import pytest
from checks import assert_close, normal

import litenn as nn


class Net(nn.Module):
    def __init__(self):
        self.layers = [nn.Dense(2, 3), {"norm": nn.BatchNorm2D(3)}]
        self.tied = self.layers[0].weight
        self.with_history = self.tied * 2
        self._private = nn.Dense(1, 1)
        self._private.set_trainable(False)


NAMES = ["layers.0.weight", "layers.0.bias"]
NAMES += [f"layers.1.norm.{name}" for name in ("gamma", "beta", "running_mean", "running_var")] + ["tied"]


def test_state_and_trainables():
    net = Net()
    assert list(net.state()) == NAMES
    assert list(map(id, net.trainables())) == [id(net.state()[name]) for name in NAMES[:4]]
    assert "Net: 15 trainable parameters" in repr(net)
    assert "weight: (3, 2)" in repr(net)


def test_deepcopy_keeps_ties_and_shares_nothing():
    net = Net()
    twin = copy.deepcopy(net)
    twin.tied.assign(7)
    assert twin.tied is twin.layers[0].weight
    assert net.tied.numpy().max() < 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("tied"), r"lacks \['tied'\]"),
        (lambda state: state.update(extra=0), r"unknown \['extra'\]"),
        (lambda state: state.update(tied=np.zeros(2)), r"'tied' has the shape \(2,\)"),
        (lambda state: state.update(tied="text"), "'tied' cannot be loaded"),
    ],
)
def test_load_state_is_all_or_nothing(change, message):
    net = Net()
    state = {name: np.full(each.shape, 5) for name, each in net.state().items()}
    change(state)
    with pytest.raises(ValueError, match=message):
        net.load_state(state)
    assert_close(net.layers[0].bias, np.zeros(3))


def test_freezing_and_thawing_leaves_statistics_alone():
    net = Net()
    net.set_trainable(False)
    assert net.trainables() == []
    net.layers[1]["norm"].set_trainable(True)
    assert len(net.trainables()) == 2
    net.set_trainable(True)
    assert len(net.trainables()) == 4


def test_sequential():
    net = nn.Sequential(nn.Dense(2, 3), nn.relu, nn.Dropout(0.5))
    net.set_training(False)
    assert (list(net.state()), len(net[1:]), net[1]) == (["0.weight", "0.bias"], 2, nn.relu)
    assert_close(net(normal(4, 2)), np.maximum(normal(4, 2) @ net[0].weight.numpy().T, 0))
    with pytest.raises(TypeError, match="one to an argument"):
        nn.Sequential([nn.relu])


def test_batch_norm_trains_on_the_batch_and_infers_from_running_statistics():
    x, layer = 3 * normal(4, 2, 3, 3) + 1, nn.BatchNorm2D(2, momentum=0.75)
    mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
    assert_close(layer(x), (x - mean) / np.sqrt(variance + 1e-5))
    layer.set_training(False)
    assert_close(layer(x), (x - 0.25 * mean) / np.sqrt(0.75 + 0.25 * variance + 1e-5))
    with pytest.raises(ValueError, match="momentum"):
        nn.BatchNorm2D(2, momentum=1.5)


@pytest.mark.parametrize(
    ("name", "variance"),
    [("GlorotUniform", 2 / 630), ("GlorotNormal", 2 / 630), ("HeUniform", 2 / 270), ("HeNormal", 2 / 270)],
)
def test_initializers_have_their_variance(name, variance):
    weight = nn.Conv2D(30, 40, 3, weight_init=getattr(nn.initializer, name)()).weight.numpy()
    assert (weight**2).mean() == pytest.approx(variance, rel=0.05)


@pytest.mark.parametrize("shape", [(24, 24), (24, 2, 3)])
def test_orthogonal(shape):
    matrix = nn.initializer.Orthogonal()(shape).numpy().reshape(24, -1)
    assert_close(matrix.T @ matrix, np.eye(matrix.shape[1]))


def test_mesh_grid():
    grid = nn.initializer.MeshGrid2D(-1, 1, 0, 3)((2, 3, 4, 3)).numpy()
    y, x = np.meshgrid([-1.0, 0, 1], [0.0, 1, 2, 3], indexing="ij")
    assert_close(grid[1], np.stack([y, x, np.ones((3, 4))], -1))
