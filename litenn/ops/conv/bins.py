"""The bins of an adaptive pool, which differ in size and may overlap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from litenn import graph
from litenn.compiler.codegen import Add, Body, Index, Variable, code
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor
from litenn.graph import FLOAT32, Looping, Node, Spec
from litenn.ops.reduce.primitives import SUM


def means_of_bins(x: Tensor, axis: int, bins: int) -> Tensor:
    starts, ends = bin_edges(x.shape[axis], bins)
    sizes: np.ndarray = (ends - starts).reshape(-1, *[1] * (3 - axis))
    return SumsOfBins(axis, bins)(x) / sizes


def bin_edges(size: int, bins: int) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(bins) * size // bins, -(np.arange(1, bins + 1) * -size // bins)


@dataclass(frozen=True)
class SumsOfBins(Primitive, Looping):
    """The bins that hold a pixel are found as the pixels of a bin are. So this is its own adjoint."""

    axis: int
    bins: int
    name, reducer = "sum_of_bin", SUM
    gradient_reads = ()

    def infer(self, x: Node) -> Spec:
        return (*x.shape[: self.axis], self.bins, *x.shape[self.axis + 1 :]), FLOAT32

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [SumsOfBins(self.axis, x.shape[self.axis])(grad)]

    def reordered(self, order: Sequence[int]) -> "SumsOfBins":
        return SumsOfBins(order.index(self.axis), self.bins)

    def batched(self, x: Node) -> Node:
        return graph.apply(SumsOfBins(self.axis + 1, self.bins), x)

    def neighbours(self, node: Node) -> int:
        return math.prod(node.shape[self.axis + 1 :])

    def write_loop(self, body: Body, node: Node, index: Index, add: Add) -> None:
        (x,), inner = node.inputs, self.neighbours(node)
        before, along, after = body.unravel(index, (math.prod(node.shape[: self.axis]), self.bins, inner))
        size, cast = x.shape[self.axis], "(long)" * (x.shape[self.axis] * self.bins >= 2**30)
        pixels, bins = body.writer.size(size, "pixels"), body.writer.size(self.bins, "bins")
        edge = code(f"{cast}{{0}} * {{1}}", body.integer(along), pixels, type=None)
        first = body.let("first", code("{0} / {1}", edge, bins, type=None))
        end = body.let("end", code("({0} + {1} + {2} - 1) / {2}", edge, pixels, bins, type=None))
        with body.loop(pixel := Variable("pixel"), first, end):
            add(x, Index.combine((before, body.index(pixel, size), after), (size * inner, inner, 1)))
