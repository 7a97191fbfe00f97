"""Reads rows of a table by indices on the device, and adds them back. Each is the other's gradient.

Both work on batches: tables (B, rows, F), ids (B, K) and values (B, K, F). An id outside the table reads
zeros and adds to nothing, so no index can touch other memory.
"""

from dataclasses import dataclass

from litenn import graph
from litenn.compiler.codegen import (
    Body,
    Draft,
    Expression,
    Index,
    KernelWriter,
    code,
    for_each_item,
    helpers,
    templates,
)
from litenn.compiler.target import Target
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor
from litenn.graph import (
    ELEMENT_TYPES,
    FLOAT32,
    Composite,
    Inline,
    Kernel,
    Node,
    Reducer,
    Spec,
    ceil_div,
    literal,
)
from litenn.ops.elementwise.formula import as_float
from litenn.ops.index.sorting import Sort
from litenn.ops.reduce.primitives import SUM

_JOB = "Combines rows of values into the rows of a table that ids name."
_MOST_IDS_SCANNED = 32  # by each element of the table; more are sorted first
_LONGEST_PLAIN_SUM = 512  # terms; so many equal ones lose up to 1e-5 of their sum
_FEWEST_LANES, _ENOUGH_ITEMS = 64, 1 << 20  # on a GPU
_NARROWEST_STRIP = 64  # features; cores that shared a cache line would take turns

helpers.define("""
// How many of the sorted keys are below the limit.
int count_below(__global const int* keys, int count, int limit) {
    int low = 0, high = count;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (keys[middle] < limit) low = middle + 1;
        else high = middle;
    }
    return low;
}""")


helpers.define("""
// What rounding drops from total + term. Kahan's sum carries that over into the next term.
float lost_in_adding(float total, float term) {
    const float sum = total + term;
    return fabs(sum) < INFINITY ? term - (sum - total) : 0.0f;
}""")


@dataclass(frozen=True)
class Gather(Primitive, Inline):
    """result[b, k] = table[b, ids[b, k]]."""

    name = "gather"
    cost = 4
    gradient_reads = (1,)

    def infer(self, table: Node, ids: Node) -> Spec:
        return (*ids.shape, table.shape[2]), table.dtype

    def record(self, table: Node, ids: Node) -> Node:
        return (
            graph.apply(self, table, ids)
            if table.size
            else graph.constant(0, *self.infer(table, ids), table.device)
        )

    def gradient(self, grad: Tensor, out: Tensor, table: Tensor, ids: Tensor) -> list[Tensor | None]:
        return [Scatter(table.shape[1])(as_float(grad), ids), None]

    def batched(self, table: Node, ids: Node) -> Node:
        """The examples are more ids for a shared table, or else more tables."""
        axis = int(graph.is_shared(table))
        tables = graph.first_example(table) if axis else graph.folded(table, 0)
        return graph.unfolded(graph.apply(self, tables, graph.folded(ids, axis)), axis, ids.shape[0])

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
        return graph.apply(self, graph.folded(values, 1), graph.folded(ids, 1)) if is_sum else None

    def lower(self, target: Target, values: Node, ids: Node) -> Node:
        count, is_cpu = ids.shape[1], target.traits.is_cpu
        lookup = (
            Sort(count).record_all(ids) if not is_cpu and count > _MOST_IDS_SCANNED else [graph.packed(ids)]
        )
        is_careful = self.reducer is SUM and values.dtype == FLOAT32 and count > _LONGEST_PLAIN_SUM
        kernel = _ScatterKernel(self, is_careful, tables=1 + (is_careful and is_cpu))
        return graph.apply_all(kernel, graph.packed(values), *lookup)[0]


@dataclass(frozen=True)
class _ScatterKernel(Kernel):
    """Each element of the table has one owner, who combines its values in their order. So results repeat."""

    scatter: Scatter
    is_careful: bool
    tables: int  # on a CPU, a second one holds what careful sums have lost
    name = "scatter"

    def infer(self, values: Node, ids: Node, *origins: Node) -> list[Spec]:
        return [self.scatter.infer(values, ids)] * self.tables

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        (batches, rows, features), dtype = self.scatter.infer(*node.inputs[:2])
        writer.declare(node, "values ids origins", "table table_lost")
        writer.define_each(writer.argument, rows=rows, count=node.inputs[1].shape[1])
        writer.define_each(writer.size, features=features)
        values = {
            "type": ELEMENT_TYPES[dtype].stored,
            "is_careful": self.is_careful,
            "identity": literal(dtype.type(self.scatter.reducer.identity)),
            "combine": self.scatter.reducer.code.format,
        }
        if not writer.traits.is_cpu:
            text = templates.render("ops/index/scatter_gpu.cl", is_sorted=len(node.inputs) == 3, **values)
            # In a large table, most of the work is to find that no id names a row.
            lanes = min(features, max(_FEWEST_LANES, _ENOUGH_ITEMS // (batches * rows) // 32 * 32))
            writer.define_each(writer.size, lanes=lanes)
            comment = f"{_JOB}\nAn item is some elements of a row, and looks up the ids that name that."
            return for_each_item(writer, comment, batches * rows * lanes, text)
        strip = _NARROWEST_STRIP * ceil_div(features, _NARROWEST_STRIP * writer.traits.compute_units)
        strips = ceil_div(features, strip)
        writer.define_each(writer.size, strip=strip, strips=strips)
        comment = f"{_JOB}\nAn item is a strip of a table's columns, which goes through the ids once."
        text = templates.render("ops/index/scatter_cpu.cl", **values)
        return for_each_item(writer, comment, batches * strips, text)
