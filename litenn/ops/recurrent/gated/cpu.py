"""The walk on a CPU. Rows never meet, so a work-item takes a few of them through all time steps."""

from collections.abc import Sequence
from dataclasses import dataclass

from litenn import graph
from litenn.backend.traits import Traits
from litenn.compiler.codegen import Draft, KernelWriter
from litenn.graph import FLOAT32, Node, Span, Spec, ceil_div
from litenn.ops.recurrent.gated.passes import Pass, WalkKernel
from litenn.ops.shape.slicing import padded

_MOST_ROWS = 32  # of a work-item. The more it has, the more often it uses a weight that it has fetched


def walk(own: Pass, traits: Traits, inputs: Sequence[Node]) -> list[Node]:
    sizes, matrix = own.sizes(inputs), own.matrix(graph.converted(inputs[1], FLOAT32))
    # Twelve sums leave room for their operands in 16 registers. AVX-512 has 32.
    block_rows = 4 if sizes.rows > 2 else 1
    vectors = 8 if block_rows == 1 else 4 if traits.vector_width == 16 else 3
    (directions, products, k), columns = matrix.shape, vectors * traits.vector_width
    count = ceil_div(products, columns)
    matrix = padded(matrix, [*map(Span, matrix.shape)], (directions, count * columns, k))
    panels = graph.permuted(graph.reshaped(matrix, (directions, count, columns, k)), (0, 1, 3, 2))
    panels = graph.named(graph.materialized(panels), "panels")
    return graph.apply_all(_CpuWalk(own, block_rows), inputs[0], panels, *inputs[2:])[:-1]


@dataclass(frozen=True)
class _CpuWalk(WalkKernel):
    """Its weight comes as (D, panels, K, columns). Its last result is room for one step's products."""

    block_rows: int  # whose sums are in registers together

    def infer(self, *inputs: Node) -> list[Spec]:
        directions, panels, _, columns = inputs[1].shape
        room = (directions, self.own.sizes(inputs).rows, panels * columns)
        return [(shape, FLOAT32) for shape in (*self.own.result_shapes(inputs), room)]

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        rows, (directions, panels, _, columns) = self.own.sizes(node.inputs).rows, node.inputs[1].shape
        cores, width = ceil_div(writer.traits.compute_units, directions), writer.traits.vector_width
        runs = cores * ceil_div(rows, cores * _MOST_ROWS)
        own_rows = ceil_div(rows, runs * self.block_rows) * self.block_rows
        writer.output(writer.results[-1], "products")
        writer.define_each(writer.argument, own_rows=own_rows)
        writer.define(PANELS=panels, VECTORS=columns // width, COLUMNS=columns)
        body = self.body(
            writer, node, "cpu.cl", block=range(self.block_rows), vectors=range(columns // width), width=width
        )
        comment = self.comment(writer, node, "work-item", "a few")
        return writer.finish(comment, body, directions * ceil_div(rows, own_rows), 1)
