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
from litenn.io.atomic import PathLike, write_atomically
from litenn.io.onnx_export.free_axes import Axes, FreeAxis, General, Varies, generalize
from litenn.io.onnx_export.graph import Array, Graph, Refusal, Step, element_type
from litenn.io.onnx_export.loops import BODY_INPUTS, RANDOM, as_nodes
from litenn.io.onnx_export.registry import rewrites
from litenn.io.onnx_export.tracing import Port, Slot, Tracer
from litenn.modules.members import modules_in
from litenn.modules.module import Module, state_of
from litenn.modules.norms import _BatchNorm
from litenn.ops.arguments import as_axis

OPSET, IR_VERSION = 18, 8


def write_model(
    model: Callable[..., Any], example_inputs: Any, path: PathLike, batch_axes: Sequence[int | None] | None
) -> None:
    if not callable(model):
        raise TypeError(f"onnx.export takes a module or a function first, not a {type(model).__name__}")
    examples: list[Any] = []

    def as_slot(leaf: Any) -> Any:
        if not hasattr(type(leaf), "__array__"):
            return leaf
        examples.append(leaf)
        return Slot(len(examples) - 1)

    is_single = not isinstance(example_inputs, tuple | list)
    arguments = map_leaves(as_slot, (example_inputs,) if is_single else example_inputs)
    inputs = [_port(place, x) for place, x in enumerate(examples)]
    owner = _module_of(model)
    state = state_of(owner) if owner is not None else {}
    names = {
        x._cell: name for name, x in reversed(state.items()) if not name.startswith(("input_", "output_"))
    }
    tracer = Tracer(model, arguments, names, device_of(*state.values(), *examples))
    try:
        with _inference_mode(owner):
            general = generalize(tracer, inputs, _checked_axes(batch_axes, inputs))
    except Refusal as error:
        raise ValueError(f"onnx.export: {error}") from None
    except Varies as error:
        raise ValueError(
            f"onnx.export: the batch axis cannot stay free, because {error}. "
            f"Name the right axes in batch_axes, or fix all sizes with batch_axes={[None] * len(inputs)}"
        ) from error
    write_atomically(
        path, _model(general, type(model if owner is None else owner).__name__).SerializeToString()
    )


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


def _model(general: General, title: str) -> onnx.ModelProto:
    arrays: dict[str, Array] = {}
    nodes = _nodes(general, general.exceptions, "", arrays)
    if (size := sum(array.nbytes for array in arrays.values())) > 0.99 * onnx.checker.MAXIMUM_PROTOBUF:
        raise ValueError(f"onnx.export: the weights take {size:,} bytes, and one ONNX file holds only 2 GB")
    graph = helper.make_graph(
        nodes,
        title,
        [_value_info(general, ports) for ports in zip(*(each.inputs for each in general.traces))],
        [_value_info(general, ports) for ports in zip(*(each.outputs for each in general.traces))],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="litenn")


def _nodes(
    general: General,
    exceptions: Sequence[tuple[FreeAxis, int, General]],
    scope: str,
    arrays: dict[str, Array],
) -> list[onnx.NodeProto]:
    """The names of its values begin with `scope`. The constants and weights that it reads go to `arrays`."""
    trace = general.traces[0]
    outputs = [port.name for port in trace.outputs]
    if exceptions:
        (free, size, own), *others = exceptions
        branches = {
            name: helper.make_graph(
                _nodes(each, rest, f"{scope}/{name}/", arrays),
                name,
                [],
                [
                    helper.make_tensor_value_info(
                        f"{scope}/{name}/{port.name}", element_type(port.dtype), None
                    )
                    for port in trace.outputs
                ],
            )
            for name, each, rest in (("then_branch", own, own.exceptions), ("else_branch", general, others))
        }
        graph, (place, axis) = Graph(lambda node: None), free.place
        has_size = graph("Equal", graph("Gather", graph("Shape", trace.inputs[place].name), axis), size)
        steps, constants = [*graph.steps, Step("If", (has_size,), tuple(outputs), branches)], graph.constants
    else:
        steps, constants = _with_free_sizes(general)
        steps, needed = _without_waste(steps, constants, outputs)
        weights = {name: download(node) for name, node in trace.weights.items() if name in needed}
        constants = {name: array for name, array in constants.items() if name in needed} | weights

    def scoped(name: str) -> str:
        return scope + name if name.startswith("/") or name in outputs else name

    arrays |= {scoped(name): array for name, array in constants.items()}
    return as_nodes(
        [x._replace(inputs=(*map(scoped, x.inputs),), outputs=(*map(scoped, x.outputs),)) for x in steps]
    )


def _with_free_sizes(general: General) -> tuple[list[Step], dict[str, Array]]:
    """The trace's steps, after those that compute its varying constants from the inputs' shapes."""
    trace, polynomials = general.traces[0], dict(general.polynomials)
    constants, graph = dict(trace.constants), Graph(lambda node: None)
    graph.steps, graph.constants = list(trace.steps), constants  # so that new names follow on
    has_units = any(each.unit > 1 for each in general.free)
    for step in trace.steps:
        if step.operator == "Reshape" and step.inputs[1] in polynomials and not has_units:
            sizes = np.array([each.constants[step.inputs[1]] for each in general.traces])
            varies = (sizes != sizes[0]).any(0)
            if varies.sum() == 1:
                constants[step.inputs[1]] = np.where(varies, -1, sizes[0])
                del polynomials[step.inputs[1]]
    counts: list[str] = []
    renamed: dict[str, str] = {}
    for each in general.free:
        place, axis = each.place
        port = trace.inputs[place]
        shape = graph("Shape", port.name)
        counts.append(graph("Gather", shape, axis))
        if each.unit > 1:  # a size that is no multiple of it fails here, rather than giving wrong results
            counts[-1] = graph("Div", counts[-1], each.unit)
            units = [each.unit if i == axis else 1 for i in range(len(port.shape))]
            rounded = graph("Mul", graph("Div", shape, units), units)
            renamed[port.name] = graph("Reshape", renamed.get(port.name, port.name), rounded)
    for name, (terms, is_reciprocal) in polynomials.items():
        parts = []
        for powers, factor in terms.items():
            bases = [graph.cast(count, factor.dtype) for count, n in zip(counts, powers) for _ in range(n)]
            parts.append(functools.reduce(functools.partial(graph, "Mul"), bases, graph.name(factor)))
        total = functools.reduce(functools.partial(graph, "Add"), parts)
        renamed[name] = graph("Reciprocal", total) if is_reciprocal else total
    own = [
        step._replace(inputs=tuple(renamed.get(name, name) for name in step.inputs)) for step in trace.steps
    ]
    return graph.steps[len(own) :] + own, constants


def _without_waste(
    steps: Sequence[Step], constants: dict[str, Array], outputs: Sequence[str]
) -> tuple[list[Step], set[str]]:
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


def _value_info(general: General, ports: Sequence[Port]) -> onnx.ValueInfoProto:
    """`ports` are the same input or output in each trace."""
    labels = {}
    for number, each in enumerate(general.free):
        place, axis = each.place
        sizes = tuple(trace.inputs[place].shape[axis] for trace in general.traces)
        labels[sizes] = "batch" if len(general.free) == 1 else f"size_{number}"
    shape = [
        sizes[0] if len(set(sizes)) == 1 else labels.get(sizes) for sizes in zip(*(p.shape for p in ports))
    ]
    return helper.make_tensor_value_info(ports[0].name, element_type(ports[0].dtype), shape)
