"""Computes nodes right away, through the same compiler as `jit`. Plans are cached by the graph's form."""

import itertools
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from litenn.backend.memory import Buffer
from litenn.compiler.build import Job, build
from litenn.compiler.graph import CONSTANT, Node, uncomputed
from litenn.compiler.plan import Plan
from litenn.compiler.sizes import SizeHistory

_PLANS_KEPT = 2048
_WORDS_KEPT = 1 << 20  # in all keys: a plan for a long backward pass counts for many small ones
_buffer_of = attrgetter("buffer")
_history = SizeHistory()
_plans: dict[tuple[object, ...], tuple[Plan, list[tuple[int, int]]]] = {}


def compute(nodes: Iterable[Node], keep_all: bool = False) -> None:
    """Give each node's base a buffer. With `keep_all`, also keep what had to be stored on the way."""
    roots = [base for node in nodes if (base := node.base).buffer is None]
    if len(roots) == 1:
        _compute(roots, keep_all)
        return
    for device in {root.device: None for root in roots}:
        _compute([root for root in roots if root.device is device], keep_all)


def _compute(roots: list[Node], keep_all: bool) -> None:
    is_one_op = len(roots) == 1 and all(map(_buffer_of, roots[0].inputs))
    steps, device = roots if is_one_op else uncomputed(roots), roots[0].device
    place = dict(zip(steps, itertools.count()))
    inputs: list[Node] = []
    buffers: list[Buffer] = []
    numbers: list[Any] = []
    form: list[object] = [device, device.traits, keep_all, len(roots), *map(place.get, roots)]
    for node in steps:
        if node.op is CONSTANT:
            numbers.append(node.value)
        form += (type(node.op), node.op, node.shape, node.dtype, node.scope.name, node.scope.is_mixed)
        for operand in node.inputs:
            if operand.buffer is not None and operand not in place:
                place[operand] = len(place)
                inputs.append(operand)
                buffers.append(operand.buffer)
                form += (operand.shape, operand.dtype)
            form.append(place[operand])

    cached = _plans.get(key := tuple(form))
    if cached is None:
        constants = [node for node in steps if node.op is CONSTANT]
        plan, slots = build(Job(inputs, constants, roots, {}, _history, specialize=False, keep_all=keep_all))
        _make_room()
        cached = _plans[key] = plan, [(place[node], slot) for node, slot in slots.items()]
    plan, results = cached
    buffers += plan.run(buffers, numbers)
    for position, slot in results:
        steps[position].settle(buffers[slot])


def _make_room() -> None:
    keys = list(_plans)
    surplus = sum(map(len, keys)) - _WORDS_KEPT
    for key in keys:
        if surplus <= 0 and len(_plans) < _PLANS_KEPT:
            break
        _plans.pop(key, None)
        surplus -= len(key)
