"""Joins many parts of one shape, such as the steps of a sequence, with a kernel that serves any number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from litenn import graph
from litenn.compiler.codegen import Draft, KernelWriter, for_each_item, templates
from litenn.graph import ELEMENT_TYPES, Kernel, Node, Spec

_FEWEST_PARTS = 9  # fewer are better fused into their reader
_SLOTS = 24  # parts that one launch takes


@dataclass(frozen=True)
class _Stack(Kernel):
    """Only the last part may be shorter than the others."""

    axis: int
    name = "stack"

    def infer(self, *parts: Node) -> Spec:
        shape, length = parts[0].shape, sum(part.shape[self.axis] for part in parts)
        return (*shape[: self.axis], length, *shape[self.axis + 1 :]), parts[0].dtype

    def batched(self, *parts: Node) -> Node:
        return graph.apply(_Stack(self.axis + 1), *map(graph.packed, parts))

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        parts, rows = node.inputs, math.prod(node.shape[: self.axis])
        slots = [*parts, *parts[-1:] * (_SLOTS - len(parts))]
        width = parts[0].size // rows
        lanes = 1 if writer.traits.is_cpu else width
        writer.output(node, "stacked")
        writer.define_each(
            writer.argument, part_count=len(parts), part_width=width, total_width=node.size // rows
        )
        code = templates.render(
            "ops/shape/stack.cl",
            type=ELEMENT_TYPES[node.dtype].stored,
            lanes="1" if writer.traits.is_cpu else "PART_WIDTH",
            starts=[
                f"{writer.slot(part, f'part{at}')} + {writer.argument(part.view.offset, f'offset{at}')}"
                for at, part in enumerate(slots)
            ],
        )
        item = "a row" if writer.traits.is_cpu else "an element"
        comment = f"Lays up to {_SLOTS} parts side by side. An item is {item} of one."
        return for_each_item(writer, comment, rows * len(parts) * lanes, code)


def suits_stacking(parts: Sequence[Node]) -> bool:
    return len(parts) >= _FEWEST_PARTS and all(
        part.size and part.shape == parts[0].shape and part.view.is_contiguous for part in parts
    )


def stacked(parts: Sequence[Node], axis: int) -> Node:
    while len(parts) > 1:
        parts = [
            graph.apply(_Stack(axis), *parts[first : first + _SLOTS])
            for first in range(0, len(parts), _SLOTS)
        ]
    return parts[0]
