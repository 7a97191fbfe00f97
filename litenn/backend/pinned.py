"""Host memory that the driver has locked in place, which a GPU reaches at full speed and without the CPU."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenn.backend.device import Runtime
from litenn.backend.memory import Block
from litenn.backend.opencl import cl


class PinnedFloats:
    """An array on the host, and copies to and from it that take their turn in the device's queue."""

    def __init__(self, runtime: Runtime, count: int) -> None:
        self._queue = runtime.queue
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        self._memory = cl.Buffer(runtime.context, flags, 4 * count)
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        mapped: Any = cl.enqueue_map_buffer(self._queue, self._memory, access, 0, (count,), np.dtype("f4"))
        self._array: NDArray[np.float32] = mapped[0]
        # Dropping the event of a copy waits for it, so each is kept until the next of its kind.
        self._download: cl.Event | None = None
        self._upload: cl.Event | None = None

    def start_download(self, block: Block) -> None:
        self._download = cl.enqueue_copy(self._queue, self._array, block.memory, is_blocking=False)

    def downloaded(self) -> NDArray[np.float32]:
        """Wait for the download alone. The device goes on with what was enqueued after it."""
        assert self._download is not None
        self._queue.flush()
        self._download.wait()
        return self._array

    def start_upload(self, block: Block) -> None:
        self._upload = cl.enqueue_copy(self._queue, block.memory, self._array, is_blocking=False)
