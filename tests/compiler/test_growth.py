"""How the compiler's own work grows with a graph. Calls are counted, as times vary."""

import cProfile
import pstats

import numpy as np
import pytest
from emitted import dry_run

import litenn as nn


def test_the_work_of_recording_grows_linearly_with_the_terms_of_a_sum():
    def calls(count):
        weights, x = [nn.tensor(np.ones(8), requires_grad=True) for _ in range(count)], nn.ones((4, 8))
        gradients = nn.jit(lambda x: nn.grad(nn.square(sum(x * w for w in weights)).mean(), weights))
        with dry_run("cpu"), cProfile.Profile() as profile:
            gradients(x)
        return pstats.Stats(profile).total_calls

    assert calls(240) < 5 * calls(60)


@pytest.mark.parametrize("sizes", [[40], [40, 44]], ids=["fixed sizes", "free sizes"])
def test_ten_times_the_layers_take_at_most_twelve_times_the_work(sizes):
    def calls(count):
        model = nn.Sequential(*(layer for _ in range(count) for layer in (nn.Dense(8, 8), nn.tanh)))
        gradients = nn.jit(lambda x: nn.grad(model(x).sum(), model.trainables()))
        for size in sizes:
            with cProfile.Profile() as profile:
                gradients(np.ones((size, 8), np.float32))
        return pstats.Stats(profile).total_calls

    with dry_run("cpu"):
        calls(2)
        assert calls(100) < 12 * calls(10)
