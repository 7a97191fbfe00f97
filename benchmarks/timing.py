"""The one way in which everything here is timed."""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import litenn as nn
from litenn.backend.opencl import cl
from litenn.runtime.merging import RUNS_BEFORE_MERGING
from litenn.tools.console import SPELLED

BURSTS = 5
SECONDS_A_BURST = 0.4


def burst_ms(step: Callable[[], object], wait: Callable[[], object], count: int) -> float:
    """The time of one step, in a burst of `count` that ends in a wait."""
    start = time.perf_counter()
    for _ in range(count):
        step()
    wait()
    return 1e3 * (time.perf_counter() - start) / count


def milliseconds(step: Callable[[], object], wait: Callable[[], object]) -> float:
    """After a warm-up, the median of five bursts."""
    burst = partial(burst_ms, step, wait)
    burst(4)
    count = max(1, min(200, int(1e3 * SECONDS_A_BURST / burst(1))))
    return statistics.median(burst(count) for _ in range(BURSTS))


def settle(step: Callable[[], object]) -> int:
    """Run it as a long training would, until its merged kernels have taken over. Returns its launches."""
    runtime = nn.devices.get_current().runtime
    for _ in range(RUNS_BEFORE_MERGING):
        step()
    if runtime.programs.is_building:
        while runtime.programs.is_building:
            time.sleep(0.01)
        return settle(step)
    before = runtime.launch_count
    step()
    return runtime.launch_count - before


def our_ms(step: Callable[[], object]) -> float:
    settle(step)
    return milliseconds(step, nn.devices.wait)


def their_ms(step: Callable[[], object], device: str) -> float:
    return milliseconds(step, torch.cuda.synchronize if device == "cuda" else lambda: None)


def copied_bytes_per_ms(megabytes: int) -> float:
    """Read plus written, by the driver's own copy or by a kernel, whichever is faster."""
    size, queue = megabytes << 20, nn.devices.get_current().runtime.queue
    source, target = (cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size) for _ in range(2))
    cl.enqueue_fill_buffer(queue, source, np.float32(1), 0, size)
    by_driver = our_ms(lambda: cl.enqueue_copy(queue, target, source))
    return 2 * size / min(by_driver, our_ms(partial(nn.jit(lambda x: -x), nn.randn((size // 4,)))))


def announce_devices() -> str:
    """Print what is compared with what. Returns PyTorch's device: a GPU only if both sides have one."""
    sys.stdout.reconfigure(errors=SPELLED)
    ours = nn.devices.get_current()
    theirs = "cuda" if not ours.traits.is_cpu and torch.cuda.is_available() else "cpu"
    print(f"litenn on {ours.name} ({ours.handle.driver_version}); PyTorch {torch.__version__} on {theirs}")
    return theirs


def print_heading(*columns: str) -> None:
    print_row(*columns)
    print(f"{'|---' * len(columns)}|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
