"""The one place where ops become Tensor's operators and methods."""

from collections.abc import Callable
from typing import Any

from litenn.core import autograd
from litenn.core.tensor import Tensor, cell_of
from litenn.ops import algebra, formulas, functions, indexing, operators, reductions, shapes, state
from litenn.ops.operators import Binary

_ARITHMETIC = {
    "add": operators.add,
    "sub": operators.subtract,
    "mul": operators.multiply,
    "truediv": operators.divide,
    "floordiv": operators.floor_divide,
    "mod": operators.remainder,
    "pow": operators.power,
    "matmul": algebra.matmul,
    "and": operators.bitwise_and,
    "or": operators.bitwise_or,
    "xor": operators.bitwise_xor,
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


def bind() -> None:
    methods: dict[str, Callable[..., Any]] = {
        "__neg__": operators.negative,
        "__pos__": lambda self: self.astype(self.dtype),
        "__abs__": functions.abs,
        "__invert__": operators.invert,
        "__eq__": _equality(operators.equal),
        "__ne__": _equality(operators.not_equal),
        "__lt__": operators.less,
        "__le__": operators.less_equal,
        "__gt__": operators.greater,
        "__ge__": operators.greater_equal,
        "__getitem__": indexing.getitem,
        "__setitem__": indexing.setitem,
        "reshape": _spread(shapes.reshape),
        "transpose": _spread(shapes.transpose),
    }
    for name, op in _ARITHMETIC.items():
        methods |= {f"__{name}__": op, f"__r{name}__": _reflected(op), f"__i{name}__": _augmented(op)}
    named: tuple[Callable[..., Any], ...] = (
        autograd.backward,
        formulas.astype,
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
        shapes.flatten,
        shapes.squeeze,
        shapes.swapaxes,
        state.assign,
        state.to,
    )
    for name, method in (methods | {op.__name__: op for op in named}).items():
        setattr(Tensor, name, method)
