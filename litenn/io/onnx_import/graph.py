"""A graph, checked and ready to run."""

import functools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from litenn.backend.device import Device
from litenn.core.context import JitError
from litenn.core.tensor import Tensor
from litenn.io.onnx_import.free_sizes import folded
from litenn.io.onnx_import.registry import Array, Operator, Value, on_host

Scope = MutableMapping[str, Value]
WeightFinder = Callable[[str], Tensor]

_NAMED_ERRORS = (ValueError, TypeError, IndexError, OverflowError, JitError)  # they get to say which node


@dataclass
class Application:
    """One node."""

    node: onnx.NodeProto
    opset: int
    operator: Operator
    inputs: list[str]  # "" stands for one that is left out
    outputs: list[str]
    attributes: dict[str, Any]
    spent: list[str] = field(default_factory=list)  # the values that nothing after this step reads

    @property
    def subgraphs(self) -> dict[str, "Graph"]:
        return {name: value for name, value in self.attributes.items() if isinstance(value, Graph)}

    @functools.cached_property
    def _folder(self) -> ReferenceEvaluator:
        """Given a node alone, the evaluator would read it by the newest opset."""
        inputs, outputs = (
            [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name]
            for names in (self.inputs, self.outputs)
        )
        return ReferenceEvaluator(onnx.helper.make_graph([self.node], "", inputs, outputs), {"": self.opset})

    def run(self, scope: Scope, find_weight: WeightFinder, device: Device) -> Sequence[Value]:
        values = {name: scope[name] for name in self.inputs if name}
        if self.operator.folds and all(isinstance(value, np.ndarray) for value in values.values()):
            arrays = [values[name] for name in self.inputs if name]
            if all(x.dtype != object for x in arrays):
                return self._fold(*arrays)
            if (result := folded(self.node, arrays, lambda *plain: self._fold(*plain)[0])) is not None:
                return [result]
            if any(x.dtype == object and not self.operator.reads_on_host(at) for at, x in enumerate(arrays)):
                return self._fold(*(x.astype(np.int64) if x.dtype == object else x for x in arrays))
        arguments = [
            self.operator.converted(position, values.get(name), device)
            for position, name in enumerate(self.inputs)
        ]
        bodies = {
            name: functools.partial(graph.run, scope, find_weight, device)
            for name, graph in self.subgraphs.items()
        }
        results = self.operator.function(*arguments, **self.attributes | bodies)
        return results if isinstance(results, tuple) else [results]

    def _fold(self, *arrays: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            return [*map(on_host, self._folder.run(None, dict(zip(filter(None, self.inputs), arrays))))]


@dataclass
class Graph:
    inputs: list[str]
    outputs: list[str]
    steps: list[Application]
    constants: dict[str, Array]
    weights: dict[str, str] = field(default_factory=dict)  # the module's name for each

    def __post_init__(self) -> None:
        still_read = set(self.outputs)
        own = {name for step in self.steps for name in step.outputs if name}
        for step in reversed(self.steps):
            inner = [each for graph in step.subgraphs.values() for each in graph.reads()]
            touched = {*step.inputs, *step.outputs, *inner}
            step.spent = list((touched & own) - still_read)
            still_read |= touched

    def __deepcopy__(self, memo: dict[int, Any]) -> "Graph":
        return self  # it never changes, and holds no weights

    def graphs(self) -> Iterator["Graph"]:
        """This one and all inside it."""
        yield self
        for step in self.steps:
            for graph in step.subgraphs.values():
                yield from graph.graphs()

    def reads(self) -> Iterator[str]:
        for graph in self.graphs():
            yield from (name for step in graph.steps for name in step.inputs)
            yield from graph.outputs

    def wanted_on_host(self) -> set[str]:
        """The values that sizes, axes and conditions are computed from."""
        wanted: set[str] = set()
        for step in reversed(self.steps):
            is_folded = step.operator.folds and not wanted.isdisjoint(step.outputs)
            for position, name in enumerate(step.inputs):
                if name and (is_folded or step.operator.reads_on_host(position)):
                    wanted.add(name)
            for graph in step.subgraphs.values():
                wanted |= graph.wanted_on_host()
        return wanted

    def run(
        self, outer: Mapping[str, Value], find_weight: WeightFinder, device: Device, *inputs: Value
    ) -> list[Value]:
        weights = {name: find_weight(attribute) for name, attribute in self.weights.items()}
        own = self.constants | weights | dict(zip(self.inputs, inputs, strict=True))
        scope: Scope = ChainMap(own, outer)  # type: ignore[arg-type]
        for step in self.steps:
            try:
                results = step.run(scope, find_weight, device)
            except _NAMED_ERRORS as error:
                kind = next(each for each in _NAMED_ERRORS if isinstance(error, each))
                raise kind(f"in the {step.node.op_type} that gives {step.outputs[:1]}: {error}") from error
            own.update(zip(step.outputs, results))
            for name in step.spent:
                del own[name]
        return [scope[name] for name in self.outputs]
