"""Copies between the host and a device.

PoCL wakes a thread for each command in its queue, which takes longer than a small net's kernels. But a CPU's
buffers lie in the host's own memory, so once the queue is empty the host can copy by itself.
"""

import ctypes
from collections import deque
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenn.backend import pocl
from litenn.backend.memory import Block
from litenn.backend.opencl import cl

_UPLOADS_IN_FLIGHT = 8
_LARGE_BYTES = 16 << 20  # not worth keeping a host copy alive for

# `cl.enqueue_copy` takes longer to choose between these than they take. Both are called with
# (queue, memory, array, first byte, events to wait for, whether to block).
_write, _read = cl._cl._enqueue_write_buffer, cl._cl._enqueue_read_buffer


class Copies:
    """Each takes its turn after all that is in the queue. The arrays are contiguous, and not empty."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._uploads: deque[cl.Event] = deque(maxlen=_UPLOADS_IN_FLIGHT)  # dropping one waits for it

    def upload(self, block: Block, array: NDArray[Any], may_wait: bool) -> None:
        if may_wait and self.shares_memory:
            self._in_place(block, array, 0)[...] = array
        elif array.nbytes > _LARGE_BYTES:
            _write(self._queue, block.memory, array, 0, None, True)
        else:
            self._uploads.append(_write(self._queue, block.memory, array, 0, None, False))

    def download(self, block: Block, array: NDArray[Any], first_byte: int) -> None:
        if self.shares_memory:
            array[...] = self._in_place(block, array, first_byte)
        else:
            _read(self._queue, block.memory, array, first_byte, None, True)

    def block_of(self, array: NDArray[Any]) -> Block:
        """A new block outside the pool, with a copy of `array`."""
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        flags |= cl.mem_flags.ALLOC_HOST_PTR if self.shares_memory else 0
        return Block(cl.Buffer(self._queue.context, flags, hostbuf=array), array.nbytes)

    @cached_property
    def shares_memory(self) -> bool:
        """OpenCL does not promise that a buffer stays where it was once mapped, so both ways are tried."""
        queue = self._queue
        if not (pocl.is_pocl(queue.device) and queue.device.type & cl.device_type.CPU):
            return False
        sent, found = np.arange(1, 5, dtype=np.int32), np.zeros(4, np.int32)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        block = Block(cl.Buffer(queue.context, flags, sent.nbytes), sent.nbytes)
        self._in_place(block, sent, 0)[...] = sent
        _read(queue, block.memory, found, 0, None, True)
        _write(queue, block.memory, -found, 0, None, True)
        return np.array_equal(self._in_place(block, sent, 0), -sent)

    def _in_place(self, block: Block, like: NDArray[Any], first_byte: int) -> NDArray[Any]:
        """Wait for the queue, and give the block's own memory."""
        if block.on_host is None:
            access: Any = cl.map_flags.READ
            mapped: Any = cl.enqueue_map_buffer(self._queue, block.memory, access, 0, (1,), np.dtype("u1"))[0]
            block.on_host = (ctypes.c_char * block.size).from_address(mapped.ctypes.data)
            mapped.base.release()
        self._queue.finish()
        return np.ndarray(like.shape, like.dtype, block.on_host, first_byte)
