"""Tools for finding out what a program computes."""

import builtins
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenn.core import trees
from litenn.core.context import setting
from litenn.core.readouts import read_out
from litenn.core.tensor import Tensor, node_of
from litenn.graph import BFLOAT16
from litenn.tools.nans import NanFinder

__all__ = ["check_nans", "no_jit", "print"]


@contextmanager
def check_nans() -> Iterator[None]:
    """In this block, the first op to give a NaN, forward or backward, raises `FloatingPointError`.

    The error names the op, its layer and your line. Jitted functions run as plain ones meanwhile.
    """
    with no_jit(), setting("inspector", NanFinder()):
        yield


def no_jit() -> AbstractContextManager[None]:
    """In this block, jitted functions run as plain ones, so `print` and debuggers see values."""
    return setting("jit_enabled", False)


def print(template: str, /, *values: Any, **named_values: Any) -> None:
    """Print `template.format(...)` at every call of a jitted function, and in every step of a scan.

    It waits for the device. Tensors are formatted as NumPy arrays, or as numbers if they have no axes.

    >>> nn.jit(lambda x: nn.debug.print("mean {:.2f} of {}", x.mean(), x))(nn.arange(3))
    mean 1.00 of [0 1 2]
    """
    if not isinstance(template, str):
        raise TypeError(f'debug.print takes a text first, as in ("x is {{}}", x), not {template!r}')
    tensors, form = trees.taken_out(Tensor, (values, named_values), trees.is_builtin)

    def show(*arrays: NDArray[Any]) -> None:
        args, kwargs = trees.filled_in(form, map(_readable, arrays))
        builtins.print(template.format(*args, **kwargs), flush=True)

    read_out(show, [*map(node_of, tensors)])


def _readable(array: NDArray[Any]) -> Any:
    """By way of its shortest text, a float32 shows as 0.1 and not as 0.10000000149."""
    array = array.astype(np.float32) if array.dtype == BFLOAT16 else array
    return array if array.ndim else float(str(array)) if array.dtype.kind == "f" else array.item()
