"""Attention in tiles, whose memory grows with the length and not with its square."""

from collections.abc import Sequence
from dataclasses import dataclass

from litenn.compiler.graph import FLOAT32, Node, Shape, contiguous_view
from litenn.core import autograd
from litenn.core.context import context
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, compute_soon, node_of, wrap
from litenn.ops.attention import tiles
from litenn.ops.attention.composite import composite_attention
from litenn.ops.shape.views import Broadcast, broadcast_to

_FEWEST_ROWS = 16  # with fewer queries or keys the scores are small, and tiles would be mostly empty
_MOST_FEATURES = 256
_INPUTS, _RESULTS = ("q", "k", "v", "mask"), ("out", "peaks", "inverse_totals")


def suits_tiles(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, batch: Shape) -> bool:
    """A mask that is trained has a gradient as large as the scores, so tiles would save nothing."""
    head_sizes, traits = (q.shape[-1], v.shape[-1]), q.device.traits
    return (
        min(q.shape[-2], k.shape[-2]) >= _FEWEST_ROWS
        and all((*batch, *head_sizes))
        and max(head_sizes) <= _MOST_FEATURES
        and not (mask is not None and mask.requires_grad)
        and (traits.is_cpu or tiles.gpu_tiles(*head_sizes, traits) is not None)
    )


@dataclass
class FlashAttention(Primitive):
    """Of q, k, v and maybe a mask, all with the same batch. Two more results hold each query's softmax."""

    options: tiles.Options

    def record_all(self, *inputs: Node) -> list[Node]:
        q, _, v, *_ = inputs
        each_query, out = contiguous_view(q.shape[:-1]), q.view._replace(shape=(*q.shape[:-1], v.shape[-1]))
        like = dict(zip(_RESULTS, (out, each_query, each_query)))
        results = tiles.launch("forward", self.options, dict(zip(_INPUTS, inputs)), like)
        compute_soon(*results.values())
        return list(results.values())

    def gradient(self, grads: list[Tensor], outs: list[Tensor], *inputs: Tensor) -> Sequence[Tensor | None]:
        if context.grad_enabled:
            return self._composed_gradient(grads[0], *inputs)
        tensors = (*zip(_INPUTS, inputs), *zip(_RESULTS, outs), ("dout", grads[0]))
        known = {name: node_of(x) for name, x in tensors}
        like = {"dq": known["q"].view, "means": known["peaks"].view}
        first = tiles.launch("backward_queries", self.options, known, like)
        del known["out"]
        like = {"dk": known["k"].view, "dv": known["v"].view}
        second = tiles.launch("backward_keys", self.options, known | {"means": first["means"]}, like)
        return [wrap(node) for node in (first["dq"], *second.values())]

    def _composed_gradient(self, grad: Tensor, *inputs: Tensor) -> list[Tensor | None]:
        """It can be differentiated again. Twins keep apart the gradients of inputs that are related."""
        q, k, v = twins = [x.astype(FLOAT32) for x in inputs[:3]]
        out = composite_attention(
            q, k, v, inputs[3] if inputs[3:] else None, self.options.causal, self.options.scale
        )
        found = iter(autograd.grad(out, [x for x in twins if x.requires_grad], grad, create_graph=True))
        return [next(found) if x.requires_grad else None for x in twins]


def tiled_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float, batch: Shape
) -> Tensor:
    inputs = [broadcast_to(x, (*batch, *x.shape[-2:])) for x in (q, k, v)]
    inputs += [] if mask is None else [Broadcast((*batch, q.shape[-2], k.shape[-2]))(mask)]
    return FlashAttention(tiles.Options(causal, scale, context.precision)).all(*inputs)[0]
