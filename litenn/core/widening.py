"""float16 and bfloat16 only store. An op widens them, computes in float32, and rounds its results once.

The compiler fuses those casts into the op's loads and stores.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from litenn.core import trees
from litenn.core.tensor import Tensor
from litenn.graph import FLOAT32, FLOAT_TYPES, NARROW_TYPES, DType

Function = TypeVar("Function", bound=Callable[..., Any])
Tree = TypeVar("Tree")

_SEQUENCES = (list, tuple)


def takes_16_bits(function: Function) -> Function:
    """Under `@operation`: the op gets its arguments as they are. It only moves data, or sees to types."""
    vars(function)["takes_16_bits"] = True
    return function


def has_16_bits(values: Iterable[Any]) -> bool:
    """Every call of an op asks this, so it must be quick."""
    for value in values:
        if isinstance(value, Tensor):
            if value._cell.node.dtype.itemsize == 2:
                return True
        elif isinstance(value, _SEQUENCES) and has_16_bits(value):
            return True
    return False


def in_float32(op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = op(*widened(args), **{name: widened(value) for name, value in kwargs.items()})
    return rounded(result, result_type(*args, *kwargs.values()))


def result_type(*operands: Any) -> DType:
    """The one type that all float operands have, or else float32. Python's numbers have none.

    NumPy's floats count as float32, which is what they become as the arguments of a jitted function.
    """
    types = set(_float_types(operands))
    return types.pop() if len(types) == 1 else FLOAT32


def widened(values: Tree) -> Tree:
    """A value, or lists and tuples of them, with float32 for each 16-bit tensor."""
    return _converted(values, NARROW_TYPES, FLOAT32)


def rounded(values: Tree, dtype: DType) -> Tree:
    """A value, or lists and tuples of them, with `dtype` for each float32 tensor."""
    return values if dtype == FLOAT32 else _converted(values, [FLOAT32], dtype)


def _converted(values: Tree, old: Container[DType], new: DType) -> Tree:
    def convert(x: Any) -> Any:
        return x.astype(new) if isinstance(x, Tensor) and x.dtype in old else x

    converted: Tree = trees.map_leaves(convert, values, lambda tree: isinstance(tree, _SEQUENCES))
    return converted


def _float_types(values: Iterable[Any]) -> Iterator[DType]:
    for value in values:
        if isinstance(value, Tensor):
            if value.dtype in FLOAT_TYPES:
                yield value.dtype
        elif isinstance(value, _SEQUENCES):
            yield from _float_types(value)
        elif trees.is_array(value) and np.asarray(value).dtype.kind not in "biu":
            yield FLOAT32
