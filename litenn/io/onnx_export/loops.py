"""Scan nodes. A body's steps lie among the others until the file is written, so all are treated alike."""

from collections.abc import Iterator, Sequence

import onnx
from onnx import helper

from litenn.core.tensor import Tensor
from litenn.graph import widened_type
from litenn.io.onnx_export.graph import Graph, Operation, element_type
from litenn.ops.recurrent import scan_step

BODY_INPUTS = "BodyInputs"  # no operator: it opens a body, and its outputs are the carries and the items
RANDOM = "RandomUniformLike"


def add_scan(
    graph: Graph, start: int, body: scan_step.Step, inputs: Sequence[Tensor], is_backward: bool
) -> tuple[str, ...]:
    """Enclose the steps from `start` on. The Scan's further inputs are its body's outputs and first input."""
    ports = [x.node for x in (*body.carries, *body.items, *body.outputs)]
    names, count = [*map(graph.name, ports)], len(body.carries) + len(body.items)
    end = len(graph.steps)
    for inner, outer in zip(body.shared, inputs[count:]):
        if inner.node in graph.names:
            graph.steps.append(Operation("Identity", (graph.name(outer),), (graph.names[inner.node],), {}))
    graph.steps.append(Operation(BODY_INPUTS, (), tuple(names[:count]), {}))
    graph.steps[start:] = [*graph.steps[end:], *graph.steps[start:end]]
    return graph.several(
        "Scan",
        len(body.outputs),
        *inputs[:count],
        *names[count:],
        names[0],
        ports=[(element_type(widened_type(x.dtype)), len(x.shape)) for x in ports],
        num_scan_inputs=len(body.items),
        **({"scan_input_directions": [1] * len(body.items)} if is_backward else {}),
        **({"scan_output_directions": [1] * len(body.ys)} if is_backward and body.ys else {}),
    )


def as_nodes(steps: Sequence[Operation]) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []
    for step in steps:
        if step.operator == "Scan":
            _close_body(nodes, step)
        else:
            nodes.append(helper.make_node(step.operator, step.inputs, step.outputs, **step.attributes))
    return nodes


def _close_body(nodes: list[onnx.NodeProto], scan: Operation) -> None:
    """Move into the body what differs from step to step. It reads all else from outside."""
    start = next(at for at, node in enumerate(nodes) if scan.inputs[-1] in node.output)
    (opening, *later), inside = nodes[start:], []
    del nodes[start:]
    changing = set(opening.output)
    for node in later:
        if any(each.op_type == RANDOM or not changing.isdisjoint(each.input) for each in _with_inner(node)):
            changing.update(node.output)
            inside.append(node)
        else:
            nodes.append(node)
    count, attributes = len(opening.output), dict(scan.attributes)
    results = [f"{name}/of_step" for name in scan.outputs]
    inside += [helper.make_node("Identity", [a], [b]) for a, b in zip(scan.inputs[count:], results)]
    ports = [
        helper.make_tensor_value_info(name, kind, [None] * rank)
        for name, (kind, rank) in zip((*opening.output, *results), attributes.pop("ports"))
    ]
    body = helper.make_graph(inside, "step", ports[:count], ports[count:])
    nodes.append(helper.make_node("Scan", scan.inputs[:count], scan.outputs, body=body, **attributes))


def _with_inner(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    yield node
    for attribute in node.attribute:
        for each in attribute.g.node:
            yield from _with_inner(each)
