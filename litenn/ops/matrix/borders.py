"""Lets a product read a padded operand from its source. Its loads give the zeros, with no copy."""

from typing import NamedTuple

from litenn import graph
from litenn.graph import CONSTANT, Node, View
from litenn.ops.shape.slicing import Pad

_MOST_BORDERS = 3


class Border(NamedTuple):
    """A padded axis, such as an image's height. The source has the coordinates from 0 up to `size`."""

    coordinates: View  # of each of the operand's elements
    size: int


def unpadded(x: Node) -> tuple[Node, list[Border]] | None:
    """`x` as a view that reaches past the edges of its source, if it is that source among zeros."""
    pad = x.base.op
    if not isinstance(pad, Pad) or pad.fill != "0.0f" or any(place.step != 1 for place in pad.places):
        return None
    (source,), along = x.base.inputs, _coordinates(x)
    if along is None or source.op is CONSTANT or source.view.repeats:
        return None
    along = [each._replace(offset=each.offset - place.start) for each, place in zip(along, pad.places)]
    borders = [Border(each, size) for each, size in zip(along, source.shape) if not _is_within(each, size)]
    pairs = list(zip(along, source.view.strides))
    strides = tuple(
        sum(each.strides[axis] * stride for each, stride in pairs) for axis in range(len(x.shape))
    )
    offset = source.view.offset + sum(each.offset * stride for each, stride in pairs)
    return (
        (graph.viewed(source, View(x.shape, strides, offset)), borders)
        if len(borders) <= _MOST_BORDERS
        else None
    )


def _coordinates(x: Node) -> list[View] | None:
    """For each axis of its base, where the elements of `x` lie along it. None if they wrap around one."""
    rest = [stride if size > 1 else 0 for size, stride in zip(x.shape, x.view.strides)]
    offset, along = x.view.offset, []
    for size, unit in zip(x.base.shape, x.base.view.strides):
        steps = tuple(stride // unit if size > 1 and abs(stride) >= unit else 0 for stride in rest)
        rest = [stride - step * unit for stride, step in zip(rest, steps)]
        start, offset = divmod(offset, unit)
        along.append(View(x.shape, steps, start))
    return along if not any(rest) and all(map(_is_within, along, x.base.shape)) else None


def _is_within(coordinates: View, size: int) -> bool:
    reaches = [(count - 1) * step for count, step in zip(coordinates.shape, coordinates.strides)]
    lowest, highest = (sum(side(each, 0) for each in reaches) + coordinates.offset for side in (min, max))
    return lowest >= 0 and highest < size
