"""Measures what a device can do at best, with litenn's own kernels."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

from litenn.backend import events
from litenn.backend.device import Device
from litenn.core.jit.jitted import jit
from litenn.core.tensor import Tensor, as_tensor
from litenn.graph import Shape
from litenn.ops.shape.creation import positions

_SECONDS_A_BURST = 0.03
_CHAIN = 64  # launches


class Roofline(NamedTuple):
    bytes_per_second: float  # read plus written, on arrays too large for a cache
    flops_per_second: float  # in a large matmul


@functools.cache
def roofline(device: Device) -> Roofline:
    with events.unobserved():
        return Roofline(bytes_per_second(device), flops_per_second(device))


def launch_seconds(device: Device) -> float:
    """What one more tiny kernel adds to a jitted step."""

    def chain(x: Tensor) -> Tensor:
        for _ in range(_CHAIN):
            x = x @ x
        return x

    x, step = _array((4, 4), device), jit(chain)
    before = device.runtime.launch_count
    step(x)
    launches = device.runtime.launch_count - before
    return _seconds(lambda: step(x), device) / launches


def bytes_per_second(device: Device) -> float:
    byte_count = min(128 << 20 if device.traits.is_cpu else 256 << 20, device.handle.max_mem_alloc_size // 4)
    x = _array((byte_count // 4,), device)
    return 2 * byte_count / _seconds(lambda: -x, device)


def flops_per_second(device: Device) -> float:
    """Larger matrices run faster, but a slow GPU's driver would take a long launch for a hang."""
    for side in (1024, 4096):
        x = _array((side, side), device)
        seconds = _seconds(functools.partial(x.__matmul__, x), device)
        if seconds > 0.002:
            break
    return 2 * side**3 / seconds


def _array(shape: Shape, device: Device) -> Tensor:
    """Values that are harmless to multiply, made without a random draw."""
    return as_tensor(jit(lambda zero: positions(shape, device) * zero)(as_tensor(0.0, device)))


def _seconds(action: Callable[[], object], device: Device) -> float:
    """The best of three bursts, after one call to compile."""

    def burst(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            action()
        device.wait()
        return (time.perf_counter() - start) / count

    burst(1)
    count = max(int(_SECONDS_A_BURST / burst(1)), 1)
    return min(burst(count) for _ in range(3))
