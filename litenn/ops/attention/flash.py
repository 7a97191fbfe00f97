"""Attention in tiles, whose memory grows with the length and not with its square."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from litenn import graph
from litenn.backend.traits import Traits
from litenn.core.context import context
from litenn.core.operation import interpretable
from litenn.core.tensor import Tensor, compute_soon, node_of, wrap
from litenn.graph import FLOAT32, DType, Node, Shape, Span, View, ceil_div, contiguous_view
from litenn.ops.attention import matrix_units, tiles
from litenn.ops.attention.composite import FEWEST_ROWS, composite_attention
from litenn.ops.attention.dropout import Dropout
from litenn.ops.attention.passes import Options
from litenn.ops.composed import Arrays, Grads, HandFused
from litenn.ops.shape.slicing import take_span
from litenn.ops.shape.views import Broadcast, broadcast_to, with_shape

_MOST_FEATURES = 256
_HEADS_A_CORE = 2  # with fewer, some cores might idle for half of the time
_TILES_A_CORE = 4  # of keys; with fewer, the longest causal ones would end long after the rest
_USUAL_KEY_TILE = 64


@interpretable
def suits_tiles(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, batch: Shape) -> bool:
    """A mask that is trained has a gradient as large as the scores, so tiles would save nothing."""
    head_sizes, traits = (q.shape[-1], v.shape[-1]), q.device.traits
    return (
        traits.tiles_attention
        and min(q.shape[-2], k.shape[-2]) >= FEWEST_ROWS
        and all((*batch, *head_sizes))
        and max(head_sizes) <= _MOST_FEATURES
        and not (mask is not None and mask.requires_grad)
        and (traits.is_cpu or tiles.gpu_tiles(head_sizes, traits) is not None)
    )


@dataclass
class FlashAttention(HandFused):
    """Its inputs all have the same batch, except that k and v may have fewer heads.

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
        batch = _batch_of_key_gradients(*(known[name] for name in "qkv"))
        of_keys = {f"d{x}": known[x].view._replace(shape=(*batch, *known[x].shape[-2:])) for x in "kv"}
        if not self.options.units and _has_heads_for_all_cores(batch, known["q"].device.traits):
            found = self._launch("backward_heads", known, of_queries | of_keys)
        else:
            found = self._launch("backward_queries", known, of_queries)
            del known["out"]
            found |= self._launch("backward_keys", known | {"means": found["means"]}, of_keys)
        return {name: _in_heads_of(arrays[name], wrap(_widened(found[f"d{name}"]))) for name in "qkv"}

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
        causal, window, scale, rate, *_ = self.options
        dropout = Dropout(rate, arrays["query_draws"], arrays["key_draws"]) if rate else None
        q, k, v = (arrays[name] for name in "qkv")
        return [composite_attention(q, k, v, arrays.get("mask"), causal, scale, dropout, window)]


def _has_heads_for_all_cores(batch: Shape, traits: Traits) -> bool:
    """Then a CPU needs only one backward kernel, which computes each weight once, not twice."""
    return traits.is_cpu and math.prod(batch) >= _HEADS_A_CORE * traits.compute_units


def _batch_of_key_gradients(q: Node, k: Node, v: Node) -> Shape:
    """The owner of some keys sums their gradients over the query heads that share them.

    If that leaves too few owners for the device, each group is cut into parts, whose sums are added later.
    """
    if q.shape[:-2] == k.shape[:-2] or k.shape[:-2] != v.shape[:-2]:
        return q.shape[:-2]
    (*outer, heads), most, traits = k.shape[:-2], q.shape[-3], q.device.traits

    def fills_device(batch: Shape) -> bool:
        if _has_heads_for_all_cores(q.shape[:-2], traits):
            return _has_heads_for_all_cores(batch, traits)
        key_tiles = math.prod(batch) * ceil_div(k.shape[-2], _USUAL_KEY_TILE)
        return key_tiles >= _TILES_A_CORE * traits.compute_units

    while heads < most and not fills_device((*outer, heads)):
        heads = most if most % (2 * heads) else 2 * heads
    return *outer, heads


def _in_heads_of(x: Tensor, grad: Tensor) -> Tensor:
    """With the parts of each head added up."""
    if grad.shape == x.shape:
        return grad
    return with_shape(grad, (*x.shape[:-2], grad.shape[-3] // x.shape[-3], *x.shape[-2:])).sum(-3)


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
    window: int | None,
    batch: Shape,
    given: DType,
) -> Tensor:
    units, features = matrix_units.units_for(node_of(q), node_of(v), scale, given), Span(v.shape[-1])
    q, k, v = map(matrix_units.in_whole_chunks, (q, k, v)) if units else (q, k, v)
    inputs = {"q": broadcast_to(q, (*batch, *q.shape[-2:]))}
    for name, x in (("k", k), ("v", v)):  # which keep their own heads
        inputs[name] = broadcast_to(x, (*batch[:-1], *(1, *x.shape)[-3:]) if batch else x.shape)
    if mask is not None:
        inputs["mask"] = Broadcast((*batch, q.shape[-2], k.shape[-2]))(mask)
    if dropout:
        inputs |= {"query_draws": dropout.query_draws, "key_draws": dropout.key_draws}
    options = Options(causal, window, scale, dropout.rate if dropout else 0.0, context.precision, units)
    out, *_ = FlashAttention(tuple(inputs), options).all(*inputs.values())
    return out if out.shape[-1] == features.size else take_span(out, out.ndim - 1, features)
