"""Ops that move elements, or read them by position."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.graph import BOOL, INT32, Span, lifted
from litenn.io.onnx_export.graph import Graph
from litenn.io.onnx_export.registry import rewrites, translates
from litenn.ops import state
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.random import rand
from litenn.ops.fused import cyclic
from litenn.ops.index import lookups, ordering
from litenn.ops.index.gathering import Gather, Scatter
from litenn.ops.index.indexing import as_indices
from litenn.ops.reduce.primitives import SUM
from litenn.ops.reduce.reductions import as_comparable, from_comparable
from litenn.ops.shape import joining, slicing, views
from litenn.ops.shape.arranging import roll, rot90
from litenn.ops.shape.creation import Positions
from litenn.ops.shape.diagonals import Diagonal
from litenn.ops.shape.joining import Concat
from litenn.ops.shape.slicing import Pad, Slice
from litenn.ops.shape.views import Broadcast, Reshape, Transpose

_BEFORE_THE_START = -(2**31)  # as the end of a backward slice, since -1 is the last element


@translates(Positions)
def positions(graph: Graph, out: Tensor, op: Positions) -> str:
    return graph.count(op.shape)


@translates(Reshape)
def reshape(graph: Graph, out: Tensor, op: Reshape, x: Tensor) -> str:
    return graph.reshape(x, op.shape)


@translates(Broadcast)
def broadcast(graph: Graph, out: Tensor, op: Broadcast, x: Tensor) -> str:
    return graph("Expand", x, op.shape)


@translates(Transpose)
def transpose(graph: Graph, out: Tensor, op: Transpose, x: Tensor) -> str:
    return graph.name(x) if list(op.order) == sorted(op.order) else graph("Transpose", x, perm=list(op.order))


@translates(Slice)
def take_spans(graph: Graph, out: Tensor, op: Slice, x: Tensor) -> str:
    cuts = [
        (span.start, span.stop if span.stop >= 0 else _BEFORE_THE_START, axis, span.step)
        for axis, span in enumerate(op.spans)
        if (span.start, span.size, span.step) != (0, x.shape[axis], 1)
    ]
    return graph("Slice", x, *zip(*cuts)) if cuts else graph.name(x)


@translates(Diagonal)
def diagonal(graph: Graph, out: Tensor, op: Diagonal, x: Tensor) -> str:
    *batch, size = out.shape
    return graph("Slice", graph.reshape(x, (*batch, size * size)), [0], [size * size], [-1], [size + 1])


@translates(Pad)
def pad(graph: Graph, out: Tensor, op: Pad, x: Tensor) -> str | None:
    places, shape, fill = list(op.places), op.shape, float(op.fill)
    if not x.size:
        return None
    x = slicing.take_spans(x, [Span(place.size)[:: 1 if place.step > 0 else -1] for place in places])
    places = [place if place.step > 0 else place[::-1] for place in places]
    for axis, place in enumerate(places):
        if place.step > 1:  # each element gets a row of its own, whose padding becomes the gap
            rows = views.with_shape(x, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
            rows = padded(
                graph, rows, [(0, (place.step - 1) * (i == axis + 1)) for i in range(rows.ndim)], fill
            )
            spread = views.with_shape(rows, (*x.shape[:axis], place.size * place.step, *x.shape[axis + 1 :]))
            x = slicing.take_span(spread, axis, Span(place.last - place.start + 1))
    return graph.name(
        padded(graph, x, [(p.start, size - 1 - p.last) for p, size in zip(places, shape)], fill)
    )


def padded(graph: Graph, x: Tensor, widths: Sequence[tuple[int, int]], fill: float) -> Tensor:
    if not any(map(any, widths)):
        return x
    name = graph("Pad", x, [width for side in zip(*widths) for width in side], x.dtype.type(fill))
    return graph.tensor(name, tuple(size + sum(pair) for size, pair in zip(x.shape, widths)), x)


@translates(Concat)
def concat(graph: Graph, out: Tensor, op: Concat, *parts: Tensor) -> str:
    return graph("Concat", *(x for x in parts if x.size), axis=op.axis)


@rewrites(joining.split)
def split(graph: Graph, x: TensorLike, sections: Any, axis: int) -> list[Tensor]:
    x = as_tensor(x)
    size = x.shape[axis]
    cuts = sections if np.iterable(sections) else [size // sections * part for part in range(1, sections)]
    spans = [Span(size)[start:stop] for start, stop in itertools.pairwise([0, *cuts, size])]
    return [slicing.take_span(x, axis % x.ndim, span) for span in spans]


@rewrites(state.assign)
def assign(graph: Graph, x: Tensor, value: TensorLike) -> Tensor | None:
    given = as_tensor(value, x.device)
    return None if given.shape == x.shape else state.assign(x, views.broadcast_to(given, x.shape))


@translates(lookups.embedding)
def embedding(graph: Graph, out: Tensor, ids: TensorLike, weight: TensorLike) -> str:
    return graph("Gather", as_tensor(weight), as_indices("embedding", ids))


@translates(Gather)
def gather(graph: Graph, out: Tensor, op: Gather, table: Tensor, ids: Tensor) -> str | None:
    if not table.size:
        return None
    is_inside = (ids >= 0) & (ids < table.shape[1])
    safe = where(is_inside, ids, 0)
    if len(table) == 1:
        rows = graph("Gather", table[0], safe)
    else:
        rows = graph("GatherND", table, graph.cast(safe[..., None], np.int64), batch_dims=1)
    zero = False if out.dtype == BOOL else 0
    return graph.name(where(is_inside[..., None], graph.tensor(rows, out.shape, out), zero))


@translates(Scatter)
def scatter(graph: Graph, out: Tensor, op: Scatter, values: Tensor, ids: Tensor) -> str | None:
    """An id outside the table goes to a spare row."""
    if not values.size:
        return None
    (batches, count, features), rows, reducer = values.shape, op.rows, op.reducer
    size = lifted(INT32.type, rows)
    is_inside = graph("And", graph("GreaterOrEqual", ids, INT32.type(0)), graph("Less", ids, size))
    safe = graph.reshape(graph("Where", is_inside, ids, size), (batches, count, 1))
    table = graph("Expand", out.dtype.type(reducer.identity), (batches, rows + 1, features))
    reduction = "add" if reducer is SUM else reducer.name
    table = graph(
        "ScatterElements", table, graph("Expand", safe, values.shape), values, axis=1, reduction=reduction
    )
    return graph("Slice", table, [0], [rows], [1])


@translates(ordering.first_in_order)
def topk(
    graph: Graph, out: Sequence[Tensor], op: str, x: Tensor, count: int, axis: int, descending: bool
) -> tuple[str, str]:
    keys = as_comparable(x)
    values, indices = graph.several("TopK", 2, keys, [count], axis=int(axis), largest=int(descending))
    chosen = from_comparable(graph.tensor(values, out[0].shape, keys), x.dtype)
    return graph.name(chosen), graph.cast(indices, INT32)


@rewrites(ordering.permutation)
def permutation(graph: Graph, n: int) -> Tensor:
    """ONNX draws only floats, which have 24 random bits."""
    return ordering.shuffled(lambda: rand(n), rounds=3)


@rewrites(cyclic.cyclic_slice)
def cyclic_slice(graph: Graph, x: TensorLike) -> Tensor:
    return joining.concat([rot90(x, turns) for turns in range(4)])


@rewrites(cyclic.cyclic_roll, cyclic.cyclic_convroll)
def cyclic_roll(graph: Graph, x: TensorLike) -> Tensor:
    x = as_tensor(x)
    blocks = views.reshape(x, (4, len(x) // 4, *x.shape[1:]))
    copies = [roll(blocks, -turns, 0).reshape(x.shape) for turns in range(4)]
    return joining.concat(
        [rot90(each, -turns) if x.ndim == 4 else each for turns, each in enumerate(copies)], 1
    )
