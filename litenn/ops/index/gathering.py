"""Reads rows of a table by indices on the device, and adds them back. Each is the other's gradient.

Both work on batches: tables (B, rows, F), ids (B, K) and values (B, K, F). An id outside the table reads
zeros and adds to nothing, so no index can touch other memory.
"""

from dataclasses import dataclass

from litenn.compiler import graph
from litenn.compiler.codegen import helpers, templates
from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.index import Index
from litenn.compiler.codegen.items import for_each_item
from litenn.compiler.codegen.loops import ceil_div
from litenn.compiler.codegen.writer import Call, KernelWriter
from litenn.compiler.graph import C_TYPES, FLOAT32, DType, Inline, Kernel, Node, Shape, literal
from litenn.core.operation import derive, interceptable, operation
from litenn.core.tensor import Tensor, node_of
from litenn.ops.index.sorting import sorted_rows
from litenn.ops.reduce.primitives import SUM, Reducer

_JOB = "Combines rows of values into the rows of a table that ids name."
_MOST_IDS_SCANNED = 32  # by each element of the table; more are sorted first
_LONGEST_PLAIN_SUM = 512  # terms; so many equal ones lose up to 1e-5 of their sum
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
class _Gather(Inline):
    name = "gather"
    cost = 4

    def emit(self, body: Body, node: Node, index: Index) -> str:
        table, ids = node.inputs
        _, rows, features = table.shape
        batch, position, feature = body.unravel(index, node.shape)
        row = body.value(ids, Index.combine((batch, position), (ids.shape[1], 1)))
        result = body.name(self.name)
        body.line(f"{C_TYPES[node.dtype]} {result} = 0;")
        with body.block(f"if ({row} >= 0 && {row} < {body.writer.size(rows, 'table_rows')})"):
            source = Index.combine((batch, body.variable(row, rows), feature), (rows * features, features, 1))
            body.line(f"{result} = {body.value(table, source)};")
        return result


@dataclass(frozen=True)
class _Scatter(Kernel):
    """Each element of the table has one owner, who combines its values in their order. So results repeat."""

    reducer: Reducer
    is_careful: bool
    results: tuple[tuple[Shape, DType], ...] = ()  # the table, and on a CPU what its careful sums have lost
    name = "scatter"

    def write(self, writer: KernelWriter, node: Node) -> Call:
        (batches, rows, features), dtype = self.results[0]
        for result, name in zip(writer.results, ("table", "table_lost")):
            writer.output(result, name)
        names = [writer.input(each, name) for each, name in zip(node.inputs, ("values", "ids", "origins"))]
        if names[1] != "ids":  # one buffer holds both
            writer.define(f"#define ids {names[1]}")
        values: dict[str, object] = {
            "rows": writer.size(rows, "rows"),
            "features": writer.size(features, "features"),
            "count": writer.size(node.inputs[1].shape[1], "count"),
            "type": C_TYPES[dtype],
            "is_careful": self.is_careful,
            "identity": literal(dtype.type(self.reducer.identity)),
            "combine": self.reducer.formula.code.format,
        }
        if not writer.traits.is_cpu:
            code = templates.render("ops/index/scatter_gpu.cl", is_sorted=len(node.inputs) == 3, **values)
            comment = (
                f"{_JOB}\nAn item is one element of the table, which looks up the ids that name its row."
            )
            return for_each_item(writer, self.name, comment, batches * rows * features, code)
        strip = _NARROWEST_STRIP * ceil_div(features, _NARROWEST_STRIP * writer.traits.compute_units)
        strips = ceil_div(features, strip)
        values |= {"strip": writer.size(strip, "strip"), "strips": writer.size(strips, "strips")}
        comment = f"{_JOB}\nAn item is a strip of a table's columns, which goes through the ids once."
        code = templates.render("ops/index/scatter_cpu.cl", **values)
        return for_each_item(writer, self.name, comment, batches * strips, code)


@operation
def gather(table: Tensor, ids: Tensor) -> Tensor:
    """result[b, k] = table[b, ids[b, k]]."""
    shape = (*ids.shape, table.shape[2])
    if table.size:
        node = graph.apply(_Gather(), (node_of(table), node_of(ids)), shape, table.dtype)
    else:
        node = graph.constant(0, shape, table.dtype, table.device)
    return derive(
        node,
        [table, ids],
        lambda grad, out, table, ids: [scatter(grad, ids, table.shape[1]), None],
        reads=(1,),
    )


@operation
def scatter(values: Tensor, ids: Tensor, rows: int) -> Tensor:
    """A table of zeros, with values[b, k] added to result[b, ids[b, k]]."""
    node = scattered(node_of(values), node_of(ids), rows, SUM)
    return derive(node, [values, ids], lambda grad, out, values, ids: [gather(grad, ids), None])


@interceptable
def scattered(values: Node, ids: Node, rows: int, reducer: Reducer) -> Node:
    """A table in which each row combines the values whose id names it."""
    batches, count, features = values.shape
    shape = (batches, rows, features)
    if not values.size or not rows:
        return graph.constant(reducer.identity, shape, values.dtype, values.device)
    needs_sorting = not values.device.traits.is_cpu and count > _MOST_IDS_SCANNED
    lookup = sorted_rows(ids, count) if needs_sorting else [graph.packed(ids)]
    is_careful = reducer is SUM and values.dtype == FLOAT32 and count > _LONGEST_PLAIN_SUM
    results = ((shape, values.dtype),) * (1 + (is_careful and values.device.traits.is_cpu))
    return graph.apply_all(_Scatter(reducer, is_careful, results), (graph.packed(values), *lookup))[0]
