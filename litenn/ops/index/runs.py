"""A scatter whose work is shared out evenly, however often an id repeats.

Sorted by their ids, the terms of a row are one *run*. They are also cut into chunks of equal length. A row
takes its run only up to the end of a chunk, and each later chunk combines the terms that it has of that run.
Those totals are sorted terms again, one level up, and the row takes them in the same way.
"""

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
from litenn.graph import (
    FUSION_BARRIER,
    INT32,
    Kernel,
    Looping,
    Node,
    Reducer,
    Spec,
    Usage,
    ceil_div,
    size_class,
)
from litenn.ops.elementwise.formula import Elementwise
from litenn.ops.index.sorting import Sort

WIDE = 16  # features from which a row is about as quick to read out of order
_CHUNK = 32  # terms, of which no work-item adds more at one level

_KEY = Elementwise("key", "{0} >= 0 && {0} < {1} ? {0} : {1}")  # a bad id sorts last, and is in no row


def lies_across(rows: Node) -> bool:
    """Whether the features of its wide rows lie apart. Rows that are read out of order then need a copy."""
    return rows.shape[2] >= WIDE and abs(rows.view.strides[2]) >= WIDE and not rows.view.repeats


def by_sorting(values: Node, ids: Node, rows: int, reducer: Reducer) -> Node:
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
        return usual if node.shape[2] >= WIDE else Usage.COSTLY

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
        first_term = Index.combine((batch, chunk), (keys.shape[1], _CHUNK ** (self.level + 1)))
        key = body.value(keys, first_term, node)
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
                body.note("// The run, up to the end of a chunk. Later chunks have combined the rest.")
                last = body.let("last", code("min({0}, {1} * {2})", end, _one_level_up(start), _CHUNK))
            with self.each_term(body, node, index, terms, level, start, last) as term:
                add(terms, term)
            start, end = _one_level_up(start), _one_level_up(end)


def _one_level_up(place: Expression) -> Expression:
    """The first chunk that starts at this place or after it."""
    return code("({0} + {1}) / {2}", place, _CHUNK - 1, _CHUNK)
