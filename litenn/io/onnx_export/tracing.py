"""Runs a model on shapes alone, and notes the ONNX nodes for its ops. No kernel runs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from litenn.backend.device import Device
from litenn.core.arrays import as_dtype
from litenn.core.cell import Cell
from litenn.core.context import JitError
from litenn.core.tensor import Tensor, node_of, wrap
from litenn.core.trace import Trace
from litenn.core.trees import map_leaves
from litenn.graph import STORED, DType, Node, Shape
from litenn.io.onnx_export import translations  # noqa: F401  (importing them fills the table)
from litenn.io.onnx_export.graph import Graph, Refusal
from litenn.io.onnx_export.registry import interpret
from litenn.ops.checks import unchecked


class Port(NamedTuple):
    """An input or output of the file."""

    name: str
    shape: Shape
    dtype: DType


class Translation(NamedTuple):
    inputs: list[Port]
    outputs: list[Port]
    graph: Graph
    weights: dict[str, Node]


class Translator:
    def __init__(
        self, model: Callable[..., Any], arguments: Any, weight_names: dict[Cell, str], device: Device
    ) -> None:
        """`arguments` is a tree with an `InputMark` for each input."""
        self._model, self._arguments, self._device = model, arguments, device
        self._weight_names = weight_names

    def run(self, inputs: Sequence[Port], translate: bool = True) -> Translation:
        """Without `translate`, the ops only check their arguments."""
        weights: dict[str, Node] = {}
        graph = Graph(lambda node: self._name_of_weight(trace, weights, node))
        trace = Trace(functools.partial(interpret, graph) if translate else None)
        trace.limits_sizes = False  # as another runtime has other limits
        try:
            with trace.inside(), unchecked():  # a file cannot raise
                results = self._results(graph, inputs)
                outputs = [Port(f"output_{i}", x.shape, x.dtype) for i, x in enumerate(results)]
                for port, x in zip(outputs if translate else (), results):
                    graph.add_output(port.name, x)
        except JitError as error:
            raise Refusal(f"a model is recorded for export as it is for jit, and {error}") from error
        finally:
            trace.watch.undo()
        for cell, tracer in trace.tracers.items():
            if tracer.node is not tracer.input:
                name = self._weight_names.get(cell, "a tensor")
                raise Refusal(
                    f"the model changes {name} as it runs, and an ONNX file keeps no state. "
                    "If a batch norm does that, call set_training(False) on it first"
                )
        return Translation(list(inputs), outputs, graph, weights)

    def _results(self, graph: Graph, inputs: Sequence[Port]) -> list[Tensor]:
        def as_argument(leaf: Any) -> Any:
            if not isinstance(leaf, InputMark):
                return leaf
            name, shape, given = inputs[leaf.position]
            dtype = as_dtype(given)
            name = graph.widened(name, dtype) if dtype == given else graph.cast(name, dtype)
            return wrap(graph.node(name, shape, dtype, self._device))

        leaves: list[Any] = []
        map_leaves(leaves.append, self._model(*map_leaves(as_argument, self._arguments)))
        results = [leaf for leaf in leaves if leaf is not None]
        if not results or not all(isinstance(each, Tensor) for each in results):
            raise Refusal(f"the model must return tensors, not {[type(each).__name__ for each in leaves]}")
        return [wrap(node_of(each)) for each in results]

    def _name_of_weight(self, trace: Trace, weights: dict[str, Node], node: Node) -> str | None:
        if node.buffer is None and node.op is STORED:
            for cell, tracer in trace.tracers.items():
                if tracer.input is node:
                    name = self._weight_names.get(cell, f"/weight_{len(weights)}")
                    weights[name] = cell.node
                    return name
        return None


class InputMark:
    """Marks where in the model's arguments an input goes."""

    def __init__(self, position: int) -> None:
        self.position = position
