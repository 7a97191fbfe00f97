"""Joins jobs that depend on each other into one kernel. They run in *rounds*."""

from collections.abc import Sequence
from typing import NamedTuple

from litenn.backend.device import COUNTERS
from litenn.backend.driver import TWO_GROUPS_A_UNIT
from litenn.backend.traits import Traits
from litenn.compiler.codegen import helpers, templates
from litenn.compiler.codegen.drafts import Draft, Parameter, Special
from litenn.compiler.codegen.jobs import Caller
from litenn.graph import lifted

PATIENCE = 1 << 18  # looks at a counter, which take a GPU about a tenth of a second
_WAITING = ("wait_for_shares", "may_start", "count_share", "leave")
_OWN_NAMES = ("group", "first", "step", "stopped_at", "shares", "told", "min", "barrier", *_WAITING)


class _Round(NamedTuple):
    groups: str  # that its jobs would have as kernels
    calls: str


def most_groups(traits: Traits) -> int:
    """That surely run at the same time, as their registers and local memory are kept to half of a unit's."""
    return 2 * traits.compute_units


def in_rounds(name: str, title: str, rounds: Sequence[Sequence[Draft]], traits: Traits) -> Draft:
    """Where work-groups do not cooperate, which is on a CPU, one work-item does everything."""
    jobs = [job for together in rounds for job in together]
    caller, counts = (
        Caller(jobs, _OWN_NAMES, are_ordered=True),
        [sum(x.groups for x in own) for own in rounds],
    )
    groups = lifted(min, lifted(max, 0, *counts), most_groups(traits)) if traits.groups_cooperate else 1
    if traits.groups_cooperate:
        caller.operand(Special.COUNTERS, Parameter("volatile __global int*", "counters"))
    body = templates.render(
        "compiler/codegen/rounds.cl",
        rounds=[
            _Round(caller.argument(f"round{number}_groups", count), "\n".join(caller.branches(own)))
            for number, (count, own) in enumerate(zip(counts, rounds), 1)
        ],
        groups=traits.groups_cooperate and caller.argument("groups", groups),
        room=TWO_GROUPS_A_UNIT if traits.compute_capability else "",
    )
    owner = "A work-group owns a share of each round" if traits.groups_cooperate else "One work-item does all"
    comment = f"{title}\nIts {len(jobs)} jobs run in {len(rounds)} rounds of independent ones. {owner}."
    draft = caller.kernel(name, comment, body.strip(), groups)
    return _with_waiting(draft, traits) if traits.groups_cooperate else draft


def _with_waiting(draft: Draft, traits: Traits) -> Draft:
    fence, acquire = (helpers.best_for(traits, name) for name in ("fence_device", "acquire"))
    text = templates.render(
        "compiler/codegen/counting.cl", fence=fence, acquire=acquire, patience=PATIENCE, time_outs=COUNTERS
    )
    return draft._replace(
        preamble=(*draft.preamble, text, ""),
        functions=(*draft.functions, *_WAITING),
        helpers=tuple(dict.fromkeys((*draft.helpers, *helpers.needed_by((fence, acquire))))),
    )
