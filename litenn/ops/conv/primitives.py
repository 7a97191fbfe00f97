"""Convolution and its two gradients. Each one's gradients are the others.

All three are contractions, unless their groups are very narrow.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from litenn import graph
from litenn.compiler.target import Target
from litenn.core.context import context
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor
from litenn.graph import FLOAT32, Composite, DType, Flow, Node, Shape, Span, Spec, ceil_div
from litenn.ops.conv import depthwise, direct
from litenn.ops.conv.layouts import ChannelsFirst, ChannelsLast
from litenn.ops.conv.windows import Slide, strided_windows, window_view
from litenn.ops.matrix.chunks import pipelined_type, whole_chunks
from litenn.ops.matrix.contraction import Contract
from litenn.ops.matrix_units import CHUNK
from litenn.ops.reduce.primitives import Sum
from litenn.ops.shape.slicing import spans_along

Operand = tuple[Node, str]  # with a letter for each axis

_FEWEST_TAPS_APART = 27  # with fewer, an array for each channel costs much beside the work on it


@dataclass(frozen=True)
class _Pass(Primitive, Composite):
    """In the contractions, N is the image, g the group, and c and o are its input and output channels."""

    slides: tuple[Slide, ...]
    groups: int
    precision: str = field(default_factory=lambda: context.precision)
    flow, takes_16_bits = Flow.PRODUCT, True
    group_axes = (1, 0, 1)  # along which the groups lie in each operand, and in the result

    @abstractmethod
    def infer(self, a: Node, b: Node, /) -> Spec: ...

    @abstractmethod
    def lower(self, target: Target, a: Node, b: Node, /) -> Node: ...

    @property
    def taps(self) -> str:
        return "jik"[: len(self.slides)]

    @property
    def pixels(self) -> str:
        return "yxz"[: len(self.slides)]

    def unrounded(self) -> "_Pass":
        return replace(self, precision="float32")

    def record(self, a: Node, b: Node) -> Node:
        return (
            graph.apply(self, a, b) if a.size and b.size else graph.constant(0, *self.infer(a, b), a.device)
        )

    def batched(self, a: Node, b: Node) -> Node:
        """With a shared weight, the examples are more images."""
        if isinstance(self, WeightGradient) or not graph.is_shared(b):
            return graph.apply(_SideBySide(self), a, b)
        return graph.unfolded(graph.apply(self, graph.folded(a, 0), graph.first_example(b)), 0, a.shape[0])

    @property
    def _phases(self) -> list["_Phases"]:
        return [_Phases.of(slide) for slide in self.slides]

    def _sibling(self, kind: type["_Pass"], a: Tensor, b: Tensor) -> Tensor:
        return kind(self.slides, self.groups)(a, b)

    def _pipelined_type(self, target: Target, image: Node, other: Node, weight: Shape) -> DType | None:
        products = image.shape[0] * math.prod(weight) * math.prod(slide.windows for slide in self.slides)
        return pipelined_type(target, self.precision, image, other, products)

    def _layout(self, target: Target, image: Node, other: Node, weight: Shape) -> ChannelsFirst:
        dtype = self._pipelined_type(target, image, other, weight)
        is_wide = self.groups == 1 or min(weight[0] // self.groups, weight[1]) > 1
        return ChannelsLast(dtype) if dtype and is_wide else ChannelsFirst()

    def _as_pointwise(
        self, target: Target, x: Node, other: Node, weight: Shape
    ) -> "tuple[_Pass, Node] | None":
        """The same pass with a single tap, on an image that has each pixel's window as its channels.

        Matrix units take channels in whole chunks. Those of a first layer would be mostly zeros.
        """
        windows, spans = (tuple(getattr(x, name) for x in self.slides) for name in ("windows", "span"))
        terms, is_wide = math.prod(weight[1:]), weight[0] // self.groups >= CHUNK
        saves_room = whole_chunks(terms) * math.prod(windows) < whole_chunks(weight[1]) * math.prod(spans)
        is_worth_it = (
            weight[1] < min(terms, CHUNK) and is_wide and (saves_room or self.groups > weight[1] == 1)
        )
        if not (is_worth_it and self._pipelined_type(target, x, other, weight)):
            return None
        patches = window_view(graph.unwidened(x), self.slides)
        one_tap = tuple(Slide(size, 1, 1, 1, 0, size) for size in windows)
        return replace(self, slides=one_tap), graph.reshaped(
            patches, (x.shape[0], self.groups * terms, *windows)
        )

    def _contracted(self, a: Operand, b: Operand, axes: str, order: str) -> Node:
        """The result has these `axes`, which lie in memory in this `order`."""
        product = Contract(a[1], b[1], order, self.precision, self.name).record(a[0], b[0])
        return graph.permuted(product, map(order.index, axes))

    def _patches(self, layout: ChannelsFirst, image: Node, slides: Sequence[Slide], channel: str) -> Operand:
        """The windows of a padded image. The order of their letters is that in which K is counted."""
        letters = f"Ng{channel}{self.taps}{self.pixels}"
        order = f"Ng{layout.order(channel, self.taps)}{self.pixels}"
        return graph.permuted(strided_windows(image, slides), map(letters.index, order)), order

    def _input_patches(self, layout: ChannelsFirst, x: Node) -> Operand:
        places = [Span(slide.before, slide.before + slide.size) for slide in self.slides]
        image = layout.image(self._grouped(x, 1), places, tuple(slide.span for slide in self.slides))
        return self._patches(layout, image, self.slides, "c")

    def _padded_gradient(self, layout: ChannelsFirst, dy: Node) -> Node:
        axes = self._phases
        return layout.image(self._grouped(dy, 1), [x.places for x in axes], tuple(x.slide.span for x in axes))

    def _grouped(self, x: Node, axis: int) -> Node:
        """`x` with the channels on `axis` split into (group, channel)."""
        return graph.reshaped(
            x, (*x.shape[:axis], self.groups, x.shape[axis] // self.groups, *x.shape[axis + 1 :])
        )

    def _is_depthwise(self, target: Target, *channels: int) -> bool:
        """Whether a CPU's kernels from `depthwise` serve."""
        may_serve = target.traits.has_depthwise and target.traits.is_cpu
        return may_serve and set(channels) == {self.groups} and depthwise.suits(self.slides)

    def _as_direct(self, target: Target, weight: Shape) -> direct.Filtering | None:
        """If a GPU's kernels from `direct` serve."""
        spread = (1,) * len(self.slides)
        conv = direct.Filtering(self.groups, weight[1], weight[0] // self.groups, self.slides, spread)
        may_serve = target.traits.has_depthwise and not target.traits.is_cpu
        return conv if may_serve and conv.is_direct(isinstance(self, WeightGradient)) else None

    def _as_depthwise(self, target: Target, weight: Shape) -> "_Pass | None":
        """The same pass with a group for each channel, if a volume's group has one input or one output.

        The product would be that of a matrix and a vector, which has no tiles.
        """
        fewer, more = sorted((weight[0] // self.groups, weight[1]))
        pays = len(self.slides) == 3 and fewer == 1 < more and math.prod(weight[2:]) >= _FEWEST_TAPS_APART
        may_serve = target.traits.has_depthwise and not self._as_direct(target, weight)
        return replace(self, groups=self.groups * more) if pays and may_serve else None

    def _added_in_groups(self, image: Node) -> Node:
        totals = Sum((2,)).record(self._grouped(image, 1))
        return graph.reshaped(totals, (image.shape[0], self.groups, *image.shape[2:]))


class Convolve(_Pass):
    name = "conv"
    chooses_layout = True

    def infer(self, x: Node, weight: Node) -> Spec:
        return (x.shape[0], weight.shape[0], *[slide.windows for slide in self.slides]), FLOAT32

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor, weight: Tensor) -> list[Tensor]:
        return [self._sibling(InputGradient, grad, weight), self._sibling(WeightGradient, x, grad)]

    def lower(self, target: Target, x: Node, weight: Node) -> Node:
        if pointwise := self._as_pointwise(target, x, weight, weight.shape):
            one_tap = (weight.shape[0], math.prod(weight.shape[1:]), *[1] * len(self.slides))
            return pointwise[0].lower(target, pointwise[1], graph.reshaped(weight, one_tap))
        if weight.shape[1] > 1 and (apart := self._as_depthwise(target, weight.shape)):
            filters = graph.reshaped(weight, (apart.groups, 1, *weight.shape[2:]))
            return self._added_in_groups(apart.lower(target, x, filters))
        if conv := self._as_direct(target, weight.shape):
            return direct.filtered(target.traits, conv, x, self._grouped(weight, 0))
        layout, (shape, _) = self._layout(target, x, weight, weight.shape), self.infer(x, weight)
        if self._is_depthwise(target, x.shape[1], shape[1]):
            return graph.reshaped(depthwise.filtered(target, x, weight, self.slides), shape)
        kernel = _first(layout.weight(self._grouped(weight, 0), weight.shape[2:]), 1, shape[1] // self.groups)
        operands = self._input_patches(layout, x), (kernel, f"goc{self.taps}")
        result = self._contracted(*operands, f"Ngo{self.pixels}", f"N{layout.order('go', self.pixels)}")
        return graph.reshaped(result, shape)


class WeightGradient(_Pass):
    name = "conv_weight_gradient"
    group_axes = (1, 1, 0)

    def infer(self, x: Node, dy: Node) -> Spec:
        return (dy.shape[1], x.shape[1] // self.groups, *[slide.taps for slide in self.slides]), FLOAT32

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor, dy: Tensor) -> list[Tensor]:
        return [self._sibling(InputGradient, dy, grad), self._sibling(Convolve, x, grad)]

    def summed(self, x: Node, dy: Node) -> Node:
        return graph.apply(self, graph.folded(x, 0), graph.folded(dy, 0))

    def lower(self, target: Target, x: Node, dy: Node) -> Node:
        shape, _ = self.infer(x, dy)
        if pointwise := self._as_pointwise(target, x, dy, shape):
            return graph.reshaped(pointwise[0].lower(target, pointwise[1], dy), shape)
        if shape[1] > 1 and (apart := self._as_depthwise(target, shape)):
            repeated = graph.broadcast(self._grouped(dy, 1), (x.shape[0], *shape[:2], *dy.shape[2:]))
            dy = graph.reshaped(repeated, (*x.shape[:2], *dy.shape[2:]))
            return graph.reshaped(apart.lower(target, x, dy), shape)
        if conv := self._as_direct(target, shape):
            return direct.correlated(target.traits, conv, x, dy)
        layout = self._layout(target, x, dy, shape)
        if self._is_depthwise(target, x.shape[1], dy.shape[1]):
            return graph.reshaped(depthwise.correlated(target, x, dy, self.slides), shape)
        operands = (self._gradient(layout, dy), f"Ngo{self.pixels}"), self._input_patches(layout, x)
        result = self._contracted(*operands, f"goc{self.taps}", f"go{layout.order('c', self.taps)}")
        return graph.reshaped(_first(_first(result, 1, shape[0] // self.groups), 2, shape[1]), shape)

    def _gradient(self, layout: ChannelsFirst, dy: Node) -> Node:
        """If `dy` has to be laid out anyway, the padded copy for the input's gradient can serve here too."""
        axes = self._phases
        is_whole = all(axis.places.start >= 0 and axis.places.last < axis.slide.span for axis in axes)
        if isinstance(layout, ChannelsLast) and is_whole:
            image = self._padded_gradient(layout, dy)
            return graph.sliced(image, [*map(Span, image.shape[:3]), *(axis.places for axis in axes)])
        return layout.image(self._grouped(dy, 1), [*map(Span, dy.shape[2:])], dy.shape[2:])


class InputGradient(_Pass):
    """A convolution of `dy` with the flipped weight.

    With a stride s, pixels q·s + r with the same *phase* r are reached by the same taps, those at t·s + r.
    So each phase is a convolution of stride 1 over q, and no multiplication is spent on the gaps.
    """

    name = "conv_input_gradient"
    chooses_layout = True

    def infer(self, dy: Node, weight: Node) -> Spec:
        """The node has whole periods. `record` takes a view of the pixels that the input has."""
        sizes = [axis.slide.windows * axis.period for axis in self._phases]
        return (dy.shape[0], self.groups * weight.shape[1], *sizes), FLOAT32

    def record(self, a: Node, b: Node) -> Node:
        whole = super().record(a, b)
        return graph.sliced(whole, [*map(Span, whole.shape[:2]), *(axis.wanted for axis in self._phases)])

    def gradient(self, grad: Tensor, out: Tensor, dy: Tensor, weight: Tensor) -> list[Tensor]:
        return [self._sibling(Convolve, grad, weight), self._sibling(WeightGradient, grad, dy)]

    def lower(self, target: Target, dy: Node, weight: Node) -> Node:
        has_one_column = weight.shape[1] == 1 and all(x.stride == 1 for x in self.slides)  # phases are more
        if has_one_column and (apart := self._as_depthwise(target, weight.shape)):
            return self._added_in_groups(apart.lower(target, dy, weight))
        axes, (shape, _) = self._phases, self.infer(dy, weight)
        taps, pixels, phases = self.taps, self.pixels, "rst"[: len(axes)]
        conv = self._as_direct(target, weight.shape)
        if conv and (back := self._turned_back(conv)).is_direct(False):
            kernel = graph.permuted(self._grouped(weight, 0), [0, 2, 1, *range(3, len(shape) + 1)])
            spans = [Span(size)[:: 1 if axis < 3 else -1] for axis, size in enumerate(kernel.shape)]
            return direct.filtered(target.traits, back, dy, graph.sliced(kernel, spans))

        is_depthwise = self._is_depthwise(target, dy.shape[1], shape[1])
        layout = ChannelsFirst() if is_depthwise else self._layout(target, dy, weight, weight.shape)
        image = self._padded_gradient(layout, dy)
        kernel = layout.weight(self._grouped(weight, 0), tuple(a.slide.taps * a.period for a in axes))
        channels = kernel.shape[:3]
        kernel = graph.reshaped(
            kernel, (*channels, *(size for a in axes for size in (a.slide.taps, a.period)))
        )
        flipped = [each for a in axes for each in (Span(a.slide.taps)[::-1], Span(a.period))]
        kernel = graph.sliced(kernel, [*map(Span, channels), *flipped])

        if is_depthwise:
            return graph.reshaped(_depthwise_phases(target, image, kernel, axes), shape)
        patches = self._patches(layout, image, [axis.slide for axis in axes], "o")
        operands = patches, (kernel, f"goc{_interleaved(taps, phases)}")
        places = _interleaved(pixels, phases)
        result = self._contracted(*operands, f"Ngc{places}", f"N{layout.order('gc', places)}")
        return graph.reshaped(_first(result, 2, weight.shape[1]), shape)

    def _turned_back(self, conv: direct.Filtering) -> direct.Filtering:
        """The convolution that gives this node from `dy`, if that is spread out by the stride."""

        def turned(forward: Slide, axis: _Phases) -> Slide:
            before = (forward.taps - 1) * forward.dilation + axis.wanted.start - forward.before
            windows = axis.slide.windows * axis.period
            return Slide(forward.windows, forward.taps, 1, forward.dilation, before, windows)

        slides, spread = tuple(map(turned, self.slides, self._phases)), tuple(x.stride for x in self.slides)
        return direct.Filtering(conv.groups, conv.group_out, conv.group_in, slides, spread)


@dataclass(frozen=True)
class _SideBySide(Composite):
    """A pass with a first axis of examples that each have their own weight. They become more groups."""

    op: _Pass
    flow, takes_16_bits = Flow.PRODUCT, True

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.op.name

    @property
    def chooses_layout(self) -> bool:  # type: ignore[override]
        return self.op.chooses_layout

    def infer(self, a: Node, b: Node) -> Spec:
        shape, dtype = self.op.infer(graph.first_example(a), graph.first_example(b))
        return (a.shape[0], *shape), dtype

    def unrounded(self) -> "_SideBySide":
        return _SideBySide(self.op.unrounded())

    def batched(self, a: Node, b: Node) -> Node:
        return graph.unfolded(graph.apply(self, graph.folded(a, 0), graph.folded(b, 0)), 0, a.shape[0])

    def lower(self, target: Target, a: Node, b: Node) -> Node:
        op, size, (a_axis, b_axis, result_axis) = self.op, a.shape[0], self.op.group_axes
        if graph.is_shared(a) and op.groups == 1 and not isinstance(op, InputGradient):
            a = graph.first_example(a)  # all filters see the same images, so they make one wider layer
        else:
            op, a = replace(op, groups=size * op.groups), graph.folded(a, a_axis)
        return graph.unfolded(op.lower(target, a, graph.folded(b, b_axis)), result_axis, size)


class _Phases(NamedTuple):
    """The input gradient along one axis."""

    period: int  # how many phases there are
    slide: Slide  # of the convolution over the padded `dy`
    places: Span  # of `dy` in its padding
    wanted: Span  # the pixels of the result that belong to the input

    @staticmethod
    def of(forward: Slide) -> "_Phases":
        # Dilated taps fall into no regular phases. Then `dy` is spread out with zeros instead.
        period, spread = (forward.stride, 1) if forward.dilation == 1 else (1, forward.stride)
        taps = ceil_div(forward.taps, period)
        first, skipped = divmod(forward.before, period)
        slide = Slide(forward.windows, taps, 1, forward.dilation, 0, ceil_div(skipped + forward.size, period))
        start = (taps - 1) * forward.dilation - first
        places = Span(start, start + forward.windows * spread, spread)
        return _Phases(period, slide, places, Span(skipped, skipped + forward.size))


def _depthwise_phases(target: Target, image: Node, kernel: Node, axes: Sequence[_Phases]) -> Node:
    """Each phase is one more filter of its channel. The result is (N, C, pixel, phase, pixel, phase)."""
    (images, channels), rank = image.shape[:2], len(axes)
    slides, periods = [a.slide._replace(size=a.slide.span) for a in axes], [a.period for a in axes]
    by_phase = graph.permuted(kernel, [0, 1, 2, *range(4, 3 + 2 * rank, 2), *range(3, 3 + 2 * rank, 2)])
    filters = graph.reshaped(by_phase, (channels, math.prod(periods), *(slide.taps for slide in slides)))
    result = depthwise.filtered(target, image, filters, slides)
    result = graph.reshaped(result, (images, channels, *periods, *result.shape[3:]))
    order = [0, 1, *(2 + axis + shift for axis in range(rank) for shift in (rank, 0))]
    return depthwise.apart(graph.permuted(result, order), math.prod(periods))


def _first(x: Node, axis: int, channels: int) -> Node:
    """Without the channels that a layout has added."""
    return graph.sliced(x, spans_along(x.shape, axis, Span(channels)))


def _interleaved(first: str, second: str) -> str:
    return "".join(a + b for a, b in zip(first, second))
