"""Computes nodes right away, through the same compiler as `jit`. Plans are cached by the graph's form."""

from collections.abc import Iterable

from litenn.compiler.build import Job, build
from litenn.compiler.graph import CONSTANT, Node, uncomputed
from litenn.compiler.plan import Plan
from litenn.compiler.sizes import SizeHistory

_PLANS_KEPT = 2048
_WORDS_KEPT = 1 << 20  # in all keys: a plan for a long backward pass counts for many small ones
_history = SizeHistory()
_plans: dict[tuple[object, ...], tuple[Plan, list[tuple[int, int]]]] = {}


def compute(nodes: Iterable[Node], keep_all: bool = False) -> None:
    """Give each node's base a buffer. With `keep_all`, also keep what had to be stored on the way."""
    roots = [base for node in nodes if (base := node.base).buffer is None]
    for device in {root.device: None for root in roots}:
        _compute([root for root in roots if root.device is device], keep_all)


def _compute(roots: list[Node], keep_all: bool) -> None:
    is_one_op = len(roots) == 1 and None not in [each.buffer for each in roots[0].inputs]
    steps = roots if is_one_op else uncomputed(roots)
    place = {node: position for position, node in enumerate(steps)}
    inputs: list[Node] = []
    numbers: list[Node] = []
    device = roots[0].device
    form: list[object] = [device, device.traits, keep_all]
    for node in steps:
        if node.op is CONSTANT:
            numbers.append(node)
        form += (type(node.op), node.op, node.shape, node.dtype, node.scope.name)
        for operand in node.inputs:
            if operand not in place:
                place[operand] = len(place)
                inputs.append(operand)
                form += (operand.shape, operand.dtype)
            form.append(place[operand])
    key = (*form, None, *[place[root] for root in roots])

    cached = _plans.get(key)
    if cached is None:
        plan, slots = build(Job(inputs, numbers, roots, {}, _history, specialize=False, keep_all=keep_all))
        _make_room()
        cached = _plans[key] = plan, [(place[node], slot) for node, slot in slots.items()]
    plan, results = cached
    buffers = [buffer for node in inputs if (buffer := node.buffer) is not None]
    buffers += plan.run(buffers, [node.value for node in numbers])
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
