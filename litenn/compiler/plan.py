"""A compiled graph: its launches, and the buffers that one run of them takes."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, Protocol

from litenn.backend.device import Device
from litenn.backend.memory import Block, Buffer
from litenn.compiler.launches import Slots


class Enqueues(Protocol):
    def enqueue(self, blocks: Sequence[Block], numbers: Sequence[Any]) -> None: ...


class Plan:
    def __init__(self, device: Device, launches: Enqueues, slots: Slots) -> None:
        self.device, self.launches, self._runtime = device, launches, device.runtime
        self.output_sizes, self.scratch_sizes = slots.output_sizes, slots.scratch_sizes

    def run(
        self, inputs: list[Buffer], numbers: Sequence[Any], spares: Sequence[Buffer | None] = ()
    ) -> list[Buffer]:
        """Enqueue all launches, and return the outputs. Each is a new buffer, unless it has a spare."""
        runtime = self._runtime
        pool = runtime.pool
        with self.device.lock:
            runtime.throttle()
            outputs = [spare or Buffer(pool, size) for size, spare in zip_longest(self.output_sizes, spares)]
            blocks = [buffer.block for buffer in inputs + outputs]
            if self.scratch_sizes:
                scratch = pool.borrow(self.scratch_sizes)
                try:
                    self.launches.enqueue(blocks + scratch.blocks, numbers)
                finally:
                    pool.put_back(scratch)
            else:
                self.launches.enqueue(blocks, numbers)
            runtime.queue.flush()  # or a driver that batches would start only when the host waits
            runtime.faults.pass_on(inputs, outputs)
        return outputs
