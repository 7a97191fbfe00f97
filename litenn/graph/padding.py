"""Arrays whose rows are longer in memory than they seem. What lies past a row's *width* may be anything."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from litenn.graph.dtypes import literal, widened_type
from litenn.graph.kinds import FUSION_BARRIER, Inline
from litenn.graph.nodes import STORED, Node, Spec, apply, broadcast, viewed, without_repeats


@dataclass(frozen=True)
class _Mask(Inline):
    width: int
    fill: str
    name, is_elementwise = "masked", True

    def reordered(self, order: Sequence[int]) -> None:
        return None

    def emit(self, body: Any, node: Node, index: Any) -> Any:
        _, column = body.unravel(index, (node.size // node.shape[-1], node.shape[-1]))
        width, value = body.writer.size(self.width, "width"), body.value(node.inputs[0], index)
        return body.result("{0} < {1} ? {2} : {3}", body.integer(column), width, value, self.fill)


@dataclass(frozen=True)
class _Lengthen(Inline):
    length: int
    name = "padded"

    def infer(self, x: Node) -> Spec:
        return (*x.shape[:-1], self.length), x.dtype

    def emit(self, body: Any, node: Node, index: Any) -> Any:
        (x,), (row, column) = node.inputs, body.unravel(index, (node.size // self.length, self.length))
        return body.value(x, index.combine((row, body.clamped(column, x.shape[-1])), (x.shape[-1], 1)))


def lengthened(x: Node, length: int) -> Node:
    """Each row padded with its last element. One that is broadcast is stored, to be read in whole packs."""
    distinct = without_repeats(x)
    rows = apply(_Lengthen(length), distinct)
    is_stored = distinct.size < x.size and (x.base.op is STORED or x.base.inputs)
    return broadcast(apply(FUSION_BARRIER, rows) if is_stored else rows, (*x.shape[:-1], length))


def masked(x: Node, width: int, fill: float = 0) -> Node:
    """`x` with `fill` in its padding. Unlike a pad of a slice, that moves no element, so it fuses."""
    return apply(_Mask(width, literal(widened_type(x.dtype).type(fill))), x)


def with_padding(x: Node, axis: int, width: int) -> Node | None:
    """`x` with the rest of its base's rows, if along `axis` it is the first `width` elements of those."""
    (shape, strides, offset), length = x.view, x.base.shape[-1]
    starts = (offset, *strides[:axis], *strides[axis + 1 :])
    if strides[axis] != 1 or not shape[axis] == width < length or any(each % length for each in starts):
        return None
    return viewed(x, x.view._replace(shape=(*shape[:axis], length, *shape[axis + 1 :])))


def with_zero_padding(x: Node, axis: int) -> Node:
    """The same if that padding is masked with zeros, or else `x` itself."""
    op = x.base.op
    return (isinstance(op, _Mask) and op.fill == "0.0f" and with_padding(x, axis, op.width)) or x
