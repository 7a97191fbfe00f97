"""Finds the runs of small kernels that can share one launch, and the rounds within each."""

import os
from collections.abc import Sequence

from litenn.backend.traits import Traits
from litenn.compiler.codegen import jobs, local_memory, rounds
from litenn.compiler.codegen.drafts import Call, Draft, Kernels
from litenn.compiler.plan import Launch, Run, launches_of
from litenn.graph import example, roughly

_MODES = ("later", "now", "never")
_MOST_KERNELS = 24  # in a launch, so that a long run is built by several processes
_TINY_BYTES, _TINY_FLOPS = 128 << 10, 256 << 10  # that take a CPU's core about as long as a launch
# A larger kernel is quicker alone, where a GPU runs more of its work-groups at a time.
_SMALL_BYTES, _SMALL_FLOPS, _WAVES = 24 << 20, 2 << 30, 4
_ONE_WAVE_BYTES = 36 << 20  # for a kernel whose work-groups all run at once in a merged launch too
_LIGHT_PLAN_BYTES = 64 << 20  # such a plan waits for the host, so that even a slower job beats a launch
_MOST_HELD_FLOATS = 100


def find_runs(launches: Sequence[Launch], traits: Traits) -> list[Run]:
    """The launches stay in their order."""
    described = [each.description for each in launches if each.description]
    is_light = roughly(sum(each.byte_count for each in described)) <= _LIGHT_PLAN_BYTES
    most_groups = _WAVES * (3 if is_light else 1) * rounds.most_groups(traits)
    runs: list[Run] = []
    is_small = False
    for launch in launches:
        follows_small, is_small = is_small, _is_small(launch, traits, most_groups)
        if not (follows_small and is_small and _fit_one_kernel([*launches_of(runs[-1]), launch], traits)):
            runs.append([[launch]])
        elif any(_writes_to(launch, other) or _writes_to(other, launch) for other in runs[-1][-1]):
            runs[-1].append([launch])
        else:
            runs[-1][-1].append(launch)
    return runs


def merged_call(run: Run, traits: Traits) -> Call:
    """The one launch that does the work of all in `run`."""
    in_order = [[job for launch in together for job in launch.jobs] for together in run]
    title = f"{len(launches_of(run))} small kernels as one."
    if len(in_order) == 1:
        return Kernels(traits).call(jobs.joined("merged", title, in_order[0]))
    return Kernels(traits).call(rounds.in_rounds("merged", title, in_order, traits))


def _writes_to(launch: Launch, other: Launch) -> bool:
    operands = (each for job in launch.jobs for each in zip(job.operands, job.parameters))
    return not {x for x, parameter in operands if parameter.is_written}.isdisjoint(other.call.buffers)


def _is_small(launch: Launch, traits: Traits, most_groups: int) -> bool:
    most_bytes, most_flops = (_TINY_BYTES, _TINY_FLOPS) if traits.is_cpu else (_SMALL_BYTES, _SMALL_FLOPS)
    groups = example(sum(job.groups for job in launch.jobs))
    if not traits.is_cpu and groups <= rounds.most_groups(traits):
        most_bytes = _ONE_WAVE_BYTES
    return (
        launch.description is not None
        and roughly(launch.description.byte_count) <= most_bytes
        and example(launch.description.flops) <= most_flops
        and 0 < groups <= most_groups
        and all(_leaves_room(job, traits) for job in launch.jobs)
        and all(map(jobs.can_be_job, launch.jobs))
    )


def _leaves_room(job: Draft, traits: Traits) -> bool:
    """For a second work-group in its compute unit, and for the launch's own word of local memory."""
    most_bytes = local_memory.HOPPER_BYTES // 2 if traits.compute_capability == 90 else traits.local_bytes
    local_bytes = local_memory.first_bytes(job.local_arrays)[-1] + 1024
    return local_bytes <= most_bytes and job.held_floats <= _MOST_HELD_FLOATS and job.group_size <= 256


def _fit_one_kernel(launches: Sequence[Launch], traits: Traits) -> bool:
    drafts = [job for launch in launches for job in launch.jobs]
    operands = {operand for job in drafts for operand in job.operands}
    numbers = len(launches) + sum(
        1 + len(job.arguments) for job in drafts
    )  # each takes half a pointer's room
    return len(launches) <= _MOST_KERNELS and len(operands) + numbers // 2 + 2 < traits.max_arguments


def merge_mode() -> str:
    mode = os.environ.get("LITENN_MERGE") or _MODES[0]
    if mode not in _MODES:
        raise ValueError(f"LITENN_MERGE must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    return mode
