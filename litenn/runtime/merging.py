"""A plan that runs often gets fewer launches. They give the same bits, so they can take over at any step."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from litenn.backend import events
from litenn.backend.device import Device
from litenn.backend.errors import KernelTooLarge
from litenn.backend.memory import Block
from litenn.backend.source import Source
from litenn.compiler.description import MergedInto
from litenn.compiler.plan import Launch, Plan, Run, launches_of
from litenn.compiler.runs import merge_mode, merged_call
from litenn.graph import expressions_in
from litenn.graph.evaluation import Sizes
from litenn.runtime.launches import GroupTooLarge, Launches

RUNS_BEFORE_MERGING = 16  # and between two looks at whether the merged kernels are built
_RUNS_BETWEEN_CHECKS = 512  # for time-outs, as each waits for the device


class _Merged:
    """The launch that stands for a run of several. It is written when it is first wanted."""

    def __init__(self, run: Run, plan: Plan) -> None:
        self.call = functools.cache(functools.partial(merged_call, run, plan.traits))
        self.plain = [
            each._replace(
                description=each.description
                and each.description._replace(merged_into=MergedInto(at, self.source))
            )
            for at, each in enumerate(launches_of(run))
        ]
        if expressions_in([(job.groups, job.blanks) for each in self.plain for job in each.jobs]):
            self.call()  # while its sizes are still free

    def source(self) -> Source:
        return self.call().source


class Merging:
    """Launches a plan's plain kernels until the builders have its merged ones ready, and for a profile."""

    def __init__(self, device: Device, plan: Plan, bind: Callable[[Sequence[Launch]], Launches]) -> None:
        self._device, self._runtime, self._traits, self._bind = device, device.runtime, plan.traits, bind
        self._runs = [_Merged(run, plan) if launches_of(run)[1:] else run[0][0] for run in plan.runs]
        self._best = self._plain = bind(
            [each for run in self._runs for each in (run.plain if isinstance(run, _Merged) else [run])]
        )
        self._runs_left: float = RUNS_BEFORE_MERGING  # until the next look at whether `_best` still is
        self._time_outs = 0  # the device's, when the merged launches took over
        if merge_mode() == "now":
            with device.lock:
                self._take_over()

    def enqueue(self, blocks: Sequence[Block], numbers: Sequence[Any], sizes: Sizes) -> None:
        self._runs_left -= 1
        if self._runs_left <= 0:
            (self._merge_if_built if self._best is self._plain else self._give_up_if_timed_out)()
        (self._plain if events.observers else self._best).enqueue(blocks, numbers, sizes)

    def _merge_if_built(self) -> None:
        self._runs_left = RUNS_BEFORE_MERGING
        if self._runtime.programs.request([run.source() for run in self._runs if isinstance(run, _Merged)]):
            self._runs_left = math.inf
            with contextlib.suppress(GroupTooLarge, KernelTooLarge):
                self._take_over()

    def _take_over(self) -> None:
        self._best = self._bind(
            [
                run.plain[0]._replace(call=run.call()) if isinstance(run, _Merged) else run
                for run in self._runs
            ]
        )
        self._runs_left = math.inf
        if self._traits.groups_cooperate:
            self._time_outs, self._runs_left = self._runtime.time_outs(), RUNS_BEFORE_MERGING

    def _give_up_if_timed_out(self) -> None:
        """A launch whose wait runs out still gives the right results, but takes far too long."""
        self._runs_left = _RUNS_BETWEEN_CHECKS
        if self._runtime.time_outs() > self._time_outs:
            self._best, self._runs_left = self._plain, math.inf
            warnings.warn(
                f"{self._device.name} did not run the work-groups of a launch together. "
                "No result is affected, and this step goes back to one launch for each kernel",
                RuntimeWarning,
                stacklevel=1,
            )
