"""What a launch does, in the terms that a profile shows."""

import bisect
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from litenn.backend.source import Source
from litenn.compiler.codegen.drafts import Call
from litenn.compiler.codegen.naming import op_names
from litenn.compiler.passes.fuse import Group
from litenn.graph import Formula, Kernel, Leaf, Node, Reduce, Shape, by_serial


class Site(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int


class MergedInto(NamedTuple):
    """A kernel's place in the launch that it is merged into."""

    position: int
    merged_source: Callable[[], Source]


class Description(NamedTuple):
    source: Source
    ops: tuple[str, ...]
    sites: tuple[Site, ...]  # known only under `jit`: an eager plan serves many lines
    reads: tuple[Shape, ...]
    writes: tuple[Shape, ...]
    byte_count: int  # each buffer once, so the least that the kernel can move
    flops: int  # one for each element of an element-wise op or a reduction
    global_size: Shape
    local_size: Shape | None
    merged_into: MergedInto | None = None


class Sites:
    def __init__(self, sites: Mapping[Node, Site]) -> None:
        self._sites, self._in_order = sites, sorted(sites, key=by_serial)

    def of(self, nodes: Sequence[Node]) -> tuple[Site, ...]:
        """A step inside an op has no line. It takes that of the next node that has one: the op's result."""
        own = [node for node in nodes if node in self._sites and not isinstance(node.op, Leaf)]
        if not own:
            after = bisect.bisect(self._in_order, nodes[-1].serial, key=by_serial)
            own = self._in_order[after : after + 1]
        own.sort(key=lambda node: not isinstance(node.op, Kernel))
        return tuple(dict.fromkeys(self._sites[node] for node in own))


def describe(launch: Sequence[Group], call: Call, in_memory: Container[Node], sites: Sites) -> Description:
    written = [node for group in launch for node in group.members if node in in_memory]
    nodes = sorted({node for group in launch for node in group.ops}, key=by_serial)
    read = sorted({node for group in launch for node in group.reads}, key=by_serial)
    return Description(
        call.source,
        tuple(op_names(launch)),
        sites.of(nodes),
        tuple(node.shape for node in read),
        tuple(node.shape for node in written),
        sum(node.nbytes for node in (*read, *written)) // (call.launches or 1),
        sum(map(_flops, nodes)) // (call.launches or 1),
        call.global_size,
        call.local_size,
    )


def _flops(node: Node) -> int:
    if isinstance(node.op, Kernel):
        return node.op.flops(node)
    if isinstance(node.op, Reduce):
        return node.inputs[0].size
    return node.size if isinstance(node.op, Formula) and node.op.cost else 0
