"""Errors that say what to write instead, and where in a model they happened."""

import operator
import re

import numpy as np
import pytest

import litenn as nn
from litenn.core import torch_names


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("model.parameters()", ".trainables()"),
        ("model.eval()", ".set_training(False)"),
        ("x.view(6)", ".reshape("),
        ("x.exp()", "nn.exp(x"),
        ("x.clamp(0, 1)", "nn.clip"),
        ("nn.Linear", "nn.Dense("),
        ("nn.Conv2d", "nn.Conv2D"),
        ("nn.MSELoss", "nn.mse_loss"),
        ("nn.optim.AdamW", "nn.optim.Adam(..., weight_decay"),
        ("nn.data.DataLoader", "nn.data.Loader"),
        ("nn.optim.SGD(model.trainables()).param_groups", ".groups"),
    ],
)
def test_pytorchs_names_are_explained_and_are_no_aliases(code, advice):
    with pytest.raises(AttributeError, match=f"In litenn, write {re.escape(advice)}"):
        eval(code, {"nn": nn, "x": nn.ones((2, 3)), "model": nn.Dense(3, 2)})


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("x.sum(dim=1)", "sum has no argument 'dim'. In litenn, write axis="),
        ("x.mean(1, keepdim=True)", "write keepdims="),
        ("nn.softmax(x.astype('float16'), dim=1)", "write axis="),
        ("nn.jit(lambda x: nn.concat([x, x], dim=1))(x)", "write axis="),
        ("nn.Dense(3, 2, bias=False)", "Dense has no argument 'bias'. In litenn, write use_bias="),
        ("nn.Dropout(p=0.5)", "write rate="),
        ("nn.optim.Adam([x], betas=(0.9, 0.99))", "write beta_1= and beta_2="),
        ("nn.optim.RMSprop([x], alpha=0.99)", "write rho="),
        ("nn.optim.SGD(params=[x])", "SGD has no argument 'params'. In litenn, write tensors="),
        ("nn.data.Loader([x], num_workers=2)", "write workers="),
        ("nn.stft(x, 2, hop_length=1)", "write hop="),
        ("nn.relu(x, inplace=True)", "tensors are values"),
        ("nn.zeros(2, 3)", "Sizes go in one tuple"),
        ("nn.exp(x, dim=1)", "unexpected keyword argument 'dim'"),
        ("x[:, : nn.tensor(1)]", "bounds decide the shape"),
        ("nn.jit(lambda x, n: x[n:])(x, np.int32(1))", "x[start + nn.arange(length)]"),
        ("x.__setitem__(slice(nn.tensor(1)), 0)", "bounds decide the shape"),
    ],
)
def test_pytorchs_arguments_are_explained(code, advice):
    with pytest.raises(TypeError, match=re.escape(advice)):
        eval(code, {"nn": nn, "np": np, "x": nn.ones((2, 3))})


@pytest.mark.parametrize("table", ["PACKAGE", "OPTIM", "LINALG", "DATA", "MODULE", "OPTIMIZER", "TENSOR"])
def test_all_advice_is_reached_and_names_what_exists(table):
    model = nn.Dense(1, 1)
    owners = {"PACKAGE": nn, "OPTIM": nn.optim, "LINALG": nn.linalg, "DATA": nn.data}
    owners |= {"MODULE": model, "TENSOR": model.weight}
    optimizer = nn.optim.SGD(model.trainables())
    owner = owners.get(table, optimizer)
    for name, advice in getattr(torch_names, table).items():
        with pytest.raises(AttributeError, match=re.escape(advice)):
            getattr(owner, name)
        for path in re.findall(r"\bnn\.([\w.]*\w)", advice):
            operator.attrgetter(path)(nn)
        for member in re.findall(r"(?<![\w.])\.(\w+)", advice):
            getattr(optimizer if "optimizer's" in advice else owner, member)


def test_other_names_get_pythons_own_error():
    with pytest.raises(AttributeError, match=r"^module 'litenn' has no attribute 'nothing'$"):
        _ = nn.nothing


def test_users_may_have_those_names_themselves():
    class Mixin:
        def eval(self):
            return "own"

        def __getattr__(self, name):
            return name

    class Net(nn.Dense, Mixin):
        def __init__(self, bias):
            self.modules = [nn.Dense(1, 1, use_bias=bias)]

    net = Net(bias=False)
    assert (net.eval(), net.parameters, list(net.state())) == ("own", "parameters", ["modules.0.weight"])
    assert "Dense, 1 parameters" in repr(net)


class Block(nn.Module):
    def __init__(self, width):
        self.attention = nn.MultiHeadAttention(width, 2)

    def forward(self, x):
        if not len(x):
            raise ValueError("the user's own")
        return self.attention(x)


class Model(nn.Module):
    def __init__(self):
        self.blocks = [nn.Sequential(), Block(6)]

    def run(self, x):
        return self.blocks[1](self.blocks[0](x))

    forward = run


@pytest.mark.parametrize("call", [Model.__call__, Model.run, nn.jit(Model.__call__)])
def test_a_shape_error_gives_the_layers_path(call):
    with pytest.raises(ValueError, match=r"4\)\nIt happened in the layer blocks.1.attention of Model$"):
        call(Model(), nn.ones((1, 2, 4)))
    with pytest.raises(ValueError, match=r"^the user's own$"):
        call(Model(), nn.ones((0, 2, 4)))


def test_modules_by_their_paths():
    model = Model()
    model.again = nn.jit(model.blocks[0])
    found = model.modules()
    assert list(found)[:5] == ["", "blocks.0", "blocks.1", "blocks.1.attention", "blocks.1.attention.query"]
    assert found[""] is model and found["again"] is found["blocks.0"] is model.blocks[0]


def test_a_printed_model_counts_frozen_weights_too():
    model = nn.Sequential(nn.Sequential(nn.Dense(30, 40), nn.BatchNorm1D(40)), nn.Dense(40, 2))
    model[0][0].set_trainable(False)
    assert [line.strip() for line in repr(model).splitlines() if "(" not in line] == [
        "Sequential: 162 trainable parameters, 1,240 frozen",
        "0: Sequential, 1,320 parameters, of which 1,240 frozen",
        "0: Dense, 1,240 parameters, frozen",
        "1: BatchNorm1D, 80 parameters",
        "1: Dense, 82 parameters",
    ]
