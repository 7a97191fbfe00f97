"""Sums and maxima over the rows that share an id."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from litenn.core.operation import named, operation
from litenn.core.primitive import Decomposed
from litenn.core.tensor import Tensor, TensorLike, as_tensor, device_of
from litenn.graph import BOOL, FLOAT32, INT32, UINT8, Reducer
from litenn.ops.arguments import as_int
from litenn.ops.checks import check_range, checked_total
from litenn.ops.elementwise.binary import maximum, where
from litenn.ops.elementwise.formula import as_float, promoted
from litenn.ops.index.gathering import Scatter, gather
from litenn.ops.index.indexing import as_indices
from litenn.ops.reduce.primitives import INTEGER_MAX, is_extreme
from litenn.ops.reduce.reductions import as_comparable, from_comparable
from litenn.ops.shape.views import with_shape

_FLOAT_MAX = Reducer("max", "{0} > {1} || {0} != {0} ? {0} : {1}", -math.inf)  # fmax would drop a NaN


@operation
def segment_sum(x: TensorLike, ids: TensorLike, count: int) -> Tensor:
    """`count` rows, of which row i is the sum of the rows of `x` whose id is i, or else 0.

    `ids` has one for each row, from 0 to `count` - 1 and in any order. Integers add up as in `sum`.

    >>> nn.segment_sum([1, 2, 4], [2, 0, 2], 3)
    tensor([2, 0, 5], dtype=int32)
    """
    (x,) = promoted(x, least=INT32, device=device_of(x, ids))
    return checked_total("segment_sum", lambda terms: _combined("segment_sum", Scatter, terms, ids, count), x)


@operation
def segment_max(x: TensorLike, ids: TensorLike, count: int) -> Tensor:
    """Like `segment_sum` for these `ids` and `count`, but the maximum. Ties share the gradient evenly.

    An empty segment gives -inf, or the least value of an integer type.

    >>> nn.segment_max([1.0, 2.0, 4.0], [2, 0, 2], 3)
    tensor([  2., -inf,   4.], dtype=float32)
    """
    x = as_tensor(x, device_of(x, ids))
    largest = _combined("segment_max", _SegmentMax, as_comparable(x), ids, count)
    return from_comparable(maximum(largest, 0) if x.dtype in (BOOL, UINT8) else largest, x.dtype)


@dataclass
class _SegmentMax(Decomposed):
    """A `Scatter` that keeps the largest."""

    rows: int

    def decompose(self, values: Tensor, ids: Tensor) -> Tensor:
        return Scatter(self.rows, _FLOAT_MAX if values.dtype == FLOAT32 else INTEGER_MAX)(values, ids)

    def gradient(self, grad: Tensor, out: Tensor, values: Tensor, ids: Tensor) -> list[Tensor | None]:
        chosen = is_extreme(values, gather(out, ids))
        ties = named(Scatter(self.rows)(as_float(chosen), ids), "ties")
        return [where(chosen, gather(grad / maximum(ties, 1), ids), 0.0), None]


def _combined(
    op: str, scatter: Callable[[int], Scatter | _SegmentMax], x: Tensor, ids: TensorLike, count: int
) -> Tensor:
    ids, count = as_indices(op, ids, x.device), as_int(op, "count", count, least=0)
    if ids.ndim != 1 or x.shape[:1] != ids.shape:
        raise ValueError(f"{op}: ids must be a vector with one id for each row of {x.shape}, not {ids.shape}")
    check_range(op, ids, count)
    values = with_shape(x, (1, ids.size, math.prod(x.shape[1:])))
    return with_shape(scatter(count)(values, with_shape(ids, (1, ids.size))), (count, *x.shape[1:]))
