"""Convolution and its two gradients. Each one's gradients are the others.

All three are contractions, unless they are depthwise.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from litenn.compiler import graph
from litenn.compiler.graph import FLOAT32, Composite, Node, Spec, ceil_div
from litenn.compiler.target import Target
from litenn.core.context import context
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor
from litenn.ops.conv import depthwise
from litenn.ops.conv.windows import Slide, strided_windows, window_view
from litenn.ops.matrix.contraction import Contract
from litenn.ops.shape.slicing import padded


@dataclass(frozen=True)
class _Pass(Primitive, Composite):
    """In the contractions, N is the image, g the group, and c and o are its input and output channels."""

    slides: tuple[Slide, ...]
    groups: int
    precision: str = field(default_factory=lambda: context.precision)

    @abstractmethod
    def infer(self, a: Node, b: Node, /) -> Spec: ...

    @property
    def taps(self) -> str:
        return "jik"[: len(self.slides)]

    @property
    def pixels(self) -> str:
        return "yxz"[: len(self.slides)]

    def record(self, a: Node, b: Node) -> Node:
        return (
            graph.apply(self, a, b) if a.size and b.size else graph.constant(0, *self.infer(a, b), a.device)
        )

    def _sibling(self, kind: type["_Pass"], a: Tensor, b: Tensor) -> Tensor:
        return kind(self.slides, self.groups)(a, b)

    def _contracted(self, a: Node, b: Node, a_axes: str, b_axes: str, result_axes: str) -> Node:
        return Contract(a_axes, b_axes, result_axes, self.precision, self.name).record(a, b)

    def _grouped(self, x: Node, axis: int) -> Node:
        """`x` with the channels on `axis` split into (group, channel)."""
        return graph.reshaped(
            x, (*x.shape[:axis], self.groups, x.shape[axis] // self.groups, *x.shape[axis + 1 :])
        )

    def _is_depthwise(self, *channels: int) -> bool:
        return set(channels) == {self.groups} and depthwise.suits(self.slides)

    def _is_short(self) -> bool:
        """A depthwise sum of few taps becomes element-wise ops, which fuse with what is around them."""
        return math.prod(slide.taps for slide in self.slides) <= 9


class Convolve(_Pass):
    name = "conv"

    def infer(self, x: Node, weight: Node) -> Spec:
        return (x.shape[0], weight.shape[0], *[slide.windows for slide in self.slides]), FLOAT32

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor, weight: Tensor) -> list[Tensor]:
        return [self._sibling(InputGradient, grad, weight), self._sibling(WeightGradient, x, grad)]

    def lower(self, target: Target, x: Node, weight: Node) -> Node:
        taps, pixels = self.taps, self.pixels
        if self._is_depthwise(x.shape[1], weight.shape[0]) and not self._is_short():
            result = depthwise.filtered(target, x, weight, self.slides)
        else:
            patches = window_view(self._grouped(x, 1), self.slides)
            result = self._contracted(
                patches, self._grouped(weight, 0), f"Ngc{taps}{pixels}", f"goc{taps}", f"Ngo{pixels}"
            )
        return graph.reshaped(result, self.infer(x, weight)[0])


class WeightGradient(_Pass):
    name = "conv_weight_gradient"

    def infer(self, x: Node, dy: Node) -> Spec:
        return (dy.shape[1], x.shape[1] // self.groups, *[slide.taps for slide in self.slides]), FLOAT32

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor, dy: Tensor) -> list[Tensor]:
        return [self._sibling(InputGradient, dy, grad), self._sibling(Convolve, x, grad)]

    def lower(self, target: Target, x: Node, dy: Node) -> Node:
        taps, pixels = self.taps, self.pixels
        if self._is_depthwise(x.shape[1], dy.shape[1]):
            result = depthwise.correlated(target, x, dy, self.slides)
        else:
            patches = window_view(self._grouped(x, 1), self.slides)
            result = self._contracted(
                self._grouped(dy, 1), patches, f"Ngo{pixels}", f"Ngc{taps}{pixels}", f"goc{taps}"
            )
        return graph.reshaped(result, self.infer(x, dy)[0])


class InputGradient(_Pass):
    """A convolution of `dy` with the flipped weight.

    With a stride s, pixels q·s + r with the same *phase* r are reached by the same taps, those at t·s + r.
    So each phase is a convolution of stride 1 over q, and no multiplication is spent on the gaps.
    """

    name = "conv_input_gradient"

    def infer(self, dy: Node, weight: Node) -> Spec:
        """The node has whole periods. `record` takes a view of the pixels that the input has."""
        sizes = [axis.slide.windows * axis.period for axis in map(_Phases.of, self.slides)]
        return (dy.shape[0], self.groups * weight.shape[1], *sizes), FLOAT32

    def record(self, a: Node, b: Node) -> Node:
        whole = super().record(a, b)
        return graph.sliced(
            whole, [*map(range, whole.shape[:2]), *(_Phases.of(x).wanted for x in self.slides)]
        )

    def gradient(self, grad: Tensor, out: Tensor, dy: Tensor, weight: Tensor) -> list[Tensor]:
        return [self._sibling(Convolve, grad, weight), self._sibling(WeightGradient, grad, dy)]

    def lower(self, target: Target, dy: Node, weight: Node) -> Node:
        axes, (shape, _) = [_Phases.of(slide) for slide in self.slides], self.infer(dy, weight)
        taps, pixels, phases = self.taps, self.pixels, "rst"[: len(axes)]

        image = self._grouped(dy, 1)
        leading = image.shape[:3]
        places = [*map(range, leading), *(axis.places for axis in axes)]
        image = padded(image, places, (*leading, *(axis.slide.span for axis in axes)))

        kernel = self._grouped(weight, 0)
        channels = kernel.shape[:3]
        kernel = padded(
            kernel, [*map(range, kernel.shape)], (*channels, *(a.slide.taps * a.period for a in axes))
        )
        kernel = graph.reshaped(
            kernel, (*channels, *(size for a in axes for size in (a.slide.taps, a.period)))
        )
        flipped = [each for a in axes for each in (range(a.slide.taps)[::-1], range(a.period))]
        kernel = graph.sliced(kernel, [*map(range, channels), *flipped])

        is_strided = any(axis.period > 1 for axis in axes)
        if self._is_depthwise(dy.shape[1], shape[1]) and (is_strided or not self._is_short()):
            return graph.reshaped(_depthwise_phases(target, image, kernel, axes), shape)
        patches = strided_windows(image, [axis.slide for axis in axes])
        letters = (
            f"Ngo{taps}{pixels}",
            f"goc{_interleaved(taps, phases)}",
            f"Ngc{_interleaved(pixels, phases)}",
        )
        return graph.reshaped(self._contracted(patches, kernel, *letters), shape)


class _Phases(NamedTuple):
    """The input gradient along one axis."""

    period: int  # how many phases there are
    slide: Slide  # of the convolution over the padded `dy`
    places: range  # of `dy` in its padding
    wanted: range  # the pixels of the result that belong to the input

    @staticmethod
    def of(forward: Slide) -> "_Phases":
        # Dilated taps fall into no regular phases. Then `dy` is spread out with zeros instead.
        period, spread = (forward.stride, 1) if forward.dilation == 1 else (1, forward.stride)
        taps = ceil_div(forward.taps, period)
        first, skipped = divmod(forward.before, period)
        slide = Slide(forward.windows, taps, 1, forward.dilation, 0, ceil_div(skipped + forward.size, period))
        start = (taps - 1) * forward.dilation - first
        places = range(start, start + forward.windows * spread, spread)
        return _Phases(period, slide, places, range(skipped, skipped + forward.size))


def _depthwise_phases(target: Target, image: Node, kernel: Node, axes: Sequence[_Phases]) -> Node:
    """Each phase is one more filter of its channel. The result is (N, C, pixel, phase, pixel, phase)."""
    (images, channels), rank = image.shape[:2], len(axes)
    slides, periods = [a.slide._replace(size=a.slide.span) for a in axes], [a.period for a in axes]
    by_phase = graph.permuted(kernel, [0, 1, 2, *range(4, 3 + 2 * rank, 2), *range(3, 3 + 2 * rank, 2)])
    filters = graph.reshaped(by_phase, (channels, math.prod(periods), *(slide.taps for slide in slides)))
    result = depthwise.filtered(target, image, filters, slides)
    result = graph.reshaped(result, (images, channels, *periods, *result.shape[3:]))
    return graph.permuted(result, [0, 1, *(2 + axis + shift for axis in range(rank) for shift in (rank, 0))])


def _interleaved(first: str, second: str) -> str:
    return "".join(a + b for a, b in zip(first, second))
