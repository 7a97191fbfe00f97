"""Turns a sum of products over any strided axes into the kernel that suits it and its device."""

import functools
import math

from litenn.backend.traits import Traits
from litenn.compiler import graph
from litenn.compiler.dtypes import FLOAT32, INT32
from litenn.compiler.graph import Formula, Node
from litenn.compiler.view import Shape, View, contiguous_view
from litenn.core.tensor import node_of, wrap
from litenn.ops.matrix import cpu, gpu
from litenn.ops.matrix.problem import Axis, Problem, Product
from litenn.ops.reducing import SUM, reduced, unrolled

_MULTIPLY = Formula("multiply", "{0} * {1}")
_SKINNY = 2  # rows or columns; with so few, a tile would reuse nothing that it loads
_MOST_TERMS_UNROLLED = 9


def contracted(a: Node, b: Node, equation: str, name: str) -> Node:
    """Evaluate an equation such as "mk,kn->mn", in which no operand repeats a letter."""
    a_view, b_view, shape = _aligned(equation, a.view, b.view)
    if not a.size or not b.size:
        return graph.constant(0, shape, a.dtype, a.device)
    choice = _choose(name, a_view, b_view, shape, a.device.traits) if a.dtype == FLOAT32 else None
    if choice is None:
        return plain_product(graph.viewed(a, a_view), graph.viewed(b, b_view), shape)
    product, is_transposed = choice
    # A constant has no strides to go by, so the kernel gets it as an array.
    a, b = (graph.copied(x) if x.op is graph.CONSTANT else x for x in (a, b))
    operands = (b, a) if is_transposed else (a, b)
    if product.splits == 1:
        return graph.apply(product, operands, shape, FLOAT32)
    return _sum_first_axis(graph.apply(product, operands, (product.splits, *shape), FLOAT32), shape)


def plain_product(a: Node, b: Node, shape: Shape) -> Node:
    """Multiply and reduce, with no tiles: for skinny shapes and integers, and the tests' reference.

    The operands have the axes of the result, followed by those to sum over.
    """
    rank, summed = len(shape), range(len(shape), len(a.shape))
    terms = math.prod(a.shape[rank:])
    larger = max(a, b, key=lambda operand: operand.base.size)
    if terms < 32 or 1 not in larger.view.strides[rank:]:  # then neighbouring results read neighbours
        order = [*summed, *range(rank)]
        a, b, summed = graph.permuted(a, order), graph.permuted(b, order), range(len(summed))
    products = graph.apply(_MULTIPLY, (a, b), a.shape, FLOAT32 if a.dtype == FLOAT32 else INT32)
    total = graph.reshaped(_sum(products, summed, terms), shape)
    return total if total.dtype == a.dtype else node_of(wrap(total).astype(a.dtype))


def _sum(node: Node, axes: range, terms: int) -> Node:
    return unrolled(node, SUM.formula, axes) if terms <= _MOST_TERMS_UNROLLED else reduced(node, SUM, axes)


def _sum_first_axis(node: Node, shape: Shape) -> Node:
    return graph.reshaped(_sum(node, range(1), node.shape[0]), shape)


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


@functools.lru_cache(maxsize=4096)
def _choose(name: str, a: View, b: View, shape: Shape, traits: Traits) -> tuple[Product, bool] | None:
    """The kernel, and whether it takes the operands swapped. None if tiles would not help."""
    out_strides = contiguous_view(shape).strides + (0,) * (len(a.shape) - len(shape))
    axes = [Axis(*each) for each in zip(a.shape, a.strides, b.strides, out_strides)]
    problem = Problem.of(axes[: len(shape)], axes[len(shape) :])
    _, rows, columns, depth = problem.sizes
    if min(rows, columns) < _SKINNY or depth == 1:
        return None
    engine = cpu if traits.is_cpu else gpu
    options = [
        (engine.plan(name, each, traits), each is not problem) for each in (problem, problem.transposed())
    ]
    (_, product), is_transposed = min(options, key=lambda option: option[0][0])
    return product, is_transposed
