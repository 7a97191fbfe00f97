"""Slices and their adjoint, which pads a tensor to a larger one. Each is the other's gradient."""

from collections.abc import Sequence
from dataclasses import dataclass

from litenn import graph
from litenn.compiler.codegen import Body, Expression, Index, all_of, code
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor
from litenn.graph import Inline, Node, Shape, Span, Spec, contiguous_view, literal, sizes_of


@dataclass
class Slice(Primitive):
    spans: Sequence[Span]  # one for each axis
    gradient_reads = ()

    def record(self, x: Node) -> Node:
        return graph.sliced(x, self.spans)

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [Pad(tuple(self.spans), x.shape)(grad)]


@dataclass(frozen=True)
class Pad(Primitive, Inline):
    """Element i along each axis goes to `places[axis][i]`. The rest of the result is `fill`."""

    places: tuple[Span, ...]  # in `record`, they may reach outside the result, which crops
    shape: Shape
    fill: float | str = 0  # as text in a node's op, since 0.0 == -0.0
    name = "pad"
    cost = 3
    gradient_reads = ()

    def infer(self, x: Node) -> Spec:
        return self.shape, x.dtype

    def record(self, x: Node) -> Node:
        if not x.size:
            return graph.constant(self.fill, self.shape, x.dtype, x.device)
        x = graph.sliced(x, [Span(place.size)[:: 1 if place.step > 0 else -1] for place in self.places])
        ascending = tuple(place if place.step > 0 else place[::-1] for place in self.places)
        pairs = list(zip(ascending, self.shape))
        if all(place.start <= 0 and place.stop >= size and place.step == 1 for place, size in pairs):
            return graph.sliced(x, [Span(-place.start, size - place.start) for place, size in pairs])
        if all(place.covers(size) for place, size in pairs):
            return x
        op = Pad(ascending, self.shape, literal(x.dtype.type(self.fill)))
        return graph.named(graph.apply(op, x), "padded")

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [Slice(self.places)(grad)]

    def reordered(self, order: Sequence[int]) -> "Pad":
        return Pad(tuple(self.places[i] for i in order), tuple(self.shape[i] for i in order), self.fill)

    def batched(self, x: Node) -> Node:
        return graph.apply(Pad((Span(x.shape[0]), *self.places), (x.shape[0], *self.shape), self.fill), x)

    def emit(self, body: Body, node: Node, index: Index) -> Expression:
        sizes, places = self._merged_axes(node.shape)
        coordinates, moved = body.unravel(index, sizes), {}
        conditions: list[Expression] = []
        for axis, (size, place) in enumerate(zip(sizes, places)):
            if not coordinates[axis].terms:
                source_place, misfit = divmod(coordinates[axis].offset - place.start, place.step)
                if misfit or not 0 <= source_place < place.size:
                    return str(self.fill)
                coordinates[axis] = Index((), source_place)
            elif not place.covers(size):
                start, counter = body.writer.size(abs(place.start), "start"), coordinates[axis].terms[0][0]
                at = code(
                    "{0} - {1}" if place.start >= 0 else "{0} + {1}", body.integer(coordinates[axis]), start
                )
                at = moved[axis] = body.let(f"source_{counter.variable.label}", at)
                conditions += [code("{0} >= 0", at)] * (place.start > 0)
                conditions += [code("{0} < {1}", at, body.writer.size(place.size * place.step, "span"))]
                conditions += [code("{0} % {1} == 0", at, place.step)] * (place.step > 1)

        def source() -> Expression:
            for axis, at in moved.items():
                coordinates[axis] = body.index(code("{0} / {1}", at, places[axis].step), places[axis].size)
            strides = contiguous_view(sizes_of(places)).strides
            return body.value(node.inputs[0], Index.combine(coordinates, strides))

        if not conditions:
            return source()
        result = body.changing_result(str(self.fill))
        with body.guarded(all_of(conditions), [*moved.values()]):
            body.assign(result, source())
        return result

    def _merged_axes(self, shape: Shape) -> tuple[Shape, list[Span]]:
        """Neighbouring axes that stay as they are count as one."""
        sizes: list[int] = []
        places: list[Span] = []
        for size, place in zip(shape, self.places):
            if sizes and place.covers(size) and places[-1].covers(sizes[-1]):
                size = sizes.pop() * size
                place = Span(size)
                places.pop()
            sizes.append(size)
            places.append(place)
        return tuple(sizes), places


def padded(x: Node, places: Sequence[Span], shape: Shape, fill: float = 0) -> Node:
    return Pad(tuple(places), shape, fill).record(x)


def spans_along(shape: Shape, axis: int, span: Span) -> list[Span]:
    """The spans that take `span` of one axis, and all of the others."""
    return [span if i == axis else Span(size) for i, size in enumerate(shape)]


def take_span(x: Tensor, axis: int, span: Span) -> Tensor:
    return take_spans(x, spans_along(x.shape, axis, span))


def take_spans(x: Tensor, spans: Sequence[Span]) -> Tensor:
    return Slice(spans)(x)
