"""What a kernel is called, and how its opening comment says what it computes."""

import re
import textwrap
from collections.abc import Sequence

from litenn.compiler.graph import COPY, SEAL, Inline, Kernel, Node, Reduce
from litenn.compiler.passes.fuse import Group

_OPS_IN_IDENTIFIER = 3
_BOOKKEEPING = re.compile(r"key|position|check_range|to_\w+|(less|greater)(_equal)?|(not_)?equal|and|or|not")


def op_names(groups: Sequence[Group]) -> list[str]:
    """All the primitive ops of a launch."""
    return list(dict.fromkeys(_computations(groups).values())) or ["copy"]


def telling_names(groups: Sequence[Group]) -> list[str]:
    """Several primitives from one op go by its name, such as softmax. Casts and comparisons are left out."""
    by_purpose: dict[str, dict[str, None]] = {}
    for node, name in _computations(groups).items():
        # A purpose can be the name of a user's class, which need not suit C.
        purpose = "" if isinstance(node.op, Kernel) else re.sub(r"[^a-z0-9_]", "", node.purpose.lower())
        by_purpose.setdefault(purpose.strip("_"), {})[name] = None
    found = [
        [purpose] if purpose and len(names) > 1 else list(names) for purpose, names in by_purpose.items()
    ]
    names = list(dict.fromkeys(name for each in found for name in each)) or ["copy"]
    return [name for name in names if not _BOOKKEEPING.fullmatch(name)] or names


def identifier(groups: Sequence[Group]) -> str:
    names = telling_names(groups)
    return "_".join([name for name in names if f"{name}_grad" not in names][:_OPS_IN_IDENTIFIER])


def in_words(groups: Sequence[Group]) -> str:
    return ", ".join(telling_names(groups))


def wrapped(comment: str) -> str:
    return textwrap.fill(comment, 100, break_on_hyphens=False)


def _computations(groups: Sequence[Group]) -> dict[Node, str]:
    """The largest group's come first. In a group, a kernel of its own comes first, then the rest in order."""
    return {
        node: node.op.name
        for group in sorted(groups, key=lambda group: -group.size)
        for node in sorted(group.ops, key=lambda node: (not isinstance(node.op, Kernel), node.serial))
        if isinstance(node.op, Inline | Reduce | Kernel) and node.op not in (COPY, SEAL)
    }
