"""Slices and their adjoint, which embeds a tensor in a larger one. Each is the other's gradient."""

from collections.abc import Sequence
from dataclasses import dataclass

from litenn.compiler import graph
from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.index import Index
from litenn.compiler.graph import C_TYPES, INT32, Inline, Node, Shape, contiguous_view, literal
from litenn.core.operation import derive, interceptable
from litenn.core.tensor import Tensor, node_of


@dataclass(frozen=True)
class _Embed(Inline):
    """Element i along each axis goes to `places[axis][i]`. The rest of the result is `fill`."""

    places: tuple[range, ...]  # all ascending; they may reach outside the result, which crops
    fill: str
    name = "pad"
    cost = 3

    def emit(self, body: Body, node: Node, index: Index) -> str:
        sizes, places = self._merged_axes(node.shape)
        coordinates = body.unravel(index, sizes)
        conditions, guarded, moved = [], [], {}
        for axis, (size, place) in enumerate(zip(sizes, places)):
            if place != range(size):
                start = body.writer.size(place.start, "start")
                at = body.let(
                    INT32, f"{body.integer(coordinates[axis])} - {start}".removesuffix(" - 0"), "at"
                )
                guarded.append(at)
                conditions += [f"{at} >= 0"] * (place.start > 0)
                conditions += [f"{at} < {body.writer.size(len(place) * place.step, 'span')}"]
                conditions += [f"{at} % {place.step} == 0"] * (place.step > 1)
                moved[axis] = f"{at} / {place.step}" if place.step > 1 else at
        result = body.name(self.name)
        body.line(f"{C_TYPES[node.dtype]} {result} = {self.fill};")
        with body.guarded(" && ".join(conditions), guarded):
            for axis, expression in moved.items():
                coordinates[axis] = body.variable(expression, len(places[axis]))
            source = Index.combine(coordinates, contiguous_view(tuple(map(len, places))).strides)
            body.line(f"{result} = {body.value(node.inputs[0], source)};")
        return result

    def _merged_axes(self, shape: Shape) -> tuple[Shape, list[range]]:
        """Neighbouring axes that stay as they are count as one."""
        sizes: list[int] = []
        places: list[range] = []
        for size, place in zip(shape, self.places):
            if sizes and place == range(size) and places[-1] == range(sizes[-1]):
                size = sizes.pop() * size
                place = range(size)
                places.pop()
            sizes.append(size)
            places.append(place)
        return tuple(sizes), places


def embedded(node: Node, places: Sequence[range], shape: Shape, fill: float = 0) -> Node:
    """An array of `shape` that has `node` at `places`, one range for each axis, and `fill` elsewhere."""
    if not node.size:
        return graph.constant(fill, shape, node.dtype, node.device)
    flips = [range(len(place))[:: 1 if place.step > 0 else -1] for place in places]
    node = sliced(node, flips)
    ascending = tuple(place if place.step > 0 else place[::-1] for place in places)
    if all(
        place.start <= 0 and place.stop >= size and place.step == 1 for place, size in zip(ascending, shape)
    ):
        return sliced(
            node, [range(-place.start, size - place.start) for place, size in zip(ascending, shape)]
        )
    if all(place == range(size) for place, size in zip(ascending, shape)):
        return node
    return graph.apply(_Embed(ascending, literal(node.dtype.type(fill))), (node,), shape, node.dtype)


def sliced(node: Node, ranges: Sequence[range]) -> Node:
    return graph.viewed(node, node.view.sliced(ranges))


def ranges_along(shape: Shape, axis: int, span: range) -> list[range]:
    """The ranges that take `span` of one axis, and all of the others."""
    return [span if i == axis else range(size) for i, size in enumerate(shape)]


def take_span(x: Tensor, axis: int, span: range) -> Tensor:
    return take_ranges(x, ranges_along(x.shape, axis, span))


@interceptable
def take_ranges(x: Tensor, ranges: Sequence[range]) -> Tensor:
    """The view of `x` at one range of positions for each axis."""
    return derive(
        sliced(node_of(x), ranges), [x], lambda grad, out, x: [embed(grad, ranges, x.shape)], reads=()
    )


@interceptable
def embed(x: Tensor, places: Sequence[range], shape: Shape, fill: float = 0) -> Tensor:
    """A tensor of `shape` that has `x` at `places`, which all lie inside it, and `fill` elsewhere."""
    return derive(
        embedded(node_of(x), places, shape, fill),
        [x],
        lambda grad, out, x: [take_ranges(grad, places)],
        reads=(),
    )
