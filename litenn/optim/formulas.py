"""The numbers among an optimizer's options, as `change` sees them.

A recording must serve other values of the options too, and `1 - beta` must keep its digits. So arithmetic
among them only builds a `Formula`, which the host works out in double precision and passes to the kernels.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from litenn.core.cell import Cell
from litenn.core.context import context
from litenn.core.tensor import Tensor
from litenn.graph import Node
from litenn.optim.options import Options


@dataclass(frozen=True)
class Formula:
    text: str  # which tells it from all others
    role: str = field(compare=False)  # its name in kernels
    compute: Callable[[Options], Any] = field(compare=False)
    is_option: bool = field(compare=False, default=False)  # or an item of one, with no arithmetic

    def value(self, options: Options) -> Any:
        with np.errstate(all="ignore"):
            return self.compute(options)

    def item(self, at: int) -> Formula:
        """Of an option that is a tuple."""
        return Formula(f"{self.text}[{at}]", f"{self.role}_{at}", lambda x: self.compute(x)[at], True)


def option(group: int | None, name: str) -> Formula:
    return Formula(f"{group}.{name}", as_role(name), lambda options: options.get(group, name), True)


def as_role(name: str) -> str:
    """The user's name for an option or for state, in the letters that a kernel can have."""
    return re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_0123456789").rstrip("_") or "number"


class Source(Protocol):
    def node(self, formula: Formula) -> Node:
        """Its value on the device."""

    def plain(self, formula: Formula) -> Any:
        """Its value for Python. A recording then only serves options that give the same."""

    def truth(self, formula: Formula) -> bool:
        """Likewise, whether it is not 0."""


class Number(Tensor):
    """A tensor of no axes beside other tensors, and a plain number where Python needs one, as in an `if`."""

    __slots__ = ("_formula", "_made", "_source", "_trace")

    def __init__(self, formula: Formula, source: Source) -> None:
        self._formula, self._source, self._trace = formula, source, context.trace
        self._made: Cell | None = None

    @property
    def _cell(self) -> Cell:  # type: ignore[override]
        """Made on demand, so that the host passes only the numbers that kernels read."""
        if self._made is None:
            self._made = Cell(self._source.node(self._formula), None, self._trace)
        return self._made

    def item(self) -> Any:
        return self._source.plain(self._formula)

    def __bool__(self) -> bool:
        return self._source.truth(self._formula)

    def __index__(self) -> int:
        return operator.index(self.item())

    def __hash__(self) -> int:
        return hash(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __repr__(self) -> str:
        return repr(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.item(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        if method == "__call__" and not keywords and ufunc.nout == 1 and all(map(_is_number, operands)):
            return self._combined(ufunc, operands)
        return getattr(ufunc, method)(*(x.item() if type(x) is Number else x for x in operands), **keywords)

    def _combined(self, function: Callable[..., Any], operands: Sequence[Any]) -> Number:
        parts = [x._formula if type(x) is Number else _constant(x) for x in operands]
        name, roles = function.__name__.rstrip("_"), [x.role for x in parts if x.role]
        is_complement = function is operator.sub and parts[0].text in ("1", "1.0")
        formula = Formula(
            f"{name}({', '.join(x.text for x in parts)})",
            f"{'one_minus' if is_complement else name}_{roles[0]}",
            lambda options: function(*(_widened(x.compute(options)) for x in parts)),
        )
        return Number(formula, self._source)


def _constant(value: object) -> Formula:
    return Formula(repr(value), "", lambda _: value)


def _widened(value: Any) -> Any:
    """NumPy's floats give inf or NaN where Python's would raise, as a kernel does. Bools count as ints."""
    if np.asarray(value).dtype == bool:
        return value + 0
    return np.float64(value) if isinstance(value, float | np.floating) else value


def _is_number(value: object) -> bool:
    return isinstance(value, Number | int | float | np.number | np.bool_)


def _operator(function: Callable[..., Any], method: str, is_reflected: bool = False) -> Callable[..., Any]:
    def apply(self: Number, *others: Any) -> Any:
        if not all(map(_is_number, others)):
            return getattr(Tensor, method)(self, *others)
        return self._combined(function, (*others, self) if is_reflected else (self, *others))

    return apply


def _add_operators() -> None:
    methods = {f"__{x.__name__}__": _operator(x, "") for x in (math.floor, math.ceil)}
    for name in ("neg", "abs", "eq", "ne", "lt", "le", "gt", "ge"):
        methods[f"__{name}__"] = _operator(getattr(operator, name), f"__{name}__")
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        methods[f"__{name}__"] = methods[f"__i{name}__"] = _operator(getattr(operator, name), f"__{name}__")
        methods[f"__r{name}__"] = _operator(getattr(operator, name), f"__r{name}__", is_reflected=True)
    for name, method in methods.items():
        setattr(Number, name, method)


_add_operators()
