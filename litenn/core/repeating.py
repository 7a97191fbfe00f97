"""Records a loop's body once. Its other rounds copy those nodes, which is many times quicker."""

from collections.abc import Callable, Sequence

from litenn.compiler import graph
from litenn.compiler.graph import STORED, Node, View
from litenn.core.tensor import Tensor, node_of, wrap

Body = Callable[..., Sequence[Tensor]]


def repeatable(body: Body, *examples: Tensor) -> Body:
    """`body`, for arguments like the `examples`. Call both inside an op. The results have no history."""
    inputs = [Node(STORED, (), x.shape, x.dtype, x.device) for x in examples]
    outputs = [node_of(x) for x in body(*map(wrap, inputs))]
    changing = dict.fromkeys(inputs)
    for node in graph.uncomputed(outputs):
        if any(each in changing for each in node.inputs):
            changing[node] = None
    steps = list(changing)[len(inputs) :]

    def repeat(*arguments: Tensor) -> list[Tensor]:
        twins = {node: graph.packed(node_of(x)) for node, x in zip(inputs, arguments)}
        for node in steps:
            twins[node] = _copy(node, tuple([twins.get(each, each) for each in node.inputs]))
        return [wrap(twins.get(node, node)) for node in outputs]

    return repeat


def _copy(node: Node, inputs: tuple[Node, ...]) -> Node:
    if type(node.op) is View:
        return graph.viewed(inputs[0], node.op)
    copy = Node(node.op, inputs, node.shape, node.dtype, node.device)
    copy.scope = node.scope
    for old, new in ((node, copy), *zip(node.inputs, inputs)):
        graph.pass_on_role(node, old, new)
    return copy
