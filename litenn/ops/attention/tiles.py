"""The three kernels of attention. A work-group owns a tile of rows, and the other side's rows pass it by.

The algorithms are in `forward.cl`, `backward_queries.cl` and `backward_keys.cl`. `cpu.cl` and `gpu.cl` say
where the tiles lie and how they are multiplied.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from litenn.backend import macros
from litenn.backend.traits import Traits
from litenn.compiler import graph
from litenn.compiler.codegen import Draft, KernelWriter, templates
from litenn.compiler.graph import (
    BOOL,
    FLOAT32,
    Kernel,
    Node,
    Spec,
    View,
    ceil_div,
    contiguous_view,
    literal,
)
from litenn.ops.matrix.choice import has_tensor_cores

# For each pass: what it computes, whose rows a work-group owns, and how many tile products it takes.
_PASSES = {
    "forward": ("softmax(q kᵀ) v, without ever storing the scores", "queries", 2),
    "backward_queries": ("The gradient of attention for q", "queries", 3),
    "backward_keys": ("The gradients of attention for k and v", "keys", 4),
}


class Options(NamedTuple):
    causal: bool
    scale: float
    precision: str


class Tiles(NamedTuple):
    own: int  # rows
    passing: int
    group_size: int


def gpu_tiles(head_size: int, value_size: int, traits: Traits) -> Tiles | None:
    """The largest that fit into local memory. 32 work-items share each 16 of the own rows."""
    floats_a_row = sum(16 * ceil_div(each, 16) + 4 for each in (head_size, value_size))
    for own, passing in ((64, 32), (32, 32), (32, 16), (16, 16), (16, 8)):
        floats = (own + passing) * floats_a_row + own * (passing + 4)
        if 4 * floats <= traits.local_bytes and 2 * own <= traits.group_size:
            return Tiles(own, passing, 2 * own)
    return None


@dataclass(frozen=True)
class _Attention(Kernel):
    name: str
    options: Options
    input_names: tuple[str, ...]
    result_views: tuple[tuple[str, View], ...]

    def infer(self, *inputs: Node) -> list[Spec]:
        return [((math.prod(view.shape),), FLOAT32) for _, view in self.result_views]

    def flops(self, node: Node) -> int:
        q, k, v = node.inputs[:3]
        pairs = math.prod(q.shape[:-1]) * k.shape[-2] // (1 + self.options.causal)
        return pairs * (q.shape[-1] + v.shape[-1]) * _PASSES[self._pass][2]

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        arrays, traits = dict(zip(self.input_names, node.inputs)), writer.traits
        *batch, queries, head_size = arrays["q"].shape
        keys, value_size = arrays["v"].shape[-2:]
        shared = None if traits.is_cpu else gpu_tiles(head_size, value_size, traits)
        tiles = shared or Tiles(2 * traits.vector_width, 32, 1)
        sizes = {"heads": math.prod(batch), "queries": queries, "keys": keys}
        writer.define_each(writer.argument, heads=sizes["heads"])
        length = writer.argument if traits.is_cpu else writer.constant  # only a GPU gains by knowing them
        writer.define(QUERIES=length(queries, "queries"), KEYS=length(keys, "keys"))
        writer.define(HEAD_SIZE=head_size, VALUE_SIZE=value_size)
        writer.define(OWN_ROWS=tiles.own, PASSING_ROWS=tiles.passing, GROUP_SIZE=tiles.group_size)
        writer.declare(node, " ".join(arrays), " ".join(dict(self.result_views)))
        for name, view in (*((name, x.view) for name, x in arrays.items()), *self.result_views):
            _define_accessor(writer, name, view, len(batch))
        self._define_scores(writer, arrays.get("mask"))

        body = templates.render(
            f"ops/attention/{self._pass}.cl",
            style=f"ops/attention/{'gpu' if shared else 'cpu'}.cl",
            exp="exp" if shared else "vector_exp",
            width=traits.vector_width,
            # tf32 serves bf16 too: these kernels wait for memory and for exp, not for their products.
            on_tensor_cores=self.options.precision != "float32" and has_tensor_cores(node.device, "tf32"),
        )
        what, owned, _ = _PASSES[self._pass]
        comment = (
            f"{what}, for {sizes['heads']} heads of {queries} queries and {keys} keys.\n"
            f"One work-{'group' if shared else 'item'} owns {tiles.own} {owned} of one head."
        )
        groups = sizes["heads"] * ceil_div(sizes[owned], tiles.own)
        return writer.finish(comment, body, groups, tiles.group_size)

    @property
    def _pass(self) -> str:
        return self.name.removeprefix("attention_")

    def _define_scores(self, writer: KernelWriter, mask: Node | None) -> None:
        conditions, score = ["(query) < QUERIES", "(key) < KEYS"], "(product) * SCALE"
        seen, first = "KEYS", "0"
        if self.options.causal:
            conditions.append("(key) <= (query) + KEYS - QUERIES")
            seen, first = "min((query) + KEYS - QUERIES + 1, KEYS)", "max((key) + QUERIES - KEYS, 0)"
        if mask is not None and mask.dtype == BOOL:
            conditions.append("mask_at(query, key)")
        elif mask is not None:
            score += " + mask_at(query, key)"
        writer.define(f"#define SCALE {literal(np.float32(self.options.scale))}")
        writer.define(f"#define sees(query, key) ({' && '.join(conditions)})")
        writer.define(f"#define score(product, query, key) (sees(query, key) ? {score} : -INFINITY)")
        writer.define(f"#define keys_seen_by(query) {seen}")
        writer.define(f"#define first_query_to_see(key) {first}")


def _define_accessor(writer: KernelWriter, name: str, view: View, batch_rank: int) -> None:
    """`name_at(...)` is an element of the work-group's own head."""
    heads = View(view.shape[:batch_rank], view.strides[:batch_rank]).merged()
    axes = ("row", "f")[: len(view.shape) - batch_rank]
    coordinates, offset = ", ".join(axes), writer.plus_offset(view.offset, name)
    writer.define_flat_accessor(f"{name}_head", heads.shape, heads.strides)
    writer.define(
        macros.define_strided_accessor(f"{name}_idx", axes, writer.strides(view.strides[batch_rank:], name)),
        f"#define {name}_at({coordinates}) {name}[{name}_head(batch) + {name}_idx({coordinates}){offset}]",
    )


def launch(
    name: str, options: Options, inputs: Mapping[str, Node], like: Mapping[str, View]
) -> dict[str, Node]:
    """The results of a pass, by name. q, k and v come first among the inputs, and all have the same batch.

    Each result has the shape of its view in `like`, and its axes lie in memory in the same order. So heads
    that were split off the features can be joined again without a copy.
    """
    views = {result: _dense(view) for result, view in like.items()}
    op = _Attention(f"attention_{name}", options, tuple(inputs), tuple(views.items()))
    nodes = graph.apply_all(op, *inputs.values())
    return {result: graph.viewed(node, view) for (result, view), node in zip(views.items(), nodes)}


def _dense(view: View) -> View:
    """A view without gaps or repeats. Its last axis stays innermost, and the others keep their order."""
    *outer, last = range(len(view.shape))
    order = [*sorted(outer, key=lambda axis: -abs(view.strides[axis]) or -math.inf), last]
    return contiguous_view(view.permuted(order).shape).permuted(
        [order.index(axis) for axis in (*outer, last)]
    )
