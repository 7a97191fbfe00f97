"""Reads a file into a `Graph`, or says all that stands in the way."""

import contextlib
import copy
import os
from collections.abc import Collection, Iterator
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import AttributeProto, numpy_helper

from litenn.io.onnx_import import operators  # noqa: F401  (importing them fills the table)
from litenn.io.onnx_import.element_types import DTYPES
from litenn.io.onnx_import.graph import Application, Graph
from litenn.io.onnx_import.registry import OPERATORS, Array, on_host

OLDEST_OPSET = 11
NEWEST_OPSET = 29  # an operator that changes after this one is refused, since its meaning may differ
_STANDARD = ("", "ai.onnx")

# The standard defines these by other operators, and its library writes them out.
EXPANDED = (
    *("AffineGrid", "Attention", "BlackmanWindow", "CenterCropPad", "GeGLU", "HammingWindow", "HannWindow"),
    *("MeanVarianceNormalization", "RotaryEmbedding", "SwiGLU"),
)


def read_model(path: str) -> onnx.ModelProto:
    """The model, with its functions written out and its external data loaded."""
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise ValueError(f"{path} is truncated, or is not an ONNX file ({error})") from None
    if not model.graph.output or not model.opset_import:
        raise ValueError(f"{path} is empty or truncated, or is not an ONNX file")
    opset, newest = _opset(model), onnx.defs.onnx_opset_version()
    if opset < OLDEST_OPSET:
        raise ValueError(
            f"{path} has opset {opset}, and litenn reads {OLDEST_OPSET} or later. "
            "Convert it with onnx.version_converter.convert_version"
        )
    if opset > newest:
        raise ValueError(f"{path} has opset {opset}, and the onnx library here ends at {newest}. Upgrade it")
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    if used := {node.op_type for node in _nodes(model.graph)}.intersection(EXPANDED):
        with contextlib.suppress(AttributeError, RuntimeError):  # what is left is then listed as unsupported
            typed = onnx.shape_inference.infer_shapes(model)
            names = [("", name) for name in used]
            model = onnx.inliner.inline_selected_functions(typed, names, inline_schema_functions=True)
    if any(_asks_for_types(node) for node in _nodes(model.graph)):
        with contextlib.suppress(onnx.shape_inference.InferenceError):
            model = onnx.shape_inference.infer_shapes(model)
    try:
        onnx.load_external_data_for_model(model, os.path.dirname(path))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise ValueError(f"{path} keeps weights in another file, which cannot be read: {error}") from None
    return model


def read_graph(path: str, model: onnx.ModelProto) -> Graph:
    reader = _Reader(path, _opset(model))
    graph = reader.graph(model.graph, ())
    if reader.problems:
        raise ValueError(f"{path} needs what litenn does not support: {'; '.join(sorted(reader.problems))}")
    return graph


class _Reader:
    def __init__(self, path: str, opset: int) -> None:
        self.path, self.opset = path, opset
        self.problems: set[str] = set()
        self.types: dict[str, onnx.TypeProto] = {}

    def graph(self, proto: onnx.GraphProto, outer_names: Collection[str]) -> Graph:
        constants = {each.name: self._array(each) for each in proto.initializer}
        self.problems.update("sparse initializers" for _ in proto.sparse_initializer)
        inputs = [each for each in proto.input if each.name not in constants]
        for each in inputs:
            if each.type.HasField("tensor_type"):
                self._check_type(each.type.tensor_type.elem_type)
            elif not outer_names:
                self.problems.add(f"the input {each.name!r}, which is not a tensor")
        names = {"", *outer_names, *constants, *(each.name for each in inputs)}
        names.update(each.values.name for each in proto.sparse_initializer)
        self.types |= {each.name: each.type for each in (*proto.value_info, *proto.output)}
        steps = []
        for node in proto.node:
            self._check_defined(node.input, names)
            if node.op_type == "Identity" and node.input[0] in constants:
                # PyTorch stores weights once if they happen to be equal. They must still train apart.
                constants[node.output[0]] = constants[node.input[0]]
            elif step := self._step(node, names):
                steps.append(step)
            names.update(node.output)
        outputs = [each.name for each in proto.output]
        self._check_defined(outputs, names)
        return Graph([each.name for each in inputs], outputs, steps, constants)

    def _step(self, node: onnx.NodeProto, names: Collection[str]) -> Application | None:
        kind = node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"
        attributes = {each.name: self._attribute(each, names) for each in node.attribute}
        if kind not in OPERATORS or not onnx.defs.has(kind, self.opset):
            self.problems.add(f"the operator {kind}")
            return None
        operator, schema = OPERATORS[kind], onnx.defs.get_schema(kind, self.opset)
        inputs, outputs = _trimmed(node.input), _trimmed(node.output)
        problems = [
            *operator.problems(len(inputs), attributes, len(outputs)),
            *(f"the attribute {name}" for name in attributes if name not in schema.attributes),
            *(
                f"no {name}"
                for name, each in schema.attributes.items()
                if each.required and name not in attributes
            ),
            *[f"{len(inputs)} inputs"] * (not schema.min_input <= len(inputs) <= schema.max_input),
            *[f"its changes of opset {schema.since_version}"] * (schema.since_version > NEWEST_OPSET),
        ]
        self.problems.update(f"{kind} with {problem}" for problem in problems)
        types = [copy.deepcopy(self.types.get(name, onnx.TypeProto())) for name in outputs]
        facts = {"opset": self.opset, "output_count": len(outputs), "output_types": types}
        attributes |= {name: fact for name, fact in facts.items() if name in operator.signature.parameters}
        own_copy = onnx.NodeProto()  # a part of the model would keep all its weights in memory
        own_copy.CopyFrom(node if operator.folds else onnx.NodeProto(op_type=kind))
        own_copy.domain = ""
        return None if problems else Application(own_copy, self.opset, operator, inputs, outputs, attributes)

    def _attribute(self, proto: AttributeProto, names: Collection[str]) -> Any:
        value = onnx.helper.get_attribute_value(proto)
        match proto.type:
            case AttributeProto.STRING:
                return value.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [each.decode(errors="replace") for each in value]
            case AttributeProto.TENSOR:
                return self._array(value)
            case AttributeProto.GRAPH:
                return self.graph(value, names)
        return value

    def _array(self, proto: onnx.TensorProto) -> Array:
        if not self._check_type(proto.data_type):
            return on_host(0)
        try:
            return on_host(numpy_helper.to_array(proto))
        except ValueError as error:
            raise ValueError(f"{self.path}: the data of {proto.name!r} is truncated ({error})") from None

    def _check_type(self, code: int) -> bool:
        if code not in DTYPES:
            names = {number: name for name, number in onnx.TensorProto.DataType.items()}
            self.problems.add(f"tensors of type {names.get(code, code)}")
        return code in DTYPES

    def _check_defined(self, wanted: Collection[str], names: Collection[str]) -> None:
        for name in wanted:
            if name not in names:
                raise ValueError(f"{self.path} is damaged: {name!r} is used before anything gives it")


def _opset(model: onnx.ModelProto) -> int:
    return max(
        (each.version for each in model.opset_import if each.domain in _STANDARD), default=OLDEST_OPSET
    )


def _asks_for_types(node: onnx.NodeProto) -> bool:
    return node.op_type in OPERATORS and "output_types" in OPERATORS[node.op_type].signature.parameters


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _trimmed(names: Collection[str]) -> list[str]:
    """Without the optional ones that are left out at the end."""
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept
