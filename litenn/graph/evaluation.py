"""Writes expressions and conditions as Python functions of the free sizes, which each call runs."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from litenn.graph.conditions import Condition, Conditions
from litenn.graph.polynomials import Polynomial
from litenn.graph.sizes import Symbolic, expressions_in, replaced

T = TypeVar("T")
Sizes = tuple[int, ...]  # a value for each free size


def membership_test(
    conditions: Conditions, only: Iterable[Condition] | None = None
) -> Callable[[Sizes], bool]:
    """A function that says whether sizes lie in the class, or meet `only` some of its conditions."""
    code = _Code(conditions)
    for p, low, high, excluded in conditions if only is None else only:
        code.lines.append(f"value = {code.of_polynomial(p)}")
        fails = [f"value < {low}"] * math.isfinite(low) + [f"value > {high}"] * math.isfinite(high)
        fails += [f"value == {each}" for each in excluded]
        code.lines.append(f"if {' or '.join(fails) or False}: return False")
    for number in conditions.fixed if only is None else ():
        wanted = code.name_for(conditions.variables[number].example)
        code.lines.append(f"if {code.of_variable(number)} != {wanted}: return False")
    function = code.function("True")

    def holds(sizes: Sizes) -> bool:
        try:
            return bool(function(sizes))
        except (ArithmeticError, TypeError, ValueError):  # as a later condition would have ruled them out
            return False

    return holds


def evaluator(expressions: Sequence[Any]) -> Callable[[Sizes], list[Any]]:
    """A function that gives the values of `expressions`, among which plain numbers may stand too."""
    if not (free := expressions_in(expressions)):
        return lambda _: list(expressions)
    code = _Code(free[0].sizes.conditions)
    return code.function(f"[{', '.join(map(code.of, expressions))}]")


class Template(Generic[T]):
    """Tuples and lists that hold expressions. Calling it with sizes fills in their values."""

    def __init__(self, tree: T) -> None:
        self._tree, self._expressions = tree, expressions_in(tree)
        self._evaluate: Callable[[Sizes], list[Any]] | None = None

    def __call__(self, sizes: Sizes) -> T:
        if not self._expressions:
            return self._tree
        self._evaluate = self._evaluate or evaluator(self._expressions)
        values = iter(self._evaluate(sizes))
        return replaced(self._tree, lambda _: next(values))


class _Code:
    """The body of such a function. It computes each variable once, when that is first needed."""

    def __init__(self, conditions: Conditions) -> None:
        self._variables = conditions.variables
        self._computed: set[int] = set()
        self._globals: dict[str, Any] = {}
        self.lines: list[str] = []

    def of(self, number: Any) -> str:
        return self.of_polynomial(number.terms) if type(number) is Symbolic else self.name_for(number)

    def of_polynomial(self, p: Polynomial) -> str:
        terms = (
            [*map(self.of_variable, each), *[str(factor)] * (factor != 1 or not each)] for each, factor in p
        )
        return " + ".join(map(" * ".join, terms))

    def of_variable(self, number: int) -> str:
        if number not in self._computed:
            function, operands, _ = self._variables[number]
            value = f"{self.name_for(function)}({', '.join(map(self.of, operands))})"
            self.lines.append(f"v{number} = {value if function else f'sizes[{number}]'}")
            self._computed.add(number)
        return f"v{number}"

    def name_for(self, value: object) -> str:
        if type(value) is int:
            return f"({value})"
        self._globals[name := f"given{len(self._globals)}"] = value
        return name

    def function(self, result: str) -> Callable[[Sizes], Any]:
        exec("\n    ".join(("def of(sizes):", *self.lines, f"return {result}")), self._globals)
        function: Callable[[Sizes], Any] = self._globals.pop("of")
        return function
