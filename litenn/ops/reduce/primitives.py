"""The reductions that all others are made of. Each takes two steps if one would leave the device idle."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from litenn import graph
from litenn.compiler.target import Target
from litenn.core.operation import named
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor
from litenn.graph import (
    BFLOAT16,
    FLOAT32,
    INT32,
    Composite,
    Layout,
    Node,
    Reduce,
    Reducer,
    Span,
    Spec,
    kept_shape,
    layout_of,
    row_count,
)
from litenn.ops.elementwise.binary import ADD, DIVIDE, MULTIPLY, SUBTRACT, where
from litenn.ops.elementwise.formula import Elementwise
from litenn.ops.reduce.sources import tiles_of_source
from litenn.ops.shape.arranging import flip, pad
from litenn.ops.shape.creation import filled
from litenn.ops.shape.slicing import padded, spans_along
from litenn.ops.shape.views import Broadcast, transpose, with_shape

SUM = Reducer("sum", "{0} + {1}", 0)
PRODUCT = Reducer("product", "{0} * {1}", 1)
INTEGER_MAX = Reducer("max", "{0} > {1} ? {0} : {1}", -(2**31))
INTEGER_MIN = Reducer("min", "{0} < {1} ? {0} : {1}", 2**31 - 1)

_SHORT_RUN = 32
_NOT_NEGATIVE = Elementwise("max", "{0} < 0.0f ? 0.0f : {0}")

# Floats are compared as integers that sort the same way. For the smallest, their signs are flipped.
_TO_KEY = {
    True: Elementwise("key", "sort_key({0})", 2, dtype=INT32),
    False: Elementwise("key", "sort_key(-{0})", 2, dtype=INT32),
}
_FROM_KEY = {
    True: Elementwise("max", "from_sort_key({0})", dtype=FLOAT32),
    False: Elementwise("min", "from_sort_key(~{0})", dtype=FLOAT32),  # ~ negates a key
}


@dataclass(frozen=True)
class Reduction(Primitive, Composite):
    """Of a tensor with 32 bits an element. An extreme takes no uint32."""

    axes: tuple[int, ...]
    keepdims: bool = True
    reducer = SUM

    def infer(self, x: Node) -> Spec:
        if self.keepdims:
            return kept_shape(x.shape, self.axes), x.dtype
        return tuple([size for axis, size in enumerate(x.shape) if axis not in self.axes]), x.dtype

    def record(self, x: Node) -> Node:
        if x.size > 0 and count_along(x, self.axes) > 1:
            return graph.apply(self, x)
        shape, dtype = self.infer(x)
        return (
            graph.reshaped(x, shape)
            if x.size
            else graph.constant(self.reducer.identity, shape, dtype, x.device)
        )

    def reordered(self, order: Sequence[int]) -> "Reduction | None":
        return replace(self, axes=_reordered(self.axes, order)) if self.keepdims else None

    def batched(self, x: Node) -> Node:
        return graph.apply(replace(self, axes=_after_examples(self.axes)), x)

    def neutral(self, x: Node) -> float:
        return self.reducer.identity

    def lower(self, target: Target, x: Node) -> Node:
        result = self.reduced(target, x) if self.keepdims else replace(self, keepdims=True).record(x)
        return graph.reshaped(result, self.infer(x)[0])

    def reduced(self, target: Target, x: Node) -> Node:
        return _reduced(target, x, self.reducer, self.axes)

    def kept(self, result: Tensor, x: Tensor) -> Tensor:
        """`result` or its gradient, with all the axes of `x`."""
        return result if self.keepdims else with_shape(result, kept_shape(x.shape, self.axes))


class Sum(Reduction):
    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [Broadcast(x.shape)(self.kept(grad, x))]

    def summed(self, x: Node) -> Node:
        shape, _ = self.infer(graph.first_example(x))
        return graph.reshaped(Sum((0, *_after_examples(self.axes))).record(x), shape)


class Product(Reduction):
    reducer = PRODUCT

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        order = [*(each for each in range(x.ndim) if each not in self.axes), *self.axes]
        moved = transpose(x, order)
        others = _products_of_others(with_shape(moved, (out.size, count_along(x, self.axes))))
        return [self.kept(grad, x) * transpose(with_shape(others, moved.shape), graph.inverse_order(order))]


class Max(Reduction):
    """Ties share the gradient evenly."""

    reducer = INTEGER_MAX

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        chosen = is_extreme(x, self.kept(out, x))
        return [where(chosen, self.kept(grad, x) / named(chosen.sum(self.axes, keepdims=True), "ties"), 0.0)]

    def neutral(self, x: Node) -> float:
        return self.reducer.identity * (math.inf if x.dtype in graph.FLOAT_TYPES else 1)

    def reduced(self, target: Target, x: Node) -> Node:
        if x.dtype != FLOAT32:
            return super().reduced(target, x)
        is_max = self.reducer is INTEGER_MAX
        keys = graph.named(_TO_KEY[is_max].record(x), "key")
        best = graph.named(_reduced(target, keys, INTEGER_MAX, self.axes), "best_key")
        return _FROM_KEY[is_max].record(best)


class Min(Max):
    reducer = INTEGER_MIN


@dataclass(frozen=True)
class Moments(Primitive, Composite):
    """The mean and the variance, from deviations: mean(x²) - mean(x)² would cancel."""

    axes: tuple[int, ...]

    def infer(self, x: Node) -> list[Spec]:
        return [(kept_shape(x.shape, self.axes), FLOAT32)] * 2

    def gradient(self, grads: list[Tensor | None], outs: list[Tensor], x: Tensor) -> list[Tensor]:
        (by_mean, by_variance), count = grads, count_along(x, self.axes)
        parts = [] if by_variance is None else [2 * by_variance / count * (x - outs[0])]
        parts += [] if by_mean is None else [Broadcast(x.shape)(by_mean / count)]
        return [sum(parts[1:], parts[0])]

    def reordered(self, order: Sequence[int]) -> "Moments":
        return Moments(_reordered(self.axes, order))

    def batched(self, x: Node) -> list[Node]:
        return graph.apply_all(Moments(_after_examples(self.axes)), x)

    def lower(self, target: Target, x: Node) -> list[Node]:
        split = target.split(x.shape, self.axes) if x.size else None
        has_runs = _ends_in_short_runs(layout_of(x.shape, self.axes))
        is_across = has_runs or len(x.shape) - 1 not in self.axes  # as channels that lie last are
        if (split or is_across) and graph.unwidened(x).dtype == BFLOAT16:
            return _in_one_pass(x, self.axes)
        if has_runs or split is None or split.padded != split.merged:
            mean = _mean(x, self.axes, "mean")
            return [mean, _mean(_squared_deviation(x, mean), self.axes, "variance")]
        # The variance within the parts plus that between them. Each part is read twice while it is in cache.
        parts = Moments(split.inner).lower(target, graph.reshaped(x, split.shape))
        means, variances = map(graph.named, parts, ("part_mean", "part_variance"))
        mean = _mean(means, (split.outer,), "mean")
        variance = _mean(ADD.record(variances, _squared_deviation(means, mean)), (split.outer,), "variance")
        return [graph.reshaped(each, kept_shape(x.shape, self.axes)) for each in (mean, variance)]


def unrolled(x: Node, formula: Elementwise, axes: Sequence[int]) -> Node:
    """A short reduction as a chain of element-wise ops, which fuses with whatever comes after it."""
    terms = [x]
    for axis in axes:
        places = [spans_along(terms[0].shape, axis, Span(at, at + 1)) for at in range(x.shape[axis])]
        terms = [graph.sliced(term, ranges) for term in terms for ranges in places]
    total, *others = terms
    for position, term in enumerate(others):
        total = formula.record(graph.named(total, "so_far") if position else total, term)
    return total


def addends(total: Node, may_open: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """The terms of a chain of additions, such as the parts of a gradient."""
    terms, waiting, opened = [], [total], set()
    while waiting:
        node = waiting.pop()
        if node.op is ADD and node not in opened and may_open(node):
            opened.add(node)
            waiting += reversed(node.inputs)
        else:
            terms.append(node)
    return terms


def count_along(x: Node | Tensor, axes: Sequence[int]) -> int:
    return math.prod([x.shape[axis] for axis in axes])


def is_extreme(x: Tensor, extreme: Tensor) -> Tensor:
    """Where `x` is the element that a max or min chose. If there is a NaN, that is the one."""
    return named((x == extreme) | (x != x), "is_chosen")


def _reduced(target: Target, x: Node, reducer: Reducer, axes: tuple[int, ...]) -> Node:
    def step(terms: Node, along: tuple[int, ...]) -> Node:
        return graph.apply(Reduce(reducer, along), terms) if count_along(terms, along) > 1 else terms

    if _ends_in_short_runs(layout := layout_of(x.shape, axes)):
        last = len(layout) - 1
        outer = tuple(axis for axis, (_, is_reduced) in enumerate(layout[:last]) if is_reduced)
        runs = _reduced(target, graph.reshaped(x, tuple(size for size, _ in layout)), reducer, outer)
        return step(graph.reshaped(runs, (row_count(layout), layout[last][0])), (1,))
    if tiles := tiles_of_source(x, layout):
        *batch, terms, columns = (size for size, _ in layout)
        parts = graph.reshaped(step(graph.reshaped(x, tiles), (1,)), (*batch, terms // tiles[1], columns))
        return _reduced(target, parts, reducer, (len(batch),))
    if (split := target.split(x.shape, axes)) is None:
        return step(x, axes)
    if split.padded != split.merged:
        x = padded(
            graph.reshaped(x, split.merged), [*map(Span, split.merged)], split.padded, reducer.identity
        )
    return step(step(graph.reshaped(x, split.shape), split.inner), (split.outer,))


def _ends_in_short_runs(layout: Layout) -> bool:
    """As a group of channels that lie last does. The long axes then go first, for all channels at once."""
    return len(layout) > 2 and layout[-1][1] and layout[-1][0] <= _SHORT_RUN < layout[-3][0]


def _mean(x: Node, axes: tuple[int, ...], role: str) -> Node:
    total = Sum(axes).record(x)
    if total.base is not x.base:
        graph.named(total, "total" if role == "mean" else "squares")
    count = graph.named(graph.constant(count_along(x, axes), total.shape, FLOAT32, x.device), "terms")
    return graph.named(DIVIDE.record(total, count), role)


def _in_one_pass(x: Node, axes: tuple[int, ...]) -> list[Node]:
    """The moments of bfloat16 values, whose own rounding is far coarser than what cancels here."""
    mean, mean_square = _mean(x, axes, "mean"), _mean(MULTIPLY.record(x, x), axes, "mean_square")
    return [mean, _NOT_NEGATIVE.record(SUBTRACT.record(mean_square, MULTIPLY.record(mean, mean)))]


def _reordered(axes: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(map(order.index, axes)))


def _after_examples(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def _squared_deviation(x: Node, mean: Node) -> Node:
    deviation = graph.named(SUBTRACT.record(x, mean), "deviation")
    return MULTIPLY.record(deviation, deviation)


def _products_of_others(x: Tensor) -> Tensor:
    """For each element, the product of the rest of its row. Dividing the whole product would fail at a 0."""
    rows, length = x.shape
    if length <= 1:
        return filled(1, x)
    pairs = with_shape(pad(x, [(0, 0), (0, length % 2)], value=1), (rows, (length + 1) // 2, 2))
    outside_pair = _products_of_others(pairs[..., 0] * pairs[..., 1])
    return with_shape(outside_pair[..., None] * flip(pairs, -1), (rows, length + length % 2))[:, :length]
