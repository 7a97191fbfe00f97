"""Joins tensors along an axis, and cuts them apart. Each is the other's gradient."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from litenn.compiler import graph
from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.index import Index
from litenn.compiler.graph import C_TYPES, INT32, Inline, Node, Shape
from litenn.core.operation import derive, derive_all, operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor, node_of
from litenn.ops.arguments import as_axis, as_int
from litenn.ops.elementwise.formula import promoted
from litenn.ops.shape.creation import filled
from litenn.ops.shape.slicing import ranges_along, sliced
from litenn.ops.shape.views import expand_dims, squeeze


@dataclass(frozen=True)
class _Join(Inline):
    """Its first input, then its second, along `axis`."""

    axis: int
    name = "concat"
    cost = 2

    def emit(self, body: Body, node: Node, index: Index) -> str:
        first, second = node.inputs
        shape, axis = node.shape, self.axis
        inner = math.prod(shape[axis + 1 :])
        before, along, after = body.unravel(index, (math.prod(shape[:axis]), shape[axis], inner))
        at = body.let(INT32, body.integer(along), "at")
        seam = body.writer.size(first.shape[axis], "seam")
        result = body.name(self.name)
        body.line(f"{C_TYPES[node.dtype]} {result};")
        for header, part, place in ((f"if ({at} < {seam})", first, at), ("else", second, f"{at} - {seam}")):
            with body.block(header):
                size = part.shape[axis]
                source = Index.combine((before, body.variable(place, size), after), (size * inner, inner, 1))
                body.line(f"{result} = {body.value(part, source)};")
        return result


@operation
def concat(xs: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """The tensors one after another along an axis that they all have."""
    parts = _as_parts("concat", xs)
    axis = as_axis("concat", axis, parts[0].shape)
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ValueError(f"concat: the shapes {_shapes(parts)} may differ only along axis {axis}")
    ends = list(itertools.accumulate(part.shape[axis] for part in parts))
    nodes = [node_of(part) for part in parts if part.shape[axis]] or [node_of(parts[0])]
    return derive(_joined(nodes, axis), parts, lambda grad, out, *_: split(grad, ends[:-1], axis))


@operation
def stack(xs: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Tensors of one shape, side by side along a new axis."""
    parts = _as_parts("stack", xs)
    if len(_shapes(parts)) > 1:
        raise ValueError(f"stack: the shapes {_shapes(parts)} must all be the same")
    axis = as_axis("stack", axis, (len(parts), *parts[0].shape))
    return concat([expand_dims(part, axis) for part in parts], axis)


@operation
def split(x: TensorLike, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut `x` into a number of equal parts, or before each of some positions."""
    x = as_tensor(x)
    axis = as_axis("split", axis, x.shape)
    size = x.shape[axis]
    if np.iterable(indices_or_sections):
        cuts = [as_int("split", "each position", each) for each in indices_or_sections]
    else:
        count = as_int("split", "the number of parts", indices_or_sections, least=1)
        if size % count:
            raise ValueError(f"split: axis {axis} of {x.shape} does not divide into {count} equal parts")
        cuts = [size // count * part for part in range(1, count)]
    spans = [range(size)[start:stop] for start, stop in itertools.pairwise([0, *cuts, size])]
    if len(spans) == 1 or sum(map(len, spans)) != size:  # positions out of order give parts that overlap
        return [x[(*[slice(None)] * axis, slice(span.start, span.stop))] for span in spans]

    # One rule for all parts: a rule for each would add up as many full-size gradients as there are parts.
    def rule(grads: list[Tensor | None], outs: list[Tensor], x: Tensor) -> list[Tensor]:
        return [concat([filled(0, out) if grad is None else grad for grad, out in zip(grads, outs)], axis)]

    return derive_all([sliced(node_of(x), ranges_along(x.shape, axis, span)) for span in spans], [x], rule)


@operation
def unstack(x: Tensor, axis: int = 0) -> list[Tensor]:
    """The inverse of `stack`."""
    return [squeeze(part, axis) for part in split(x, x.shape[axis], axis)] if x.shape[axis] else []


def _as_parts(op: str, xs: Any) -> list[Tensor]:
    if not np.iterable(xs):
        raise TypeError(f"{op} takes a list or tuple of tensors, not {type(xs).__name__}")
    given = list(xs)
    if not given:
        raise ValueError(f"{op} needs at least one tensor")
    return promoted(*given)


def _shapes(parts: Sequence[Tensor]) -> list[Shape]:
    return list(dict.fromkeys(part.shape for part in parts))


def _joined(nodes: Sequence[Node], axis: int) -> Node:
    """A balanced tree: a kernel finds an element's part by bisection, and fusion can cut it anywhere."""
    if len(nodes) == 1:
        return nodes[0]
    a, b = _joined(nodes[: len(nodes) // 2], axis), _joined(nodes[len(nodes) // 2 :], axis)
    shape = (*a.shape[:axis], a.shape[axis] + b.shape[axis], *a.shape[axis + 1 :])
    return graph.apply(_Join(axis), (a, b), shape, a.dtype)
