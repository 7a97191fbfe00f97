"""The Module that an ONNX file becomes."""

from typing import Any, NamedTuple

import numpy as np
import onnx

from litenn.backend.device import Device
from litenn.core.tensor import Tensor, TensorLike, as_tensor, device_of, tensor
from litenn.core.trees import map_leaves
from litenn.core.widening import result_type, rounded, widened
from litenn.graph import FLOAT32, FLOAT_TYPES
from litenn.io.onnx_import.element_types import DTYPES
from litenn.io.onnx_import.reading import read_graph, read_model
from litenn.io.onnx_import.registry import Value, on_device, on_host
from litenn.modules.module import Module


class _Input(NamedTuple):
    name: str
    kind: int  # of its elements, by ONNX's number
    shape: tuple[int | str, ...] | None  # a free size has a name
    is_read_on_host: bool

    @staticmethod
    def of(proto: onnx.ValueInfoProto, is_read_on_host: bool) -> "_Input":
        kind = proto.type.tensor_type
        shape = tuple(
            size.dim_value if size.dim_value > 0 else size.dim_param or "?" for size in kind.shape.dim
        )
        return _Input(proto.name, kind.elem_type, shape if kind.HasField("shape") else None, is_read_on_host)

    def converted(self, given: TensorLike, device: Device) -> Value:
        """In the file's type."""
        x = given if isinstance(given, Tensor) else np.asanyarray(given)
        self._check(x)
        if isinstance(x, Tensor) or not self.is_read_on_host:
            return as_tensor(x, device, DTYPES[self.kind])
        return on_host(x.astype(onnx.helper.tensor_dtype_to_np_dtype(self.kind)))

    def _check(self, x: Value) -> None:
        if self.shape is not None and (
            x.ndim != len(self.shape)
            or any(isinstance(wanted, int) and size != wanted for size, wanted in zip(x.shape, self.shape))
        ):
            raise ValueError(f"the file gives the input {self.name!r} the shape {self.shape}, not {x.shape}")
        if (x.dtype.kind == "f" or x.dtype in FLOAT_TYPES) and DTYPES[self.kind] != FLOAT32:
            raise TypeError(f"the input {self.name!r} takes {DTYPES[self.kind]}, not floats")


class OnnxModule(Module):
    """Call it with the graph's inputs, in order or by name. Its tensors have the names of the file's."""

    def __init__(self, path: str) -> None:
        model = read_model(path)
        self._graph = read_graph(path, model)
        wanted_on_host = self._graph.wanted_on_host()
        self._inputs = [
            _Input.of(each, each.name in wanted_on_host)
            for each in model.graph.input
            if each.name in self._graph.inputs
        ]
        self._adopt_weights(wanted_on_host)

    def forward(self, /, *inputs: TensorLike, **named: TensorLike) -> Any:
        """One tensor, or a tuple of them if the graph has several outputs."""
        names = self._graph.inputs
        if len(inputs) > len(names) or set(named) != set(names[len(inputs) :]):
            raise TypeError(f"this model takes the inputs {names}, not {len(inputs)} and {list(named)}")
        given = [*inputs, *(named[name] for name in names[len(inputs) :])]
        weights = {name: getattr(self, name) for name in self._graph.weights.values()}
        device = device_of(*weights.values(), *given)
        values = [wanted.converted(x, device) for wanted, x in zip(self._inputs, given)]
        results = self._graph.run({}, lambda name: getattr(self, name), device, *values)
        outputs = map_leaves(lambda value: on_device(value, device), tuple(results))
        operands = [x for name, x in weights.items() if name not in self._float32_buffers]
        outputs = rounded(widened(outputs), result_type(*given, *operands))
        return outputs[0] if len(outputs) == 1 else outputs

    def _adopt_weights(self, wanted_on_host: set[str]) -> None:
        """Float initializers become its tensors, but for single numbers and what sizes come from."""
        graphs = list(self._graph.graphs())
        steps = [step for graph in graphs for step in graph.steps]
        statistics = {
            name for step in steps if step.node.op_type == "BatchNormalization" for name in step.inputs[3:]
        }
        for graph in graphs:
            for name, array in list(graph.constants.items()):
                if array.dtype.kind == "f" and array.ndim and name not in wanted_on_host:
                    attribute = name.lstrip("_") or "weight"  # a Module passes over names that start so
                    while hasattr(self, attribute):
                        attribute += "_"
                    trains = name not in statistics and bool(np.isfinite(array).all())  # masks hold -inf
                    setattr(self, attribute, tensor(graph.constants.pop(name), requires_grad=trains))
                    graph.weights[name] = attribute
                    self._float32_buffers += (attribute,) * (name in statistics)
