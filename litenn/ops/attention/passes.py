"""What attention's kernels share. A work-group owns a tile of rows, and the other side's rows pass it by."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from litenn import graph
from litenn.backend import macros
from litenn.compiler.codegen import Draft, KernelWriter
from litenn.graph import (
    FLOAT32,
    DType,
    Kernel,
    Node,
    Shape,
    Spec,
    View,
    ceil_div,
    contiguous_view,
    literal,
)
from litenn.ops.attention.dropout import define_dropout
from litenn.ops.matrix_units import MatrixUnits

# For each pass: what it computes, whose rows a work-group owns, and how many tile products it takes.
_PASSES = {
    "forward": ("softmax(q kᵀ) v, without ever storing the scores", "queries", 2),
    "backward_queries": ("The gradient of attention for q", "queries", 3),
    "backward_keys": ("The gradients of attention for k and v", "keys", 4),
    "backward_heads": ("The gradients of attention for q, k and v", "keys", 5),
}


_PLURALS = {"query": "queries", "key": "keys"}


class Options(NamedTuple):
    causal: bool
    window: int | None
    scale: float
    dropout: float
    precision: str
    units: MatrixUnits | None  # if the arrays have 16 bits


@dataclass(frozen=True)
class AttentionPass(Kernel):
    name: str
    options: Options
    input_names: tuple[str, ...]
    result_views: tuple[tuple[str, View], ...]

    @classmethod
    def launch(
        cls, name: str, options: Options, inputs: Mapping[str, Node], like: Mapping[str, View]
    ) -> dict[str, Node]:
        """The results, by name. q, k and v come first among the inputs, and differ at most in their heads.

        Each result has the shape of its view in `like`, and its axes lie in memory in the same order. So
        heads that were split off the features can be joined again without a copy.
        """
        views = {result: _dense(view) for result, view in like.items()}
        op = cls(f"attention_{name}", options, tuple(inputs), tuple(views.items()))
        nodes = graph.apply_all(op, *inputs.values())
        return {result: graph.viewed(node, view) for (result, view), node in zip(views.items(), nodes)}

    @property
    def kind(self) -> str:
        return self.name.removeprefix("attention_")

    @property
    def sides(self) -> tuple[str, str]:
        """Whose tile a work-group owns, and whose tiles pass it by."""
        return ("key", "query") if _PASSES[self.kind][1] == "keys" else ("query", "key")

    def owners(self, node: Node) -> Shape:
        """The batch of the heads whose tiles the work-groups own."""
        return dict(self.result_views).get("dk", node.inputs[0].view).shape[:-2]

    def sums_heads(self, node: Node) -> bool:
        """Whether the queries of several heads pass by the same keys."""
        return self.owners(node) != node.inputs[0].shape[:-2]

    def define_tiles(self, writer: KernelWriter, own_rows: int, passing_rows: int) -> None:
        writer.define(
            **{f"{side.upper()}_TILE": rows for side, rows in zip(self.sides, (own_rows, passing_rows))}
        )

    def infer(self, q: Node, *_: Node) -> list[Spec]:
        """Matrix units write rows of features in q's type. Statistics, of one number a query, are float32."""
        shapes = [view.shape for _, view in self.result_views]
        dtype = q.dtype if self.options.units else FLOAT32
        return [((math.prod(each),), dtype if len(each) == len(q.shape) else FLOAT32) for each in shapes]

    def batched(self, *inputs: Node) -> list[Node]:
        """The examples are one more axis of heads."""
        size = inputs[0].shape[0]
        views = tuple(
            (name, View((size, *shape), (math.prod(shape), *strides)))
            for name, (shape, strides, _) in self.result_views
        )
        return [
            graph.unfolded(x, 0, size) for x in graph.apply_all(replace(self, result_views=views), *inputs)
        ]

    def flops(self, node: Node) -> int:
        q, k, v = node.inputs[:3]
        window = self.options.window
        both_ways = min(k.shape[-2], 2 * window) if window else k.shape[-2]
        pairs = math.prod(q.shape[:-1]) * both_ways // (1 + self.options.causal)
        return pairs * (q.shape[-1] + v.shape[-1]) * _PASSES[self.kind][2]

    def declare(self, writer: KernelWriter, node: Node) -> None:
        """Define the sizes, the arrays' accessors, and which keys are within a query's reach."""
        arrays = dict(zip(self.input_names, node.inputs))
        owners, (queries, head_size) = self.owners(node), arrays["q"].shape[-2:]
        keys, value_size = arrays["v"].shape[-2:]
        writer.define_each(writer.argument, heads=math.prod(owners))
        if self.sums_heads(node):
            writer.define_each(writer.constant, sharing_heads=arrays["q"].shape[-3] // owners[-1])
        length = writer.argument if writer.traits.is_cpu else writer.constant  # only a GPU gains by these
        writer.define(QUERIES=length(queries, "queries"), KEYS=length(keys, "keys"))
        writer.define(HEAD_SIZE=head_size, VALUE_SIZE=value_size)
        writer.declare(node, " ".join(arrays), " ".join(dict(self.result_views)))
        for name, x in arrays.items():
            _define_accessor(writer, name, x.view, owners, None if self.options.units else x.dtype)
        for name, view in self.result_views:
            _define_accessor(writer, name, view, owners, None)
        writer.define(f"#define SCALE {literal(np.float32(self.options.scale))}")
        self._define_reach(writer)
        if self.options.dropout:
            define_dropout(writer, self.options.dropout)

    def _define_reach(self, writer: KernelWriter) -> None:
        """The keys that a query sees, and the queries that see a key. Each range ends before its `end`."""
        first_key, end_key, first_query, end_query = "0", "KEYS", "0", "QUERIES"
        as_key, as_query = "(query) + KEYS - QUERIES", "(key) + QUERIES - KEYS"  # at the same place
        if self.options.window:
            writer.define_each(writer.constant, window=self.options.window)
            first_key, end_key = f"max({as_key} - WINDOW + 1, 0)", f"min({as_key} + WINDOW, KEYS)"
            first_query, end_query = f"max({as_query} - WINDOW + 1, 0)", f"min({as_query} + WINDOW, QUERIES)"
        if self.options.causal:
            end_key, first_query = f"min({as_key} + 1, KEYS)", f"max({as_query}, 0)"
        writer.define(
            f"#define first_key_seen_by(query) {first_key}",
            f"#define end_of_keys_seen_by(query) {end_key}",
            f"#define first_query_to_see(key) {first_query}",
            f"#define end_of_queries_to_see(key) {end_query}",
        )

    def finish(self, writer: KernelWriter, node: Node, body: str, own_rows: int, group_size: int) -> Draft:
        q, k = node.inputs[:2]
        heads, lengths = math.prod(q.shape[:-2]), {"queries": q.shape[-2], "keys": k.shape[-2]}
        what, owned, _ = _PASSES[self.kind]
        sizes = "{} heads of {} queries and {} keys".format(*graph.example((heads, *lengths.values())))
        owner = f"One work-{'group' if group_size > 1 else 'item'} owns {own_rows} {owned} of one head."
        tiles = ceil_div(lengths[owned], own_rows)
        if self.kind == "backward_heads":
            owner, tiles = "One work-item owns one head.", 1
        comment = f"{what}, for {sizes}.\n{owner}"
        groups = math.prod(self.owners(node)) * tiles
        return writer.finish(comment, _in_words_of(self.sides, body), groups, group_size)


def _in_words_of(sides: tuple[str, str], text: str) -> str:
    """The templates' shared steps serve either side. A kernel says which are the queries."""
    for role, side in zip(("own", "passing"), sides):
        plural = _PLURALS[side]
        words = {
            f"{role.upper()}_ROWS": f"{side.upper()}_TILE",
            role.upper(): f"{plural.upper()}_EACH",
            f"first_{role}": f"first_{side}",
            f"{role}_row": f"{side}_of",
            f"{role}_place": f"{side}_in_tile",
            f"{role} rows": plural,
        }
        for old, new in words.items():
            text = text.replace(old, new)
    return text


def _define_accessor(writer: KernelWriter, name: str, view: View, owners: Shape, dtype: DType | None) -> None:
    """`name_at(...)` is an element of the work-group's own head: as stored, or else read as a `dtype`."""
    batch_rank = len(owners)
    heads = View(view.shape[:batch_rank], view.strides[:batch_rank]).merged()
    axes = ("row", "f")[: len(view.shape) - batch_rank]
    coordinates, offset = ", ".join(axes), writer.plus_offset(view.offset, name)
    writer.define_flat_accessor(f"{name}_head", heads.shape, heads.strides)
    head = _head_in(writer, name, view, owners)
    element = f"{name}[{name}_head({head}) + {name}_idx({coordinates}){offset}]"
    writer.define(
        macros.define_strided_accessor(f"{name}_idx", axes, writer.strides(view.strides[batch_rank:], name)),
        f"#define {name}_at({coordinates}) {writer.decoded(dtype, element) if dtype else element}",
    )


def _head_in(writer: KernelWriter, name: str, view: View, owners: Shape) -> str:
    """Which of an array's heads a work-group reads, given that it owns head `batch` of `owners`."""
    if view.shape[: len(owners)] == owners:
        return "batch"
    heads = view.shape[len(owners) - 1]
    if heads > owners[-1]:
        return "query_head"  # see `sharing.cl`
    return f"batch / {writer.constant(owners[-1] // heads, f'{name}_sharers')}"


def _dense(view: View) -> View:
    """A view without gaps or repeats. Its last axis stays innermost, and the others keep their order."""
    *outer, last = range(len(view.shape))
    order = [*sorted(outer, key=lambda axis: -abs(view.strides[axis]) or -math.inf), last]
    return contiguous_view(view.permuted(order).shape).permuted(graph.inverse_order(order))
