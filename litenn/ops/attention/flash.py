"""Attention in tiles, whose memory grows with the length and not with its square."""

from collections.abc import Sequence

from litenn.compiler import graph
from litenn.compiler.graph import FLOAT32, Shape, contiguous_view
from litenn.core import autograd
from litenn.core.context import context
from litenn.core.operation import derive_all
from litenn.core.tensor import Tensor, compute_soon, node_of, wrap
from litenn.ops.attention import tiles
from litenn.ops.attention.composite import composite_attention
from litenn.ops.matrix.choice import has_tensor_cores
from litenn.ops.shape.views import broadcast_to

_FEWEST_LINES = 16  # with fewer queries or keys the scores are small, and tiles would be mostly empty
_MOST_FEATURES = 256


def suits_tiles(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, batch: Shape) -> bool:
    """A mask that is trained has a gradient as large as the scores, so tiles would save nothing."""
    depths, traits = (q.shape[-1], v.shape[-1]), q.device.traits
    return (
        min(q.shape[-2], k.shape[-2]) >= _FEWEST_LINES
        and all((*batch, *depths))
        and max(depths) <= _MOST_FEATURES
        and not (mask is not None and mask.requires_grad)
        and (traits.is_cpu or tiles.gpu_tiles(*depths, traits) is not None)
    )


def tiled_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float, batch: Shape
) -> Tensor:
    q, k, v = (broadcast_to(x, (*batch, *x.shape[-2:])) for x in (q, k, v))
    inputs = {"q": node_of(q), "k": node_of(k), "v": node_of(v)}
    if mask is not None:
        inputs["mask"] = graph.broadcast(node_of(mask), (*q.shape[:-1], k.shape[-2]))
    # tf32 serves bf16 too: these kernels wait for memory and for exp, not for their products.
    options = tiles.Options(
        causal, scale, context.precision != "float32" and has_tensor_cores(q.device, "tf32")
    )
    each_query = contiguous_view(q.shape[:-1])
    out = inputs["q"].view._replace(shape=(*q.shape[:-1], v.shape[-1]))
    results = tiles.launch(
        "forward", options, inputs, {"out": out, "peaks": each_query, "shares": each_query}
    )
    compute_soon(*results.values())
    names = [*inputs, *results, "dout"]

    def rule(grads: list[Tensor], outs: list[Tensor], *tensors: Tensor) -> Sequence[Tensor | None]:
        if context.grad_enabled:
            return _composed_gradients(grads[0], tensors, options)
        known = dict(zip(names, map(node_of, (*tensors, *outs, grads[0]))))
        first = tiles.launch("backward_queries", options, known, {"dq": known["q"].view, "means": each_query})
        del known["out"]
        like = {"dk": known["k"].view, "dv": known["v"].view}
        second = tiles.launch("backward_keys", options, known | {"means": first["means"]}, like)
        return [wrap(node) for node in (first["dq"], *second.values())]

    tensors = [q, k, v] if mask is None else [q, k, v, wrap(inputs["mask"])]
    return derive_all(list(results.values()), tensors, rule)[0]


def _composed_gradients(
    grad: Tensor, tensors: Sequence[Tensor], options: tiles.Options
) -> list[Tensor | None]:
    """Gradients that can be differentiated again. Twins keep apart the shares of inputs that are related."""
    q, k, v = twins = [x.astype(FLOAT32) for x in tensors[:3]]
    out = composite_attention(q, k, v, tensors[3] if tensors[3:] else None, options.causal, options.scale)
    found = iter(autograd.grad(out, [x for x in twins if x.requires_grad], grad, create_graph=True))
    return [next(found) if x.requires_grad else None for x in twins]
