"""`scan` as a node that takes any number of steps, and the SRU and running products as scans."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from litenn.core.tensor import Tensor
from litenn.graph import Span
from litenn.io.onnx_export.graph import Graph
from litenn.io.onnx_export.loops import add_scan
from litenn.io.onnx_export.registry import rewrites, translates
from litenn.ops.elementwise import random
from litenn.ops.recurrent import sru
from litenn.ops.recurrent.scan import Function, scan, scan_by
from litenn.ops.recurrent.scan_step import Step
from litenn.ops.reduce.cumprod import PRODUCT_OR_ZERO, Recurrence
from litenn.ops.shape.creation import filled


@rewrites(scan)
def scan_as_node(graph: Graph, f: Function, carry: Any, xs: Any, reverse: bool) -> tuple[Any, Any]:
    return scan_by(partial(_run_steps, graph, len(graph.steps)), f, carry, xs, reverse)


def _run_steps(graph: Graph, start: int, step: Step, inputs: Sequence[Tensor], times: Span) -> list[Tensor]:
    """Recording `step` has added its nodes to the graph, from `start` on."""
    graph.is_recurrent, graph.loop_length = True, graph.loop_length or times.size
    names = add_scan(graph, start, step, inputs, is_backward=times.step < 0) if step.outputs else ()
    specs = [(x.node.shape, x.node.dtype) for x in step.carries]
    specs += [((times.size, *y.node.shape), y.node.dtype) for y in step.ys]
    nodes = [graph.node(name, *spec, step.time.device) for name, spec in zip(names, specs)]
    return graph.tensors(nodes, inputs)


def scan_within_op(graph: Graph, f: Function, carry: Any, xs: Any, reverse: bool = False) -> tuple[Any, Any]:
    """A scan that translates one op. Only a model's own loops decide which of its axes stay free."""
    before = graph.is_recurrent, graph.loop_length
    results = scan(f, carry, xs, reverse)
    graph.is_recurrent, graph.loop_length = before
    return results


@rewrites(random.key_of_step)
def key_of_step(graph: Graph, key: list[Tensor], time: Tensor) -> list[Tensor]:
    """A runtime draws by itself, and anew in each step."""
    return key


@rewrites(sru.sru_recurrence)
def sru_recurrence(graph: Graph, *arguments: Any) -> tuple[Tensor, Tensor]:
    return sru.composed_recurrence(*arguments)


@translates(Recurrence)
def running_product(graph: Graph, out: Tensor, op: Recurrence, *inputs: Tensor) -> str:
    def step(state: Tensor, items: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        factor, *terms = items
        state = PRODUCT_OR_ZERO(factor, state) + terms[0] if terms else factor * state
        return state, state

    lines = [x.swapaxes(0, op.axis) for x in inputs]
    _, states = scan_within_op(graph, step, filled(1, lines[0][0]), lines)
    return graph.name(states.swapaxes(0, op.axis))
