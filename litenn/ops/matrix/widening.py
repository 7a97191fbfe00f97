"""A float32 copy of a 16-bit operand, for a kernel that reads each element too often to convert it there."""

from dataclasses import dataclass

from litenn import graph
from litenn.compiler.codegen import Draft, KernelWriter, for_each_item
from litenn.graph import FLOAT32, Kernel, Node, Spec
from litenn.ops.matrix.problem import Problem


@dataclass(frozen=True)
class _Widen(Kernel):
    """Unlike a cast, it is neither fused into its source nor shared by products, so its result dies soon."""

    reader: Problem
    name = "widen_operand"

    def infer(self, x: Node) -> Spec:
        return x.shape, FLOAT32

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        writer.declare(node, "narrow", "wide")
        text = f"wide[item] = {writer.decoded(node.inputs[0].dtype, 'narrow[item]')};"
        return for_each_item(writer, "An item is one element of a product's operand.", node.size, text)


def widened_for(problem: Problem, x: Node) -> Node:
    return x if x.dtype == FLOAT32 else graph.viewed(graph.apply(_Widen(problem), x.base), x.view)
