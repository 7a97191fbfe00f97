"""Ops that put elements in order, or out of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from litenn.backend import discovery
from litenn.core.operation import interpretable, named, operation
from litenn.core.primitive import Decomposed
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.graph import FLOAT32, INT32, Flow
from litenn.ops.arguments import as_axis, as_int, check_choice
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import Elementwise
from litenn.ops.elementwise.random import random_bits
from litenn.ops.index.gathering import Scatter, gather
from litenn.ops.index.sorting import Sort
from litenn.ops.reduce.reductions import as_comparable
from litenn.ops.shape.views import swapaxes, with_shape

# Ints that sort as the elements do, rising or falling. -0 ties with 0.
_KEYS = {
    descending: Elementwise(
        "key",
        f"{flip}sort_key({{0}} == 0.0f ? 0.0f : {{0}})",
        cost=3,
        integer_code=f"{flip}{{0}}",
        dtype=INT32,
        flow=Flow.COMPARISON,
    )
    for descending, flip in ((False, ""), (True, "~"))
}
_FROM_KEY = Elementwise("from_key", "from_sort_key({0})", 2, dtype=FLOAT32)


@operation
def sort(x: TensorLike, axis: int | None = -1, descending: bool = False) -> Tensor:
    """The elements in rising order along `axis`, or in `descending` order. NaN is largest.

    Equal elements keep their order. Without an axis, `x` is flat.
    """
    return _sorted("sort", x, axis, descending)[0]


@operation
def argsort(x: TensorLike, axis: int | None = -1, descending: bool = False) -> Tensor:
    """The indices of the elements that `sort` gives, with its `axis` and `descending`.

    >>> nn.argsort([2.0, np.nan, 1.0, 2.0], descending=True)
    tensor([1, 0, 3, 2], dtype=int32)
    """
    return _sorted("argsort", x, axis, descending)[1]


@operation
def permutation(n: int) -> Tensor:
    """The integers below `n`, in a random order."""
    n, device = as_int("permutation", "n", n, least=0), discovery.get_current()
    # Two of 80,000 keys of 32 bits are likely to be equal, and would stay in order. 64 bits are enough.
    return shuffled(lambda: random_bits((n,), device), rounds=2)


def shuffled(draw_keys: Callable[[], Tensor], rounds: int) -> Tensor:
    """As the sort is stable, each round's ties are broken by the rounds before it."""
    order = argsort(draw_keys())
    for _ in range(rounds - 1):
        order = _taken(order[None], argsort(draw_keys())[None])[0]
    return order


@interpretable
def first_in_order(op: str, x: Tensor, count: int, axis: int, descending: bool) -> tuple[Tensor, Tensor]:
    """The first `count` elements that a sort along `axis` would give, and their indices."""
    axis = as_axis(op, axis, x.shape)
    if count > x.shape[axis]:
        raise ValueError(f"{op}: axis {axis} of the shape {x.shape} has fewer than {count} elements")
    if axis < x.ndim - 1:
        values, indices = first_in_order(op, swapaxes(x, axis, -1), count, -1, descending)
        return swapaxes(values, axis, -1), swapaxes(indices, axis, -1)
    *others, length = x.shape
    rows = with_shape(x, (math.prod(others), length))
    keys, origins = Sort(count).all(named(_KEYS[descending](as_comparable(rows)), "keys"))
    values = _SortedFloats(descending)(rows, keys, origins) if x.dtype == FLOAT32 else _taken(rows, origins)
    return with_shape(values, (*others, count)), with_shape(origins, (*others, count))


@dataclass
class _SortedFloats(Decomposed):
    """The keys give them back with no reads out of order, but for the sign of 0 and the bits of a NaN."""

    descending: bool
    gradient_reads = (2,)

    def decompose(self, rows: Tensor, keys: Tensor, origins: Tensor) -> Tensor:
        values = named(_FROM_KEY(~keys if self.descending else keys), "from_key")
        is_lost = named((values == 0) | (values != values), "is_lost")
        return where(is_lost, _taken(rows, where(is_lost, origins, -1)), values)

    def gradient(self, grad: Tensor, out: Tensor, rows: Tensor, _: Tensor, origins: Tensor) -> list[Tensor]:
        scatter = Scatter(rows.shape[1], are_distinct=True)
        return [with_shape(scatter(with_shape(grad, (*grad.shape, 1)), origins), rows.shape)]


def _sorted(op: str, x: TensorLike, axis: int | None, descending: bool) -> tuple[Tensor, Tensor]:
    check_choice(op, "descending", descending, (False, True))
    x = as_tensor(x)
    if axis is None:
        x, axis = with_shape(x, (x.size,)), 0
    return first_in_order(op, x, x.shape[as_axis(op, axis, x.shape)], axis, bool(descending))


def _taken(rows: Tensor, ids: Tensor) -> Tensor:
    """`take_along_axis` for ids that need no check."""
    return with_shape(gather(with_shape(rows, (*rows.shape, 1)), ids), ids.shape)
