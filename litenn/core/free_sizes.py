"""Lets a function run with free sizes."""

import builtins
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from litenn.core.tensor import Tensor
from litenn.graph import FreeSizes

_builtin_len = len
_open: list[FreeSizes] = []  # in all threads
_lock = threading.Lock()


@contextmanager
def free_sizes(examples: Sequence[int]) -> Iterator[FreeSizes]:
    """Python's `len` can only give a plain int, which would pin a size. Another takes its place meanwhile."""
    sizes = FreeSizes(examples)
    try:
        with _lock:
            _open.append(sizes)
            builtins.len = _length if examples else builtins.len
        yield sizes
    finally:
        sizes.close()
        with _lock:
            _open.remove(sizes)
            if builtins.len is _length and not any(each.symbols for each in _open):
                builtins.len = _builtin_len


def _length(x: Any, /) -> int:
    return x.__len__() if type(x) is Tensor else _builtin_len(x)
