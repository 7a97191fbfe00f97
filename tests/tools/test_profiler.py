import inspect
import json
import threading
import time

import numpy as np
import pytest
from checks import assert_close, counting, normal

import litenn as nn
from litenn.backend import events
from litenn.tools.timeline import Timeline


def next_line():
    return inspect.currentframe().f_back.f_lineno + 1


@pytest.fixture(scope="module")
def product():
    """Three profiled calls of a jitted matmul, and the line that it is on."""
    line = next_line()
    step = nn.jit(lambda a, b: nn.relu(a @ b))
    a, b = nn.tensor(normal(64, 96)), nn.tensor(normal(96, 32))
    step(a, b)
    with nn.profile() as p, counting() as counts:
        for _ in range(3):
            step(a, b)
    assert p.launches == counts.launches
    return p, line


def test_a_jitted_step_names_its_kernels_and_lines(product):
    p, line = product
    (kernel,) = [kernel for kernel in p.kernels if "matmul" in kernel.name]
    assert kernel.launches == 3
    assert f"void {kernel.name}(" in kernel.source
    assert 0 < kernel.seconds < 10
    assert kernel.description.flops >= 2 * 64 * 96 * 32
    (row,) = [row for row in str(p).splitlines() if row.startswith(kernel.name)]
    assert row.endswith(f"test_profiler.py:{line}")
    assert "GB/s" in str(p)


def test_the_inner_kernels_of_an_op_get_its_line():
    line = next_line()
    step = nn.jit(lambda a: a @ a.T)  # so long a sum is split, and a second kernel adds the parts
    with nn.profile() as p:
        step(normal(8, 1 << 19))
    assert [[site.line for site in kernel.sites] for kernel in p.kernels] == [[line], [line]]


def test_the_trace_has_each_launch_in_order(product, tmp_path):
    p, _ = product
    p.save_trace(tmp_path / "trace.json")
    launches = [e for e in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if e["ph"] == "X"]
    assert len(launches) == p.launches
    assert [each["ts"] for each in launches] == sorted(each["ts"] for each in launches)
    assert sum(each["dur"] for each in launches) == pytest.approx(1e6 * sum(k.seconds for k in p.kernels))


def test_eager_ops_copies_and_threads_keep_their_order():
    x = nn.tensor(normal(2, 3, 5)) + 1
    with nn.profile() as outer:
        line = next_line()
        y = x + x
        with nn.profile() as inner:
            z = nn.tensor(y.numpy()) + y
        worker = threading.Thread(target=lambda: x + x)
        worker.start()
        worker.join()
    assert_close(z + x, 5 * (normal(2, 3, 5) + 1))
    assert (inner.launches, outer.launches) == (1, 3)
    assert f"test_profiler.py:{line}" in str(outer)


def test_an_exception_ends_the_profile():
    with pytest.raises(KeyError), nn.profile() as p:
        raise KeyError
    assert not events.observers
    assert (p.launches, p.kernels, str(p)) == (0, [], "No kernel was launched.")


def test_a_profile_cannot_start_under_jit():
    with pytest.raises(nn.JitError, match="profile"):
        nn.jit(lambda: nn.profile().__enter__())()


def test_a_large_matmul_agrees_with_the_wall_clock(device):
    x = nn.tensor(np.ones((1024, 1024) if device.traits.is_cpu else (4096, 4096)))
    (x @ x).numpy()
    shares = []
    for _ in range(5):  # the best of several, as other programs may hold the host up
        with nn.profile() as p:
            start = time.perf_counter()
            for _ in range(3):
                x @ x
            nn.devices.wait()
            wall = time.perf_counter() - start
        shares.append(sum(kernel.seconds for kernel in p.kernels) / wall)
    assert 0.8 < max(shares) < 1.05


@pytest.mark.parametrize(("nanoseconds", "is_bound"), [(2_000, True), (9_000, False)])
def test_it_says_when_launches_are_the_limit(product, nanoseconds, is_bound):
    kernel, timeline = product[0].kernels[0], Timeline()
    for start in (0, 10_000, 20_000, 30_000, 10**9):  # the last comes after a compilation
        timeline.add(kernel.device, kernel.description, list(kernel.sites), start, start + nanoseconds)
    assert ("Bound by launches" in (timeline.advice() or "")) == is_bound
