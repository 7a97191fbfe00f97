"""One OpenCL device: its queue, its memory, and the launches and copies that go through them."""

import itertools
import operator
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from litenn.backend import events, fast_paths, llvmpipe, pocl
from litenn.backend.copies import Copies
from litenn.backend.errors import DeviceError
from litenn.backend.faults import Faults
from litenn.backend.memory import Buffer, Pool, block_size
from litenn.backend.opencl import cl
from litenn.backend.programs import Programs
from litenn.backend.traits import traits_of

_QUEUE_DEPTH = 2048  # launches that the host may run ahead of the device, give or take a factor of two
COUNTERS = 1 << 14
_exhaust = deque[object](maxlen=0).extend


Enqueue = tuple[Any, ...]  # a queue, a kernel, the global and the local size, and perhaps a global offset
"""A kernel whose arguments are set, with its global and local size. `starmap` would copy a named tuple."""


def number_setter(kernel: cl.Kernel) -> Callable[[int, np.generic], None]:
    """`kernel.set_arg` first tries a number as a buffer, and the C++ exception costs more than a launch."""
    return kernel._set_arg_buf  # type: ignore[attr-defined,no-any-return]


class Runtime:
    """An opened device. Its users hold `Device.lock`, as pyopencl's kernels are not thread-safe."""

    def __init__(self, device: cl.Device) -> None:
        pocl.prepare(device)
        self.device = device
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context)
        pocl.finish_at_exit(self.queue)
        if llvmpipe.is_llvmpipe(device):
            llvmpipe.refuse_if_loops_are_cut(self.queue)
        self.programs = Programs(self.context)
        self.pool = Pool(self.context, self.programs.builders.stop)
        self.launch_count = 0
        self._marker: cl.Event | None = None
        self._next_marker = _QUEUE_DEPTH
        self._copies = Copies(self.queue)
        self._launches_done = 0  # as of the last download
        self.faults = Faults(self._copies)

    def run(self, launches: Sequence[Enqueue], descriptions: Sequence[object]) -> None:
        """Enqueue launches. The loop runs in C, so it is quick and Ctrl-C cannot stop it halfway."""
        waiting = iter(launches[self._timed.run(launches, descriptions) :] if events.observers else launches)
        try:
            _exhaust(itertools.starmap(cl.enqueue_nd_range_kernel, waiting))
        except cl.Error:
            self._run_again(launches[len(launches) - operator.length_hint(waiting) - 1 :])
        self.launch_count += len(launches)

    def throttle(self) -> None:
        """Wait if the host is far ahead of the device."""
        if self.launch_count >= self._next_marker:
            self._next_marker = self.launch_count + _QUEUE_DEPTH
            earlier, self._marker = self._marker, cl.enqueue_marker(self.queue)
            if earlier is not None:
                earlier.wait()

    def allocate(self, byte_count: int) -> Buffer:
        return Buffer(self.pool, block_size(byte_count))

    def upload(self, array: NDArray[Any]) -> Buffer:
        """Copy a contiguous array, which nobody may change afterwards, without waiting for kernels."""
        self.overwrite(buffer := self.allocate(array.nbytes), array)
        return buffer

    def overwrite(self, buffer: Buffer, array: NDArray[Any]) -> None:
        """`upload` into a buffer that exists. The kernels launched so far still see its old values."""
        if array.size:
            self._copies.upload(buffer.block, array, may_wait=self._launches_done == self.launch_count)

    def download(self, buffer: Buffer, array: NDArray[Any], first_byte: int = 0) -> None:
        if array.size:
            self._copies.download(buffer.block, array, first_byte)
            self._launches_done = self.launch_count
        self.faults.raise_for(buffer)

    def duplicate(self, buffer: Buffer, byte_count: int) -> Buffer:
        copy = self.allocate(byte_count)
        copy.suspects = buffer.suspects
        if byte_count:
            cl.enqueue_copy(self.queue, copy.block.memory, buffer.block.memory, byte_count=byte_count)
        return copy

    def largest_group(self, kernel: cl.Kernel) -> int:
        return kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device)

    @cached_property
    def counters(self) -> cl.Buffer:
        """Ints by which the work-groups of one launch wait for each other. Between launches they are zero.

        One more follows them, in which kernels count the waits that ran out.
        """
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.context, flags, hostbuf=np.zeros(COUNTERS + 1, np.int32))

    def time_outs(self) -> int:
        """It waits for the device."""
        count = np.empty(1, np.int32)
        cl.enqueue_copy(self.queue, count, self.counters, src_offset=COUNTERS * count.itemsize)
        return int(count[0])

    @cached_property
    def _timed(self) -> events.TimedQueue:
        return events.TimedQueue(self.queue)

    def _run_again(self, launches: Sequence[Enqueue]) -> None:
        """Drivers allocate lazily, so a launch can be the first to find the memory full."""
        try:
            self.queue.finish()
            self.pool.make_room()
            for launch in launches:
                cl.enqueue_nd_range_kernel(*launch)
        except cl.MemoryError as error:
            raise MemoryError(f"{self.device.name} is out of memory; use a smaller batch") from error
        except cl.Error as error:
            raise DeviceError(f"{self.device.name} could not run a kernel: {error}") from error


class Device:
    """A GPU or CPU that tensors can live on. It is opened when first used."""

    def __init__(self, device: cl.Device) -> None:
        self.name = _name_of(device)
        self.handle = device
        traits = traits_of(device)
        self.turned_off = fast_paths.turned_off(fast_paths.record_of(device, traits))
        self.traits = fast_paths.without(traits, self.turned_off)
        self.lock: AbstractContextManager[object] = threading.RLock()

    @cached_property
    def runtime(self) -> Runtime:
        with self.lock:
            try:
                return vars(self).get("runtime") or Runtime(self.handle)
            except cl.Error as error:
                raise DeviceError(
                    f"could not open {self.name}: {error}. Update its driver, or set LITENN_DEVICE to another"
                ) from error

    def wait(self) -> None:
        if "runtime" in vars(self):
            with self.lock:
                self.runtime.queue.finish()

    def disable_after_fork(self) -> None:
        self.lock = _Forked()

    def __repr__(self) -> str:
        return f"<Device {self.name}>"


def _name_of(device: cl.Device) -> str:
    """AMD's driver calls a card by its chip, such as gfx1100, and keeps the name on its box elsewhere."""
    chip = device.name.strip()
    if "cl_amd_device_attribute_query" in device.extensions:
        with suppress(cl.Error):  # as on a CPU
            if board := str(device.board_name_amd).strip():
                return chip if board == chip else f"{board} ({chip})"
    return chip


class _Forked(AbstractContextManager[object]):
    """Stands in for the lock in a child process, where the driver would hang."""

    def __enter__(self) -> NoReturn:
        raise DeviceError(
            "OpenCL does not survive fork(). Start processes with multiprocessing's 'spawn' method instead"
        )

    def __exit__(self, *details: object) -> None:
        pass
