"""What a kernel, its buffers and its values are called, and how its opening comment says what it computes."""

import functools
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from litenn.compiler.passes.fuse import Group
from litenn.graph import (
    COPY,
    FUSION_BARRIER,
    NARROW_TYPES,
    STORED,
    Kernel,
    Layout,
    Node,
    Op,
    Reduce,
    Scope,
    Shape,
    example,
    expressions_in,
    is_free,
)

_OPS_IN_COMMENT = 6
_VAGUE = {role + suffix for role in ("x", "a", "b", "out") for suffix in ("", "_grad")}


class Roles(NamedTuple):
    """An op's own word for a value is best. A vague one, such as "out", is joined to the op's name."""

    is_one_op: bool = True

    def of_input(self, node: Node, reader: Node | None) -> str:
        """Who computed it plays no part, so that equal layers get equal text."""
        attribute = [node] if node.op is STORED else []
        return self._best(node, *filter(None, [reader]), *attribute) or "x"

    def of_output(self, node: Node) -> str:
        is_computed = isinstance(node.op, Op) and node.op not in (COPY, FUSION_BARRIER)
        return self._best(node, node) or (getattr(node.op, "name", "") if is_computed else "out")

    def of_value(self, node: Node, reader: Node | None) -> str | None:
        return self._best(node, node, *filter(None, [reader]))

    def _best(self, node: Node, *users: Node) -> str | None:
        found = [(role, x.scope) for x in users if (role := x.scope.roles.get(node.serial))]
        if not found:
            return None
        role, scope = min(found, key=lambda each: each[0] in _VAGUE)
        is_clear = role not in _VAGUE or self.is_one_op or not scope.name
        return identifier(role if is_clear else f"{scope.op_name}_{role}") or None


@functools.lru_cache(maxsize=4096)
def identifier(text: str) -> str:
    """Users' classes and attributes have names that need not suit C."""
    allowed = [each for each in text.lower() if each.isascii() and (each.isalnum() or each == "_")]
    return "".join(allowed).lstrip("_0123456789")


def op_names(groups: Sequence[Group]) -> list[str]:
    """All the primitive ops of a launch."""
    ops = (node.op for node in steps(groups) if node.op not in (COPY, FUSION_BARRIER))
    return list(dict.fromkeys(op.name for op in ops if isinstance(op, Op))) or ["copy"]


def scopes_of(nodes: Iterable[Node]) -> dict[str, Scope]:
    """The user's calls that `nodes` belong to, by name."""
    scopes: dict[str, Scope] = {}
    for node in nodes:
        scopes.setdefault(identifier(node.scope.name) or getattr(node.op, "name", "copy"), node.scope)
    return scopes


def kernel_name(groups: Sequence[Group], specialize: bool) -> str:
    """Its main work, the role of its result, and its shape: `dense_x_grad_8x64`. Its header has the rest."""
    largest = max(groups, key=lambda group: example(group.size))
    if (kernel := largest.kernel) and not kernel.has_epilogue:
        return kernel.name if "_" in kernel.name else f"{kernel.name}_kernel"
    ops = _served([largest]) if kernel else _main_work(largest)
    names = list(ops)[:2]
    result = [*largest.members][0 if kernel else -1]
    role = identifier(result.role or "").removeprefix("new_")
    if role not in ("", "out", "product") and (
        kernel or (specialize and len(groups) == len(_served(groups)) == 1)
    ):
        scope = ops[names[0]]
        names[0] = f"{identifier(scope.op_name) if scope.is_gradient and 'grad' in role else names[0]}_{role}"
    size = "x".join(map(str, shape_of(largest))) or "scalar"
    return "_".join([*names, size if specialize or kernel else "kernel"])


def job_name(group: Group) -> str:
    return "_".join([*_main_work(group), "job"])


def axis_names(group: Group, layout: Layout) -> list[str] | None:
    """Such as n, c and hw, if these loops go through the images of an op that says that it takes some."""
    shape, scope = [size for size in shape_of(group) if size > 1], next(iter(_main_work(group).values()))
    given = example(next(iter((scope.shapes or {}).values()), ()))
    may_be_reordered = scope.is_mixed or any(x.dtype in NARROW_TYPES for x in (*group.reads, *group.members))
    if (
        not hasattr(scope.op, "takes_images")
        or may_be_reordered
        or len(shape) != 4
        or (*shape[:2],) != given[:2]
    ):
        return None
    names, axes = [], iter(zip("nchw", shape))
    for size, _ in example(layout):
        name, covered = "", 1
        for letter, own in axes:
            name, covered = name + letter, covered * own
            if covered >= size:
                break
        names.append(name if covered == size else "")
    return names if all(names) else None


def _main_work(group: Group) -> dict[str, Scope]:
    """Of the ops whose values it keeps, that with the most steps. An op goes before its own gradient."""
    served, counts = _served([group]), Counter(identifier(node.scope.name) for node in steps([group]))
    forward = {scope.op_name for scope in served.values() if not scope.is_gradient}
    names = [name for name, scope in served.items() if not (scope.is_gradient and scope.op_name in forward)]
    name = max(names, key=counts.__getitem__)
    return {name: served[name]}


def title(groups: Sequence[Group]) -> str:
    """A line for each op: its name, the shapes that the user gave it, and what it computes."""
    served, lines = dict(list(_served(groups).items())[:_OPS_IN_COMMENT]), []
    for name, scope in served.items():
        given = ", ".join(
            f"{identifier(role)} {example(shape)}" for role, shape in (scope.shapes or {}).items()
        )
        call = (identifier(scope.op_name) or name) + (given and f" of {given}")
        summary = _summary(scope.op)
        lines.append(
            f"The gradient of {call}." if scope.is_gradient else f"{call}{summary and ': '}{summary}."
        )
    if others := [name for name in scopes_of(steps(groups)) if name not in served]:
        lines.append(f"Fused in are steps of {', '.join(others)}.")
    if any(map(is_free, expressions_in([node.shape for node in steps(groups)]))):
        lines.append("It serves a class of sizes, of which these are one example.")
    return "\n".join(map(wrapped, lines))


def _summary(op: object) -> str:
    """Only litenn's own docstrings are known to be harmless in a comment."""
    text = op.__doc__ if str(getattr(op, "__module__", "")).startswith("litenn.") else None
    return (text or "").partition("\n")[0].replace("`", "").split(". ")[0].removesuffix(".")


def _served(groups: Sequence[Group]) -> dict[str, Scope]:
    """The ops whose values it keeps. Other ops only have steps inlined into those."""
    members = {node for group in groups for node in group.members}
    return scopes_of(node for node in steps(groups) if node in members)


def shape_of(group: Group) -> Shape:
    """What its loops go through, less the axes of size 1 that an op has added for its own work."""
    first = next(iter(group.members))
    shape = first.inputs[0].shape if isinstance(first.op, Reduce) else first.shape
    return tuple(size for size in example(shape) if size > 1 or len(shape) <= 4)


def wrapped(comment: str) -> str:
    return textwrap.fill(comment, 104, subsequent_indent="    ", break_on_hyphens=False)


def steps(groups: Sequence[Group]) -> list[Node]:
    """The largest group's come first. In a group, a kernel of its own comes first, then the rest in order."""
    return [
        node
        for group in sorted(groups, key=lambda group: -example(group.size))
        for node in sorted(group.ops, key=lambda node: (not isinstance(node.op, Kernel), node.serial))
        if isinstance(node.op, Op) or node in group.members
    ]
