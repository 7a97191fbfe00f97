"""LSTM and GRU: their two backward passes against NumPy, and what a step costs."""

import numpy as np
import pytest
from checks import assert_close, case, check, normal

import litenn as nn
from litenn.ops.recurrent.gated import gru_cell, lstm_cell, through_time


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(from_input, weight, bias, h, c):
    hidden = []
    for x in from_input:
        i, f, g, o = np.split(x + h @ weight.T + bias, 4, -1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        hidden.append(h := sigmoid(o) * np.tanh(c))
    return np.stack(hidden), h, c


def gru(from_input, weight, bias, h):
    hidden = []
    for x in from_input:
        (x_r, x_z, x_n), (h_r, h_z, h_n) = np.split(x, 3, -1), np.split(h @ weight.T + bias, 3, -1)
        z = sigmoid(x_z + h_z)
        hidden.append(h := (1 - z) * np.tanh(x_n + sigmoid(x_r + h_r) * h_n) + z * h)
    return np.stack(hidden), h


@pytest.mark.parametrize(
    ("cell", "reference", "gates", "states"),
    [(lstm_cell, lstm, 4, 2), pytest.param(gru_cell, gru, 3, 1, marks=pytest.mark.slow)],
)
def test_values_and_two_derivatives(cell, reference, gates, states):
    inputs = normal(2, 2, 3 * gates), normal(3 * gates, 3), normal(3 * gates), *normal(states, 2, 3)
    check(case("", lambda *xs: through_time(cell, *xs), reference, *inputs))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_step_takes_two_launches_each_way_and_no_new_kernel(kind):
    model = kind(3, 8)

    @nn.jit
    def step(x):
        output, _ = model(x)
        output.sum().backward()
        return output

    x, weights = normal(12, 4, 3), [each.numpy() for each in model.state().values()]
    starts = np.zeros((2 if kind is nn.LSTM else 1, 4, 8))
    with nn.profile() as profile:
        output = step(x)
    wanted = (lstm if kind is nn.LSTM else gru)(x @ weights[0].T + weights[2], *weights[1::2], *starts)
    assert_close(output, wanted[0])
    assert profile.launches <= 4 * 12 + 10
    assert len(profile.kernels) <= 20


def test_an_empty_batch():
    model = nn.GRU(3, 8)
    output, h = model(np.zeros((2, 0, 3)))
    output.sum().backward()
    assert (output.shape, h.shape) == ((2, 0, 8), (1, 0, 8))
    assert_close(model.weight_hh_l0.grad, np.zeros((24, 8)))
