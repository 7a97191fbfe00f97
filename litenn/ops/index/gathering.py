"""Reads rows of a table by indices on the device, and adds them back. Each is the other's gradient.

Both work on batches: tables (B, rows, F), ids (B, K) and values (B, K, F). An id outside the table reads
zeros and adds to nothing, so no index can touch other memory.
"""

from dataclasses import dataclass

from litenn import graph
from litenn.compiler.codegen import Body, Expression, Index, code
from litenn.compiler.target import Target
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor
from litenn.graph import Composite, Inline, Node, Reducer, Spec, Usage
from litenn.ops.elementwise.formula import as_float
from litenn.ops.index.runs import lies_across
from litenn.ops.index.scattering import scattered
from litenn.ops.reduce.primitives import SUM


@dataclass(frozen=True)
class Gather(Primitive, Inline):
    """result[b, k] = table[b, ids[b, k]]."""

    name = "gather"
    cost = 4
    gradient_reads = (1,)

    def infer(self, table: Node, ids: Node) -> Spec:
        return (*ids.shape, table.shape[2]), table.dtype

    def record(self, table: Node, ids: Node) -> Node:
        if not table.size:
            return graph.constant(0, *self.infer(table, ids), table.device)
        return graph.apply(self, graph.copied(table) if lies_across(table) else table, ids)

    def gradient(self, grad: Tensor, out: Tensor, table: Tensor, ids: Tensor) -> list[Tensor | None]:
        return [Scatter(table.shape[1])(as_float(grad), ids), None]

    def batched(self, table: Node, ids: Node) -> Node:
        """The examples are more ids for a shared table, or else more tables."""
        axis = int(graph.is_shared(table))
        tables = graph.first_example(table) if axis else graph.folded(table, 0)
        return graph.unfolded(graph.apply(self, tables, graph.folded(ids, axis)), axis, ids.shape[0])

    def usage(self, node: Node) -> list[Usage]:
        return [Usage.COSTLY if node.shape[1] > 2 * node.inputs[0].shape[1] else Usage.ONCE, Usage.ONCE]

    def emit(self, body: Body, node: Node, index: Index) -> Expression:
        table, ids = node.inputs
        _, rows, features = table.shape
        batch, position, feature = body.unravel(index, node.shape)
        row = body.let("id", body.value(ids, Index.combine((batch, position), (ids.shape[1], 1))))
        result = body.changing_result("0")
        with body.branch(code("{0} >= 0 && {0} < {1}", row, body.writer.shared_argument(rows, "table_rows"))):
            source = Index.combine((batch, body.index(row, rows), feature), (rows * features, features, 1))
            body.assign(result, body.value(table, source))
        return result


gather = Gather()


@dataclass(frozen=True)
class Scatter(Primitive, Composite):
    """A table in which result[b, ids[b, k]] combines all the values[b, k]. The gradient is that of a sum."""

    rows: int
    reducer: Reducer = SUM
    are_distinct: bool = False  # as the ids from a sort are, which name single elements and are all in range

    def infer(self, values: Node, ids: Node) -> Spec:
        return (values.shape[0], self.rows, values.shape[2]), values.dtype

    def record(self, values: Node, ids: Node) -> Node:
        if not values.size:
            return graph.constant(self.reducer.identity, *self.infer(values, ids), values.device)
        return graph.apply(self, values, ids)

    def gradient(self, grad: Tensor, out: Tensor, values: Tensor, ids: Tensor) -> list[Tensor | None]:
        return [gather(grad, ids), None]

    def batched(self, values: Node, ids: Node) -> Node:
        tables = graph.apply(self, graph.folded(values, 0), graph.folded(ids, 0))
        return graph.unfolded(tables, 0, ids.shape[0])

    def summed(self, values: Node, ids: Node) -> Node | None:
        is_sum = self.reducer is SUM
        return (
            graph.apply(Scatter(self.rows), graph.folded(values, 1), graph.folded(ids, 1)) if is_sum else None
        )

    def lower(self, target: Target, values: Node, ids: Node) -> Node:
        return scattered(target, values, ids, self.rows, self.reducer, self.are_distinct)
