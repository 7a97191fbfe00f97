"""Remembers drafts by the structure that they were written for, so that equal layers are written once."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence

from litenn.compiler.codegen.drafts import Call, Draft, HostCall, Operand
from litenn.compiler.codegen.writer import Setting
from litenn.compiler.passes.fuse import Group
from litenn.graph import CONSTANT, Node, by_serial, value_key

_DRAFTS_KEPT = 1024
_drafts: OrderedDict[object, tuple[Draft, list[int | Operand]]] = OrderedDict()
_lock = threading.Lock()


def remembered(
    group: Group,
    results: Sequence[Node],
    setting: Setting,
    is_job: bool,
    write: Callable[[], Draft | Call | HostCall],
) -> Draft | Call | HostCall:
    """What `write` gives for `group`, or gave for an equal one."""
    structure, places = _structure(group, results, setting)
    key = (setting.traits, setting.specialize, is_job, *structure)
    with _lock:
        known = _drafts.pop(key, None)
    if known is None:
        draft = write()
        if not isinstance(draft, Draft):
            return draft
        known = draft._replace(operands=()), [places[x] if isinstance(x, Node) else x for x in draft.operands]
    with _lock:
        _drafts[key] = known
        if len(_drafts) > _DRAFTS_KEPT:
            _drafts.popitem(last=False)
    (draft, operands), nodes = known, list(places)
    return draft._replace(operands=tuple([nodes[x] if isinstance(x, int) else x for x in operands]))


def _structure(
    group: Group, results: Sequence[Node], setting: Setting
) -> tuple[list[object], dict[Node, int]]:
    """All that a kernel's text follows from, and a number for each node in it."""
    in_memory, overwrites = setting.storage
    ops = sorted(group.ops.union(results), key=by_serial)
    places = {node: place for place, node in enumerate(ops)}
    parts: list[object] = []
    for node in ops:
        roles = node.scope.roles
        parts += (
            type(node.op),
            node.op,
            node.shape,
            node.dtype,
            node.op is CONSTANT and value_key(node.value),
        )
        parts += (node in group.members, node in in_memory, roles.get(node.serial))
        for operand in node.inputs:
            if operand not in places:
                places[operand] = len(places)
                parts += (operand.shape, operand.dtype, operand.role, operand.scope.name)
            parts += (places[operand], roles.get(operand.base.serial))
    for node in list(places) if overwrites else ():
        if node in overwrites:
            parts += (places[node], places.setdefault(overwrites[node], len(places)))
    parts += [node.scope.name for node in ops]
    parts += [tuple((scope.shapes or {}).items()) for scope in dict.fromkeys([node.scope for node in ops])]
    return parts, places
