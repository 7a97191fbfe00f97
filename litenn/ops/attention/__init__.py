"""Scaled dot-product attention."""

import math

from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor, device_of
from litenn.core.widening import result_type, rounded, takes_16_bits, widened
from litenn.graph import BOOL, FLOAT32, Shape, Span, example
from litenn.ops.arguments import as_int, check_rate
from litenn.ops.attention.composite import composite_attention
from litenn.ops.attention.dropout import Dropout
from litenn.ops.attention.flash import suits_tiles, tiled_attention
from litenn.ops.elementwise.formula import common_shape, promoted
from litenn.ops.shape.slicing import take_span
from litenn.ops.shape.views import check_broadcasts_to

_WIDEST_WINDOW = 1 << 30  # so that its ends fit an int


@operation
@takes_16_bits
def attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    mask: TensorLike | None = None,
    causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
    window: int | None = None,
) -> Tensor:
    """softmax(q kᵀ · scale) v on (..., T, D), where `scale` is 1/√D by default.

    A bool `mask` is True where attention is allowed, and a float one is added to the scores. `causal` lets
    query i see the keys up to i + Tk - Tq. A query that may see nothing gives zeros. `q` holds the queries,
    `k` the keys and `v` their values. `dropout` is the share of the softmax's weights that are zeroed, anew
    at each call; the others grow to make up for them.

    With a `window`, query i sees only the keys less than that many places from i + Tk - Tq, and the cost
    grows with length × window. `k` and `v` may have fewer heads than `q`, on axis -3. Each then serves a
    group of neighbouring query heads, as with PyTorch's `enable_gqa`, and is not copied for them.

    On NVIDIA's cards since Ampere it is fastest for 16-bit tensors or in "mixed" precision, with a D and Dv
    of up to 128. The weights are then rounded to 16 bits too.

    >>> q = nn.randn((2, 4, 5, 8))  # batch, heads, time, features
    >>> nn.attention(q, q, q, causal=True).shape
    (2, 4, 5, 8)
    """
    check_rate("attention", "dropout", dropout)
    given, dtype, mask = result_type(q, k, v), result_type(q, k, v, mask), widened(mask)
    q, k, v = promoted(q, k, v, least=FLOAT32, device=device_of(q, k, v, mask))
    op = "attention of q {}, k {} and v {}".format(*example((q.shape, k.shape, v.shape)))
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(f"{op}: the shapes must be (..., Tq, D), (..., Tk, D) and (..., Tk, Dv)")
    batch = common_shape(op, q.shape[:-2], *(_batch_served(op, x, q) for x in (k, v)))
    if mask is not None:
        mask = as_tensor(mask, q.device)
        if mask.dtype not in (BOOL, FLOAT32):
            raise TypeError(f"attention: a mask is bool (True allows) or float (added), not {mask.dtype}")
        batch = common_shape(f"{op}, with the mask {example(mask.shape)}", batch, mask.shape[:-2])
        check_broadcasts_to("attention (mask and scores)", mask.shape, (*batch, q.shape[-2], k.shape[-2]))
    if scale is None:
        scale = 1 / math.sqrt(max(q.shape[-1], 1))
    if window is not None:
        window = min(as_int("attention", "window", window, least=1), _WIDEST_WINDOW)
        k, v, mask = _last_keys(q.shape[-2] + window - 1, k, v, mask)
    drawn = Dropout.draw(float(dropout), batch, q.shape[-2], k.shape[-2], q.device) if dropout else None
    if suits_tiles(q, k, v, mask, batch):
        out = tiled_attention(q, k, v, mask, causal, float(scale), drawn, window, batch, given)
    else:
        out = composite_attention(q, k, v, mask, causal, scale, drawn, window)
    return rounded(out, dtype)


def _batch_served(op: str, x: Tensor, q: Tensor) -> Shape:
    """The batch of keys or values, with a head for each query head that they serve."""
    if min(x.ndim, q.ndim) < 3 or not 1 < x.shape[-3] < q.shape[-3]:
        return x.shape[:-2]
    if q.shape[-3] % x.shape[-3]:
        raise ValueError(f"{op}: on axis -3, the heads of k and of v must divide those of q")
    return *x.shape[:-3], q.shape[-3]


def _last_keys(count: int, k: Tensor, v: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """Views without the start of a long cache, which lies before every query's window."""
    keys = k.shape[-2]
    if keys <= count:
        return k, v, mask
    seen = Span(keys - count, keys)
    if mask is not None and mask.shape[-1:] == (keys,):
        mask = take_span(mask, mask.ndim - 1, seen)
    return take_span(k, k.ndim - 2, seen), take_span(v, v.ndim - 2, seen), mask
