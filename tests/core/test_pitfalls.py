"""Valid calls that are almost surely mistakes warn. In all other tests, that warning is an error."""

import pytest

import litenn as nn


class Hidden(nn.Module):
    def __init__(self):
        self._encoder, self.head = nn.Dense(2, 2), nn.Dense(2, 2)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        ("x[0][1] = 5", r"x\[i, j\] = value"),
        ("x.T[0] = 5", "temporary"),
        ("x.detach().assign(5)", "temporary"),
        ("layer.weight[0].assign(0)", "no_grad"),
        ("layer.weight = nn.randn((2, 2))", r"\.weight\.assign"),
        ("layer.training = False", r"set_training\(False\)"),
        ("layer.load_state({'net.weight': x}, strict=False)", "loaded nothing"),
        ("nn.dropout(x, 0.5, True)", "is a seed"),
        ("x.transpose(0, 1)", "swapaxes"),
        ("nn.BatchNorm1D(2)(x[:1])", "one value for each channel"),
        ("Hidden().trainables()", "Hidden._encoder"),
        ("nn.optim.Adam(layer.trainables()).momentum = 0.5", "beta_1"),
    ],
)
def test_a_mistake_is_pointed_out_at_its_line(mistake, advice):
    names = {"nn": nn, "Hidden": Hidden, "x": nn.zeros((2, 2)), "layer": nn.Dense(2, 2)}
    with pytest.warns(nn.PitfallWarning, match=advice) as caught:
        exec(compile(mistake, "train.py", "exec"), names)
    assert [(each.filename, each.lineno) for each in caught] == [("train.py", 1)]


def test_the_right_forms_do_not_warn():
    x, layer, model = nn.zeros((2, 2)), nn.Dense(2, 2), Hidden()
    row, held = x[0], {"x": x}
    row[1] = 5
    held["x"][1, 1] = 7
    layer.weight = nn.tensor(x.transpose(1, 0), requires_grad=True)
    model._encoder.set_trainable(False)
    assert (row.numpy().tolist(), layer.weight.numpy().tolist()) == ([0, 5], [[0, 0], [0, 7]])
    assert len(model.trainables()) == 2
