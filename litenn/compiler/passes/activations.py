"""Finds what "mixed" precision may round. It rounds nothing that PyTorch's autocast keeps in float32."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from litenn import graph
from litenn.graph import ARGUMENT, BFLOAT16, CONSTANT, FLOAT32, Flow, Formula, Kernel, Node, Op

_ELEMENT_BY_ELEMENT = (Flow.ELEMENTS, Flow.WIDENING, Flow.ANGLE, Flow.CAST)


class Rounding(NamedTuple):
    narrow: Collection[Node] = ()  # these are bfloat16, if they come to be stored
    exact_products: Collection[Node] = ()  # these do not even round their operands
    factors: Collection[Node] = ()  # the operands of products
    exact: Collection[Node] = ()  # these reach the program or a kernel through no sum


def rounding(nodes: Sequence[Node], outputs: Iterable[Node]) -> Rounding:
    """`nodes` are in the order of recording, and none is a view."""
    mixed = [node for node in nodes if node.scope.is_mixed and node.dtype == FLOAT32]
    if not mixed:
        return Rounding()
    activations = _activations(mixed)
    exact = _exact(nodes, outputs)
    angles = _sources(nodes, (node for node in nodes if _flow(node) is Flow.ANGLE))
    return Rounding(
        {x for x in mixed if x.serial in activations and x not in exact and graph.unwidened(x) is x},
        # Coordinates times frequencies. With an activation among the operands, the digits are gone already.
        {
            node
            for node in angles
            if node.scope.is_mixed
            and _flow(node) is Flow.PRODUCT
            and not any(x.base.serial in activations for x in node.inputs)
        },
        {x.base for node in mixed if _flow(node) is Flow.PRODUCT for x in node.inputs},
        exact,
    )


def _activations(nodes: Sequence[Node]) -> set[float]:
    """The serials of the values that autocast would give the type bfloat16.

    Those are the results of matrix products, and what follows element by element from them and from numbers
    alone. One float32 array among the operands makes the result float32, so a small update is never lost in
    it. A node that is `typed_like` another, as a gradient is like its value, follows that one instead.
    """
    found: set[float] = set()
    for node in nodes:
        flow, model = _flow(node), node.scope.models.get(node.serial)
        if flow is Flow.PRODUCT or graph.unwidened(node).dtype == BFLOAT16:
            found.add(node.serial)
        elif flow in (Flow.ELEMENTS, Flow.ANGLE):
            arrays = [x.base.serial for x in node.inputs if x.dtype == FLOAT32 and not _is_number(x, node)]
            if model in found if model is not None else arrays and found.issuperset(arrays):
                found.add(node.serial)
    return found


def _is_number(operand: Node, reader: Node) -> bool:
    """A constant that another op has made is an array, such as the zeros that a state starts from."""
    base = operand.base
    is_setting = isinstance(base.op, Formula) and [x.op for x in base.inputs] == [CONSTANT]
    return base.op is ARGUMENT or ((base.op is CONSTANT or is_setting) and base.scope is reader.scope)


def _exact(nodes: Sequence[Node], outputs: Iterable[Node]) -> set[Node]:
    """What reaches the program, a kernel for float32, a sine or a cast through no sum.

    That covers the weights' gradients. Arrays that are compared stay exact too, or a pool's gradient would
    not find its maximum among the taps.
    """
    ends, compared = [*outputs], set[Node]()
    for node in nodes:
        if isinstance(node.op, Kernel) or _flow(node) in (Flow.ANGLE, Flow.CAST):
            ends += [x.base for x in node.inputs if x.dtype == FLOAT32]
        elif _flow(node) is Flow.COMPARISON:
            arrays = {x.base for x in node.inputs if x.op is not CONSTANT}
            compared.update(arrays if len(arrays) > 1 else ())
    return _sources(nodes, ends) | compared


def _sources(nodes: Sequence[Node], ends: Iterable[Node]) -> set[Node]:
    """The `ends`, and the floats that they follow from element by element."""
    found = set(ends)
    for node in reversed(nodes):
        if node in found and _flow(node) in _ELEMENT_BY_ELEMENT:
            found.update(x.base for x in node.inputs if x.dtype == FLOAT32)
    return found


def _flow(node: Node) -> Flow:
    return node.op.flow if isinstance(node.op, Op) else Flow.OTHER
