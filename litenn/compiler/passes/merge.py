"""Finds the runs of small kernels that can share one launch, and the rounds within each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from litenn.backend.traits import Traits
from litenn.compiler.codegen import jobs, local_memory, stages
from litenn.compiler.codegen.drafts import Call, Draft
from litenn.compiler.description import Description
from litenn.compiler.graph import Node

_MOST_STEPS = 24  # in a launch, so that a long run is built by several processes
_TINY_BYTES, _TINY_FLOPS = 128 << 10, 256 << 10  # that take a CPU's core about as long as a launch
# A larger kernel is quicker alone, where a GPU runs more of its work-groups at a time.
_SMALL_BYTES, _SMALL_FLOPS, _WAVES = 24 << 20, 2 << 30, 4
_LIGHT_PLAN_BYTES = 64 << 20  # such a plan waits for the host, so that even a slower stage beats a launch
_HOPPER_LOCAL_BYTES, _MOST_HELD_FLOATS = 100 << 10, 100


@dataclass(frozen=True)
class Step:
    """What is a launch until it is merged."""

    call: Call
    jobs: Sequence[Draft]  # the same work, or none if it cannot share a launch
    description: Description

    @cached_property
    def writes(self) -> set[Node]:
        operands = (each for job in self.jobs for each in zip(job.operands, job.parameters))
        return {node for node, parameter in operands if isinstance(node, Node) and parameter.is_written}

    def conflicts_with(self, other: "Step") -> bool:
        return not (self.writes.isdisjoint(other.call.buffers) and other.writes.isdisjoint(self.call.buffers))


Round = list[Step]  # none of which needs another
Run = list[Round]


def merge(steps: Sequence[Step], traits: Traits) -> list[Run]:
    """The steps stay in their order."""
    is_light = sum(step.description.byte_count for step in steps) <= _LIGHT_PLAN_BYTES
    most_groups = _WAVES * (3 if is_light else 1) * stages.most_groups(traits)
    runs: list[Run] = []
    is_small = False
    for step in steps:
        follows_small, is_small = is_small, _is_small(step, traits, most_groups)
        if not (follows_small and is_small and _fit_one_kernel([*steps_of(runs[-1]), step], traits)):
            runs.append([[step]])
        elif any(map(step.conflicts_with, runs[-1][-1])):
            runs[-1].append([step])
        else:
            runs[-1][-1].append(step)
    return runs


def steps_of(run: Run) -> list[Step]:
    return [step for together in run for step in together]


def _is_small(step: Step, traits: Traits, most_groups: int) -> bool:
    most_bytes, most_flops = (_TINY_BYTES, _TINY_FLOPS) if traits.is_cpu else (_SMALL_BYTES, _SMALL_FLOPS)
    return (
        step.description.byte_count <= most_bytes
        and step.description.flops <= most_flops
        and 0 < sum(job.groups for job in step.jobs) <= most_groups
        and all(_leaves_room(job, traits) for job in step.jobs)
        and all(map(jobs.can_be_job, step.jobs))
    )


def _leaves_room(job: Draft, traits: Traits) -> bool:
    """For a second work-group in its compute unit, and for the launch's own word of local memory."""
    most_bytes = _HOPPER_LOCAL_BYTES if traits.compute_capability == 90 else traits.local_bytes - 1024
    local_bytes = local_memory.first_bytes(job.local_arrays)[-1]
    return local_bytes <= most_bytes and job.held_floats <= _MOST_HELD_FLOATS and job.group_size <= 256


def _fit_one_kernel(steps: Sequence[Step], traits: Traits) -> bool:
    drafts = [job for step in steps for job in step.jobs]
    operands = {operand for job in drafts for operand in job.operands}
    numbers = len(steps) + sum(1 + len(job.arguments) for job in drafts)  # each takes half a pointer's room
    return len(steps) <= _MOST_STEPS and len(operands) + numbers // 2 + 2 < traits.max_arguments
