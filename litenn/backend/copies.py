"""Copies between the host and a device, at the least cost for small arrays."""

import os
from collections import deque
from time import perf_counter
from typing import Any

from numpy.typing import NDArray

from litenn.backend.opencl import cl

_UPLOADS_IN_FLIGHT = 8
_LARGE_BYTES = 16 << 20  # not worth keeping a host copy alive for
_POLLING_SECONDS = 1e-4


# `cl.enqueue_copy` takes longer to choose between these than they take. Both are called with
# (queue, memory, array, first byte, events to wait for, whether to block).
_write, _read = cl._cl._enqueue_write_buffer, cl._cl._enqueue_read_buffer


class Copies:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._uploads: deque[cl.Event] = deque(maxlen=_UPLOADS_IN_FLIGHT)  # dropping one waits for it
        # A GPU's driver polls by itself. A CPU's goes to sleep, and waking takes longer than a small net.
        self._polls = bool(queue.device.type & cl.device_type.CPU) and hasattr(os, "sched_yield")

    def start_upload(self, memory: cl.Buffer, array: NDArray[Any]) -> None:
        if array.nbytes > _LARGE_BYTES:
            _write(self._queue, memory, array, 0, None, True)
        else:
            self._uploads.append(_write(self._queue, memory, array, 0, None, False))

    def start_download(self, memory: cl.Buffer, array: NDArray[Any], first_byte: int) -> cl.Event | None:
        """What to `wait` for, unless the copy is done."""
        event = _read(self._queue, memory, array, first_byte, None, not self._polls)
        return event if self._polls else None

    def wait(self, event: cl.Event) -> None:
        self._queue.flush()
        deadline = perf_counter() + _POLLING_SECONDS
        while event.command_execution_status > 0 and perf_counter() < deadline:  # 0 is done, less an error
            os.sched_yield()
        event.wait()
