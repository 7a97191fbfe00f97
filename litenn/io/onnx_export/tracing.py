"""Runs a model on shapes alone, and notes the ONNX nodes for its ops. No kernel runs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from litenn.backend.device import Device
from litenn.compiler.graph import STORED, DType, Node, Shape
from litenn.core.arrays import as_dtype
from litenn.core.cell import Cell
from litenn.core.context import JitError, context
from litenn.core.jit.recording import Recording
from litenn.core.tensor import Tensor, node_of, wrap
from litenn.core.trees import map_leaves
from litenn.io.onnx_export import translations  # noqa: F401  (importing them fills the table)
from litenn.io.onnx_export.graph import Array, Graph, Refusal, Step
from litenn.io.onnx_export.registry import intercept


class Port(NamedTuple):
    """An input or output of the file."""

    name: str
    shape: Shape
    dtype: DType


class Trace(NamedTuple):
    inputs: list[Port]
    outputs: list[Port]
    steps: list[Step]
    constants: dict[str, Array]
    weights: dict[str, Node]
    is_recurrent: bool
    loop_length: int


class Tracer:
    def __init__(
        self, model: Callable[..., Any], arguments: Any, weight_names: dict[Cell, str], device: Device
    ) -> None:
        """`arguments` is a tree with a `Slot` for each input."""
        self._model, self._arguments, self._device = model, arguments, device
        self._weight_names = weight_names

    def trace(self, inputs: Sequence[Port], translate: bool = True) -> Trace:
        """Without `translate`, the ops only check their arguments."""
        recording = Recording()
        weights: dict[str, Node] = {}
        graph = Graph(functools.partial(self._name_of_weight, recording, weights))
        before = context.pending
        context.pending, context.recording = [], recording
        context.interceptor = functools.partial(intercept, graph) if translate else None
        try:
            results = self._results(graph, inputs)
            outputs = [Port(f"output_{i}", x.shape, x.dtype) for i, x in enumerate(results)]
            for port, x in zip(outputs if translate else (), results):
                graph.add_output(port.name, x)
        except JitError as error:
            raise Refusal(f"a model is recorded for export as it is for jit, and {error}") from error
        finally:
            context.pending, context.recording, context.interceptor = before, None, None
            recording.watch.undo()
        for cell, stand_in in recording.stand_ins.items():
            if stand_in.node is not stand_in.input:
                name = self._weight_names.get(cell, "a tensor")
                raise Refusal(
                    f"the model changes {name} as it runs, and an ONNX file keeps no state. "
                    "If a batch norm does that, call set_training(False) on it first"
                )
        return Trace(
            list(inputs),
            outputs,
            graph.steps,
            graph.constants,
            weights,
            graph.is_recurrent,
            graph.loop_length,
        )

    def _results(self, graph: Graph, inputs: Sequence[Port]) -> list[Tensor]:
        def as_argument(leaf: Any) -> Any:
            if not isinstance(leaf, Slot):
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

    def _name_of_weight(self, recording: Recording, weights: dict[str, Node], node: Node) -> str | None:
        if node.buffer is None and node.op is STORED:
            for cell, stand_in in recording.stand_ins.items():
                if stand_in.input is node:
                    name = self._weight_names.get(cell, f"/weight_{len(weights)}")
                    weights[name] = cell.node
                    return name
        return None


class Slot:
    """Marks where in the model's arguments an input goes."""

    def __init__(self, position: int) -> None:
        self.position = position
