"""Lets a product read a padded operand from its source. Its loads give the zeros, with no copy."""

from dataclasses import replace

from litenn import graph
from litenn.graph import CONSTANT, Node, Shape, View
from litenn.ops.matrix.copiers import Border, keeps_chunks_whole, lies_in_chunks
from litenn.ops.matrix.pipelined import PipelinedProduct
from litenn.ops.matrix.problem import Axis, Problem, problem_of
from litenn.ops.matrix_units import CHUNK
from litenn.ops.shape.slicing import Pad

_MOST_BORDERS = 3  # of one operand


def without_padding(
    product: PipelinedProduct, a: Node, b: Node
) -> tuple[PipelinedProduct, tuple[Node, Node]]:
    """The same product from the sources of its padded operands, where their chunks allow it."""
    operands = {"a": a, "b": b}
    for name in "ab":
        if (along := _places_in_source(operands[name])) is None:
            continue
        (source,) = operands[name].base.inputs
        changed = operands | {name: graph.viewed(source, _view_through(along, source.view))}
        views = changed["a"].view, changed["b"].view
        problem = problem_of(*views, product.shape)
        borders = [
            Border(name, _in_parts(places, *views, product.shape), places.offset, size)
            for places, size in zip(along, source.shape)
            if not _is_within(places, size)
        ]
        if (
            problem.sizes == product.problem.sizes  # a source of one row may have no stride for it
            and lies_in_chunks(problem, name)
            and changed[name].view.offset % CHUNK == 0
            and len(borders) <= _MOST_BORDERS
            and all(keeps_chunks_whole(problem, each) for each in borders)
        ):
            product = replace(product, problem=problem, borders=(*product.borders, *borders))
            operands = changed
    return product, (operands["a"], operands["b"])


def _places_in_source(x: Node) -> list[View] | None:
    """If `x` views a source among zeros: for each axis of that source, where its elements lie along it."""
    pad = x.base.op
    if not isinstance(pad, Pad) or pad.fill != "0.0f" or any(place.step != 1 for place in pad.places):
        return None
    (source,), along = x.base.inputs, _places_in_base(x)
    if along is None or source.op is CONSTANT or source.view.repeats or source.dtype != x.dtype:
        return None
    return [each._replace(offset=each.offset - place.start) for each, place in zip(along, pad.places)]


def _places_in_base(x: Node) -> list[View] | None:
    """None if the elements wrap around from the end of an axis to its start."""
    rest = [stride if size > 1 else 0 for size, stride in zip(x.shape, x.view.strides)]
    offset, along = x.view.offset, []
    for size, unit in zip(x.base.shape, x.base.view.strides):
        steps = tuple(stride // unit if size > 1 and abs(stride) >= unit else 0 for stride in rest)
        rest = [stride - step * unit for stride, step in zip(rest, steps)]
        start, offset = divmod(offset, unit)
        along.append(View(x.shape, steps, start))
    return along if not any(rest) and all(map(_is_within, along, x.base.shape)) else None


def _view_through(along: list[View], source: View) -> View:
    """It reaches past the source's edges, so only a kernel that knows the borders may read it."""
    pairs, shape = list(zip(along, source.strides)), along[0].shape
    strides = tuple(sum(each.strides[axis] * stride for each, stride in pairs) for axis in range(len(shape)))
    return View(shape, strides, source.offset + sum(each.offset * stride for each, stride in pairs))


def _in_parts(view: View, a: View, b: View, shape: Shape) -> Problem:
    """The problem of `a` and `b`, with the strides of `view` in place of the result's."""
    axes = [Axis(*each) for each in zip(view.shape, a.strides, b.strides, view.strides)]
    return Problem.of(axes[: len(shape)], axes[len(shape) :])


def _is_within(places: View, size: int) -> bool:
    lowest, highest = places.bounds
    return lowest >= 0 and highest < size
