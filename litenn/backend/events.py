"""Times launches by the device's own clock. Only a queue made for that can, and it launches more slowly."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from litenn.backend.opencl import cl

Event = cl.Event
Observer = Callable[[cl.Device, Sequence[Event], Sequence[Any]], None]

_MACH_TICK = Fraction(125, 3)  # in nanoseconds. Apple's driver gives the raw count of a 24 MHz clock

observers: list[Observer] = []  # each is told of all launches: their device, events and descriptions


@contextmanager
def unobserved() -> Iterator[None]:
    before = observers.copy()
    observers.clear()
    try:
        yield
    finally:
        observers.extend(before)


def nanoseconds(event: Event, device: cl.Device) -> tuple[int, int]:
    """When a launch started and ended. It waits for that."""
    event.wait()
    is_apple_silicon = device.platform.name == "Apple" and device.name.startswith("Apple")
    tick = _MACH_TICK if is_apple_silicon else 1
    return int(event.profile.start * tick), int(event.profile.end * tick)


class TimedQueue:
    """Runs launches at their place in the order of `main`, which goes on to serve copies."""

    def __init__(self, main: cl.CommandQueue) -> None:
        self._main = main
        self._queue = cl.CommandQueue(main.context, properties=cl.command_queue_properties.PROFILING_ENABLE)

    def run(self, launches: Sequence[tuple[Any, ...]], descriptions: Sequence[Any]) -> int:
        """Returns how many were enqueued: all, unless the driver refused one."""
        events: list[Event] = []
        moved = [(self._queue, *launch[1:]) for launch in launches]
        _follow(self._queue, self._main)
        try:
            events.extend(itertools.starmap(cl.enqueue_nd_range_kernel, moved))
        except cl.Error:
            pass
        finally:
            _follow(self._main, self._queue)
        for observer in observers.copy():
            observer(self._main.device, events, descriptions)
        return len(events)


def _follow(queue: cl.CommandQueue, leader: cl.CommandQueue) -> None:
    """Make `queue` wait for all that `leader` holds now."""
    marker = cl.enqueue_marker(leader)
    leader.flush()
    cl.enqueue_barrier(queue, wait_for=[marker])
