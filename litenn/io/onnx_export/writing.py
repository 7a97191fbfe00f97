"""From a model and its example inputs to the file."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from litenn.core.arrays import as_array
from litenn.core.tensor import Tensor, device_of, download
from litenn.core.trees import map_leaves
from litenn.graph import example, is_symbolic
from litenn.io.atomic import PathLike, write_atomically
from litenn.io.onnx_export.cases import Axes, Case, Cases, Varies, find_cases, first_place
from litenn.io.onnx_export.graph import Array, Constant, Graph, Operation, Refusal, element_type
from litenn.io.onnx_export.loops import BODY_INPUTS, RANDOM, as_nodes
from litenn.io.onnx_export.names import name_ports
from litenn.io.onnx_export.registry import rewrites
from litenn.io.onnx_export.sizes import SizeNodes
from litenn.io.onnx_export.tracing import InputMark, Port, Translator
from litenn.modules.members import modules_in
from litenn.modules.module import Module, state_of
from litenn.modules.norms import _BatchNorm
from litenn.ops.arguments import as_axis

OPSET, IR_VERSION = 18, 8


def write_model(
    model: Callable[..., Any],
    example_inputs: Any,
    path: PathLike,
    batch_axes: Sequence[int | None] | None,
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
) -> None:
    if not callable(model):
        raise TypeError(f"onnx.export takes a module or a function first, not a {type(model).__name__}")
    examples: list[Any] = []

    def as_mark(leaf: Any) -> Any:
        if not hasattr(type(leaf), "__array__"):
            return leaf
        examples.append(leaf)
        return InputMark(len(examples) - 1)

    is_single = not isinstance(example_inputs, tuple | list)
    arguments = map_leaves(as_mark, (example_inputs,) if is_single else example_inputs)
    inputs = [_port(place, x) for place, x in enumerate(examples)]
    owner = _module_of(model)
    state = state_of(owner) if owner is not None else {}
    names = {
        x._cell: name for name, x in reversed(state.items()) if not name.startswith(("input_", "output_"))
    }
    translator = Translator(model, arguments, names, device_of(*state.values(), *examples))
    try:
        with _inference_mode(owner):
            found = find_cases(translator, inputs, _checked_axes(batch_axes, inputs))
        proto = _model(found, type(model if owner is None else owner).__name__)
    except Refusal as error:
        raise ValueError(f"onnx.export: {error}") from None
    except Varies as error:
        raise ValueError(
            f"onnx.export: the batch axis cannot stay free, because {error}. "
            f"Name the right axes in batch_axes, or fix all sizes with batch_axes={[None] * len(inputs)}"
        ) from error
    name_ports(proto.graph, input_names, output_names)
    write_atomically(path, proto.SerializeToString())


def _port(place: int, x: Any) -> Port:
    """Indices are int64 if the example's are, so that the file takes the same arrays as the model."""
    held = x if isinstance(x, Tensor) else as_array(x)
    is_wide = not isinstance(x, Tensor) and np.asarray(x).dtype == np.int64
    return Port(f"input_{place}", held.shape, np.dtype(np.int64) if is_wide else held.dtype)


def _checked_axes(batch_axes: Sequence[int | None] | None, inputs: Sequence[Port]) -> Axes | None:
    if batch_axes is None:
        return None
    if not isinstance(batch_axes, list | tuple) or len(batch_axes) != len(inputs):
        raise ValueError(
            f"onnx.export: batch_axes must list an axis or None for each of {len(inputs)} inputs"
        )
    return tuple(
        None if axis is None else as_axis("onnx.export", axis, port.shape)
        for axis, port in zip(batch_axes, inputs)
    )


def _module_of(model: Any) -> Module | None:
    """Also through `jit`, and from a method."""
    model = getattr(model, "__wrapped__", model) if not hasattr(model, "__self__") else model
    model = getattr(model, "__self__", model)
    return model if isinstance(model, Module) else None


@contextlib.contextmanager
def _inference_mode(model: Module | None) -> Iterator[None]:
    modes = [(each, each.is_training()) for each in (modules_in(model) if model is not None else ())]
    try:
        if model is not None:
            model.set_training(False)
        yield
    finally:
        for module, mode in modes:
            module._training = mode


@rewrites(Module.is_training)
def _refuse_training(graph: Graph, module: Module) -> None:
    """`_inference_mode` cannot find the modules that a function calls, but they give themselves away here.

    A batch norm draws nothing, and is refused only for changing statistics that outlive the call.
    """
    if module._training and not isinstance(module, _BatchNorm):
        raise Refusal(
            f"the model calls a {type(module).__name__} that is in training mode, and a file is for "
            "inference. Call set_training(False) on its modules first. nn.dropout drops in any mode"
        )


def _model(found: Cases, title: str) -> onnx.ModelProto:
    arrays: dict[str, Array] = {}
    nodes = _nodes(found, found.cases, "", arrays)
    if (size := sum(array.nbytes for array in arrays.values())) > 0.99 * onnx.checker.MAXIMUM_PROTOBUF:
        raise ValueError(f"onnx.export: the weights take {size:,} bytes, and one ONNX file holds only 2 GB")
    graph = helper.make_graph(
        nodes,
        title,
        [_value_info(found, ports) for ports in zip(*(each.translation.inputs for each in found.cases))],
        [_value_info(found, ports) for ports in zip(*(each.translation.outputs for each in found.cases))],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="litenn")


def _nodes(found: Cases, cases: Sequence[Case], scope: str, arrays: dict[str, Array]) -> list[onnx.NodeProto]:
    """The names of its values begin with `scope`. The constants and weights that it reads go to `arrays`."""
    first, *others = cases
    translation = first.translation
    outputs = [port.name for port in translation.outputs]
    if others:
        branches = {
            name: helper.make_graph(
                _nodes(own, rest, f"{scope}/{name}/", arrays),
                name,
                [],
                [
                    helper.make_tensor_value_info(f"{scope}/{name}/{x.name}", element_type(x.dtype), None)
                    for x in translation.outputs
                ],
            )
            for name, own, rest in (
                ("then_branch", found._replace(is_complete=True), [first]),
                ("else_branch", found, others),
            )
        }
        graph = Graph(lambda node: None)
        applies = _applies(graph, first, _axis_sizes(graph, found, {}))
        steps = [*graph.steps, Operation("If", (applies,), tuple(outputs), branches)]
    else:
        graph, steps = _with_free_sizes(found, first)
    constants = {name: x for name, x in graph.constants.items() if not isinstance(x, Constant)}
    if not others:
        steps, needed = _without_waste(steps, constants, outputs)
        weights = {name: download(node) for name, node in translation.weights.items() if name in needed}
        constants = {name: array for name, array in constants.items() if name in needed} | weights

    def scoped(name: str) -> str:
        return scope + name if name.startswith("/") or name in outputs else name

    arrays |= {scoped(name): array for name, array in constants.items()}
    return as_nodes(
        [x._replace(inputs=(*map(scoped, x.inputs),), outputs=(*map(scoped, x.outputs),)) for x in steps]
    )


def _axis_sizes(graph: Graph, found: Cases, renamed: dict[str, str]) -> list[str]:
    places = [(f"input_{place}", axis) for place, axis in map(first_place, found.free)]
    return [graph("Gather", graph("Shape", renamed.get(name, name)), axis) for name, axis in places]


def _applies(graph: Graph, case: Case, axes: Sequence[str]) -> str:
    tests = (SizeNodes(graph, region, axes).membership() for region in case.regions)
    return functools.reduce(functools.partial(graph, "Or"), tests)


def _with_free_sizes(found: Cases, case: Case) -> tuple[Graph, list[Operation]]:
    """Its steps, after those that compute its varying constants from the inputs' shapes."""
    graph, renamed = case.translation.graph, dict[str, str]()
    own = graph.steps.copy()
    if not found.is_complete:  # at any other size an index is out of range, rather than giving wrong results
        misfit = graph.cast(graph("Not", _applies(graph, case, _axis_sizes(graph, found, {}))), np.int64)
        for port in case.translation.inputs:
            if port.shape:
                renamed[port.name] = graph("Gather", graph("Unsqueeze", port.name, [0]), misfit)
    axes, shapes = _axis_sizes(graph, found, renamed), {x.inputs[1] for x in own if x.operator == "Reshape"}
    for name, constant in list(graph.constants.items()):
        if isinstance(constant, Constant):
            free = [is_symbolic(x) for x in constant.elements]
            if name in shapes and sum(free) == 1:
                graph.constants[name] = np.where(free, -1, example(constant.elements))
            else:
                renamed[name] = SizeNodes(graph, case.regions[0], axes).constant(constant)
    later = [step._replace(inputs=tuple(renamed.get(name, name) for name in step.inputs)) for step in own]
    return graph, graph.steps[len(own) :] + later


def _without_waste(
    steps: Sequence[Operation], constants: dict[str, Array], outputs: Sequence[str]
) -> tuple[list[Operation], set[str]]:
    """Each distinct constant and step once, if the outputs need it. Also the names that those read."""
    first: dict[object, Any] = {}
    same = {name: first.setdefault((x.dtype, x.shape, x.tobytes()), name) for name, x in constants.items()}
    distinct = []
    for step in steps:
        step = step._replace(inputs=tuple(same.get(name, name) for name in step.inputs))
        key = (
            step.outputs
            if step.operator in (RANDOM, BODY_INPUTS) or step.outputs[0] in outputs
            else repr(step._replace(outputs=()))
        )
        same.update(zip(step.outputs, first.setdefault(key, step.outputs)))
        distinct.append(step)
    needed, kept = set(outputs), []
    for step in reversed(distinct):
        if not needed.isdisjoint(step.outputs):
            needed.update(step.inputs)
            kept.append(step)
    return kept[::-1], needed


def _value_info(found: Cases, ports: Sequence[Port]) -> onnx.ValueInfoProto:
    """`ports` are the same input or output in each case."""

    def label(sizes: Sequence[int]) -> int | str | None:
        for number in range(len(found.free)):
            axes = (case.regions[0].sizes[number] for case in found.cases)
            if all(size is axis for size, axis in zip(sizes, axes)):
                return "batch" if len(found.free) == 1 else f"size_{number}"
        return sizes[0] if all(type(size) is int and size == sizes[0] for size in sizes) else None

    has_one_rank = len({len(port.shape) for port in ports}) == 1
    shape = [*map(label, zip(*(port.shape for port in ports)))] if has_one_rank else None
    return helper.make_tensor_value_info(ports[0].name, element_type(ports[0].dtype), shape)
