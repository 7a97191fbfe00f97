"""A stable merge sort of int32 keys, in which every key finds its own place."""

from dataclasses import dataclass

from litenn.compiler import graph
from litenn.compiler.codegen import helpers, templates
from litenn.compiler.codegen.items import for_each_item
from litenn.compiler.codegen.writer import Call, KernelWriter
from litenn.compiler.graph import INT32, Kernel, Node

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

    def __post_init__(self) -> None:
        object.__setattr__(self, "results", (((self.rows, self.merged_length), INT32),) * 2)

    def write(self, writer: KernelWriter, node: Node) -> Call:
        for name, result in zip(("merged_keys", "merged_origins"), writer.results):
            writer.output(result, name)
        for name, operand in zip(("keys", "origins"), node.inputs):
            writer.input(operand, name)
        sizes = {name: writer.size(getattr(self, name), name) for name in _SIZES}
        code = templates.render("ops/index/merge.cl", run=self.run and writer.size(self.run, "run"), **sizes)
        comment = "One pass of a merge sort. An item is one key, which moves to its place in its block."
        return for_each_item(writer, self.name, comment, self.rows * self.length, code)


_SIZES = ("length", "span", "kept", "merged_length")


def sorted_rows(keys: Node, count: int) -> list[Node]:
    """The `count` smallest of each row of `keys` (rows, length) in order, and where in the row they were."""
    rows, length = keys.shape
    if not rows or not count:
        return [graph.constant(0, (rows, count), INT32, keys.device)] * 2
    affordable = 0 if keys.device.traits.is_cpu else min(_GPU_COMPARISONS // keys.size, _LONGEST_FIRST_RUN)
    run, span, nodes = None, max(_SHORTEST_FIRST_RUN, affordable), [graph.packed(keys)]
    while run is None or length > count or run < length:
        merge = _Merge(rows, length, run, min(span, length), min(span, length, count))
        nodes = graph.apply_all(merge, tuple(nodes))
        run, span, length = merge.kept, merge.kept * _WAYS, merge.merged_length
    return nodes
