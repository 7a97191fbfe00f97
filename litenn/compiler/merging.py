"""A plan that runs often gets fewer launches. They give the same bits, so they can take over at any step."""

import contextlib
import math
import os
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from litenn.backend import events
from litenn.backend.errors import KernelTooLarge
from litenn.backend.memory import Block
from litenn.backend.source import Source
from litenn.compiler.codegen import jobs, stages
from litenn.compiler.codegen.drafts import Call, Kernels
from litenn.compiler.description import Description, Stage
from litenn.compiler.graph import NO_SCOPE
from litenn.compiler.launches import GroupTooLarge, Launches, Slots
from litenn.compiler.passes.merge import Run, Step, merge, steps_of
from litenn.compiler.target import Target

RUNS_BEFORE_MERGING = 16  # and between two looks at whether the merged kernels are built
_RUNS_BETWEEN_CHECKS = 512  # for time-outs, as each waits for the device
_MODES = ("later", "now", "never")


def runs_for(steps: Sequence[Step], target: Target, specialize: bool) -> list[Run]:
    """An eager plan seldom runs often enough."""
    may_merge = specialize and _mode() != "never" and target.traits.merges
    return merge(steps, target.traits) if may_merge else [[[step]] for step in steps]


def launches_for(runs: Sequence[Run], target: Target, slots: Slots) -> "Launches | Merging":
    merged = [_Merged(run, target) for run in runs]
    calls = [step.call for run in runs for step in steps_of(run)]
    plain = Launches(target, calls, slots, [each for run in merged for each in run.descriptions])
    return Merging(plain, merged, target, slots) if len(runs) < len(calls) else plain


class _Merged:
    """The launch that stands for a run of steps. It is written when it is first wanted."""

    def __init__(self, run: Run, target: Target) -> None:
        self._run, self._steps, self._traits = run, steps_of(run), target.traits
        self.is_merged = len(self._steps) > 1

    @cached_property
    def call(self) -> Call:
        if not self.is_merged:
            return self._steps[0].call
        rounds = [[job for step in together for job in step.jobs] for together in self._run]
        title = f"{len(self._steps)} small kernels as one."
        if len(rounds) == 1:
            return Kernels(self._traits).call(jobs.joined("merged", title, rounds[0]))
        return Kernels(self._traits).call(stages.staged("merged", title, rounds, self._traits))

    @property
    def descriptions(self) -> list[Description]:
        if not self.is_merged:
            return [self._steps[0].description]
        return [x.description._replace(stage=Stage(at, self.source)) for at, x in enumerate(self._steps)]

    def source(self) -> Source:
        return self.call.source


class Merging:
    """Launches a plan's plain kernels until the builders have its merged ones ready, and for a profile."""

    def __init__(self, plain: Launches, runs: Sequence[_Merged], target: Target, slots: Slots) -> None:
        self._plain, self._runs, self._target, self._slots = plain, runs, target, slots
        self._best, self._runtime = plain, target.device.runtime
        self._runs_left: float = RUNS_BEFORE_MERGING  # until the next look at whether `_best` still is
        for node in slots.of:  # they only stand for buffers now, and a whole graph would slow the collector
            node.inputs, node.scope = (), NO_SCOPE
        self._time_outs = 0  # the device's, when the merged launches took over
        if _mode() == "now":
            with target.device.lock:
                self._take_over()

    def enqueue(self, blocks: Sequence[Block], numbers: Sequence[Any]) -> None:
        self._runs_left -= 1
        if self._runs_left <= 0:
            (self._merge_if_built if self._best is self._plain else self._give_up_if_timed_out)()
        (self._plain if events.observers else self._best).enqueue(blocks, numbers)

    def _merge_if_built(self) -> None:
        self._runs_left = RUNS_BEFORE_MERGING
        if self._runtime.programs.request([run.source() for run in self._runs if run.is_merged]):
            self._runs_left = math.inf
            with contextlib.suppress(GroupTooLarge, KernelTooLarge):
                self._take_over()

    def _take_over(self) -> None:
        calls, descriptions = [run.call for run in self._runs], [run.descriptions[0] for run in self._runs]
        self._best = Launches(self._target, calls, self._slots, descriptions)
        self._runs_left = math.inf
        if self._target.traits.groups_cooperate:
            self._time_outs, self._runs_left = self._runtime.time_outs(), RUNS_BEFORE_MERGING

    def _give_up_if_timed_out(self) -> None:
        """A launch whose wait runs out still gives the right results, but takes far too long."""
        self._runs_left = _RUNS_BETWEEN_CHECKS
        if self._runtime.time_outs() > self._time_outs:
            self._best, self._runs_left = self._plain, math.inf
            warnings.warn(
                f"{self._target.device.name} did not run the work-groups of a launch together. "
                "No result is affected, and this step goes back to one launch for each kernel",
                RuntimeWarning,
                stacklevel=1,
            )


def _mode() -> str:
    mode = os.environ.get("LITENN_MERGE") or _MODES[0]
    if mode not in _MODES:
        raise ValueError(f"LITENN_MERGE must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    return mode
