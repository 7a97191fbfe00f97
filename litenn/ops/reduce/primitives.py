"""Builds the nodes of a reduction, in two steps if one would leave most of the device idle."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.compiler import graph
from litenn.compiler.codegen.gpu_loops import lanes_for
from litenn.compiler.codegen.loops import ceil_div
from litenn.compiler.graph import FLOAT32, INT32, Formula, Node, Reduce, Shape, literal
from litenn.compiler.passes.fuse import Layout, layout_of, row_count
from litenn.ops.shape.slicing import embedded, sliced

_LONGEST_CHAIN = 1 << 17  # of additions to one total on a CPU; longer ones lose too many digits
_TERMS_PER_GPU_LANE = 64  # fewer take less time than a second launch


class Reducer(NamedTuple):
    """A way to combine two values, and the value that changes nothing."""

    formula: Formula
    identity: float


SUM = Reducer(Formula("sum", "{0} + {1}"), 0)
PRODUCT = Reducer(Formula("product", "{0} * {1}"), 1)
INTEGER_MAX = Reducer(Formula("max", "{0} > {1} ? {0} : {1}"), -(2**31))
INTEGER_MIN = Reducer(Formula("min", "{0} < {1} ? {0} : {1}"), 2**31 - 1)


class Chunks(NamedTuple):
    """A shape in which a reduction takes two steps: over `inner` axes first, then over `outer`."""

    shape: Shape
    inner: tuple[int, ...]
    outer: int


def reduced(node: Node, reducer: Reducer, axes: Sequence[int]) -> Node:
    """Reduce a float32 or int32 node along `axes`, which stay with size 1."""
    assert node.dtype in (FLOAT32, INT32)
    shape = kept_shape(node.shape, axes)
    if not node.size:
        return graph.constant(reducer.identity, shape, node.dtype, node.device)
    if node.size == math.prod(shape):
        return node
    chunks = chunks_for(node.shape, axes, node.device.traits)
    if chunks is None:
        return _in_one_step(node, reducer, axes)
    if math.prod(chunks.shape) > node.size:
        merged = graph.reshaped(node, tuple(size for size, _ in layout_of(node.shape, axes)))
        sizes, at = chunks.shape, chunks.outer
        padded = (*sizes[:at], sizes[at] * sizes[at + 1], *sizes[at + 2 :])
        node = embedded(merged, [range(size) for size in merged.shape], padded, reducer.identity)
    partial = _in_one_step(graph.reshaped(node, chunks.shape), reducer, chunks.inner)
    return graph.reshaped(_in_one_step(partial, reducer, [chunks.outer]), shape)


def unrolled(node: Node, formula: Formula, axes: Sequence[int]) -> Node:
    """A short reduction as a chain of element-wise ops, which fuses with whatever comes after it."""
    terms = [node]
    for axis in axes:
        terms = [
            sliced(
                term, [range(at, at + 1) if i == axis else range(size) for i, size in enumerate(term.shape)]
            )
            for term in terms
            for at in range(node.shape[axis])
        ]
    return functools.reduce(lambda a, b: graph.apply(formula, (a, b), a.shape, a.dtype), terms)


def kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


@functools.lru_cache(maxsize=1024)
def _chunks_for(layout: Layout, traits: Traits) -> Chunks | None:
    outer = next(axis for axis, (_, is_reduced) in enumerate(layout) if is_reduced)
    sizes = [size for size, _ in layout]
    wanted = min(_parts_wanted(layout, traits), sizes[outer])
    if wanted < 2:
        return None
    divisors = [parts for parts in range(max(wanted // 2, 2), 4 * wanted) if sizes[outer] % parts == 0]
    parts = min(divisors, key=lambda parts: abs(math.log(parts / wanted)), default=wanted)
    sizes[outer : outer + 1] = parts, ceil_div(sizes[outer], parts)
    inner = tuple(axis + 1 for axis, (_, is_reduced) in enumerate(layout) if is_reduced)
    return Chunks(tuple(sizes), inner, outer)


def chunks_for(shape: Shape, axes: Sequence[int], traits: Traits) -> Chunks | None:
    """None if one step is best. If the chunks cannot be equal, their shape has room to spare."""
    layout = layout_of(shape, axes)
    return _chunks_for(layout, traits) if any(is_reduced for _, is_reduced in layout) else None


def _parts_wanted(layout: Layout, traits: Traits) -> int:
    rows = row_count(layout)
    columns = math.prod(size for size, _ in layout) // rows
    if traits.is_cpu:
        work_items = rows if layout[-1][1] else ceil_div(rows, 64)
        for_all_cores = min(4 * traits.compute_units // work_items, rows * columns >> 16, columns // 16)
        return max(
            for_all_cores, ceil_div(columns, _LONGEST_CHAIN if layout[-1][1] else _LONGEST_CHAIN // 16)
        )
    lanes = lanes_for(layout, traits.group_size)
    terms = columns // lanes
    if terms <= _TERMS_PER_GPU_LANE:
        return 1
    return max(min(2048 * traits.compute_units // (rows * lanes), terms // 16), terms >> 12)


def _in_one_step(node: Node, reducer: Reducer, axes: Sequence[int]) -> Node:
    shape = kept_shape(node.shape, axes)
    if shape == node.shape:
        return node
    identity = literal(node.dtype.type(reducer.identity))
    op = Reduce(reducer.formula.name, reducer.formula.code, identity, tuple(axes))
    return graph.apply(op, (node,), shape, node.dtype)
