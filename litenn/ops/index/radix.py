"""A GPU's radix sort. Each pass counts the values of one digit in each tile, adds up, and moves the keys."""

from dataclasses import dataclass

from litenn import graph
from litenn.backend.traits import Traits
from litenn.compiler.codegen import Draft, KernelWriter, templates
from litenn.graph import INT32, Kernel, Node, Spec, ceil_div, size_class
from litenn.ops.reduce.cumsum import CumSum, sum_of_earlier_lanes

TEAM = 32  # work-items, one for each bit of a word


def radix_sorted(traits: Traits, nodes: list[Node], bits: int, tile: int) -> list[Node]:
    """`nodes` are the keys and, if any, their origins. Both come back in the order of the lowest `bits`."""
    radix = min(traits.group_size, size_class(traits.local_bytes + 1) // 256)
    # The lowest digit comes first. Each pass keeps the order of keys that it finds equal.
    for bit in range(0, bits, radix.bit_length() - 1):
        counts = graph.named(graph.apply(_CountDigits(bit, radix, tile), nodes[0]), "digit_counts")
        running = graph.named(CumSum(2).record(counts), "running_counts")
        nodes = graph.apply_all(_MoveByDigit(bit, radix, tile), running, *nodes)
    return nodes


@dataclass(frozen=True)
class _RadixPass(Kernel):
    """A work-group owns a `tile` of a row, and has a work-item for each value of the digit at this `bit`."""

    bit: int
    radix: int
    tile: int

    def finish(self, writer: KernelWriter, keys: Node, job: str, text: str) -> Draft:
        (rows, length), tiles = keys.shape, ceil_div(keys.shape[1], self.tile)
        writer.define(RADIX=self.radix, TILE=self.tile)
        writer.define_each(writer.argument, length=length, tiles=tiles, bit=self.bit)
        return writer.finish(f"{job} One work-group owns a tile of a row.", text, rows * tiles, self.radix)


class _CountDigits(_RadixPass):
    name = "count_digits"

    def infer(self, keys: Node) -> Spec:
        return (keys.shape[0], self.radix, ceil_div(keys.shape[1], self.tile)), INT32

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        writer.declare(node, "keys", "counts")
        declare = {"tally": writer.local_array("int", "tally", self.radix)}
        text = templates.render("ops/index/sort_count.cl", declare=declare)
        return self.finish(writer, node.inputs[0], "Counts the keys that have each value of a digit.", text)


class _MoveByDigit(_RadixPass):
    name = "sort"

    def infer(self, running_counts: Node, keys: Node, *origins: Node) -> list[Spec]:
        return [(keys.shape, INT32)] * 2

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        writer.declare(node, "running_counts keys origins", "sorted_keys sorted_origins")
        each_team = self.radix // TEAM, self.radix
        arrays = {
            "tile_keys": ("int", [self.tile]),
            "ranks": ("ushort", [self.tile]),
            "order": ("ushort", [self.tile]),
            "holders": ("uint", each_team),
            "seen": ("ushort", each_team),
            "sums": ("uint2", [self.radix]),
        }
        text = templates.render(
            "ops/index/sort_move.cl",
            declare={x: writer.local_array(c_type, x, *shape) for x, (c_type, shape) in arrays.items()},
            has_origins=len(node.inputs) == 3,
            sum_of_earlier_lanes=sum_of_earlier_lanes("uint2"),
        )
        return self.finish(writer, node.inputs[1], "One pass of a radix sort.", text)
