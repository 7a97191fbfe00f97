"""A stable merge sort of int32 keys, in which every key finds its own place."""

from dataclasses import dataclass

from litenn.compiler import graph
from litenn.compiler.codegen import Draft, KernelWriter, for_each_item, helpers, templates
from litenn.compiler.graph import INT32, Composite, Kernel, Node, Spec
from litenn.compiler.target import Target
from litenn.core.primitive import Primitive

_WAYS = 8  # runs that one pass merges
_SHORTEST_FIRST_RUN = 64
_LONGEST_FIRST_RUN = 512  # a work-item makes this many comparisons one after another
_GPU_COMPARISONS = 1 << 24  # that take about as long as a launch

helpers.define("""
// Whether the key a, at position i, sorts before the key b at position j.
bool precedes(int a, int i, int b, int j) {
    return (a < b) | ((a == b) & (i < j));
}""")


@dataclass(frozen=True)
class Sort(Primitive, Composite):
    """The `count` smallest of each row of keys (rows, length) in order, and where in the row they were."""

    count: int

    def infer(self, keys: Node) -> list[Spec]:
        return [((keys.shape[0], self.count), INT32)] * 2

    def lower(self, target: Target, keys: Node) -> list[Node]:
        (rows, length), count = keys.shape, self.count
        affordable = 0 if target.traits.is_cpu else min(_GPU_COMPARISONS // keys.size, _LONGEST_FIRST_RUN)
        run, span, nodes = None, max(_SHORTEST_FIRST_RUN, affordable), [graph.packed(keys)]
        while run is None or length > count or run < length:
            merge = _Merge(rows, length, run, min(span, length), min(span, length, count))
            nodes = graph.apply_all(merge, *nodes)
            run, span, length = merge.kept, merge.kept * _WAYS, merge.merged_length
        return nodes


@dataclass(frozen=True)
class _Merge(Kernel):
    """Sorts each block of `span` keys, which is made of sorted runs, and keeps the first `kept` of it."""

    rows: int
    length: int
    run: int | None  # None in the first pass, which finds the keys in no order
    span: int
    kept: int
    name = "sort"

    @property
    def merged_length(self) -> int:
        blocks, rest = divmod(self.length, self.span)
        return blocks * self.kept + min(rest, self.kept)

    def infer(self, *inputs: Node) -> list[Spec]:
        return [((self.rows, self.merged_length), INT32)] * 2

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        writer.declare(node, "keys origins", "merged_keys merged_origins")
        writer.define_each(
            writer.argument,
            length=self.length,
            span=self.span,
            kept=self.kept,
            sorted_run=self.run or 0,
            merged_length=self.merged_length,
        )
        code = templates.render("ops/index/merge.cl", run=self.run)
        comment = "One pass of a merge sort. An item is one key, which moves to its place in its block."
        return for_each_item(writer, comment, self.rows * self.length, code)
