"""Gives a node another shape, layout or type. That takes a copy only where no view will do."""

from litenn.graph.dtypes import FLOAT32, NARROW_TYPES, DType
from litenn.graph.kinds import COPY, Convert
from litenn.graph.nodes import CONSTANT, Node, apply, is_packed, viewed
from litenn.graph.view import Shape, contiguous_view, same_shape


def reshaped(node: Node, shape: Shape) -> Node:
    if same_shape(node.shape, shape):
        return node
    view = node.view.reshaped(shape) if node.size else None
    return viewed(node, view) if view else viewed(copied(node), contiguous_view(shape))


def copied(node: Node) -> Node:
    return apply(COPY, node)


def copied_if_constant(node: Node) -> Node:
    """For a kernel that reads any view. A constant has no buffer, and no strides to go by."""
    return copied(node) if node.op is CONSTANT else node


def packed(node: Node) -> Node:
    return node if is_packed(node) else copied(node)


def materialized(node: Node) -> Node:
    """Like `packed`, but a constant becomes an array too."""
    return copied(node) if node.op is CONSTANT else packed(node)


def converted(node: Node, dtype: DType) -> Node:
    """The same values in another type. Undoing a widening takes no op."""
    if node.dtype != dtype and (source := unwidened(node)).dtype == dtype:
        return source
    return node if node.dtype == dtype else apply(Convert(dtype), node)


def unwidened(node: Node) -> Node:
    """The 16-bit values that `node` was widened from, or else `node` itself."""
    base = node.base
    if not (isinstance(base.op, Convert) and base.dtype == FLOAT32 and base.inputs[0].dtype in NARROW_TYPES):
        return node
    (source,) = base.inputs
    if node is base:
        return source
    view = None if is_packed(source) or not node.size else node.view.through(source.view)
    return viewed(source, view) if view else viewed(packed(source), node.view)


def narrowed(node: Node, dtype: DType) -> Node:
    """Like `converted`, but with the same view: all views of one array share its rounded copy."""
    if (source := unwidened(node)).dtype == dtype:
        return source
    return viewed(converted(node.base, dtype), node.view)
