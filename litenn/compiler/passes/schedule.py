"""Orders groups into launches. Small independent groups share one, as a launch costs more than they do."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from litenn.backend.traits import Traits
from litenn.compiler.passes.fuse import Group
from litenn.graph import COPY, FUSION_BARRIER, NARROW_TYPES, NO_SCOPE, Node, roughly

_SMALL = 1 << 20  # elements; postponing a larger group would keep too much memory alive
_TINY = 1 << 11  # elements that take a CPU less time than a launch
_MOST_POSTPONED = 512
_MOST_OPS = 2048  # in one launch, for the sake of the driver's compiler

Jobs = list[Group]  # that share a launch


def schedule(
    groups: Sequence[Group], updates: Mapping[Node, Node], traits: Traits, specialize: bool
) -> list[Jobs]:
    """Small groups wait until a large one needs them, then run in as few rounds as their order allows."""
    launches: list[Jobs] = []
    rounds: list[list[Group]] = []  # each may run once the one before it has
    round_of: dict[Group, int] = {}  # counted from the start of the plan
    rounds_run = 0
    readers: defaultdict[Node, list[Group]] = defaultdict(list)

    def run_rounds_before(end: int) -> None:
        nonlocal rounds_run
        while rounds and rounds_run < end:
            launches.extend(_launches(rounds.pop(0), traits))
            rounds_run += 1

    last, beside_chains = NO_SCOPE, _beside_chains(groups)
    # What needs nothing else, such as rearranging weights, can join the very first launch.
    for group in sorted(groups, key=lambda group: not _is_preparation(group)):
        if last.is_gradient and group.scope.repeats and not group.scope.is_gradient:
            # A recomputation starts, and needs the last one's memory.
            run_rounds_before(rounds_run + len(rounds))
        last = group.scope
        # To overwrite an input, a group must also follow the others that read it.
        overwritten = [updates[node] for node in group.members if node in updates]
        earlier = [*group.needs, *(reader for node in overwritten for reader in readers[node])]
        first_round = max([rounds_run, *(round_of[each] + 1 for each in earlier if each in round_of)])
        if _may_share(group, traits, specialize) or group in beside_chains:
            if first_round == rounds_run + len(rounds):
                rounds.append([])
            rounds[first_round - rounds_run].append(group)
            round_of[group] = first_round
            may_wait = roughly(group.size) <= _SMALL or group.updates_state or _is_preparation(group)
            run_rounds_before(rounds_run + len(rounds) - _MOST_POSTPONED if may_wait else first_round + 1)
        else:
            run_rounds_before(first_round)
            launches.append([group])
        for node in group.reads:
            readers[node].append(group)
    run_rounds_before(rounds_run + len(rounds))
    return launches


def _may_share(group: Group, traits: Traits, specialize: bool) -> bool:
    """Each new mix of jobs is one more kernel to build. That pays only where launches are what takes time."""
    is_last = group.updates_state or not group.is_needed
    return group.kernel is None and (
        is_last or (specialize and (not traits.is_cpu or roughly(group.size) <= _TINY))
    )


def _beside_chains(groups: Sequence[Group]) -> set[Group]:
    """Those that prepare the weights of a chain or finish its totals. They are many, small and alike."""
    chains = {group for group in groups if group.kernel and group.kernel.is_chain}
    found = {other for chain in chains for other in chain.needs if _is_preparation(other)}
    for group in groups:
        if group.layout and group.needs and all(x in chains or x in found for x in group.needs):
            found.add(group)
    return {group for group in found if group.kernel is None}


def _is_preparation(group: Group) -> bool:
    is_rearranging = all(x.op in (COPY, FUSION_BARRIER) or x.dtype in NARROW_TYPES for x in group.members)
    return (
        is_rearranging and not group.needs and not group.updates_state and roughly(group.size) <= 4 * _SMALL
    )


def _launches(groups: Sequence[Group], traits: Traits) -> list[Jobs]:
    launches: list[Jobs] = []
    operands: set[Node] = set()
    op_count = 0
    for group in groups:
        operands |= group.operands
        op_count += group.op_count
        if not launches or len(operands) > traits.max_arguments * 3 // 4 or op_count > _MOST_OPS:
            launches.append([])
            operands, op_count = set(group.operands), group.op_count
        launches[-1].append(group)
    return launches
