"""Attention as a composite of other ops: its definition."""

import math

from litenn.core.operation import operation
from litenn.core.tensor import Tensor
from litenn.graph import BOOL
from litenn.ops.attention.dropout import Dropout
from litenn.ops.checks import unchecked
from litenn.ops.elementwise.activations import Softmax
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.unary import exp
from litenn.ops.shape.creation import positions
from litenn.ops.shape.views import swapaxes


@operation
def composite_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float,
    dropout: Dropout | None = None,
) -> Tensor:
    scores = (q @ swapaxes(k, -1, -2)) * scale
    if mask is not None:
        scores = where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + mask
    if causal:
        queries, keys = scores.shape[-2:]
        with unchecked():
            is_past = positions((keys,), q.device) <= positions((queries, 1), q.device) + (keys - queries)
        scores = where(is_past, scores, -math.inf)
    weights = _SoftmaxOrZeros(-1)(scores) if scores.size else scores
    return (dropout.of(weights) if dropout else weights) @ v


class _SoftmaxOrZeros(Softmax):
    """Gives zeros, rather than NaN, for a row that is all -inf."""

    def decompose(self, scores: Tensor) -> Tensor:
        largest = scores.max(-1, keepdims=True)
        powers = exp(scores - where(largest == -math.inf, 0.0, largest))
        total = powers.sum(-1, keepdims=True)
        return powers * where(total == 0, 0.0, 1 / total)
