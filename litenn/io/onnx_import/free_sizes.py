"""A graph's arithmetic on shapes, where some sizes are free. An array that holds one is of Python objects."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from litenn.graph import expressions_in, is_symbolic
from litenn.io.onnx_import.registry import Array

_ARITHMETIC: dict[str, Callable[[int, int], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "Equal": operator.eq,
}
# These only move the elements of some of their inputs.
_MOVED = dict.fromkeys(("Expand", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze"), slice(1))
_MOVED |= {"Concat": slice(None), "Where": slice(1, None)}
_FIRST_MARK = -(2**62)  # ints from here on stand for free sizes meanwhile


def as_sizes(sizes: Any, shape: Sequence[int] = (-1,)) -> Array:
    """An int64 array, unless one of `sizes` is free."""
    array = np.fromiter(sizes, object).reshape(shape)
    return array if expressions_in(array.ravel().tolist()) else array.astype(np.int64)


def folded(node: onnx.NodeProto, arrays: Sequence[Array], fold: Callable[..., Array]) -> Array | None:
    """The result of `node`, if its free sizes can stay so. `fold` gives that for plain arrays."""
    if node.op_type == "Cast" and [x.i for x in node.attribute if x.name == "to"] == [onnx.TensorProto.INT64]:
        return arrays[0]
    if node.op_type in _ARITHMETIC:
        a, b = np.broadcast_arrays(*arrays)
        results = [*map(_ARITHMETIC[node.op_type], a.ravel().tolist(), b.ravel().tolist())]
        return (
            as_sizes(results, a.shape).astype(bool) if node.op_type == "Equal" else as_sizes(results, a.shape)
        )
    moved = range(len(arrays))[_MOVED.get(node.op_type, slice(0))]
    if any(x.dtype == object for at, x in enumerate(arrays) if at not in moved):
        return None
    free: dict[int, Any] = {}

    def mark(size: Any) -> int:
        if not is_symbolic(size):
            return int(size)
        free[number := _FIRST_MARK + len(free)] = size
        return number

    result = fold(*(as_sizes(map(mark, x.flat), x.shape) if x.dtype == object else x for x in arrays))
    return as_sizes([free.get(each, each) for each in result.ravel().tolist()], result.shape)
