"""A pool of device memory, since a fresh OpenCL buffer costs as much as ten launches."""

import gc
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from types import MethodType
from typing import Any, NamedTuple

from litenn.backend.opencl import cl

_SMALLEST_BLOCK = 512
_LARGE_BLOCK = 4 << 20
_ALWAYS_KEPT = 256 << 20  # idle bytes that are never worth handing back to the driver


class MemoryStats(NamedTuple):
    """Bytes of device memory: held by tensors now, the most ever held, and taken from the driver."""

    in_use: int
    peak: int
    reserved: int


@dataclass(slots=True, eq=False)
class Block:
    memory: cl.Buffer  # until the pool hands it back to the driver, so remembering a block holds no memory
    size: int
    on_host: Any = None  # a CPU's `memory` as the host sees it, from the first time that it looks


@dataclass(slots=True)
class Scratch:
    """The blocks that one run of a plan needs for its temporaries."""

    sizes: Sequence[int]
    blocks: list[Block]
    total: int


def block_size(byte_count: int) -> int:
    """Round up by at most an eighth, so that requests of nearly the same size can share blocks.

    Large ones make up the peak of memory, so they grow by a 32nd at most.
    """
    if byte_count <= _SMALLEST_BLOCK:
        return _SMALLEST_BLOCK
    digits = 6 if byte_count > _LARGE_BLOCK else 4
    step = max(_SMALLEST_BLOCK, 1 << max(byte_count.bit_length() - digits, 0))
    return -(-byte_count // step) * step


class Pool:
    """Hands out blocks. The queue runs in order, so a block may be reused while its last kernel waits.

    Callers hold the device's lock.
    """

    def __init__(self, context: cl.Context, free_more: Callable[[], None]) -> None:
        """`free_more` is called when the device is full."""
        self._context, self._free_more = context, free_more
        self._device = context.devices[0]
        self._idle: defaultdict[int, list[Block]] = defaultdict(list)
        self.dropped: deque[Block] = deque()  # at any moment, in any thread, and with no lock
        self._last_scratch: Scratch | None = None  # idle too, but still in one piece
        self._in_use = self._peak = self._reserved = 0
        # Unless it is asked for host memory, PoCL allocates at the first launch, and aborts if it cannot.
        is_cpu = self._device.type & cl.device_type.CPU
        self._flags = cl.mem_flags.READ_WRITE | (cl.mem_flags.ALLOC_HOST_PTR if is_cpu else 0)
        self.largest_block = self._device.max_mem_alloc_size

    def stats(self) -> MemoryStats:
        self.give_back()
        return MemoryStats(self._in_use, self._peak, self._reserved)

    def take(self, size: int) -> Block:
        """A block of `size` bytes, which `block_size` has rounded."""
        if self.dropped:
            self.give_back()
        idle = self._idle[size]
        if not idle:
            self._break_up_scratch()
        block = idle.pop() if idle else self._reserve(size)
        self._in_use += size
        if self._in_use > self._peak:
            self._peak = self._in_use
        return block

    def borrow(self, sizes: Sequence[int]) -> Scratch:
        """A block for each size. A plan that runs again and again gets the same ones, in one step."""
        scratch = self._last_scratch
        if scratch is None or scratch.sizes is not sizes:
            self._break_up_scratch()
            blocks: list[Block] = []
            try:
                blocks += map(self.take, sizes)
            except BaseException:
                self.dropped += blocks
                raise
            return Scratch(sizes, blocks, sum(sizes))
        if self.dropped:
            self.give_back()
        self._last_scratch = None
        self._in_use += scratch.total
        if self._in_use > self._peak:
            self._peak = self._in_use
        return scratch

    def put_back(self, scratch: Scratch) -> None:
        if self._last_scratch is not None:
            self._break_up_scratch()
        self._last_scratch = scratch
        self._in_use -= scratch.total

    def give_back(self) -> None:
        dropped, idle = self.dropped, self._idle
        while dropped:
            block = dropped.popleft()
            self._in_use -= block.size
            idle[block.size].append(block)

    def release_idle(self) -> None:
        """Return all unused memory to the driver."""
        gc.collect()
        self.give_back()
        self._break_up_scratch()
        released = [block for idle in self._idle.values() for block in idle]
        self._idle.clear()
        self._reserved = self._in_use
        for block in released:
            del block.memory, block.on_host

    def make_room(self) -> None:
        self._free_more()
        self.release_idle()

    def _break_up_scratch(self) -> None:
        scratch, self._last_scratch = self._last_scratch, None
        if scratch is not None:
            self._in_use += scratch.total
            self.dropped += reversed(scratch.blocks)  # last first, so that its plan gets the same ones again
            self.give_back()

    def _reserve(self, size: int) -> Block:
        if size > self.largest_block:
            raise MemoryError(
                f"{size:,} bytes are more than {self._device.name} can allocate at once "
                f"({self.largest_block:,}); use a smaller batch"
            )
        if self._reserved - self._in_use > max(2 * self._peak, _ALWAYS_KEPT):
            self.release_idle()
        memory = self._allocate(size)
        if memory is None:
            self.make_room()
            memory = self._allocate(size)
        if memory is None:
            raise MemoryError(
                f"{self._device.name} has no room for {size:,} more bytes beside the "
                f"{self._in_use:,} in use; use a smaller batch"
            )
        self._reserved += size
        return Block(memory, size)

    def _allocate(self, size: int) -> cl.Buffer | None:
        if self._reserved + size > self._device.global_mem_size:  # many drivers would only fail later
            return None
        try:
            return cl.Buffer(self._context, self._flags, size)
        except (cl.MemoryError, cl.RuntimeError):
            return None


class Buffer:
    """A block that returns to its pool when nothing refers to it any more."""

    __slots__ = ("_give_back", "block", "suspects")

    def __new__(cls, pool: Pool, size: int) -> "Buffer":
        block = pool.take(size)
        buffer = object.__new__(cls)
        buffer.block, buffer._give_back = block, MethodType(pool.dropped.append, block)
        buffer.suspects = ()
        return buffer

    block: Block
    suspects: tuple[Any, ...]  # the reports of faults that may have spoilt its values
    _give_back: Callable[[], None]
    # Python drops what a finalizer raises, even a Ctrl-C. This one runs no bytecode, so none can land in it.
    __del__ = property(attrgetter("_give_back"))
