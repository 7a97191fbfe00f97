"""The ways to combine values (B, K, F) into the rows of tables (B, rows, F) that ids (B, K) name.

None adds atomically, so the same ids give the same bits.
"""

import functools
from dataclasses import dataclass

from litenn import graph
from litenn.compiler.codegen import (
    Draft,
    KernelWriter,
    for_each_item,
    templates,
)
from litenn.compiler.target import Target, cpu_pack
from litenn.graph import (
    FLOAT32,
    Kernel,
    Node,
    Reducer,
    Spec,
    ceil_div,
    literal,
)
from litenn.ops.elementwise.formula import Elementwise
from litenn.ops.index.runs import WIDE, by_sorting
from litenn.ops.reduce.primitives import SUM, unrolled
from litenn.ops.shape.creation import Positions

_MOST_IDS_COMPARED = 4  # by each element of the table
_LONGEST_FILL = 1 << 17  # elements of a table that one work-group sets to 0
_LONGEST_PLAIN_SUM = 512  # terms; so many equal ones lose up to 1e-5 of their sum

_IF_SAME = Elementwise("term", "{0} == {1} ? {2} : {3}")


def scattered(
    target: Target, values: Node, ids: Node, rows: int, reducer: Reducer, are_distinct: bool
) -> Node:
    count, features = values.shape[1:]
    if target.traits.is_cpu and cpu_pack(features) < WIDE:
        is_careful = reducer is SUM and values.dtype == FLOAT32 and count > _LONGEST_PLAIN_SUM
        kernel = _InOrder(rows, reducer, is_careful)
        return graph.apply_all(kernel, *map(graph.materialized, (values, ids)))[0]
    if count <= _MOST_IDS_COMPARED:
        return _by_comparing(values, ids, rows, reducer)
    if are_distinct and (count == rows or target.traits.group_size <= rows <= _LONGEST_FILL):
        return graph.apply(_Distinct(rows), *map(graph.materialized, (values, ids)))
    return by_sorting(values, ids, rows, reducer)


def _by_comparing(values: Node, ids: Node, rows: int, reducer: Reducer) -> Node:
    batches, count, features = values.shape
    terms = _IF_SAME.record(
        graph.reshaped(ids, (batches, count, 1, 1)),
        graph.named(Positions((rows, 1), ids.device).record(), "row"),
        graph.reshaped(values, (batches, count, 1, features)),
        graph.constant(reducer.identity, (), values.dtype, values.device),
    )
    return graph.reshaped(unrolled(terms, _formula_of(reducer), [1]), (batches, rows, features))


@functools.cache
def _formula_of(reducer: Reducer) -> Elementwise:
    return Elementwise(reducer.name, reducer.code)


@dataclass(frozen=True)
class _InOrder(Kernel):
    """For narrow rows on a CPU, which would take longer to sort the ids than to go through them."""

    rows: int
    reducer: Reducer
    is_careful: bool  # then a second table holds what the sums have lost
    name = "scatter"

    def infer(self, values: Node, ids: Node) -> list[Spec]:
        return [((values.shape[0], self.rows, values.shape[2]), values.dtype)] * (1 + self.is_careful)

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        (batches, count, features), dtype = node.inputs[0].shape, node.inputs[0].dtype
        writer.declare(node, "values ids", "table table_lost")
        writer.define_each(writer.argument, rows=self.rows, count=count)
        writer.define_each(writer.size, features=features)
        text = templates.render(
            "ops/index/scatter_in_order.cl",
            is_careful=self.is_careful,
            identity=literal(dtype.type(self.reducer.identity)),
            combine=self.reducer.code.format,
        )
        comment = "Combines rows of values into the rows of a table that ids name. An item is one table."
        return for_each_item(writer, comment, batches, text)


@dataclass(frozen=True)
class _Distinct(Kernel):
    """For the gradient of a sort, in which nothing adds up."""

    rows: int
    name = "scatter"

    def infer(self, values: Node, ids: Node) -> Spec:
        return (values.shape[0], self.rows, 1), FLOAT32

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        (batches, count), group_size = node.inputs[1].shape, writer.traits.group_size
        has_gaps = count < self.rows
        tile = count if has_gaps else 4 * group_size
        writer.declare(node, "values ids", "table")
        writer.define(GROUP_SIZE=group_size)
        writer.define_each(
            writer.argument, rows=self.rows, count=count, tile=tile, tiles=ceil_div(count, tile)
        )
        text = templates.render("ops/index/scatter_distinct.cl", has_gaps=has_gaps)
        owned = "a table" if has_gaps else "a tile of the ids"
        comment = f"Puts values where their ids say, no two of which are equal. One work-group owns {owned}."
        return writer.finish(comment, text, batches * ceil_div(count, tile), group_size)
