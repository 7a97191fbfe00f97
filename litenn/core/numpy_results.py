"""Keeps NumPy from cutting a loss off from its weights unnoticed.

NumPy may compute with any tensor, as plots, prints and comparisons need that. But floats that it makes of
one that requires grad are marked. If they come back into a loss, its backward pass raises.
"""

from __future__ import annotations

import functools
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from litenn.compiler.description import Site
from litenn.core import trees
from litenn.core.cell import Cell, History, Output
from litenn.core.context import context, setting
from litenn.core.sites import current_site

_READ_NO_VALUES = (np.empty_like, np.full_like, np.ones_like, np.zeros_like)
_LIST_READERS = (
    "numpy._core.fromnumeric",
    "numpy._core._methods",
    "numpy.lib._function_base_impl",
    "numpy.linalg._linalg",
)


class NumpyOperand:
    """Marks what NumPy computes from it, if gradients would have to pass through that."""

    __slots__ = ()

    def _loses_gradient(self) -> bool:
        raise NotImplementedError

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        with setting("has_read_list", False):  # this result gets a mark of its own
            result = function._implementation(*args, **kwargs)
        return result if function in _READ_NO_VALUES else _marked(result, (args, kwargs))

    def __array_wrap__(self, result: Any, call: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(result)
        return _marked(plain[()] if return_scalar else plain, (self, call and call[1]))


class HostResult(NumpyOperand, np.ndarray[Any, Any]):
    """An array like any other. It stands for a single number too, as NumPy's scalars cannot be marked."""

    def _loses_gradient(self) -> bool:
        return np.issubdtype(self.dtype, np.floating)

    def __getitem__(self, index: Any) -> Any:
        return _marked(super().__getitem__(index), self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __repr__(self) -> str:
        return repr(np.asarray(self)[()])

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def note_read(cell: Cell, reader: FrameType) -> None:
    """NumPy reads the tensors in a list without asking them, so `np.sum(penalties)` cannot be marked.

    Then the next float32 scalar may be that sum. But a loss whose backward pass has run is only being logged.
    """
    history = cell.origin.history if isinstance(cell.origin, Output) else None
    if history and history.inputs and history.serial > context.last_backward and context.grad_enabled:
        context.has_read_list |= reader.f_globals.get("__name__") in _LIST_READERS


def lost_history(data: object) -> Output | None:
    """The origin for a tensor that is made from `data`, if NumPy has computed that from weights."""
    is_lost = type(data) is HostResult or (type(data) is np.float32 and context.has_read_list)
    if not is_lost or not context.grad_enabled:
        return None
    return Output(History(functools.partial(_refuse, current_site()), (), ()), 0)


def _marked(result: Any, operands: object) -> Any:
    own = (each for each in trees.leaves(operands) if isinstance(each, NumpyOperand))
    if not context.grad_enabled or not any(each._loses_gradient() for each in own):
        return result
    return trees.map_leaves(_as_host_result, result, trees.is_builtin)


def _as_host_result(value: Any) -> Any:
    is_float = (type(value) is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind == "f"
    return np.asarray(value).view(HostResult) if is_float else value


def _refuse(site: Site, *_: Any) -> NoReturn:
    raise RuntimeError(
        f"the array that {site.file}:{site.line} uses was computed by NumPy from a tensor that requires "
        "grad, and no gradient passes through NumPy. Use litenn's ops or, if it is meant as a constant, "
        "detach() the tensor first"
    )
