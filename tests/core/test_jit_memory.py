"""A replay keeps buffers from one call to the next, but only those that nobody else could miss."""

import gc
import itertools

import numpy as np
import pytest
from checks import assert_close, normal

import litenn as nn
from litenn.backend.memory import Pool


@pytest.fixture
def weight():
    return nn.tensor(normal(3), requires_grad=True)


def gradient_step(*weights):
    """It leaves its argument as the gradient of each weight."""

    def step(x):
        for each in weights:
            each.grad = None
        (sum(weights) * x).sum().backward()

    return nn.jit(step)


def bytes_in_use():
    gc.collect()
    return nn.memory_stats().in_use


def test_a_steady_training_step_takes_only_its_result_from_the_pool(monkeypatch):
    model, x = nn.Sequential(nn.Dense(3, 5), nn.tanh, nn.Dense(5, 3)), nn.tensor(normal(4, 3))
    optimizer = nn.optim.Adam(model.trainables())

    @nn.jit
    def step():
        optimizer.zero_grad()
        loss = nn.square(model(x) - x).mean()
        loss.backward()
        optimizer.step()
        return loss

    for _ in range(3):
        step()
    take, sizes = Pool.take, []
    monkeypatch.setattr(Pool, "take", lambda pool, size: sizes.append(size) or take(pool, size))
    step()
    assert len(sizes) == 1


def test_a_gradient_that_was_looked_at_keeps_its_values(weight):
    step, kept = gradient_step(weight), {}
    for value in range(8):
        step(np.full(3, value, np.float32))
        if value % 3 == 1:
            kept[value] = weight.grad if value < 4 else weight.grad[1:]
    assert {value: set(grad.numpy()) for value, grad in kept.items()} == {1: {1}, 4: {4}, 7: {7}}


def test_a_gradient_that_shares_its_buffer_is_not_overwritten(weight):
    other = nn.tensor(normal(3), requires_grad=True)
    step = gradient_step(weight, other)
    returning = nn.jit(lambda x: step(x) or weight.grad.detach())
    step(np.float32([1, 2, 3]))
    kept = other.grad
    step(np.float32([4, 5, 6]))
    results = [returning(np.full(3, value, np.float32)) for value in range(3)]
    assert_close(kept, [1.0, 2, 3])
    assert_close(nn.stack(results)[:, 0], [0.0, 1, 2])


def test_a_gradient_that_a_schedule_looks_at_keeps_its_values(weight):
    seen = []
    optimizer = nn.optim.SGD([weight], lr=lambda _: seen.append(weight.grad) or 0.1)
    backward = gradient_step(weight)
    step = nn.jit(lambda x: backward(x) or optimizer.step())
    for value in range(4):
        step(np.full(3, value, np.float32))
    assert_close(nn.stack([*seen[1:], weight.grad])[:, 0], [0.0, 1, 2, 3])


def test_a_dropped_gradient_frees_its_memory(weight):
    step, x = gradient_step(weight), nn.tensor(normal(3))
    before = bytes_in_use()
    step(x)
    step(x)
    assert bytes_in_use() > before
    weight.grad = None
    assert bytes_in_use() == before


def test_recordings_share_their_scratch_and_count_it_only_while_they_run(device, monkeypatch):
    pool, x = device.runtime.pool, nn.tensor(normal(128, 128))
    functions = [nn.jit(lambda x: (x @ x @ x).sum()) for _ in range(4)]
    pool.release_idle()
    before, stats = bytes_in_use(), set()
    for function in itertools.chain(*zip(functions, functions)):
        monkeypatch.setattr(pool, "_peak", 0)
        function(x)
        stats.add(nn.memory_stats())
    ((in_use, peak, reserved),) = stats
    assert in_use == before and peak >= before + x.size * 4
    kept = -x  # in what was scratch
    assert nn.memory_stats().reserved == reserved
    del kept
    expected = functions[0](x).item()
    pool.release_idle()
    assert nn.memory_stats().reserved == before
    assert functions[0](x).item() == expected


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_array_may_change_right_after_the_call(order):
    double, busy = nn.jit(lambda x: 2 * x), nn.tensor(normal(256, 256))
    array, results = np.zeros((2, 3), np.float32, order), []
    for value in range(12):
        array[:] = value * np.arange(3)
        busy @ busy  # so that the copy has to wait in the queue
        results.append(double(array))
    array[:] = -1
    assert_close(nn.stack(results)[:, 1], 2.0 * np.outer(range(12), range(3)))


def test_a_guard_that_fails_holds_nothing_afterwards():
    layer, x = nn.Dense(3, 3), normal(3)
    scaled = nn.jit(lambda x: layer(x) * getattr(layer, "scale", 1))
    scaled(x)
    layer.scale = 2
    scaled(x)
    del layer.scale
    before = bytes_in_use()
    gc.disable()
    try:
        scaled(x)  # the last recording misses the attribute, and the first one fits
        assert nn.memory_stats().in_use == before
    finally:
        gc.enable()
