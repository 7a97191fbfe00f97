"""A plan that runs often gets fewer launches. They give the same bits, so they can take over at any step."""

import contextlib
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from litenn.backend import events
from litenn.backend.memory import Block
from litenn.backend.source import Source
from litenn.compiler.codegen import jobs, stages
from litenn.compiler.codegen.drafts import Call, Kernels
from litenn.compiler.description import Description, Stage
from litenn.compiler.launches import GroupTooLarge, Launches, Slots
from litenn.compiler.passes.merge import Run, Step, merge, steps_of
from litenn.compiler.target import Target

RUNS_BEFORE_MERGING = 16  # and between two looks at whether the merged kernels are built
_MODES = ("later", "now", "never")


def runs_for(steps: Sequence[Step], target: Target, specialize: bool) -> list[Run]:
    """An eager plan seldom runs often enough. Other GPUs than NVIDIA's keep even independent kernels apart:
    PoCL miscompiles two products with barriers in one kernel, and no other compiler has been tried.
    """
    may_merge = specialize and (target.traits.is_cpu or target.traits.groups_cooperate) and _mode() != "never"
    return merge(steps, target.traits) if may_merge else [[[step]] for step in steps]


def launches_for(runs: Sequence[Run], target: Target, slots: Slots) -> "Launches | Merging":
    merged = [_Merged(run, target) for run in runs]
    calls = [step.call for run in runs for step in steps_of(run)]
    plain = Launches(target.device, calls, slots, [each for run in merged for each in run.descriptions])
    return Merging(plain, merged, target, slots) if len(runs) < len(calls) else plain


class _Merged:
    """The launch that stands for a run of steps. It is written when it is first wanted."""

    def __init__(self, run: Run, target: Target) -> None:
        self._run, self._steps, self._traits = run, steps_of(run), target.traits

    @cached_property
    def call(self) -> Call:
        if len(self._steps) == 1:
            return self._steps[0].call
        rounds = [[job for step in together for job in step.jobs] for together in self._run]
        title = f"{len(self._steps)} small kernels as one."
        if len(rounds) == 1:
            return Kernels(self._traits).call(jobs.joined("merged", title, rounds[0]))
        return Kernels(self._traits).call(stages.staged("merged", title, rounds, self._traits))

    @property
    def descriptions(self) -> list[Description]:
        if len(self._steps) == 1:
            return [self._steps[0].description]
        return [x.description._replace(stage=Stage(at, self.source)) for at, x in enumerate(self._steps)]

    def source(self) -> Source:
        return self.call.source


class Merging:
    """Launches a plan's plain kernels until the builders have its merged ones ready, and for a profile."""

    def __init__(self, plain: Launches, runs: Sequence[_Merged], target: Target, slots: Slots) -> None:
        self._plain, self._runs, self._device, self._slots = plain, runs, target.device, slots
        self._best = self._merged() if _mode() == "now" else plain
        self._is_settled, self._run_count = self._best is not plain, 0

    def enqueue(self, blocks: Sequence[Block], numbers: Sequence[Any]) -> None:
        if not self._is_settled:
            self._run_count += 1
            if self._run_count % RUNS_BEFORE_MERGING == 0:
                self._take_over_if_built()
        (self._plain if events.observers else self._best).enqueue(blocks, numbers)

    def _take_over_if_built(self) -> None:
        sources = [run.source() for run in self._runs]
        if self._device.runtime.programs.request([each for each in sources if each.text]):
            with contextlib.suppress(GroupTooLarge):
                self._best = self._merged()
            self._is_settled = True

    def _merged(self) -> Launches:
        descriptions = [run.descriptions[0] for run in self._runs]
        return Launches(self._device, [run.call for run in self._runs], self._slots, descriptions)


def _mode() -> str:
    mode = os.environ.get("LITENN_MERGE") or _MODES[0]
    if mode not in _MODES:
        raise ValueError(f"LITENN_MERGE must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    return mode
