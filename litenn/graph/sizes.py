"""Sizes as expressions, so that one program serves a whole class of them.

A `Symbolic` acts as the number that it is in the call at hand. Arithmetic gives another expression. A
comparison gives a plain bool, and notes the condition for it. Any other use *pins* it: it gives the plain
number, on the condition that this stays. So code that knows nothing of all this is still right.
"""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeGuard, TypeVar, cast

import numpy as np

from litenn.graph import polynomials
from litenn.graph.conditions import SMALLEST_FREE_SIZE, Conditions, Variable
from litenn.graph.polynomials import Interval, Polynomial, polynomial, scaled

T = TypeVar("T")


class FreeSizes:
    """Those of one trace. Once it is closed, its expressions are just numbers."""

    def __init__(self, examples: Sequence[int]) -> None:
        self.conditions, self.is_open = Conditions(), True
        self._made: dict[object, Any] = {}  # so that equal expressions are one object
        self.results: dict[object, Any] = {}  # of operators, which the compiler applies again and again
        self.symbols: list[int] = [self._variable(Variable(None, (), each)) for each in examples]
        for each in self.symbols:
            self.conditions.confine(_terms(each), SMALLEST_FREE_SIZE, math.inf, is_certain=True)

    def close(self) -> None:
        self.is_open = False
        self._made.clear()
        self.results.clear()

    def expression(self, p: Polynomial, value: Any) -> Any:
        if not (p and p[0][0]):
            return value
        if p not in self._made:
            self._made[p] = Symbolic(self, p, value)
        return self._made[p]

    def call(self, function: Callable[..., Any], *operands: Any) -> Any:
        key = (function, *[x.terms if type(x) is Symbolic else (type(x), repr(x)) for x in operands])
        if key not in self._made:
            self._made[key] = self._variable(Variable(function, operands, function(*map(example, operands))))
        return self._made[key]

    def quotient(self, a: int, b: int) -> int:
        """Of floor division. Only what does not divide out becomes a variable."""
        if b < 0:
            a, b = -a, -b
        if b == 0:
            raise ZeroDivisionError("integer division or modulo by zero")
        whole, rest = map(self._evaluated, polynomials.long_division(_terms(a), _terms(b)))
        (low, high), (least, most) = _interval(rest), _interval(b)
        if type(rest) is type(b) is int or (low >= 0 and _interval(b - rest)[0] > 0):
            return whole + example(rest) // example(b)
        known, part = len(self.conditions.variables), self.call(operator.floordiv, rest, b)
        if len(self.conditions.variables) > known:
            confine, remainder = partial(self.conditions.confine, is_certain=True), rest - part * b
            if low >= 0:
                confine(part.terms, low // most, high // max(least, 1) if high < math.inf else high)
            confine(_terms(remainder), 0, math.inf)
            confine(_terms(b - remainder), 1, math.inf)
        return cast(int, whole + part)

    def _evaluated(self, p: Polynomial) -> int:
        variables = self.conditions.variables
        value = sum([factor * math.prod([variables[x].example for x in each]) for each, factor in p])
        return cast(int, self.expression(p, value))

    def _variable(self, variable: Variable) -> Any:
        self.conditions.variables.append(variable)
        return self.expression((((len(self.conditions.variables) - 1,), 1),), variable.example)


class Symbolic:
    """It is no subclass of int, which C code could read unnoticed. But `isinstance` takes it for one."""

    __slots__ = ("sizes", "terms", "value")

    def __init__(self, sizes: FreeSizes, terms: Polynomial, value: Any) -> None:
        self.sizes, self.terms, self.value = sizes, terms, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def pinned(self) -> Any:
        if self.sizes.is_open and type(self.value) is int:
            self.sizes.conditions.pin(self.terms, self.value)
        elif self.sizes.is_open:
            self.sizes.conditions.fixed[self.terms[0][0][0]] = None
        return self.value

    def bit_length(self) -> int:
        bits: int = self.value.bit_length()
        return bits if bits and 1 << bits - 1 <= cast(int, self) < 1 << bits else int(self).bit_length()

    def __bool__(self) -> bool:
        return cast(int, self) != 0

    def __hash__(self) -> int:
        """litenn's own tables only save work, and go by the expression. A user's go by the number."""
        is_own = str(sys._getframe(1).f_globals.get("__name__")).startswith("litenn.")
        return id(self) if is_own else hash(self.pinned())

    def __getattr__(self, name: str) -> Any:
        if name == "__array_struct__":  # by which NumPy reads it
            return np.asarray(self.pinned()).__array_struct__
        found = getattr(self.value, name)
        return found if name == "dtype" else getattr(self.pinned(), name)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy lets a Python number take the type of the array beside it."""
        return getattr(ufunc, method)(*pinned(inputs), **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.value), (self.pinned(),)


def is_symbolic(number: object) -> TypeGuard[Symbolic]:
    return type(number) is Symbolic


def as_size(number: Any) -> int:
    """`operator.index`, which leaves an expression as it is."""
    is_expression = type(number) is Symbolic and type(number.value) is int and number.sizes.is_open
    return cast(int, number) if is_expression else operator.index(number)


def example(tree: T) -> T:
    """With the values of the call at hand, on no condition. That suits a comment, but no decision."""
    return replaced(tree, operator.attrgetter("value"))


def pinned(tree: T) -> T:
    return replaced(tree, Symbolic.pinned)


def replaced(tree: T, function: Callable[[Symbolic], Any]) -> T:
    """A number, or tuples and lists of them, with `function` applied to each expression."""
    kind: Any = type(tree)
    if kind is Symbolic:
        return cast(T, function(cast(Symbolic, tree)))
    if not issubclass(kind, tuple | list):
        return tree
    parts = [x if type(x) is int else replaced(x, function) for x in cast(Sequence[Any], tree)]
    return cast(T, tuple.__new__(kind, parts) if issubclass(kind, tuple) else kind(parts))


def expressions_in(tree: object) -> list[Symbolic]:
    found: list[Symbolic] = []
    replaced(tree, found.append)
    return found


def is_free(number: object) -> bool:
    """Whether it may have another value at another call."""
    if type(number) is not Symbolic or not number.sizes.is_open:
        return False
    if type(number.value) is int:
        return len({*_interval(number)}) > 1
    variable = number.sizes.conditions.variables[number.terms[0][0][0]]
    return any(map(is_free, variable.operands))


def surely_divides(divisor: int, size: int) -> bool:
    """Throughout the class. So it notes no condition, and may only decide what changes no result."""
    rest = size % divisor
    return not is_free(rest) and example(rest) == 0


def roughly(size: int) -> int:
    """A number within a factor of four of it, to decide what changes the speed but no result."""
    guess = example(size)
    return guess if guess // 4 <= size <= 4 * guess else int(size)


def lifted(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)` as an expression. It must be pure, as it is called anew for other sizes."""
    free = [x for x in expressions_in(arguments) if x.sizes.is_open]
    if not free:
        return function(*example(arguments))
    if type(example(arguments[0])) is function:  # a cast to its own type
        return cast(T, arguments[0])
    if not any(isinstance(each, tuple | list) for each in arguments):
        return cast(T, free[0].sizes.call(function, *arguments))
    return cast(T, free[0].sizes.call(lru_cache(1024)(partial(_call_with, function, arguments)), *free))


def decided(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, on the one condition that it gives the same. It suits a search or a model."""
    if not any(map(is_free, expressions_in(arguments))):
        return function(*example(arguments))
    result = lifted(function, *arguments)
    return cast(T, result.pinned()) if is_symbolic(result) else result


def substituted_sizes(number: Any, sizes: Sequence[int]) -> Any:
    """An expression with other values or expressions in the place of its free sizes."""
    if not is_symbolic(number):
        return number

    def variable(at: int) -> Any:
        function, operands, _ = number.sizes.conditions.variables[at]
        given = [substituted_sizes(each, sizes) for each in operands]
        return (
            sizes[at]
            if function is None
            else function(*given)
            if function in _EXACT
            else lifted(function, *given)
        )

    if type(number.value) is not int:
        return variable(number.terms[0][0][0])
    return sum(factor * math.prod(map(variable, monomial)) for monomial, factor in number.terms)


def value_key(number: object) -> object:
    """Equal only for numbers that act alike. Unlike ==, it tells 0.0 from -0.0, and pins nothing."""
    return number if type(number) is Symbolic else repr(number)


def _call_with(function: Callable[..., T], arguments: tuple[Any, ...], *values: Any) -> T:
    waiting = iter(values)
    return function(*replaced(arguments, lambda _: next(waiting)))


def _terms(number: Any) -> Polynomial:
    return number.terms if type(number) is Symbolic else (((), number),) if number else ()


def _interval(number: Any) -> Interval:
    return number.sizes.conditions.interval(number.terms) if type(number) is Symbolic else (number, number)


def _binary(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """A tensor or an array does it by itself. Other numbers than Python's have rules of their own."""
    if not (type(a) in _OPERANDS and type(b) in _OPERANDS):
        is_number = isinstance(a, numbers.Number) and isinstance(b, numbers.Number)
        return function(pinned(a), pinned(b)) if is_number else NotImplemented
    sizes = a.sizes if type(a) is Symbolic else b.sizes
    if not sizes.is_open or (type(b) is Symbolic and b.sizes is not sizes):
        return function(pinned(a), pinned(b))
    key = (function, id(a) if type(a) is Symbolic else repr(a), id(b) if type(b) is Symbolic else repr(b))
    if key not in sizes.results:
        sizes.results[key] = _result(sizes, function, a, b)
    return sizes.results[key]


def _result(sizes: FreeSizes, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    x, y = example((a, b))
    value = function(x, y)
    if type(x) is not int or type(y) is not int or function not in _EXACT:
        result = sizes.call(function, a, b)
        if function in _DIVISIONS:
            bool(b)  # at 0, the plain function would raise
        elif function is operator.pow:
            _ = a < 0, b < 0  # which decide whether the power is an int, a float or complex
        return result.pinned() if function in _COMPARISONS else result
    if function is operator.floordiv or function is operator.mod:
        return sizes.quotient(a, b) if function is operator.floordiv else a - b * sizes.quotient(a, b)
    if function is operator.mul:
        return sizes.expression(polynomials.product(_terms(a), _terms(b)), value)
    p = polynomial(_terms(a) + (_terms(b) if function is operator.add else scaled(_terms(b), -1)))
    if function not in _COMPARISONS:
        return sizes.expression(p, value)
    if p and p[0][0]:
        _note_sign(sizes.conditions, p, x - y, function)
    return value


def _note_sign(
    conditions: Conditions, p: Polynomial, value: int, compare: Callable[[int, int], bool]
) -> None:
    """Assume just enough of `p` that comparing it with 0 gives what its `value` gives."""
    below, at, above = (compare(sign, 0) == compare(value, 0) for sign in (-1, 0, 1))
    if below and above:
        conditions.exclude_zero(p)
    else:
        conditions.confine(p, -math.inf if below else 1 - at, math.inf if above else at - 1)


def _add_operators() -> None:
    def add(name: str, method: Callable[..., Any]) -> None:
        setattr(Symbolic, f"__{name}__", method)

    for name in _OPERATORS.split():
        function = getattr(operator, f"__{name}__")
        add(name, lambda a, b, function=function: _binary(function, a, b))
        if function not in _COMPARISONS:
            add(f"r{name}", lambda b, a, function=function: _binary(function, a, b))
    for function in (round, math.ceil, math.floor, math.trunc):
        add(function.__name__, lambda x, *more, function=function: _rounded(function, x, *more))
    for function in (int, float, complex, repr, str, format, operator.index, operator.invert):
        add(function.__name__, lambda x, *more, function=function: function(x.pinned(), *more))
    add("neg", lambda x: x * -1)
    add("pos", lambda x: x)
    add("abs", lambda x: lifted(abs, x) if type(x.value) is not int else -x if x < 0 else x)
    add("divmod", lambda a, b: (a // b, a % b))
    add("rdivmod", lambda b, a: (a // b, a % b))
    add("deepcopy", lambda x, memo: x)


def _rounded(function: Callable[..., Any], x: Symbolic, *digits: int) -> Any:
    return x if type(x.value) is int and not digits else lifted(function, x, *digits)


_OPERATORS = "add sub mul floordiv mod truediv pow lshift rshift and or xor eq ne lt le gt ge"
_OPERANDS = {Symbolic, int, float, bool}
_COMPARISONS = {operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge}
_DIVISIONS = {operator.truediv, operator.floordiv, operator.mod}
_EXACT = {operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, *_COMPARISONS}
_add_operators()
