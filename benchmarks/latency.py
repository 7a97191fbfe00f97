"""What one call costs where the kernels cost little: a small policy's latency, and Python's part of a step.

python benchmarks/latency.py
"""

import statistics
from collections.abc import Callable
from unittest import mock

import numpy as np
import torch
from nets import Size, normal
from steps import make_net, our_step
from timing import announce_devices, burst_ms, print_heading, print_row, settle

import litenn as nn
from litenn.backend.opencl import cl

Policy = Callable[[np.ndarray], int]

BURSTS = 200
CALLS_A_BURST = 30


def microseconds(*calls: Callable[[], object]) -> list[tuple[float, float]]:
    """For each call, the best and the median of many short bursts. They take turns, as noise drifts."""
    rounds = [[1e3 * burst_ms(call, lambda: None, CALLS_A_BURST) for call in calls] for _ in range(BURSTS)]
    return [(min(times), statistics.median(times)) for times in zip(*rounds)]


def make_policies(their_device: str) -> tuple[Policy, Policy]:
    """An MLP of 8-64-64-4 that picks an action, with the same weights on both sides."""
    torch.manual_seed(0)
    t = torch.nn
    theirs = t.Sequential(t.Linear(8, 64), t.Tanh(), t.Linear(64, 64), t.Tanh(), t.Linear(64, 4))
    ours = nn.Sequential(nn.Dense(8, 64), nn.tanh, nn.Dense(64, 64), nn.tanh, nn.Dense(64, 4))
    for weight, given in zip(ours.trainables(), theirs.parameters(), strict=True):
        weight.assign(given.detach().numpy())
    theirs.to(their_device).requires_grad_(False)
    choose = nn.jit(lambda x: ours(x).argmax())
    return lambda x: choose(x).item(), lambda x: theirs(torch.from_numpy(x).to(their_device)).argmax().item()


def print_policy(their_device: str) -> None:
    ours, theirs = make_policies(their_device)
    examples = 3 * normal(100, 1, 8)
    actions = [ours(x) for x in examples]
    assert actions == [theirs(x) for x in examples] and len(set(actions)) > 1
    x = examples[0]
    settle(lambda: ours(x))
    print_heading("A policy on one example", "litenn, µs", "PyTorch, µs", "Ratio")
    for name, our_time, their_time in zip(
        ("best", "median"), *microseconds(lambda: ours(x), lambda: theirs(x))
    ):
        print_row(name, f"{our_time:.1f}", f"{their_time:.1f}", f"{our_time / their_time:.2f}")


def print_replays() -> None:
    print_heading("Python's time in one replay", "Best, µs", "Median, µs")
    for name in ("mlp", "cnn", "gpt"):
        step = our_step(make_net(name, Size(not nn.devices.get_current().traits.is_cpu)))
        settle(step)
        with mock.patch.object(cl, "enqueue_nd_range_kernel", "".format):  # which does nothing, in C
            (times,) = microseconds(step)
        print_row(name, *(f"{each:.1f}" for each in times))


if __name__ == "__main__":
    print_policy(announce_devices())
    print()
    print_replays()
