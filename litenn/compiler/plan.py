"""A compiled graph: its launches, and the buffers that one run of them takes."""

from collections.abc import Sequence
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

    def run(self, inputs: list[Buffer], numbers: Sequence[Any]) -> list[Buffer]:
        """Enqueue all launches, and return the outputs."""
        runtime = self._runtime
        pool = runtime.pool
        with self.device.lock:
            runtime.throttle()
            outputs = [Buffer(pool, size) for size in self.output_sizes]
            scratch: list[Block] = []
            try:
                scratch += map(pool.take, self.scratch_sizes)
                self.launches.enqueue([buffer.block for buffer in inputs + outputs] + scratch, numbers)
                runtime.faults.pass_on(inputs, outputs)
            finally:
                pool.dropped += reversed(scratch)  # last first, so that the next run gets the same ones
        return outputs
