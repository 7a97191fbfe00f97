"""How the compiler's own work grows with a graph. Calls are counted, as times vary."""

import cProfile
import pstats

import numpy as np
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
