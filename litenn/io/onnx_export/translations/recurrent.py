"""The SRU, as a node that takes any number of steps."""

from typing import Any

from onnx import TensorProto, helper

from litenn.core.tensor import Tensor
from litenn.io.onnx_export.graph import Graph
from litenn.io.onnx_export.registry import rewrites
from litenn.ops.recurrent import sru


@rewrites(sru.sru_recurrence)
def sru_recurrence(graph: Graph, *arguments: Any) -> tuple[Tensor, Tensor]:
    return sru.composed_recurrence(*arguments)


@rewrites(sru.running_states)
def running_states(graph: Graph, kept: Tensor, added: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    graph.is_recurrent = True
    before, factor, term, after, state = (
        helper.make_tensor_value_info(f"/step/{name}", TensorProto.FLOAT, [None, None])
        for name in ("before", "factor", "term", "after", "state")
    )
    nodes = [
        helper.make_node("Mul", [factor.name, before.name], ["/step/kept"]),
        helper.make_node("Add", ["/step/kept", term.name], [after.name]),
        helper.make_node("Identity", [after.name], [state.name]),
    ]
    body = helper.make_graph(nodes, "step", [before, factor, term], [after, state])
    last, states = graph.several("Scan", 2, c, kept, added, body=body, num_scan_inputs=2)
    return graph.tensor(states, added.shape, c), graph.tensor(last, c.shape, c)
