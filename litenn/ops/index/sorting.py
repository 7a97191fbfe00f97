"""Stable sorts of rows of int32 keys, which may stop at the first few keys of each row.

A CPU's work-item sorts a whole row, in the way that suits its length. A GPU sorts a short row, or finds the
first few of a long one, in blocks in local memory. It merges a few blocks, and sorts more by radix.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from litenn import graph
from litenn.backend.traits import Traits
from litenn.compiler.codegen import Draft, KernelWriter, for_each_item, helpers, templates
from litenn.compiler.target import Target
from litenn.core.primitive import Primitive
from litenn.graph import INT32, Composite, Kernel, Node, Span, Spec, ceil_div, roughly, size_class
from litenn.ops.index.radix import TEAM, radix_sorted

_LONGEST_RANKED = 96  # keys; comparing all pairs takes vectors, and no branch
_KEYS_FOR_A_HEAP = 40  # for each one that is kept
_WAYS, _MOST_MERGED = 8, 1 << 18  # blocks of a row, and keys in all: a merge saves launches, but not work
_CPU_METHODS = {
    "rank": "Sorts short rows by comparing all pairs of keys.",
    "heap": "Finds the smallest keys of long rows with a heap.",
    "radix": "A radix sort, by one byte of the keys after another.",
}

helpers.define_file(Path(__file__).with_name("sort_helpers.cl"))


@dataclass(frozen=True)
class Sort(Primitive, Composite):
    """The `count` smallest of each row of keys (rows, length) in order, and where in the row they were."""

    count: int
    bits: int = 32  # if fewer, no key is negative or has more

    def infer(self, keys: Node) -> list[Spec]:
        return [((keys.shape[0], self.count), INT32)] * 2

    def batched(self, keys: Node) -> list[Node]:
        return [graph.unfolded(x, 0, keys.shape[0]) for x in graph.apply_all(self, graph.folded(keys, 0))]

    def lower(self, target: Target, keys: Node) -> list[Node]:
        sort = self._alone if target.traits.group_size < TEAM else self._in_groups
        first = [Span(keys.shape[0]), Span(self.count)]
        return [graph.sliced(each, first) for each in sort(target.traits, graph.materialized(keys))[:2]]

    def _alone(self, traits: Traits, keys: Node) -> list[Node]:
        length = keys.shape[1]
        if length >= _KEYS_FOR_A_HEAP * self.count:
            return graph.apply_all(_SortRows("heap", self.count), keys)
        if length <= _LONGEST_RANKED:
            return graph.apply_all(_SortRows("rank", length), keys)
        return graph.apply_all(_SortRows("radix", length, ceil_div(self.bits, 8)), keys)

    def _in_groups(self, traits: Traits, keys: Node) -> list[Node]:
        nodes, block = [keys], _largest_tile(traits)
        # The smallest few of a row are among the smallest few of its blocks.
        while nodes[0].shape[1] > block >= 2 * self.count:
            nodes = graph.apply_all(_SortBlocks(block, self.count), *nodes)
        length = nodes[0].shape[1]
        if length <= block:
            return graph.apply_all(_SortBlocks(size_class(length), self.count), *nodes)
        if length <= _WAYS * block and roughly(nodes[0].size) <= _MOST_MERGED:
            block = max(size_class(length) // _WAYS, 2 * traits.group_size)  # small ones are sorted sooner
            return graph.apply_all(_Merge(block), *graph.apply_all(_SortBlocks(block, block), *nodes))
        return radix_sorted(traits, nodes, self.bits, block)


@dataclass(frozen=True)
class _SortRows(Kernel):
    method: Literal["rank", "heap", "radix"]
    kept: int
    bytes: int = 0  # that a radix sort goes by
    name = "sort"

    def infer(self, keys: Node) -> list[Spec]:
        return [((keys.shape[0], self.kept), INT32)] * (4 if self.bytes > 1 else 2)

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        rows, length = node.inputs[0].shape
        writer.declare(node, "keys", "sorted_keys sorted_origins spare_keys spare_origins")
        writer.define_each(writer.argument, length=length, kept=self.kept)
        text = templates.render(f"ops/index/sort_{self.method}.cl", bytes=self.bytes)
        return for_each_item(writer, f"{_CPU_METHODS[self.method]} An item is one row.", rows, text)


@dataclass(frozen=True)
class _SortBlocks(Kernel):
    """Sorts each `block` of keys in a row, and keeps the first of them. It takes their origins, if any."""

    block: int  # a power of two
    kept: int
    name = "sort"

    def infer(self, keys: Node, *origins: Node) -> list[Spec]:
        blocks, rest = divmod(keys.shape[1], self.block)
        return [((keys.shape[0], blocks * self.kept + min(rest, self.kept)), INT32)] * 2

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        (rows, length), group_size = node.inputs[0].shape, writer.traits.group_size
        tile, blocks = max(self.block, 2 * group_size), ceil_div(length, self.block)
        writer.declare(node, "keys origins", "sorted_keys sorted_origins")
        writer.define(GROUP_SIZE=group_size)
        writer.define_each(writer.size, tile=tile, block=self.block, wanted=size_class(self.kept))
        writer.define_each(
            writer.argument,
            rows=rows,
            length=length,
            blocks=blocks,
            kept=self.kept,
            sorted_length=writer.results[0].shape[1],
        )
        text = templates.render(
            "ops/index/sort_blocks.cl",
            has_origins=len(node.inputs) == 2,
            declare_tile=writer.local_array("int2", "tile", _largest_tile(writer.traits)),
        )
        comment = "A bitonic sort of each block of a row. One work-group owns a tile of one or more blocks."
        return writer.finish(comment, text, ceil_div(rows * blocks * self.block, tile), group_size)


@dataclass(frozen=True)
class _Merge(Kernel):
    """Makes one sorted row of up to `_WAYS` sorted blocks."""

    block: int
    name = "merge"

    def infer(self, keys: Node, origins: Node) -> list[Spec]:
        return [(keys.shape, INT32)] * 2

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        keys = node.inputs[0]
        writer.declare(node, "keys origins", "merged_keys merged_origins")
        writer.define(WAYS=_WAYS)
        writer.define_each(writer.argument, length=keys.shape[1], block=self.block)
        text = templates.render("ops/index/sort_merge.cl")
        return for_each_item(writer, "Merges sorted blocks. An item is one key.", keys.size, text)


def _largest_tile(traits: Traits) -> int:
    """Of keys with their positions, in at most half of the local memory."""
    return min(8 * traits.group_size, 1 << (traits.local_bytes // 16).bit_length() - 1)
