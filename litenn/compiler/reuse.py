"""Finds the plan of a graph that has been compiled before, but perhaps with other numbers in it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from litenn.compiler.build import Job, build
from litenn.compiler.graph import CONSTANT, Node, form_of, uncomputed
from litenn.compiler.plan import Plan
from litenn.compiler.sizes import SizeHistory

_PLANS_KEPT = 64


class _Built(NamedTuple):
    plan: Plan
    slots: list[tuple[int, int]]  # each output's place in the graph, and among the plan's buffers
    literals: list[str | None]  # each constant as the plan has it; None for one that it takes as a number


class Plans:
    """Those of one jitted function. A constant that has changed once is passed as a number from then on."""

    def __init__(self) -> None:
        self._sizes = SizeHistory()
        self._built: dict[tuple[object, ...], _Built] = {}  # the last used last

    def get(self, job: Job) -> tuple[Plan, dict[Node, int], Sequence[Any]]:
        """What `build` gives, and the numbers that the plan takes after the job's own."""
        given = [*job.inputs, *job.numbers]
        nodes = [*given, *uncomputed(job.outputs, set(given))]
        place = {node: at for at, node in enumerate(nodes)}
        ends = [(place[node], place.get(job.updates.get(node, node))) for node in job.outputs]
        key = (nodes[-1].device, nodes[-1].device.traits, len(given), *ends, *form_of(nodes))
        constants = [node for node in nodes if node.op is CONSTANT]
        literals: list[str | None] = [repr(node.value) for node in constants]
        if (built := self._built.pop(key, None)) is not None:
            literals = [old if old == new else None for old, new in zip(built.literals, literals)]
        passed = [node for node, literal in zip(constants, literals) if literal is None]
        if built is None or built.literals != literals:
            plan, slots = build(job._replace(numbers=[*job.numbers, *passed], history=self._sizes))
            built = _Built(plan, [(place[node], slot) for node, slot in slots.items()], literals)
        self._built[key] = built
        if len(self._built) > _PLANS_KEPT:
            del self._built[next(iter(self._built))]
        return built.plan, {nodes[at]: slot for at, slot in built.slots}, [node.value for node in passed]
