"""Compiles a program into a plan: lower, fuse, schedule, write kernels, and assign buffers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from litenn.backend.traits import Traits
from litenn.compiler.buffers import assign_slots, safe_overwrites, temporaries_in_place
from litenn.compiler.codegen import Setting, Storage
from litenn.compiler.codegen.drafts import Call, Slot
from litenn.compiler.codegen.emit import Emitter
from litenn.compiler.description import Site, Sites, describe
from litenn.compiler.literals import SizeHistory
from litenn.compiler.passes.activations import Rounding, rounding
from litenn.compiler.passes.fuse import fuse
from litenn.compiler.passes.lower import Lowering
from litenn.compiler.passes.schedule import Jobs, schedule
from litenn.compiler.plan import Launch, Plan
from litenn.compiler.runs import find_runs, merge_mode
from litenn.compiler.target import Target
from litenn.graph import STORED, Check, Kernel, Node, Pick, Program, Spec, is_packed, uncomputed, widened_type


class Options(NamedTuple):
    history: SizeHistory | None = None  # of the plans that this one is a sibling of
    specialize: bool = True  # whether the plan will run often enough to be worth kernels of its own
    keep_all: bool = False  # whether all else that has to be written to memory is an output too
    sites: Mapping[Node, Site] = {}


class Replacement(NamedTuple):
    """Some recorded nodes that one kernel computes."""

    nodes: Sequence[Node]  # in their order
    results: Mapping[Node, Node]  # for those that are read elsewhere, the kernel's

    def overlaps(self, others: Sequence[Node]) -> bool:
        return self.nodes[0].serial <= others[-1].serial and others[0].serial <= self.nodes[-1].serial


chain_finders: list[Callable[[Program, Target, Rounding], list[Replacement]]] = []  # see `litenn.chains`


def compile_program(program: Program, traits: Traits, options: Options = Options()) -> Plan:  # noqa: B008
    """All of the program is on one device, and none of its outputs is a view or an input."""
    recorded = [node for node in program.equations if node.base is node]
    rounded = Rounding() if options.keep_all else rounding([*program.numbers, *recorded], program.outputs)
    target = Target(program.outputs[0].device, traits)
    lowering = Lowering(target, program.inputs, set(program.numbers), rounded)
    if options.specialize and traits.joins_rows and not options.keep_all:
        chains = [x for find in chain_finders for x in find(program, target, rounded)]
        _lower_chains(lowering, recorded, chains)
    lowering.copy(program.outputs)
    sites = Sites({lowering.lowered[x].base: at for x, at in options.sites.items() if x in lowering.lowered})
    lowered = _exact_copies(lowering, (*program.inputs, *program.numbers, *recorded), program.outputs)
    outputs = dict.fromkeys(lowered[node] for node in program.outputs)
    updates = {lowered[new]: lowered[old] for new, old in program.updates.items()}

    nodes = [node for node in uncomputed(outputs) if node.op is not STORED]
    groups = [group for group in fuse(nodes, outputs, updates, traits) if group.size]
    scheduled = schedule(groups, updates, traits, options.specialize)

    inputs = [lowered[node] for node in program.inputs]
    in_memory = {*inputs, *outputs, *(node for group in groups for node in group.reads)}
    if options.keep_all:
        outputs |= dict.fromkeys(lowered[node] for node in recorded if lowered.get(node) in in_memory)
    updated = safe_overwrites(scheduled, updates)
    storage = Storage(
        in_memory, updated | temporaries_in_place(scheduled, in_memory, outputs, traits.group_size)
    )

    history = options.history or SizeHistory()
    history.start_plan()
    emitter, launches = Emitter(Setting(traits, options.specialize, storage), history.settle), []
    for jobs in scheduled:
        call, drafts = emitter.emit(jobs, _results(jobs))
        description = describe(jobs, call, in_memory, sites) if isinstance(call, Call) else None
        launches.append(Launch(call, drafts, description))
    may_merge = options.specialize and traits.merges and merge_mode() != "never"
    runs = find_runs(launches, traits) if may_merge else [[[each]] for each in launches]

    fresh = [node for node in outputs if node not in updated and not isinstance(node.op, Check)]
    rounds = [[each.call for each in together] for run in runs for together in run]
    slot_of, scratch_bytes = assign_slots(rounds, inputs, fresh, storage.overwrites)
    numbers = {lowered.get(node, node): at for at, node in enumerate(program.numbers)}
    kept = {*fresh, *updated}
    return Plan(
        traits,
        [[[_in_slots(each, slot_of, numbers) for each in together] for together in run] for run in runs],
        len(inputs),
        [node.nbytes for node in fresh],
        scratch_bytes,
        [widened_type(node.dtype) for node in program.numbers],
        {program.places[node]: slot_of[copy] for node, copy in lowered.items() if copy in kept},
    )


def _lower_chains(lowering: Lowering, recorded: Sequence[Node], chains: Sequence[Replacement]) -> None:
    """Each after all that was recorded before it, as the order decides how long values take room."""
    inside = {node for chain in chains for node in chain.nodes}
    for chain in chains:
        lowering.copy([x for x in recorded if x.serial < chain.nodes[0].serial and x not in inside])
        lowering.replace(chain.results)


def _in_slots(launch: Launch, slot_of: Mapping[Node, int], numbers: Mapping[Node, int]) -> Launch:
    """With a slot in the place of each node."""

    def slot(operand: Any, is_number: bool) -> Any:
        if type(operand) is not Node:
            return operand
        return Slot((numbers if is_number else slot_of)[operand], is_number, operand.serial)

    call, jobs, description = launch
    by_value = call.by_value if isinstance(call, Call) else ()
    arguments = tuple([slot(x, at in by_value) for at, x in enumerate(call.arguments)])
    operands = [
        tuple([slot(x, not at.is_pointer) for x, at in zip(job.operands, job.parameters)]) for job in jobs
    ]
    jobs = [job._replace(operands=own) for job, own in zip(jobs, operands)]
    return Launch(call._replace(arguments=arguments), jobs, description)


def _exact_copies(lowering: Lowering, nodes: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, Node]:
    """For those of `nodes` whose buffer would have their own type and order. Each output gets one."""
    copies = {node: lowering.as_recorded(node) for node in outputs}
    copies = lowering.lowered | copies
    return {
        node: copy.base
        for node in nodes
        if (copy := copies.get(node)) and copy.dtype == node.dtype and is_packed(copy)
    }


def _results(jobs: Jobs) -> list[Node]:
    """The nodes that a `Kernel` op writes, with spare ones for those of its results that nothing reads."""
    first, *others = jobs[0].members
    if not (isinstance(first.op, Kernel) and others and isinstance(others[0].op, Pick)):
        return [first, *others]
    picked = {node.op: node for node in others}
    return [
        picked.get(Pick(position)) or Node(Pick(position), (first,), *spec, first.device)
        for position, spec in enumerate(cast(list[Spec], first.op.infer(*first.inputs)))
    ]
