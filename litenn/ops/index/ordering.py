"""Ops that put elements in order, or out of it."""

import math
from collections.abc import Callable

from litenn.backend import discovery
from litenn.core.operation import interpretable, named, operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.graph import INT32, Flow
from litenn.ops.arguments import as_axis, as_int, check_choice
from litenn.ops.elementwise.formula import Elementwise
from litenn.ops.elementwise.random import random_bits
from litenn.ops.index.gathering import Gather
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
    _, origins = Sort(count).all(named(_KEYS[descending](as_comparable(rows)), "keys"))
    return with_shape(_taken(rows, origins), (*others, count)), with_shape(origins, (*others, count))


def _sorted(op: str, x: TensorLike, axis: int | None, descending: bool) -> tuple[Tensor, Tensor]:
    check_choice(op, "descending", descending, (False, True))
    x = as_tensor(x)
    if axis is None:
        x, axis = with_shape(x, (x.size,)), 0
    return first_in_order(op, x, x.shape[as_axis(op, axis, x.shape)], axis, bool(descending))


def _taken(rows: Tensor, ids: Tensor) -> Tensor:
    """`take_along_axis` for the ids that a sort gives."""
    return with_shape(Gather(are_distinct=True)(with_shape(rows, (*rows.shape, 1)), ids), ids.shape)
