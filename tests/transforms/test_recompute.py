"""`recompute` changes no result, and keeps no inner value."""

import copy
import pickle
import subprocess
import sys

import pytest
from batches import RUNS, assert_all_close, check_vmap, with_gradients
from checks import assert_close, child_environment, normal

import litenn as nn


def block():
    return nn.Sequential(nn.Dense(4, 6), nn.BatchNorm1D(6), nn.tanh, nn.Dropout(0.5), nn.Dense(6, 4))


@RUNS
@pytest.mark.parametrize("order", [1, 2])
def test_draws_statistics_and_gradients_are_those_of_the_plain_model(run, order):
    plain = nn.Sequential(block(), block())
    first, second = copy.deepcopy(plain)
    results = []
    for model in (plain, nn.recompute(nn.Sequential(nn.recompute(first), nn.recompute(second)))):
        nn.seed(1)
        step = run(with_gradients(model, model.trainables()[::2], order))
        results.append([step(normal(5, 4)), step(normal(5, 4)), *model.state().values()])
    assert_all_close(*results, 1e-3)


def test_the_backward_pass_has_the_values_and_the_mode_of_the_forward_pass():
    model, x = block(), nn.tensor(normal(5, 4), requires_grad=True)
    losses = []
    for f in (model, nn.recompute(model)):
        nn.seed(1)
        losses.append(nn.square(f(x)).sum())
    model.set_training(False)
    model[0].weight.assign(0)
    assert_all_close(*(nn.grad(loss, [x]) for loss in losses))


@pytest.mark.parametrize("kind", ["lstm", "attention", "scan"])
def test_ops_with_kernels_of_their_own(kind):
    layer = {
        "lstm": lambda: nn.LSTM(4, 4),
        "attention": lambda: nn.MultiHeadAttention(4, 2),
        "scan": lambda: nn.Dense(4, 4),
    }[kind]()

    def f(x):
        return nn.scan(lambda h, x: (nn.tanh(layer(h + x)),) * 2, x[0], x) if kind == "scan" else layer(x)

    found, expected = (
        with_gradients(g, layer.trainables()[:1])(normal(2, 17, 4)) for g in (nn.recompute(f), f)
    )
    assert_all_close(found, expected)


def test_it_nests_in_vmap_and_scan():
    layer = nn.Sequential(nn.Dense(4, 4), nn.tanh)
    check_vmap(nn.recompute(layer), [normal(3, 4)], weights=layer.trainables(), order=2, tolerance=1e-3)

    def walk(f):
        return lambda xs: nn.scan(lambda h, x: (f(h + x),) * 2, xs[0], xs)

    found, expected = (
        with_gradients(walk(f), layer.trainables())(normal(5, 4)) for f in (nn.recompute(layer), layer)
    )
    assert_all_close(found, expected)


def test_any_arguments_and_results():
    class Net(nn.Module):
        def forward(self, pair, out, *, name):
            out[1] = pair[0] * pair[1]
            return {name: nn.sin(pair[0]), "count": 2, "index": pair[1].argmax(), "same": pair[0]}

    class Recomputed(Net):
        forward = nn.recompute(Net.forward)

    def passes(net):
        def f(a, b):
            results = net([a, b], out := nn.zeros((2, 3)), name="sine")
            assert results.pop("count") == 2
            return out, *results.values()

        return with_gradients(f)(normal(3), normal(3, seed=1))

    assert_all_close(passes(Recomputed()), passes(Net()))


def test_a_print_happens_once(capsys):
    x = nn.tensor(2.0, requires_grad=True)
    nn.recompute(lambda x: nn.debug.print("{}", x) or x * x)(x).backward()
    assert capsys.readouterr().out == "2.0\n"


def test_a_module_keeps_its_names_and_its_mode():
    inner = block()
    inner.set_training(False)
    model = nn.recompute(inner)
    assert not model.is_training()
    assert model.state() == inner.state()
    assert list(nn.Sequential(model).modules()) == list(nn.Sequential(inner).modules())
    assert repr(model).splitlines()[1:] == repr(inner).splitlines()[1:]
    assert_close(pickle.loads(pickle.dumps(model))(normal(5, 4)), inner(normal(5, 4)))
    assert model[0] is inner[0]
    model.set_training(True)
    assert inner[3].is_training()
    (dropout := nn.recompute(inner[3])).rate = 0.25
    assert inner[3].rate == dropout.rate == 0.25


PEAK = """
import sys
import litenn as nn

def block():
    hidden = nn.Dense(32, 128), nn.gelu, nn.Dense(128, 128), nn.gelu, nn.Dropout(0.1)
    layers = nn.Sequential(*hidden, nn.Dense(128, 32))
    return nn.recompute(layers) if sys.argv[1] == "recomputed" else layers

model, x = nn.Sequential(*(block() for _ in range(12))), nn.ones((4096, 32))
step = lambda: model(x).sum().backward()
(nn.jit(step) if sys.argv[2] == "jit" else step)()
print(nn.memory_stats().peak)
"""


@pytest.mark.parametrize("mode", ["jit", "eager"])
def test_twelve_blocks_need_a_third_of_the_memory(mode):
    plain, recomputed = (
        int(subprocess.check_output([sys.executable, "-c", PEAK, kind, mode], env=child_environment()))
        for kind in ("plain", "recomputed")
    )
    assert recomputed < plain / 3
