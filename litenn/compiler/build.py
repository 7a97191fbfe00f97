"""Compiles a graph into a plan: simplify, fuse, schedule, write kernels, and assign buffers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from litenn.backend.memory import block_size
from litenn.backend.traits import Traits
from litenn.compiler.codegen.emit import emit
from litenn.compiler.codegen.writer import Call, KernelWriter, Storage
from litenn.compiler.description import Site, describe
from litenn.compiler.graph import ARGUMENT, STORED, Check, Kernel, Node, Pick, uncomputed
from litenn.compiler.passes.fuse import fuse
from litenn.compiler.passes.schedule import Bundle, safe_overwrites, schedule
from litenn.compiler.plan import GroupTooLarge, Plan, Slots


class Job(NamedTuple):
    """What a plan is to compute, all on one device."""

    inputs: Sequence[Node]  # arrive in buffers
    numbers: Sequence[Node]  # arrive by value; other constants become literals
    outputs: Sequence[Node]  # none is a view or an input
    updates: Mapping[Node, Node]  # outputs that may take over the buffer of an input
    specialize: bool = True
    keep_all: bool = False  # whether all else that has to be written to memory is an output too
    sites: Mapping[Node, Site] = {}


def build(job: Job) -> tuple[Plan, dict[Node, int]]:
    """The plan, and where each output is in the list of buffers that running it returns."""
    nodes, twin = _simplified(job)
    device = job.outputs[0].device
    traits = device.traits
    while True:
        try:
            return _build(job, nodes, twin, traits)
        except GroupTooLarge:
            traits = traits._replace(group_size=traits.group_size // 2)


def _simplified(job: Job) -> tuple[list[Node], dict[Node, Node]]:
    """A private copy of the graph in which equal computations are one node, and each node's twin in it."""
    twin = {node: Node(STORED, (), node.shape, node.dtype, node.device) for node in job.inputs}
    numbers = set(job.numbers)
    distinct: dict[object, Node] = {}
    for node in uncomputed(job.outputs):
        if node in twin:
            continue
        op = ARGUMENT if node in numbers else node.op
        inputs = tuple(twin[each] for each in node.inputs)
        key = node if node in numbers else (type(op), op, inputs, node.shape, node.dtype, repr(node.value))
        if key not in distinct:
            distinct[key] = Node(op, inputs, node.shape, node.dtype, node.device)
            distinct[key].value, distinct[key].purpose = node.value, node.purpose
        twin[node] = distinct[key]
    return list(distinct.values()), twin


def _build(
    job: Job, nodes: list[Node], twin: dict[Node, Node], traits: Traits
) -> tuple[Plan, dict[Node, int]]:
    outputs = dict.fromkeys(twin[node] for node in job.outputs)
    updates = {twin[new]: twin[old] for new, old in job.updates.items()}
    groups = [group for group in fuse(nodes, outputs, updates, traits) if group.size]
    launches = schedule(groups, updates, traits)
    loaded = {node for group in groups for node in group.reads}
    if job.keep_all:
        outputs |= dict.fromkeys(node for node in nodes if node in loaded)

    inputs = [twin[node] for node in job.inputs]
    results = [_results(bundle) for bundle in launches]
    always_written = [
        node
        for bundle, nodes in zip(launches, results)
        if (kernel := bundle[0].kernel) and not kernel.fuses_stores
        for node in nodes
    ]
    storage = Storage(
        frozenset((*inputs, *outputs, *loaded, *always_written)), safe_overwrites(launches, updates)
    )
    calls = [
        emit(bundle, KernelWriter(traits, job.specialize, storage, nodes))
        for bundle, nodes in zip(launches, results)
    ]
    fresh = [node for node in outputs if node not in storage.overwrites and not isinstance(node.op, Check)]
    slots = _assign_slots(calls, inputs, fresh, [twin.get(node, node) for node in job.numbers])
    slot_of = {node: slots.of[storage.overwrites.get(node, node)] for node in (*fresh, *storage.overwrites)}
    sites = {twin[node]: site for node, site in job.sites.items() if node in twin}
    descriptions = [
        describe(
            bundle,
            call,
            [node for group in bundle for node in group.members if node in storage.in_memory],
            sites,
        )
        for bundle, call in zip(launches, calls)
    ]
    plan = Plan(job.outputs[0].device, calls, slots, descriptions)
    return plan, {node: slot_of[copy] for node, copy in twin.items() if copy in slot_of}


def _results(bundle: Bundle) -> list[Node]:
    """The nodes that a `Kernel` op writes, with stand-ins for those of its results that nothing reads."""
    first, *others = bundle[0].members
    if not (isinstance(first.op, Kernel) and first.op.results):
        return [first, *others]
    picked = {node.op: node for node in others}
    return [
        picked.get(Pick(position)) or Node(Pick(position), (first,), shape, dtype, first.device)
        for position, (shape, dtype) in enumerate(first.op.results)
    ]


def _assign_slots(
    calls: Sequence[Call], inputs: list[Node], outputs: list[Node], numbers: list[Node]
) -> Slots:
    """Give each value a buffer. Temporaries that are never alive at the same launch share one."""
    slot_of = {node: slot for slot, node in enumerate((*inputs, *outputs))}
    first_use: dict[Node, int] = {}
    lifetime: dict[Node, int] = {}  # a bit for each launch
    for position, call in enumerate(calls):
        for place, node in enumerate(call.arguments):
            if isinstance(node, Node) and place not in call.by_value and node not in slot_of:
                lifetime[node] = (2 << position) - (1 << first_use.setdefault(node, position))

    sizes: list[int] = []
    busy: list[int] = []
    for node in sorted(lifetime, key=lambda node: -node.nbytes):
        scratch = next((each for each, taken in enumerate(busy) if not taken & lifetime[node]), len(busy))
        if scratch == len(busy):
            sizes.append(block_size(node.nbytes))
            busy.append(0)
        busy[scratch] |= lifetime[node]
        slot_of[node] = len(inputs) + len(outputs) + scratch
    return Slots(slot_of, len(inputs), [block_size(node.nbytes) for node in outputs], sizes, numbers)
