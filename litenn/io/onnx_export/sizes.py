"""Expressions of free sizes, and conditions on them, as ONNX nodes."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from litenn.graph import is_symbolic
from litenn.graph.conditions import Conditions
from litenn.graph.polynomials import Polynomial
from litenn.io.onnx_export.cases import Region
from litenn.io.onnx_export.graph import Constant, Graph, Refusal

_OPERATORS: dict[Any, str] = {
    operator.add: "Add",
    operator.sub: "Sub",
    operator.mul: "Mul",
    operator.truediv: "Div",
    operator.pow: "Pow",
    abs: "Abs",
    math.ceil: "Ceil",
    math.floor: "Floor",
    round: "Round",
    operator.eq: "Equal",
    operator.lt: "Less",
    operator.gt: "Greater",
    operator.le: "LessOrEqual",
    operator.ge: "GreaterOrEqual",
    **dict.fromkeys((np.float32, np.int32), "Identity"),
}


class SizeNodes:
    """For the expressions of one trace. As in Python, ints have 64 bits here, and so do floats."""

    def __init__(self, graph: Graph, region: Region, axes: Sequence[str]) -> None:
        """`axes` name the sizes of the free axes."""
        self._graph, self._region, self._axes = graph, region, axes
        self._conditions: Conditions = region.conditions
        self._names = dict(enumerate(name for name, x in zip(axes, region.sizes) if is_symbolic(x)))

    def constant(self, constant: Constant) -> str:
        graph = self._graph
        elements = [graph.cast(self._number(x), constant.dtype) for x in constant.elements]
        if not constant.shape:
            return elements[0]
        return graph("Concat", *(graph("Reshape", x, [1]) for x in elements), axis=0)

    def membership(self) -> str:
        """Whether the sizes lie in the region."""
        graph, pairs = self._graph, zip(self._axes, self._region.sizes)
        tests = [graph("Greater" if is_symbolic(x) else "Equal", name, 1) for name, x in pairs]
        for p, low, high, excluded in self._conditions:
            value, limits = self._polynomial(p), (("GreaterOrEqual", low), ("LessOrEqual", high))
            tests += [graph(compare, value, int(limit)) for compare, limit in limits if math.isfinite(limit)]
            tests += [graph("Not", graph("Equal", value, each)) for each in excluded]
        for number in self._conditions.fixed:
            wanted = np.asarray(self._conditions.variables[number].example)
            tests.append(graph("Equal", self._variable(number), wanted))
        return functools.reduce(functools.partial(graph, "And"), tests)

    def _number(self, x: Any) -> str:
        return self._polynomial(x.terms) if is_symbolic(x) else self._graph.name(np.asarray(x))

    def _polynomial(self, p: Polynomial) -> str:
        graph = self._graph
        terms = ([*map(self._variable, each), *[factor] * (factor != 1 or not each)] for each, factor in p)
        products = (functools.reduce(functools.partial(graph, "Mul"), factors) for factors in terms)
        return graph.name(functools.reduce(functools.partial(graph, "Add"), products))

    def _variable(self, number: int) -> str:
        if number not in self._names:
            self._names[number] = self._call(*self._conditions.variables[number])
        return self._names[number]

    def _call(self, function: Any, operands: Sequence[Any], example: Any) -> str:
        graph, names = self._graph, [*map(self._number, operands)]
        if function is operator.floordiv and all(isinstance(x, int) for x in operands):
            return graph(
                "Div", graph("Sub", names[0], graph("Mod", *names)), names[1]
            )  # Div rounds towards 0
        if function is operator.ne:
            return graph("Not", self._call(operator.eq, operands, example))
        if function not in _OPERATORS or (function is round and operands[1:]):
            raise Refusal(f"ONNX has no counterpart of `{function.__name__}` on a free size")
        result = graph(_OPERATORS[function], *(graph.cast(x, np.float64) for x in names))
        return graph.cast(result, np.asarray(example).dtype)
