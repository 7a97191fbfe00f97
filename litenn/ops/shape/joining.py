"""Joins tensors along an axis, and cuts them apart. Each is the other's gradient."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from litenn import graph
from litenn.compiler.codegen import Body, Expression, Index, code
from litenn.core.operation import operation
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.core.widening import result_type, rounded, takes_16_bits
from litenn.graph import Inline, Node, Shape, Span, Spec, is_free
from litenn.ops.arguments import as_axis, as_int
from litenn.ops.elementwise.formula import promoted
from litenn.ops.shape.creation import filled
from litenn.ops.shape.slicing import spans_along
from litenn.ops.shape.stacking import stacked, suits_stacking
from litenn.ops.shape.views import expand_dims, squeeze

_SHORTEST_RUN = 8  # elements that fill a vector or a pack


@dataclass(frozen=True)
class Concat(Primitive, Inline):
    """A node joins two parts. More make a balanced tree, which a kernel bisects and fusion can cut."""

    axis: int
    name = "concat"
    cost = 2

    def infer(self, a: Node, b: Node) -> Spec:
        return (
            *a.shape[: self.axis],
            a.shape[self.axis] + b.shape[self.axis],
            *a.shape[self.axis + 1 :],
        ), a.dtype

    def record(self, *parts: Node) -> Node:
        kept = [part for part in parts if part.shape[self.axis]] or parts[:1]
        return stacked(kept, self.axis) if suits_stacking(kept) else self._tree(kept)

    def _tree(self, parts: Sequence[Node]) -> Node:
        half = len(parts) // 2
        return graph.apply(self, self._tree(parts[:half]), self._tree(parts[half:])) if half else parts[0]

    def gradient(self, grad: Tensor, out: Tensor, *parts: Tensor) -> list[Tensor]:
        return split(grad, [*itertools.accumulate(part.shape[self.axis] for part in parts[:-1])], self.axis)

    def reordered(self, order: Sequence[int]) -> "Concat":
        return Concat(order.index(self.axis))

    def batched(self, a: Node, b: Node) -> Node:
        return graph.apply(Concat(self.axis + 1), a, b)

    def emit(self, body: Body, node: Node, index: Index) -> Expression:
        (first, second), shape, axis = node.inputs, node.shape, self.axis
        # Counted in the longest runs that never cross the seam, so that a whole run takes the same branch.
        run = _common_run(first.shape[axis], second.shape[axis]) if axis == len(shape) - 1 else 1
        inner = math.prod(shape[axis + 1 :]) * run
        before, along, after = body.unravel(index, (math.prod(shape[:axis]), shape[axis] // run, inner))

        def element(part: Node, place: Expression | Index) -> Expression:
            size = part.shape[axis] // run
            own = place if isinstance(place, Index) else body.index(place, size)
            return body.value(part, Index.combine((before, own, after), (size * inner, inner, 1)))

        if not along.terms:
            past = along.offset - first.shape[axis] // run
            return element(first, along) if past < 0 else element(second, Index((), past))
        at, seam = body.let("at", body.integer(along)), body.writer.size(first.shape[axis] // run, "seam")
        result = body.changing_result()
        with body.branch(code("{0} < {1}", at, seam)):
            body.assign(result, element(first, at))
        with body.branch(is_else=True):
            body.assign(result, element(second, code("{0} - {1}", at, seam)))
        return result


def _common_run(first: int, second: int) -> int:
    run = 1 if is_free(first) or is_free(second) else math.gcd(first, second)
    return run if run >= _SHORTEST_RUN else 1


@dataclass
class Split(Primitive):
    """One rule serves all parts. With a rule each, every part would add a full-size gradient."""

    axis: int
    spans: Sequence[Span]

    def record_all(self, x: Node) -> list[Node]:
        return [graph.sliced(x, spans_along(x.shape, self.axis, span)) for span in self.spans]

    def gradient(self, grads: list[Tensor | None], outs: list[Tensor], x: Tensor) -> list[Tensor]:
        return [
            concat([filled(0, out) if grad is None else grad for grad, out in zip(grads, outs)], self.axis)
        ]


@operation
@takes_16_bits
def concat(xs: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """The tensors `xs`, one after another along an `axis` that they all have.

    >>> nn.concat([nn.ones((2, 3)), nn.ones((2, 1))], axis=1).shape
    (2, 4)
    """
    parts = _as_parts("concat", xs)
    axis = as_axis("concat", axis, parts[0].shape)
    others = [(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts]
    if others.count(others[0]) < len(others):
        raise ValueError(f"concat: the shapes {_shapes(parts)} may differ only along axis {axis}")
    return Concat(axis)(*parts)


@operation
@takes_16_bits
def stack(xs: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """The tensors `xs`, which have one shape, side by side along a new `axis`."""
    parts = _as_parts("stack", xs)
    if any(part.shape != parts[0].shape for part in parts):
        raise ValueError(f"stack: the shapes {_shapes(parts)} must all be the same")
    axis = as_axis("stack", axis, (len(parts), *parts[0].shape))
    return concat([expand_dims(part, axis) for part in parts], axis)


@operation
@takes_16_bits
def split(x: TensorLike, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut `x` along `axis`. `indices_or_sections` is a number of equal parts, or the places of the cuts.

    >>> [len(part) for part in nn.split(nn.ones(6), [1, 4])]
    [1, 3, 2]
    """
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
    spans = [Span(size)[start:stop] for start, stop in itertools.pairwise([0, *cuts, size])]
    if (
        len(spans) == 1 or sum(each.size for each in spans) != size
    ):  # positions out of order give parts that overlap
        return [x[(*[slice(None)] * axis, slice(span.start, span.stop))] for span in spans]
    return Split(axis, spans).all(x)


@operation
@takes_16_bits
def unstack(x: Tensor, axis: int = 0) -> list[Tensor]:
    """The inverse of `stack`."""
    return [squeeze(part, axis) for part in split(x, x.shape[axis], axis)] if x.shape[axis] else []


def _as_parts(op: str, xs: Any) -> list[Tensor]:
    if not np.iterable(xs):
        raise TypeError(f"{op} takes a list or tuple of tensors, not {type(xs).__name__}")
    given = list(xs)
    if not given:
        raise ValueError(f"{op} needs at least one tensor")
    if all(isinstance(part, Tensor) and part.dtype == given[0].dtype for part in given):
        return given
    return rounded(promoted(*given), result_type(*given))


def _shapes(parts: Sequence[Tensor]) -> list[Shape]:
    return list(dict.fromkeys(part.shape for part in parts))
