"""Sums tensors over all ranks, as ops in the graph, so that eager mode and `jit` share the way.

A bucket is packed and sent to the host as soon as its tensors exist. The host enqueues the rest of the
backward pass before it waits for the first bucket, so the device computes while the network works.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from litenn import graph
from litenn.backend.device import Device
from litenn.backend.memory import Block
from litenn.backend.pinned import PinnedFloats
from litenn.compiler.codegen import Draft, HostCall, KernelWriter
from litenn.core.context import context
from litenn.core.tensor import Tensor, node_of, wrap
from litenn.data.share import share
from litenn.distributed.team import team
from litenn.graph import FLOAT32, Kernel, Node, Spec, contiguous_view
from litenn.ops.elementwise.formula import CASTS

_BUCKETS = 4
_SMALLEST_BUCKET = 1 << 18  # floats; below this, a message costs more than its bytes do
_MOST_TENSORS = 96  # in a bucket: with its own buffer, they fit the arguments of any device's kernel
_CHUNK = 4096  # floats that one work-group packs


def summed(tensors: Sequence[Tensor], by_rows: bool = False) -> list[Tensor]:
    """Each float tensor's float32 sum over the ranks, which must all pass the same shapes.

    With `by_rows`, a rank counts for more or less if it holds more or fewer rows of the batch than others.
    """
    nodes = [_widened(node_of(each)) for each in tensors]
    totals = list(nodes)
    for number, places in enumerate(bucket_places([node.size for node in nodes])):
        total, start = _exchanged(number, [nodes[place] for place in places], by_rows), 0
        for place in places:
            totals[place] = graph.viewed(total, contiguous_view(nodes[place].shape)._replace(offset=start))
            start += nodes[place].size
    return [wrap(node) for node in totals]


def bucket_places(sizes: Sequence[int]) -> list[list[int]]:
    """Which tensors travel together. The last come first, as they do in a backward pass."""
    enough = max(_SMALLEST_BUCKET, sum(sizes) // _BUCKETS)
    buckets: list[list[int]] = []
    for place in reversed([place for place, size in enumerate(sizes) if size]):
        if not buckets or len(buckets[-1]) == _MOST_TENSORS or sum(sizes[i] for i in buckets[-1]) >= enough:
            buckets.append([])
        buckets[-1].append(place)
    return buckets


def _widened(node: Node) -> Node:
    wide = CASTS[FLOAT32].record(node)
    return _early(wide) if node in wide.inputs else wide


def _exchanged(number: int, nodes: Sequence[Node], by_rows: bool) -> Node:
    parts = tuple(node if graph.packed(node) is node else _early(graph.copied(node)) for node in nodes)
    bucket = parts[0] if len(parts) == 1 else _early(graph.apply(_Pack(), *parts))
    # One replay may have several steps under way, so each gets its own memory. Eager ones take turns.
    make_ops = _reused_ops if context.trace is None else _new_ops
    send, receive = make_ops(bucket.device, number, bucket.size, by_rows)
    total = graph.apply(receive, _early(graph.apply(send, bucket)))
    if context.trace is not None:
        context.trace.effects.append(total)  # other ranks wait for it, even if this one has no use for it
    return total


def _early(node: Node) -> Node:
    """Move `node` forward in the recorded order, to right after the last of its inputs."""
    node.serial = math.nextafter(max(each.serial for each in node.inputs), math.inf)
    return node


def _new_ops(device: Device, number: int, size: int, by_rows: bool) -> tuple[Kernel, Kernel]:
    with device.lock:
        pinned = PinnedFloats(device.runtime, size)
    return _Send(pinned), _Receive(pinned, size, by_rows)


_reused_ops = lru_cache(maxsize=64)(_new_ops)


@dataclass(frozen=True)
class _Pack(Kernel):
    """Its inputs, end to end."""

    name = "pack_bucket"

    def infer(self, *parts: Node) -> Spec:
        return (sum(part.size for part in parts),), FLOAT32

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        group_size = writer.traits.group_size
        writer.declare(node, " ".join(f"part{position}" for position in range(len(node.inputs))), "bucket")
        starts = itertools.accumulate((part.size for part in node.inputs), initial=0)
        lines, groups = ["const int group = get_group_id(0);"], 0
        for position, (part, start) in enumerate(zip(node.inputs, starts)):
            first_group, groups = groups, groups + math.ceil(part.size / _CHUNK)
            lines += [
                f"{'} else ' if position else ''}if (group < {groups}) {{",
                f"    const int first = {f'(group - {first_group})' if position else 'group'} * {_CHUNK};",
                f"    const int end = min(first + {_CHUNK}, {part.size});",
                f"    for (int i = first + get_local_id(0); i < end; i += {group_size})",
                f"        bucket[{f'{start} + ' if position else ''}i] = part{position}[i];",
            ]
        comment = f"Lays {len(node.inputs)} tensors end to end. One work-group copies {_CHUNK} floats of one."
        return writer.finish(comment, "\n".join((*lines, "}")), groups, group_size)


@dataclass(frozen=True)
class _Send(Kernel):
    """Starts a bucket on its way to the host. Its result has no value, and only orders what follows."""

    pinned: PinnedFloats
    name = "send_bucket"

    def infer(self, bucket: Node) -> Spec:
        return (), FLOAT32

    def write(self, writer: KernelWriter, node: Node) -> HostCall:
        return HostCall(self.pinned.start_download, (node.inputs[0].base,))


@dataclass(frozen=True)
class _Receive(Kernel):
    """The sum of the buckets that all ranks have sent."""

    pinned: PinnedFloats
    size: int
    by_rows: bool
    name = "receive_bucket"

    def infer(self, sent: Node) -> Spec:
        return (self.size,), FLOAT32

    def write(self, writer: KernelWriter, node: Node) -> HostCall:
        return HostCall(self._receive, (node,))

    def _receive(self, total: Block) -> None:
        own = self.pinned.downloaded()
        if self.by_rows and (weight := share.weight(team.size)) != 1:
            own[:] = own * weight if weight else 0  # the gradient of a mean over no rows may be NaN
        team.add_up(own)
        self.pinned.start_upload(total)
