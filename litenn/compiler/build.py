"""Compiles a graph into a plan: lower, fuse, schedule, write kernels, and assign buffers."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, cast

from litenn.backend.errors import KernelTooLarge
from litenn.compiler.codegen import Setting, Storage
from litenn.compiler.codegen.emit import Emitter
from litenn.compiler.codegen.lanes import with_working_shuffle
from litenn.compiler.description import Site, Sites, describe
from litenn.compiler.graph import STORED, Check, Kernel, Node, Pick, Spec, is_packed, uncomputed
from litenn.compiler.launches import GroupTooLarge
from litenn.compiler.merging import launches_for, runs_for
from litenn.compiler.passes.activations import Rounding, rounding
from litenn.compiler.passes.buffers import assign_slots, rows_in_place, safe_overwrites
from litenn.compiler.passes.fuse import fuse
from litenn.compiler.passes.lower import Lowering
from litenn.compiler.passes.merge import Step
from litenn.compiler.passes.schedule import Launch, schedule
from litenn.compiler.plan import Plan
from litenn.compiler.sizes import SizeHistory
from litenn.compiler.target import Target


class Job(NamedTuple):
    """What a plan is to compute, all on one device."""

    inputs: Sequence[Node]  # arrive in buffers
    numbers: Sequence[Node]  # arrive by value; other constants become literals
    outputs: Sequence[Node]  # none is a view or an input
    updates: Mapping[Node, Node]  # outputs that may take over the buffer of an input
    history: SizeHistory | None = None  # of the plans that this one is a sibling of
    specialize: bool = True
    keep_all: bool = False  # whether all else that has to be written to memory is an output too
    sites: Mapping[Node, Site] = {}


def build(job: Job) -> tuple[Plan, dict[Node, int]]:
    """The plan, and where each output is in the list of its inputs followed by what running it returns."""
    device = job.outputs[0].device
    traits = with_working_shuffle(device)
    while True:
        try:
            with collector_paused():
                return build_for(job, Target(device, traits))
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


def build_for(job: Job, target: Target) -> tuple[Plan, dict[Node, int]]:
    """One try of `build`. A plan inside another is built by this, so that both are tried again together."""
    recorded = [node for node in uncomputed(job.outputs, set(job.inputs)) if node.base is node]
    rounded = Rounding() if job.keep_all else rounding(recorded, job.outputs)
    lowering = Lowering(target, job.inputs, set(job.numbers), rounded)
    lowering.copy(job.outputs)
    sites = Sites({lowering.twin[x].base: site for x, site in job.sites.items() if x in lowering.twin})
    twin = _exact_twins(lowering, (*job.inputs, *recorded), job.outputs)
    outputs = dict.fromkeys(twin[node] for node in job.outputs)
    updates = {twin[new]: twin[old] for new, old in job.updates.items()}
    nodes = [node for node in uncomputed(outputs) if node.op is not STORED]
    groups = [group for group in fuse(nodes, outputs, updates, target.traits) if group.size]
    launches = schedule(groups, updates, target.traits, job.specialize)

    inputs, results = [twin[node] for node in job.inputs], [_results(launch) for launch in launches]
    in_memory = {*inputs, *outputs, *(node for group in groups for node in group.reads)}
    if job.keep_all:
        outputs |= dict.fromkeys(twin[node] for node in recorded if twin.get(node) in in_memory)
    updated = safe_overwrites(launches, updates)
    reused = rows_in_place(launches, in_memory, outputs, target.traits.group_size)
    storage = Storage(in_memory, updated | reused)
    history = job.history or SizeHistory()
    history.start_plan()
    emitter = Emitter(Setting(target.traits, job.specialize, storage), history.settle)
    steps = []
    for launch, own in zip(launches, results):
        call, jobs = emitter.emit(launch, own)
        steps.append(Step(call, jobs, describe(launch, call, in_memory, sites)))
    runs = runs_for(steps, target, job.specialize)

    fresh = [node for node in outputs if node not in updated and not isinstance(node.op, Check)]
    numbers = [twin.get(node, node) for node in job.numbers]
    rounds = [[step.call for step in together] for run in runs for together in run]
    slots = assign_slots(rounds, inputs, fresh, numbers, storage.overwrites)
    slot_of = {node: slots.of[node] for node in (*fresh, *updated)}
    plan = Plan(target.device, launches_for(runs, target, slots), slots)
    return plan, {node: slot_of[copy] for node, copy in twin.items() if copy in slot_of}


def _exact_twins(lowering: Lowering, nodes: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, Node]:
    """For those of `nodes` whose buffer would have their own type and order. Each output gets one."""
    twins = {node: lowering.as_recorded(node) for node in outputs}
    twins = lowering.twin | twins
    return {
        node: twin.base
        for node in nodes
        if (twin := twins.get(node)) and twin.dtype == node.dtype and is_packed(twin)
    }


def _results(launch: Launch) -> list[Node]:
    """The nodes that a `Kernel` op writes, with stand-ins for those of its results that nothing reads."""
    first, *others = launch[0].members
    if not (isinstance(first.op, Kernel) and others and isinstance(others[0].op, Pick)):
        return [first, *others]
    picked = {node.op: node for node in others}
    return [
        picked.get(Pick(position)) or Node(Pick(position), (first,), *spec, first.device)
        for position, spec in enumerate(cast(list[Spec], first.op.infer(*first.inputs)))
    ]
