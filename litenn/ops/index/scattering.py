"""The ways to combine values (B, K, F) into the rows of tables (B, rows, F) that ids (B, K) name.

None adds atomically, so the same ids give the same bits.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from litenn import graph
from litenn.compiler.codegen import (
    Add,
    Body,
    Draft,
    Expression,
    Index,
    KernelWriter,
    Variable,
    code,
    for_each_item,
    templates,
)
from litenn.compiler.target import Target, cpu_pack
from litenn.graph import (
    FLOAT32,
    FUSION_BARRIER,
    INT32,
    Kernel,
    Looping,
    Node,
    Reducer,
    Spec,
    Usage,
    ceil_div,
    literal,
    size_class,
)
from litenn.ops.elementwise.formula import Elementwise
from litenn.ops.index.sorting import Sort
from litenn.ops.reduce.primitives import SUM, unrolled
from litenn.ops.shape.creation import Positions

_MOST_IDS_COMPARED = 4  # by each element of the table
_CHUNK = 32  # terms, of which no work-item adds more at one level
_WIDE = 16  # features that make it worth a CPU's while to sort, and anybody's to compute terms out of order
_LONGEST_FILL = 1 << 17  # elements of a table that one work-group sets to 0
_LONGEST_PLAIN_SUM = 512  # terms; so many equal ones lose up to 1e-5 of their sum

_IF_SAME = Elementwise("term", "{0} == {1} ? {2} : {3}")
_KEY = Elementwise("key", "{0} >= 0 && {0} < {1} ? {0} : {1}")  # a bad id sorts last, and is in no row


def scattered(
    target: Target, values: Node, ids: Node, rows: int, reducer: Reducer, are_distinct: bool
) -> Node:
    count, features = values.shape[1:]
    if target.traits.is_cpu and cpu_pack(features) < _WIDE:
        is_careful = reducer is SUM and values.dtype == FLOAT32 and count > _LONGEST_PLAIN_SUM
        return graph.apply_all(_InOrder(rows, reducer, is_careful), *map(graph.materialized, (values, ids)))[
            0
        ]
    if count <= _MOST_IDS_COMPARED:
        return _by_comparing(values, ids, rows, reducer)
    if are_distinct and (count == rows or target.traits.group_size <= rows <= _LONGEST_FILL):
        return graph.apply(_Distinct(rows), *map(graph.materialized, (values, ids)))
    return _by_sorting(values, ids, rows, reducer)


def lies_across(rows: Node) -> bool:
    """Whether the features of its wide rows lie apart. Rows that are read out of order then need a copy."""
    return rows.shape[2] >= _WIDE and abs(rows.view.strides[2]) >= _WIDE and not rows.view.repeats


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


def _by_sorting(values: Node, ids: Node, rows: int, reducer: Reducer) -> Node:
    """Sorted by their ids, the terms of a row are one *run*. Chunks of equal length share out the work.

    A row takes its run only up to the end of a chunk. Each later chunk combines the terms that it has of that
    run. Those totals are sorted terms again, one level up, and the row takes them in the same way.
    """
    count = ids.shape[1]
    keys = _KEY.record(ids, graph.named(graph.constant(rows, (), INT32, ids.device), "rows"))
    keys, origins = Sort(count, size_class(rows + 1).bit_length() - 1).record_all(graph.named(keys, "keys"))
    starts = graph.named(graph.apply(_RunStarts(rows), graph.named(keys, "sorted_keys")), "starts")
    levels = [graph.apply(FUSION_BARRIER, values) if lies_across(values) else values]
    while levels[-1].shape[1] > _CHUNK:
        op = _ChunkTotals(reducer, len(levels) - 1)
        levels.append(graph.named(graph.apply(op, starts, origins, keys, levels[-1]), "chunk_totals"))
    return graph.apply(_RowTotals(reducer), starts, graph.named(origins, "origins"), *levels)


@dataclass(frozen=True)
class _RunStarts(Kernel):
    """For each row and for one past the last, how many of the sorted keys are below it."""

    rows: int
    name = "run_starts"

    def infer(self, keys: Node) -> Spec:
        return (keys.shape[0], self.rows + 1), INT32

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        writer.declare(node, "keys", "starts")
        writer.define_each(writer.argument, runs=self.rows + 1, count=node.inputs[0].shape[1])
        text = templates.render("ops/index/run_starts.cl")
        return for_each_item(writer, "Finds where each id's run starts. An item is one id.", node.size, text)


@dataclass(frozen=True)
class _Totals(Looping):
    """Its first inputs are the starts of the runs, and where each sorted term came from."""

    reducer: Reducer
    name = "scatter"

    def neighbours(self, node: Node) -> int:
        return node.shape[2]

    def usage_of_terms(self, node: Node, usual: Usage) -> Usage:
        return usual if node.shape[2] >= _WIDE else Usage.COSTLY

    def start_of(self, body: Body, node: Node, batch: Index, row: Index) -> Expression:
        starts = node.inputs[0]
        return body.value(starts, Index.combine((batch, row), (starts.shape[1], 1)), node)

    @contextmanager
    def each_term(
        self,
        body: Body,
        node: Node,
        index: Index,
        terms: Node,
        level: int,
        first: Expression,
        last: Expression,
    ) -> Iterator[Index]:
        """A loop over the terms at this `level`, which gives the index of each."""
        (batch, _, feature), (_, count, features) = body.unravel(index, node.shape), terms.shape
        if not body.writer.traits.is_cpu:
            body.note("#pragma unroll 4")
        with body.loop(counter := Variable("chunk" if level else "term"), first, last):
            place = body.index(counter, count)
            if not level:
                origin = body.value(node.inputs[1], Index.combine((batch, place), (count, 1)), node)
                place = body.index(origin, count)
            yield Index.combine((batch, place, feature), (count * features, features, 1))


@dataclass(frozen=True)
class _ChunkTotals(_Totals):
    """For each chunk of the terms at this `level`, the total of those that belong to its first run."""

    level: int

    def infer(self, starts: Node, origins: Node, keys: Node, terms: Node) -> Spec:
        return (terms.shape[0], ceil_div(terms.shape[1], _CHUNK), terms.shape[2]), terms.dtype

    def usage(self, node: Node) -> list[Usage]:
        return [*[Usage.ONCE] * 3, self.usage_of_terms(node, Usage.LEFTOVERS)]

    def write_loop(self, body: Body, node: Node, index: Index, add: Add) -> None:
        (starts, _, keys, terms), (batch, chunk, _) = node.inputs, body.unravel(index, node.shape)
        key = body.value(
            keys, Index.combine((batch, chunk), (keys.shape[1], _CHUNK ** (self.level + 1))), node
        )
        rows = body.writer.argument(starts.shape[1] - 1, "rows")
        next_row = body.index(code("min({0} + 1, {1})", key, rows), starts.shape[1], "next_row")
        end = self.start_of(body, node, batch, next_row)
        for _ in range(self.level):
            end = _one_level_up(end)
        first = body.let("first", code("{0} * {1}", body.integer(chunk), _CHUNK))
        last = body.let("last", code("min({0} + {1}, {2})", first, _CHUNK, end))
        with self.each_term(body, node, index, terms, self.level, first, last) as term:
            add(terms, term)


class _RowTotals(_Totals):
    def infer(self, starts: Node, origins: Node, values: Node, *chunk_totals: Node) -> Spec:
        return (values.shape[0], starts.shape[1] - 1, values.shape[2]), values.dtype

    def usage(self, node: Node) -> list[Usage]:
        return [self.usage_of_terms(node, Usage.ONCE)] * len(node.inputs)

    def write_loop(self, body: Body, node: Node, index: Index, add: Add) -> None:
        levels, (batch, row, _) = node.inputs[2:], body.unravel(index, node.shape)
        start, end = (self.start_of(body, node, batch, each) for each in (row, row.shifted(1)))
        for level, terms in enumerate(levels):
            start, end = body.let("start", start), body.let("end", end)
            last = end
            if terms is not levels[-1]:
                body.note(
                    "// The run's terms up to the end of their chunk. Later chunks have combined the rest."
                )
                last = body.let("last", code("min({0}, {1} * {2})", end, _one_level_up(start), _CHUNK))
            with self.each_term(body, node, index, terms, level, start, last) as term:
                add(terms, term)
            start, end = _one_level_up(start), _one_level_up(end)


def _one_level_up(place: Expression) -> Expression:
    """The first chunk that starts at this place or after it."""
    return code("({0} + {1}) / {2}", place, _CHUNK - 1, _CHUNK)


@dataclass(frozen=True)
class _InOrder(Kernel):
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
