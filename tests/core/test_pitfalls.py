"""A call that Python allows, yet that would not do what it says, raises with the cure."""

import numpy as np
import pytest

import litenn as nn


class Hidden(nn.Module):
    def __init__(self):
        self._encoder, self.head = nn.Dense(2, 2), nn.Dense(2, 2)


def values(model):
    return [x.tolist() for x in model.state().values()]


@pytest.mark.parametrize(
    ("mistake", "error", "advice"),
    [
        ("x[0][1] = 5", TypeError, r"x\[i, j\] = value"),
        ("x.T[0] = 5", TypeError, "temporary"),
        ("x.detach().assign(5)", TypeError, "temporary"),
        ("layer.weight[0].assign(0)", TypeError, "no_grad"),
        ("layer.weight = nn.randn((2, 2))", TypeError, r"\.weight\.assign"),
        ("layer.weight = np.ones((2, 2))", TypeError, r"\.weight\.assign"),
        ("layer.training = False", AttributeError, r"set_training\(False\)"),
        ("layer.training = True", AttributeError, r"set_training\(True\)"),
        ("layer.load_state({'net.weight': x}, strict=False)", ValueError, "load nothing"),
        ("nn.dropout(x, 0.5, True)", TypeError, "is a seed"),
        ("x.transpose(0, 1)", ValueError, "swapaxes"),
        ("nn.BatchNorm1D(2)(x[:1])", ValueError, "one value for each channel"),
        ("Hidden().trainables()", ValueError, "Hidden._encoder"),
        ("Hidden().state()", ValueError, "Hidden._encoder"),
        ("nn.optim.Adam(layer.trainables()).momentum = 0.5", AttributeError, "beta_1"),
        (
            "layer.bias.grad = x[0]; g = layer.bias.grad; g *= 2; layer.bias.grad",
            RuntimeError,
            r"w\.grad \*=",
        ),
        ("x.clone()", AttributeError, r"\.copy\(\)"),
    ],
)
def test_a_mistake_raises_and_changes_nothing(mistake, error, advice):
    x, layer = nn.zeros((2, 2)), nn.Dense(2, 2)
    before = values(layer)
    with pytest.raises(error, match=advice):
        exec(mistake, {"nn": nn, "np": np, "Hidden": Hidden, "x": x, "layer": layer})
    assert values(layer) == before and len(layer.trainables()) == 2 and not x.numpy().any()


def test_the_right_forms_work():
    x, layer, model = nn.zeros((2, 2)), nn.Dense(2, 2), Hidden()
    row, held = x[0], {"x": x}
    row[1] = 5
    held["x"][1, 1] = 7
    layer.weight = nn.tensor(x.transpose(1, 0).transpose((0, 1)), requires_grad=True)
    layer.bias.grad = row
    layer.bias.grad *= 2
    assert (row.tolist(), layer.weight.tolist(), layer.bias.grad.tolist()) == (
        [0, 5],
        [[0, 0], [0, 7]],
        [0, 10],
    )
    assert model.load_state({"head.weight": x, "head.bias": row}) == ([], []) and "head" in repr(model)
    model._encoder.set_trainable(False)
    assert len(model.trainables()) == 2


def test_the_mode_reaches_a_hidden_dropout_but_no_hidden_net():
    model = nn.Module()
    model._drop, model._teacher = nn.Dropout(0.5), nn.Sequential(nn.Dense(1, 1), nn.Dropout(0.5))
    model.set_training(False)
    assert not model._drop.is_training() and model._teacher[1].is_training()


def test_the_live_state_is_not_taken_for_a_snapshot():
    layer = nn.Dense(1, 1)
    live, best, before = layer.state(), {name: x.copy() for name, x in layer.state().items()}, values(layer)
    layer.load_state(live)
    layer(nn.ones(1)).backward()
    nn.optim.SGD(layer.trainables(), lr=1.0).step()
    with pytest.raises(ValueError, match=r"x\.copy\(\) for"):
        layer.load_state(live)
    assert values(layer) != before
    layer.load_state(best)
    assert values(layer) == before
