"""Binds a plan to its device: its kernels are built, and each run gets its buffers."""

import functools
import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

from litenn.backend.device import Device
from litenn.backend.errors import KernelTooLarge
from litenn.backend.memory import Block, Buffer, block_size
from litenn.compiler.build import Options, compile_program
from litenn.compiler.codegen.lanes import with_working_shuffle
from litenn.compiler.plan import Plan, Repeat, launches_of
from litenn.graph import Program, example, is_free
from litenn.graph.evaluation import Sizes, evaluator
from litenn.runtime.launches import Action, GroupTooLarge, Launches
from litenn.runtime.merging import Merging


class Executable:
    def __init__(self, plan: Plan, device: Device) -> None:
        self.device, self.results, self._runtime = device, plan.results, device.runtime
        bind = functools.partial(Launches, device, plan._replace(runs=()), loop=_loop_on(device))
        launches = [each for run in plan.runs for each in launches_of(run)]
        self.launches = Merging(device, plan, bind) if len(launches) > len(plan.runs) else bind(launches)
        self.output_count = len(plan.output_bytes)
        wanted = [*plan.output_bytes, *plan.scratch_bytes]
        self._free_slots = [slot for slot, each in enumerate(wanted) if is_free(each)]
        self._free_bytes = evaluator([wanted[slot] for slot in self._free_slots])
        self._least = [0 if is_free(each) else block_size(example(each)) for each in wanted]
        self.output_sizes: list[int]
        self.scratch_sizes: list[int]
        self._shrink()

    def run(
        self,
        inputs: list[Buffer],
        numbers: Sequence[Any],
        sizes: Sizes = (),
        spares: Sequence[Buffer | None] = (),
    ) -> list[Buffer]:
        """Enqueue all launches, and return the outputs. Each is a new buffer, unless it has a spare."""
        runtime = self._runtime
        pool = runtime.pool
        with self.device.lock:
            runtime.throttle()
            if sizes != self._sizes:
                self.resize(sizes)
            try:
                outputs = [x or Buffer(pool, size) for size, x in zip_longest(self.output_sizes, spares)]
                scratch = pool.borrow(self.scratch_sizes) if self.scratch_sizes else None
            except MemoryError:
                self._shrink()
                raise
            blocks = [buffer.block for buffer in inputs + outputs]
            try:
                self.launches.enqueue(blocks + scratch.blocks if scratch else blocks, numbers, sizes)
            finally:
                if scratch:
                    pool.put_back(scratch)
            runtime.queue.flush()  # or a driver that batches would start only when the host waits
            runtime.faults.pass_on(inputs, outputs)
        return outputs

    def resize(self, sizes: Sizes) -> None:
        """Temporaries only grow. So after a while, a run of any size finds the last one's blocks."""
        first_scratch = self.output_count
        for slot, count in zip(self._free_slots, self._free_bytes(sizes)):
            if slot < first_scratch:
                self.output_sizes[slot] = block_size(count)
            elif count > self.scratch_sizes[slot - first_scratch]:
                self.scratch_sizes = self.scratch_sizes.copy()  # as the pool goes by the list
                self.scratch_sizes[slot - first_scratch] = block_size(count)
        self._sizes: Sizes | None = sizes

    def _shrink(self) -> None:
        self.output_sizes, self.scratch_sizes = (
            self._least[: self.output_count],
            self._least[self.output_count :],
        )
        self._sizes = None


def executable(program: Program, options: Options = Options()) -> Executable:  # noqa: B008
    """Compile and bind. If the driver refuses or spills a kernel, start again with lesser traits."""
    device = program.outputs[0].device
    traits = with_working_shuffle(device)
    while True:
        try:
            with collector_paused():
                return Executable(compile_program(program, traits, options), device)
        except GroupTooLarge:
            traits = traits._replace(group_size=traits.group_size // 2)
        except KernelTooLarge:
            if (leaner := traits.family.with_fewer_registers()) == traits.family:
                raise
            traits = traits._replace(family=leaner)


@contextmanager
def collector_paused() -> Iterator[None]:
    """A growing graph sets Python's collector off again and again, which takes a third of the time."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def _loop_on(device: Device) -> Callable[[Repeat], Action]:
    return lambda repeat: _Loop(repeat, device).run


class _Loop:
    """Enqueues a plan once for each step. Each carry goes back and forth between two blocks."""

    def __init__(self, repeat: Repeat, device: Device) -> None:
        before, each, times, self._carries, sequences, self._shared = repeat
        self._before, self._each = before and Executable(before, device), Executable(each, device)
        self._inputs = self._carries + sequences + self._shared
        self._times = evaluator([times.start, times.stop, times.step])

    def run(self, blocks: list[Block], sizes: Sizes) -> None:
        before, each, count, inputs = self._before, self._each, self._carries, self._inputs
        runtime, times = each.device.runtime, range(*self._times(sizes))
        first, last = blocks[:count], blocks[inputs : inputs + count]
        fixed = [*blocks[count:inputs], *blocks[inputs + count :]]
        taken: list[Block] = []

        def take(wanted: Iterable[int]) -> list[Block]:
            start = len(taken)
            taken.extend(map(runtime.pool.take, wanted))
            return taken[start:]

        try:
            if before is not None:
                before.resize(sizes)
                hoisted, shared = take(before.output_sizes), blocks[inputs - self._shared : inputs]
                before.launches.enqueue([*shared, *hoisted, *take(before.scratch_sizes)], [], sizes)
                fixed += hoisted
            each.resize(sizes)
            spare = take(each.output_sizes[:count])  # an inner loop's checks give more outputs
            scratch = take([*each.output_sizes[count:], *each.scratch_sizes])
            new, old = (last, spare) if len(times) % 2 else (spare, last)
            now = [*first, *fixed, *new, *scratch]
            following, after_that = [*new, *fixed, *old, *scratch], [*old, *fixed, *new, *scratch]
            enqueue = each.launches.enqueue
            for time in times:
                runtime.throttle()
                enqueue(now, [time], sizes)
                now, following, after_that = following, after_that, following
        finally:
            runtime.pool.dropped += reversed(taken)
