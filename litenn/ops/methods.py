"""The one place where ops become Tensor's operators and methods."""

import functools
from collections.abc import Callable
from sys import getrefcount
from typing import Any

from litenn.core import autograd
from litenn.core.pitfalls import (
    TEMPORARY_IN_METHOD,
    TEMPORARY_IN_SETITEM,
    discards_result,
    is_unnamed,
)
from litenn.core.tensor import Tensor, cell_of, node_of
from litenn.ops import state
from litenn.ops.elementwise import binary, formula, unary
from litenn.ops.elementwise.binary import Binary
from litenn.ops.index import indexing
from litenn.ops.matrix import matmul
from litenn.ops.reduce import reductions
from litenn.ops.shape import joining, views

_LOST_WRITE = (
    "this writes to a temporary tensor, such as x[i] or x.detach(), and never reaches x. Write "
    "x[i, j] = value or x.assign(value); for a weight, index it under nn.no_grad()"
)
_ARITHMETIC = {
    "add": binary.add,
    "sub": binary.subtract,
    "mul": binary.multiply,
    "truediv": binary.divide,
    "floordiv": binary.floor_divide,
    "mod": binary.remainder,
    "pow": binary.power,
    "matmul": matmul.matmul,
    "and": binary.bitwise_and,
    "or": binary.bitwise_or,
    "xor": binary.bitwise_xor,
}


def _reflected(op: Binary) -> Binary:
    return lambda self, other: op(other, self)


def _augmented(op: Binary) -> Callable[[Tensor, Any], Tensor]:
    def rebind(self: Tensor, other: Any) -> Tensor:
        cell = cell_of(self)
        if cell.origin is None and (cell.requires_grad or cell.is_state):
            raise TypeError(
                "`x += y` and its like make a new tensor and leave this one as it is; use x.assign(x + y)"
            )
        cell.is_superseded = True
        return op(self, other)

    return rebind


def _equality(op: Binary) -> Callable[[Tensor, Any], Any]:
    """Comparing with something that is not data, as `x == None` does, is left to Python."""

    def compare(self: Tensor, other: Any) -> Any:
        is_data = isinstance(other, int | float | list | tuple) or hasattr(other, "__array__")
        return op(self, other) if is_data else NotImplemented

    return compare


def _spread(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """As in NumPy, `x.reshape(2, 3)` means `x.reshape((2, 3))`."""

    def method(self: Tensor, *values: Any, **options: Any) -> Tensor:
        return op(self, values, **options) if len(values) > 1 else op(self, *values, **options)

    method.__doc__ = op.__doc__
    return method


@functools.wraps(views.transpose, assigned=["__doc__"])
def _transpose(self: Tensor, *axes: Any, **options: Any) -> Tensor:
    if len(axes) < 2:
        return views.transpose(self, *axes, **options)
    if self.ndim == 2 and axes in ((0, 1), (-2, -1)):
        raise ValueError(
            f"transpose{axes} takes the new order of the axes, so it would leave a matrix as it is. "
            f"Write .T or swapaxes{axes}, or transpose({axes}) if that is meant"
        )
    return views.transpose(self, axes, **options)


def _setitem(self: Tensor, index: Any, value: Any) -> None:
    if getrefcount(self) <= TEMPORARY_IN_SETITEM and is_unnamed(self):
        raise TypeError(_LOST_WRITE)
    indexing.setitem(self, index, value)


def _assign(self: Tensor, value: Any) -> Tensor:
    """Give it the new `value`, broadcast to its shape, and return it. Earlier views keep the old one."""
    is_temporary = getrefcount(self) <= TEMPORARY_IN_METHOD and is_unnamed(self)
    if is_temporary and (node_of(self).base is not node_of(self) or discards_result()):
        raise TypeError(_LOST_WRITE)
    return state.assign(self, value)


def bind() -> None:
    methods: dict[str, Callable[..., Any]] = {
        "__neg__": binary.negative,
        "__pos__": lambda self: self.astype(self.dtype),
        "__abs__": unary.abs,
        "__invert__": binary.invert,
        "__eq__": _equality(binary.equal),
        "__ne__": _equality(binary.not_equal),
        "__lt__": binary.less,
        "__le__": binary.less_equal,
        "__gt__": binary.greater,
        "__ge__": binary.greater_equal,
        "__getitem__": indexing.read,
        "__setitem__": _setitem,
        "__iter__": indexing.rows,
        "_stacked": staticmethod(joining.stack),
        "assign": _assign,
        "reshape": _spread(views.reshape),
        "transpose": _transpose,
    }
    for name, op in _ARITHMETIC.items():
        methods |= {f"__{name}__": op, f"__r{name}__": _reflected(op), f"__i{name}__": _augmented(op)}
    named: tuple[Callable[..., Any], ...] = (
        autograd.backward,
        formula.astype,
        reductions.all,
        reductions.any,
        reductions.argmax,
        reductions.argmin,
        reductions.max,
        reductions.mean,
        reductions.min,
        reductions.prod,
        reductions.std,
        reductions.sum,
        reductions.var,
        views.flatten,
        views.squeeze,
        views.swapaxes,
        state.to,
    )
    for name, method in (methods | {op.__name__: op for op in named}).items():
        setattr(Tensor, name, method)
