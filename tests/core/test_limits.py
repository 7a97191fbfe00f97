"""At and beyond litenn's limits, in a child process whose memory and time are capped."""

import re
import subprocess
import sys
import textwrap

import pytest
from checks import child_environment

pytestmark = pytest.mark.slow

PRELUDE = """
import resource
import numpy as np
import litenn as nn

def host_bytes():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

(nn.ones(3) * 2).numpy()
with open("/proc/self/statm") as sizes:  # drivers reserve vast ranges of addresses as they start
    cap = int(sizes.read().split()[0]) * resource.getpagesize() + (3 << 30)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
"""


def run_capped(code, seconds):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        env=child_environment(),
        capture_output=True,
        text=True,
        timeout=seconds,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_what_is_too_large_is_refused_before_any_work():
    code = """
        column = nn.ones((100_000, 1))
        for attempt in (
            lambda: nn.zeros((1,) * 9),
            lambda: nn.zeros((1 << 20, 1 << 20)),
            lambda: nn.randn((1 << 31,)),
            lambda: nn.arange(float(1 << 40)),
            lambda: column * column.T,
            lambda: column @ column.T,
            lambda: nn.tile(column, (1, 100_000)),
            lambda: nn.repeat(column, 100_000, 0),
            lambda: nn.pad(column, [(0, 0), (0, 100_000)]),
            lambda: nn.pad(column, [(0, 1 << 40), (0, 0)], "edge"),
            lambda: nn.one_hot(np.zeros(100_000, int), 100_000),
            lambda: nn.resize2d_bilinear(nn.ones((1, 1, 9, 9)), (1 << 20, 1 << 20)),
            lambda: nn.Dense(100_000, 100_000),
            lambda: nn.tensor(np.broadcast_to(np.float32(1), (100_000, 100_000))),
        ):
            try:
                print(attempt().shape)
            except (ValueError, MemoryError) as error:
                print(error)
        print(column.sum().item())
    """
    *refusals, total = run_capped(code, seconds=120)
    assert [line for line in refusals if not re.search("at most 8|a tensor can hold", line)] == []
    assert total == "100000.0"


@pytest.mark.parametrize("wrap", ["", "nn.jit"])
def test_a_chain_of_ten_thousand_ops(wrap):
    code = f"""
        def chain(x):
            y = x = nn.tensor(x, requires_grad=True)
            for _ in range(5000):
                y = y * 1.0001 + 0.001
            return y, *nn.grad(y.sum(), [x])

        for result in {wrap}(chain)(np.zeros(3)):
            print(result[0].item())
    """
    growth = 1.0001**5000
    assert list(map(float, run_capped(code, seconds=300))) == pytest.approx([10 * (growth - 1), growth], 1e-3)


@pytest.mark.parametrize(("wrap", "steps"), [("", 3000), ("nn.jit", 100_000)])
@pytest.mark.long
def test_memory_stays_flat(wrap, steps):
    code = f"""
        model = nn.Sequential(nn.Dense(4, 8), nn.BatchNorm1D(8), nn.relu, nn.Dropout(0.1), nn.Dense(8, 3))
        optimizer = nn.optim.Adam(model.trainables(), lr=nn.optim.cosine(0.01, {steps}))

        def step(x, y):
            optimizer.zero_grad()
            loss = nn.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            return loss

        step, x = {wrap}(step), np.random.default_rng(0).normal(size=(16, 4))
        for count in (1000, {steps}):
            for _ in range(count):
                loss = step(x, x[:, :3].argmax(1))
            loss.item()
            print(nn.memory_stats().reserved, host_bytes())
    """
    early, late = ([int(number) for number in line.split()] for line in run_capped(code, seconds=900))
    assert late[0] == early[0]
    assert late[1] - early[1] < 4 << 20
