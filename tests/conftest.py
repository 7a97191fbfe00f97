import collections
import contextlib
import os
import zlib

import numpy as np
import pytest
from emulated_units import ROWS, TENSOR_CORES, use_matrix_units
from hypothesis import HealthCheck, Phase, settings

import litenn as nn
from litenn.backend.families import FAMILIES
from litenn.backend.memory import Pool
from litenn.backend.opencl import cl
from litenn.backend.traits import traits_of
from litenn.core.jit.replay import Replay

if "PYTEST_XDIST_WORKER" in os.environ:  # every core is busy already
    os.environ.setdefault("LITENN_BUILDERS", "0")

_RELAXED = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=12, phases=[Phase.generate], derandomize=True, **_RELAXED)
settings.register_profile("long", max_examples=500, **_RELAXED)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--full-sweeps", action="store_true", help="run all cases of the tests marked `sweep`")
    parser.addoption("--part", metavar="K/N", help="run only part K of N of each test's cases, from 0")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    is_cpu = False
    with contextlib.suppress(nn.DeviceError, ValueError):  # each test will fail for want of the device
        is_cpu = nn.devices.get_current().traits.is_cpu
    for item in filter(lambda item: item.get_closest_marker("many_barriers"), items):
        if is_cpu and item.callspec.params.get("each_style") != "cpu":
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.sweep(3))
    yield  # `-m` selects
    left_out = set(left_out_of_samples(items, config.option.part, config.option.full_sweeps))
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def left_out_of_samples(items, given_part, is_full):
    """Each sweep starts at another case. The choice shifts along a table, so that it meets every column."""
    sweeps = collections.defaultdict(list)
    for item in items:
        marker, name = item.get_closest_marker("sweep"), item.nodeid.partition("[")[0]
        if given_part:
            sweeps[(name, *map(int, given_part.split("/")))].append(item)
        elif marker and item.get_closest_marker("slow") and not is_full:
            sweeps[name, 0, marker.args[0]].append(item)
    for (name, part, parts), cases in sweeps.items():
        start = part + (zlib.crc32(name.encode()) if given_part or len(cases) >= parts else 0)
        yield from (case for at, case in enumerate(cases) if (at + at // parts - start) % parts)


@pytest.fixture(scope="session", autouse=True)
def poisoned_memory():
    """Fill each buffer with NaN when it is handed out, so that an element that no kernel wrote shows."""
    take, borrow, take_old_grads = Pool.take, Pool.borrow, Replay._take_old_grads

    def poison(pool, blocks):
        (owner,) = [each for each in nn.devices.get_all() if each.handle == pool._device]
        for block in blocks:
            cl.enqueue_fill_buffer(owner.runtime.queue, block.memory, np.float32("nan"), 0, block.size)

    def take_poisoned(pool, size):
        block = take(pool, size)
        poison(pool, [block])
        return block

    def borrow_poisoned(pool, sizes):
        last, scratch = pool._last_scratch, borrow(pool, sizes)
        poison(pool, scratch.blocks if scratch is last else [])
        return scratch

    def take_old_grads_poisoned(replay, cells):
        spares, writes = take_old_grads(replay, cells)
        for spare in filter(None, spares):
            poison(replay._plan.device.runtime.pool, [spare.block])
        return spares, writes

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Pool, "take", take_poisoned)
        patch.setattr(Pool, "borrow", borrow_poisoned)
        patch.setattr(Replay, "_take_old_grads", take_old_grads_poisoned)
        yield


@pytest.fixture(autouse=True)
def seeded():
    nn.seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def device():
    return nn.devices.get_current()


@pytest.fixture(params=["cpu", "gpu"])
def each_style(request, device, monkeypatch):
    """Run the test with the CPU kernels and with the GPU kernels, whatever the device is."""
    if request.param == "cpu" and not device.traits.is_cpu:
        traits = device.traits._replace(compute_units=4, group_size=64)  # CPU tiles outgrow a GPU's registers
    else:
        family = os.environ.get("LITENN_KERNELS") if request.param == "gpu" else None
        traits = traits_of(device.handle, family if family in FAMILIES else request.param)
    monkeypatch.setattr(device, "traits", traits)


@pytest.fixture(
    params=[
        row if row in TENSOR_CORES else pytest.param(row, marks=pytest.mark.many_barriers) for row in ROWS
    ]
)
def matrix_units(request, device, monkeypatch):
    """Run the test with each maker's matrix instruction, emulated if the device does not have it."""
    use_matrix_units(request.param, device, monkeypatch)
    return request.param
