"""Turns a sum of products over any strided axes into the kernel that suits it and its device."""

import functools
import math

from litenn.compiler import graph
from litenn.compiler.graph import FLOAT32, INT32, Formula, Node, Shape, View, contiguous_view
from litenn.core.context import context
from litenn.core.tensor import node_of, wrap
from litenn.ops.matrix.choice import Choice, choose
from litenn.ops.matrix.problem import Axis, Problem
from litenn.ops.reduce.primitives import SUM, reduced, unrolled

_MULTIPLY = Formula("multiply", "{0} * {1}")
_MOST_TERMS_UNROLLED = 9
_WORTH_REARRANGING = 1 << 28  # multiplications; fewer take about as long as the launch that rearranges


def contracted(a: Node, b: Node, equation: str, name: str) -> Node:
    """Evaluate an equation such as "mk,kn->mn", in which no operand repeats a letter."""
    a_view, b_view, shape = _aligned(equation, a.view, b.view)
    if not a.size or not b.size:
        return graph.constant(0, shape, a.dtype, a.device)
    # A constant's views have no strides to go by, so it becomes an array.
    a, b = (
        graph.viewed(graph.copied(x) if x.op is graph.CONSTANT else x, view)
        for x, view in ((a, a_view), (b, b_view))
    )
    if not a.device.traits.is_cpu and a.size >= _WORTH_REARRANGING:
        a, b = _rearranged(a, b, len(shape))
    problem = problem_of(a.view, b.view, shape)
    choice = (
        choose(name, problem, a.device, a.device.traits, context.precision) if a.dtype == FLOAT32 else None
    )
    return plain_product(a, b, shape) if choice is None else tiled_product(choice, a, b, shape)


def tiled_product(choice: Choice, a: Node, b: Node, shape: Shape) -> Node:
    operands, splits = (b, a) if choice.is_transposed else (a, b), choice.product.splits
    if splits == 1:
        return graph.apply(choice.product, operands, shape, FLOAT32)
    return graph.reshaped(
        _sum(graph.apply(choice.product, operands, (splits, *shape), FLOAT32), range(1)), shape
    )


def plain_product(a: Node, b: Node, shape: Shape) -> Node:
    """Multiply and reduce, with no tiles: for skinny shapes and integers, and the tests' reference.

    The operands have the axes of the result, followed by those to sum over.
    """
    rank, summed = len(shape), range(len(shape), len(a.shape))
    larger = max(a, b, key=lambda operand: operand.base.size)
    if math.prod(a.shape[rank:]) < 32 or 1 not in larger.view.strides[rank:]:
        order = [*summed, *range(rank)]  # neighbouring results read neighbours, so they should run together
        a, b, summed = graph.permuted(a, order), graph.permuted(b, order), range(len(summed))
    products = graph.apply(_MULTIPLY, (a, b), a.shape, FLOAT32 if a.dtype == FLOAT32 else INT32)
    total = graph.reshaped(_sum(products, summed), shape)
    return total if total.dtype == a.dtype else node_of(wrap(total).astype(a.dtype))


@functools.lru_cache(maxsize=4096)
def problem_of(a: View, b: View, shape: Shape) -> Problem:
    out_strides = contiguous_view(shape).strides + (0,) * (len(a.shape) - len(shape))
    axes = [Axis(*each) for each in zip(a.shape, a.strides, b.strides, out_strides)]
    return Problem.of(axes[: len(shape)], axes[len(shape) :])


def _sum(node: Node, axes: range) -> Node:
    is_short = math.prod(node.shape[axis] for axis in axes) <= _MOST_TERMS_UNROLLED
    return unrolled(node, SUM.formula, axes) if is_short else reduced(node, SUM, axes)


@functools.lru_cache(maxsize=4096)
def _aligned(equation: str, a: View, b: View) -> tuple[View, View, Shape]:
    """Both operands on the same axes: the result's, then the summed ones. Also the result's shape."""
    operands, result = equation.split("->")
    a_axes, b_axes = operands.split(",")
    sizes = dict(zip(a_axes + b_axes, a.shape + b.shape))
    letters = [*result, *(letter for letter in sizes if letter not in result)]
    shape = tuple(sizes[letter] for letter in letters)

    def on_all_axes(view: View, axes: str) -> View:
        strides = dict(zip(axes, view.strides))
        return View(shape, tuple(strides.get(letter, 0) for letter in letters), view.offset)

    return on_all_axes(a, a_axes), on_all_axes(b, b_axes), shape[: len(result)]


def _rearranged(a: Node, b: Node, rank: int) -> tuple[Node, Node]:
    """Count a convolution's depth as (channel block, tap, channel), and copy its weights into that order.

    A GPU then reads the weights as vectors, and the image at even distances instead of dividing for each
    address. A block of channels stays in cache while its taps go by.
    """
    summed = [axis for axis in range(rank, len(a.shape)) if a.shape[axis] > 1]
    has_windows = math.prod(size for size, stride in zip(a.shape, a.view.strides) if stride) > a.base.size
    if len(summed) < 2 or not has_windows or a.shape[summed[0]] % 2:
        return a, b
    first, block = summed[0], math.gcd(a.shape[summed[0]], 32)
    shape = (*a.shape[:first], a.shape[first] // block, block, *a.shape[first + 1 :])
    order = [*range(first + 1), *range(first + 2, len(shape)), first + 1]
    a, b = (graph.permuted(graph.reshaped(x, shape), order) for x in (a, b))
    distinct = b.view._replace(
        shape=tuple(size if stride else 1 for size, stride in zip(b.shape, b.view.strides))
    )
    return a, graph.broadcast(graph.copied(graph.viewed(b, distinct)), b.shape)
