"""Finds the values that "mixed" precision may keep in bfloat16."""

from collections.abc import Iterable, Sequence

from litenn.compiler import graph
from litenn.compiler.graph import ARGUMENT, CONSTANT, FLOAT32, Flow, Kernel, Node, Op


def activations(nodes: Sequence[Node], outputs: Iterable[Node]) -> set[Node]:
    """The results of matrix products, and what follows from those alone, element by element.

    So statistics stay float32, and so does a sum with a float32 array, such as a grid of coordinates.
    In a backward pass, one activation among the operands is enough.
    """
    found: set[Node] = set()
    for node in nodes:
        if node.scope.is_mixed and node.dtype == FLOAT32 and _is_activation(node, found):
            found.add(node)
    return {node for node in found - _exact(nodes, outputs) if graph.unwidened(node) is node}


def _is_activation(node: Node, found: set[Node]) -> bool:
    if _flow(node) is not Flow.ELEMENTS:
        return _flow(node) is Flow.PRODUCT
    if graph.unwidened(node) is not node:
        return True
    floats = [x for x in node.inputs if x.dtype == FLOAT32 and x.base.op not in (CONSTANT, ARGUMENT)]
    is_alone = node.scope.name.endswith("_grad") or all(x.base in found or x.view.repeats for x in floats)
    return is_alone and any(x.base in found for x in floats)


def _exact(nodes: Sequence[Node], outputs: Iterable[Node]) -> set[Node]:
    """What reaches the program, or a kernel for float32, through no sum. That covers the weights' gradients.

    Arrays that are compared stay exact too, or a pool's gradient would not find its peak among the taps.
    """
    seen, compared = set(outputs), set[Node]()
    for node in reversed(nodes):
        if isinstance(node.op, Kernel) or (node in seen and _flow(node) is Flow.ELEMENTS):
            seen.update(x.base for x in node.inputs if x.dtype == FLOAT32)
        elif _flow(node) is Flow.COMPARISON:
            arrays = {x.base for x in node.inputs if x.op is not CONSTANT}
            compared.update(arrays if len(arrays) > 1 else ())
    return seen | compared


def _flow(node: Node) -> Flow:
    return node.op.flow if isinstance(node.op, Op) else Flow.OTHER
