"""Attention as a composite of other ops: its definition."""

import math

from litenn.core.context import context, setting
from litenn.core.operation import operation
from litenn.core.tensor import Tensor
from litenn.graph import BOOL
from litenn.ops.attention.dropout import Dropout
from litenn.ops.checks import unchecked
from litenn.ops.elementwise.activations import Softmax
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.unary import exp
from litenn.ops.shape.creation import positions
from litenn.ops.shape.views import swapaxes, with_shape

FEWEST_ROWS = 16  # with fewer queries or keys the scores are small, and tiles would be mostly empty


@operation
def composite_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float,
    dropout: Dropout | None = None,
    window: int | None = None,
) -> Tensor:
    scores = _product_in_groups(q, swapaxes(k, -1, -2)) * scale
    if mask is not None:
        scores = where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + mask
    if causal or window:
        scores = where(_is_in_reach(scores, causal, window), scores, -math.inf)
    weights = _SoftmaxOrZeros(-1)(scores) if scores.size else scores
    return _product_in_groups(dropout.of(weights) if dropout else weights, v)


def _product_in_groups(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. The heads of `a` that share one of `b` are more rows of one product, so nothing is repeated."""
    if min(a.ndim, b.ndim) < 3 or not 0 < b.shape[-3] < a.shape[-3]:
        return a @ b
    heads, groups = a.shape[-3], b.shape[-3]
    a = with_shape(a, (*a.shape[:-3], groups, heads // groups, *a.shape[-2:]))
    # To round a long cache for the matrix units would copy it, which a few queries do not repay.
    with setting("precision", "float32" if a.shape[-2] < FEWEST_ROWS else context.precision):
        product = a @ with_shape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    return with_shape(product, (*product.shape[:-4], heads, *product.shape[-2:]))


def _is_in_reach(scores: Tensor, causal: bool, window: int | None) -> Tensor:
    queries, keys = scores.shape[-2:]
    with unchecked():
        key = positions((keys,), scores.device)
        place = positions((queries, 1), scores.device) + (keys - queries)  # of each query among the keys
        if window is None:
            return key <= place
        return (key > place - window) & (key <= place if causal else key < place + window)


class _SoftmaxOrZeros(Softmax):
    """Gives zeros, rather than NaN, for a row that is all -inf."""

    def decompose(self, scores: Tensor) -> Tensor:
        largest = scores.max(-1, keepdims=True)
        powers = exp(scores - where(largest == -math.inf, 0.0, largest))
        total = powers.sum(-1, keepdims=True)
        return powers * where(total == 0, 0.0, 1 / total)
