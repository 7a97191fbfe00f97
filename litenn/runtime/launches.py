"""Built kernels in the order in which they run. Their arguments stay bound from one run to the next."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import compress, count
from operator import is_not
from typing import Any, NamedTuple

from litenn.backend import events
from litenn.backend.device import Device, Enqueue, number_setter
from litenn.backend.errors import KernelTooLarge
from litenn.backend.memory import Block
from litenn.compiler.codegen.drafts import Call, HostCall, Slot, Special
from litenn.compiler.description import Description
from litenn.compiler.plan import Launch, Plan, Repeat
from litenn.graph import Symbolic, example, expressions_in
from litenn.graph.evaluation import Sizes, Template, evaluator

Uses = list[tuple[Any, int]]  # the `set_arg` of a kernel, and a position among its arguments
Action = Callable[[list[Block], Sizes], None]


class GroupTooLarge(Exception):
    """A built kernel allows fewer work-items in a group than it was written for."""


class _Stretch(NamedTuple):
    """Some launches, and the host's work after them."""

    kernels: list[Enqueue]
    descriptions: Template[list[Description]]
    action: Action | None
    slots: list[int]


class Launches:
    def __init__(
        self, device: Device, plan: Plan, launches: Sequence[Launch], loop: Callable[[Repeat], Action]
    ) -> None:
        """`loop` binds the plans inside this one."""
        self._runtime, self._number_types = device.runtime, [each.type for each in plan.number_types]
        slot_count = plan.input_count + len(plan.output_bytes) + len(plan.scratch_bytes)
        self._buffer_uses: list[Uses] = [[] for _ in range(slot_count)]
        self._number_uses: list[Uses] = [[] for _ in plan.number_types]
        self._report_uses: Uses = []
        self._size_uses: defaultdict[Symbolic, Uses] = defaultdict(list)
        self._grids: list[tuple[list[Enqueue], int, int]] = []  # the launches whose global size is free
        self._stretches: list[_Stretch] = []

        calls = [each.call for each in launches if isinstance(each.call, Call)]
        with device.lock:
            built = iter(self._runtime.programs.kernels([call.source for call in calls]))
        kernels: list[Enqueue] = []
        descriptions: list[Any] = []
        for call, _, description in launches:
            if isinstance(call, HostCall):
                action = loop(call.work) if isinstance(call.work, Repeat) else _ignoring_sizes(call.work)
                slots = [each.position for each in call.arguments if isinstance(each, Slot)]
                self._stretches.append(_Stretch(kernels, Template(descriptions), action, slots))
                kernels, descriptions = [], []
                continue
            self._bind(kernel := next(built), call, plan)
            if call.launches is not None:
                action = self._repeating(kernel, call, description)
                self._stretches.append(_Stretch(kernels, Template(descriptions), action, []))
                kernels, descriptions = [], []
                continue
            self._grids += [(kernels, len(kernels), each) for each in expressions_in(call.global_size)]  # type: ignore[misc]
            kernels.append((self._runtime.queue, kernel, example(call.global_size), call.local_size))
            descriptions.append(description)
        self._stretches.append(_Stretch(kernels, Template(descriptions), None, []))
        self._evaluate = evaluator([*self._size_uses, *(size for _, _, size in self._grids)])
        self._sizes: Sizes | None = None
        self._forget()

    def enqueue(self, blocks: Sequence[Block], numbers: Sequence[Any], sizes: Sizes) -> None:
        """With a block for each slot. The caller holds the device's lock."""
        runtime = self._runtime
        try:
            if blocks != self._blocks:
                for slot in compress(count(), map(is_not, blocks, self._blocks)):
                    block = self._blocks[slot] = blocks[slot]
                    for set_arg, position in self._buffer_uses[slot]:
                        set_arg(position, block.memory)
            for place, number in enumerate(numbers):
                if number is not self._numbers[place]:
                    self._numbers[place], kind = number, self._number_types[place]
                    for set_arg, position in self._number_uses[place]:
                        set_arg(position, number if type(number) is kind else kind(number))
            if sizes != self._sizes:
                self._resize(sizes)
            if self._report_uses and (report := runtime.faults.own_report().memory) is not self._report:
                for set_arg, position in self._report_uses:
                    set_arg(position, report)
                self._report: object = report
            for kernels, descriptions, action, slots in self._stretches:
                runtime.run(kernels, descriptions(sizes) if events.observers else ())
                if action:
                    action([blocks[slot] for slot in slots], sizes)
        except BaseException:
            self._forget()
            raise

    def _bind(self, kernel: Any, call: Call, plan: Plan) -> None:
        runtime, family = self._runtime, plan.traits.family
        if call.local_size and call.local_size[0] > runtime.largest_group(kernel):
            raise GroupTooLarge
        if call.can_shrink and family.with_fewer_registers() != family and runtime.programs.spills(kernel):
            raise KernelTooLarge(f"{call.source.name} spills registers")
        set_buffer, set_number = kernel.set_arg, number_setter(kernel)
        for position, argument in enumerate(call.arguments):
            if type(argument) is Slot:
                uses = self._number_uses if argument.is_number else self._buffer_uses
                uses[argument.position].append((set_number if argument.is_number else set_buffer, position))
            elif argument is Special.FAULT_REPORT:
                self._report_uses.append((set_buffer, position))
            elif argument is Special.COUNTERS:
                set_buffer(position, runtime.counters)
            elif type(argument) is Symbolic:  # type: ignore[comparison-overlap]
                self._size_uses[argument].append((set_number, position))
            else:
                set_number(position, argument)  # type: ignore[arg-type]

    def _repeating(self, kernel: Any, call: Call, description: Description | None) -> Action:
        runtime, counts = self._runtime, evaluator([*call.global_size, call.launches or 0])
        describe = Template([description])

        def run(_: list[Block], sizes: Sizes) -> None:
            size, times = counts(sizes)
            launches = [(runtime.queue, kernel, (size,), call.local_size, (at,)) for at in range(times)]
            runtime.run(launches, describe(sizes) * times if events.observers else ())

        return run

    def _resize(self, sizes: Sizes) -> None:
        values = self._evaluate(sizes)
        for uses, value in zip(self._size_uses.values(), values):
            for set_arg, position in uses:
                set_arg(position, value)
        for (kernels, at, _), size in zip(self._grids, values[len(self._size_uses) :]):
            queue, kernel, _, local_size = kernels[at]
            kernels[at] = queue, kernel, (size,), local_size
        self._sizes = sizes

    def _forget(self) -> None:
        """What the kernels' arguments are set to now."""
        self._blocks: list[Block | None] = [None] * len(self._buffer_uses)
        self._numbers: list[Any] = [None] * len(self._number_uses)
        self._sizes = None
        self._report = None


def _ignoring_sizes(work: Callable[..., None]) -> Action:
    return lambda blocks, _: work(*blocks)
