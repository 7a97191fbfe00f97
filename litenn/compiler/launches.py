"""Built kernels in the order in which they run. Their arguments stay bound from one run to the next."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress, count
from operator import is_not
from typing import Any, NamedTuple

from litenn.backend.device import Launch, number_setter
from litenn.backend.errors import KernelTooLarge
from litenn.backend.memory import Block
from litenn.backend.source import Source
from litenn.compiler.codegen.drafts import Call, Special
from litenn.compiler.description import Description
from litenn.compiler.graph import Node, widened_type
from litenn.compiler.target import Target

Uses = list[tuple[Any, int]]  # the `set_arg` of a kernel, and a position among its arguments


class GroupTooLarge(Exception):
    """A built kernel allows fewer work-items in a group than it was written for."""


class HostCall(Call):
    """Takes a launch's place in a plan: Python that runs once the launches before it are enqueued."""

    action: Callable[..., None]

    @classmethod
    def of(cls, name: str, action: Callable[..., None], nodes: Sequence[Node]) -> "HostCall":
        """`action` gets the block of each of `nodes`."""
        call = cls(Source(name, "", ()), tuple(nodes), (), None)
        call.action = action
        return call


class _Pause(NamedTuple):
    """Some launches, and the host's work after them."""

    launches: Sequence[Launch]
    descriptions: Sequence[Description]
    action: Callable[..., None]
    slots: Sequence[int]


class Slots(NamedTuple):
    """A plan's buffers are numbered: inputs, then outputs, then temporaries."""

    of: Mapping[Node, int]
    input_count: int
    output_sizes: Sequence[int]
    scratch_sizes: Sequence[int]
    numbers: Sequence[Node]


class Launches:
    def __init__(
        self, target: Target, calls: Sequence[Call], slots: Slots, descriptions: Sequence[Description]
    ) -> None:
        device, family = target.device, target.traits.family
        refuses_spills = family.with_fewer_registers() != family
        slot_count = slots.input_count + len(slots.output_sizes) + len(slots.scratch_sizes)
        self._buffer_uses: list[Uses] = [[] for _ in range(slot_count)]
        self._bound: list[Block | None] = [None] * slot_count  # what each slot's kernels point to
        number_uses: dict[Node, Uses] = {node: [] for node in slots.numbers}
        self._number_uses = list(number_uses.values())
        self._number_types = [widened_type(node.dtype).type for node in number_uses]
        self._numbers: list[Any] = [None] * len(number_uses)  # those that are set now
        self._report_uses: Uses = []
        self._report: object = None  # the memory that those point to
        self._pauses: list[_Pause] = []
        self._launches: list[Launch] = []  # after the last pause
        self._descriptions: list[Description] = []

        runtime = self._runtime = device.runtime
        with device.lock:
            kernels = iter(
                runtime.programs.kernels([call.source for call in calls if not isinstance(call, HostCall)])
            )
        for call, description in zip(calls, descriptions):
            if isinstance(call, HostCall):
                used = [slots.of[node] for node in call.arguments if isinstance(node, Node)]
                self._pauses.append(_Pause(self._launches, self._descriptions, call.action, used))
                self._launches, self._descriptions = [], []
                continue
            kernel = next(kernels)
            if call.local_size and call.local_size[0] > runtime.largest_group(kernel):
                raise GroupTooLarge
            if call.can_shrink and refuses_spills and runtime.programs.spills(kernel):
                raise KernelTooLarge(f"{call.source.name} spills registers")
            for position, argument in enumerate(call.arguments):
                if argument is Special.FAULT_REPORT:
                    self._report_uses.append((kernel.set_arg, position))
                elif argument is Special.COUNTERS:
                    kernel.set_arg(position, runtime.counters)
                elif not isinstance(argument, Node):
                    number_setter(kernel)(position, argument)
                elif position in call.by_value:
                    number_uses[argument].append((number_setter(kernel), position))
                else:
                    self._buffer_uses[slots.of[argument]].append((kernel.set_arg, position))
            self._launches.append((runtime.queue, kernel, call.global_size, call.local_size))
            self._descriptions.append(description)

    def enqueue(self, blocks: Sequence[Block], numbers: Sequence[Any]) -> None:
        """With a block for each slot. The caller holds the device's lock."""
        runtime = self._runtime
        try:
            if blocks != self._bound:
                for slot in compress(count(), map(is_not, blocks, self._bound)):
                    block = self._bound[slot] = blocks[slot]
                    for set_arg, position in self._buffer_uses[slot]:
                        set_arg(position, block.memory)
            for place, number in enumerate(numbers):
                if number is not self._numbers[place]:
                    self._numbers[place], kind = number, self._number_types[place]
                    for set_arg, position in self._number_uses[place]:
                        set_arg(position, number if type(number) is kind else kind(number))
            if self._report_uses and (report := runtime.faults.own_report().memory) is not self._report:
                for set_arg, position in self._report_uses:
                    set_arg(position, report)
                self._report = report
            for pause in self._pauses:
                runtime.run(pause.launches, pause.descriptions)
                pause.action(*[blocks[slot] for slot in pause.slots])
            runtime.run(self._launches, self._descriptions)
        except BaseException:
            self._bound, self._numbers = [None] * len(self._bound), [None] * len(self._numbers)
            raise
