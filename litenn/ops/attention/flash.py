"""Attention in tiles, whose memory grows with the length and not with its square."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from litenn import graph
from litenn.core.context import context
from litenn.core.operation import interpretable
from litenn.core.tensor import Tensor, compute_soon, node_of, wrap
from litenn.graph import FLOAT32, DType, Node, Shape, Span, View, contiguous_view
from litenn.ops.attention import matrix_units, tiles
from litenn.ops.attention.composite import composite_attention
from litenn.ops.attention.dropout import Dropout
from litenn.ops.attention.passes import Options
from litenn.ops.composed import Arrays, Grads, HandFused
from litenn.ops.shape.slicing import take_span
from litenn.ops.shape.views import Broadcast, broadcast_to

_FEWEST_ROWS = 16  # with fewer queries or keys the scores are small, and tiles would be mostly empty
_MOST_FEATURES = 256
_HEADS_A_CORE = 2  # with fewer, some cores might idle for half of the time


@interpretable
def suits_tiles(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, batch: Shape) -> bool:
    """A mask that is trained has a gradient as large as the scores, so tiles would save nothing."""
    head_sizes, traits = (q.shape[-1], v.shape[-1]), q.device.traits
    return (
        traits.tiles_attention
        and min(q.shape[-2], k.shape[-2]) >= _FEWEST_ROWS
        and all((*batch, *head_sizes))
        and max(head_sizes) <= _MOST_FEATURES
        and not (mask is not None and mask.requires_grad)
        and (traits.is_cpu or tiles.gpu_tiles(head_sizes, traits) is not None)
    )


@dataclass
class FlashAttention(HandFused):
    """Its inputs all have the same batch.

    Its first result is the attention. The others are for the backward pass: that same result as the kernel
    stored it, and each query's softmax.
    """

    options: Options

    def record_all(self, *inputs: Node) -> list[Node]:
        known = self._as_stored(dict(zip(self.names, inputs)))
        q, v = known["q"], known["v"]
        each_query, out = contiguous_view(q.shape[:-1]), q.view._replace(shape=(*q.shape[:-1], v.shape[-1]))
        results = self._launch("forward", known, dict(zip(self._results, (out, each_query, each_query))))
        compute_soon(*results.values())
        return [_widened(results["out"]), *results.values()]

    def backward(self, arrays: Arrays, grads: Grads, outs: Sequence[Tensor]) -> Arrays:
        assert grads[0] is not None
        tensors = (*arrays.items(), *zip(self._results, outs[1:]), ("dout", grads[0]))
        known = self._as_stored({name: node_of(x) for name, x in tensors})
        of_queries = {"dq": known["q"].view, "means": known["maxima"].view}
        of_keys = {"dk": known["k"].view, "dv": known["v"].view}
        if not self.options.units and _has_heads_for_all_cores(known["q"]):
            found = self._launch("backward_heads", known, of_queries | of_keys)
        else:
            found = self._launch("backward_queries", known, of_queries)
            del known["out"]
            found |= self._launch("backward_keys", known | {"means": found["means"]}, of_keys)
        return {name: wrap(_widened(found[f"d{name}"])) for name in "qkv"}

    @property
    def _results(self) -> tuple[str, ...]:
        return "out", "maxima", "log_totals" if self.options.units else "inverse_totals"

    def _as_stored(self, arrays: dict[str, Node]) -> dict[str, Node]:
        rows = [name for name in matrix_units.ROWS if name in arrays]
        if (units := self.options.units) is None:
            return arrays | {name: graph.unwidened(arrays[name]) for name in rows}
        return arrays | {name: matrix_units.in_chunks(arrays[name], units) for name in rows}

    def _launch(self, name: str, inputs: dict[str, Node], like: dict[str, View]) -> dict[str, Node]:
        kind = matrix_units.MatrixUnitsPass if self.options.units else tiles.Float32Pass
        return kind.launch(name, self.options, inputs, like)

    def composed(self, arrays: Arrays) -> list[Tensor]:
        causal, scale, rate, *_ = self.options
        dropout = Dropout(rate, arrays["query_draws"], arrays["key_draws"]) if rate else None
        q, k, v = (arrays[name] for name in "qkv")
        return [composite_attention(q, k, v, arrays.get("mask"), causal, scale, dropout)]


def _has_heads_for_all_cores(q: Node) -> bool:
    """Then a CPU needs only one backward kernel, which computes each weight once, not twice."""
    traits = q.device.traits
    return traits.is_cpu and math.prod(q.shape[:-2]) >= _HEADS_A_CORE * traits.compute_units


def _widened(result: Node) -> Node:
    """A reader that takes 16 bits looks through this, whatever view it has."""
    return graph.viewed(graph.converted(result.base, FLOAT32), result.view)


def tiled_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float,
    dropout: Dropout | None,
    batch: Shape,
    given: DType,
) -> Tensor:
    units, features = matrix_units.units_for(node_of(q), node_of(v), scale, given), Span(v.shape[-1])
    rows = map(matrix_units.in_whole_chunks, (q, k, v)) if units else (q, k, v)
    inputs = {name: broadcast_to(x, (*batch, *x.shape[-2:])) for name, x in zip("qkv", rows)}
    if mask is not None:
        inputs["mask"] = Broadcast((*batch, q.shape[-2], k.shape[-2]))(mask)
    if dropout:
        inputs |= {"query_draws": dropout.query_draws, "key_draws": dropout.key_draws}
    options = Options(causal, scale, dropout.rate if dropout else 0.0, context.precision, units)
    out, *_ = FlashAttention(tuple(inputs), options).all(*inputs.values())
    return out if out.shape[-1] == features.size else take_span(out, out.ndim - 1, features)
