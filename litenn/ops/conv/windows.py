"""Sliding windows, which convolutions and pools share: their geometry, their view, and its adjoint."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from litenn import graph
from litenn.compiler.target import Target
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor
from litenn.graph import FUSION_BARRIER, Composite, Flow, Node, Shape, Span, Spec, View, ceil_div
from litenn.ops.arguments import per_axis
from litenn.ops.elementwise.binary import ADD
from litenn.ops.shape.slicing import padded

Sizes = int | Sequence[int]
Padding = str | int | Sequence[Sizes]


class Slide(NamedTuple):
    """How a window moves along one axis. Tap j of window i is at i·stride + j·dilation - before."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    windows: int

    @property
    def span(self) -> int:
        """From the first tap of the first window to the last of the last."""
        return (self.windows - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return self.before > 0 or self.span > self.size


ONE_ROW = Slide(size=1, taps=1, stride=1, dilation=1, before=0, windows=1)


def slides_for(
    op: str, sizes: Shape, taps: Sizes, stride: Sizes, dilation: Sizes, padding: Padding
) -> list[Slide]:
    """Check the options of a sliding op, and work out its geometry along each axis."""
    options = _options(op, len(sizes), taps, stride, dilation, padding)
    slides = [_slide(size, *each) for size, each in zip(sizes, options)]
    if any(slide.windows < 1 for slide in slides):
        raise ValueError(
            f"{op}: a window of size {taps} with dilation {dilation} does not fit into {sizes} "
            f"with padding {padding!r}"
        )
    return slides


def transposed_slides(
    op: str, counts: Shape, taps: Sizes, stride: Sizes, dilation: Sizes, padding: Padding, extra: Sizes
) -> list[Slide]:
    """The geometry that has `counts` windows, over the smallest input that gives as many, plus `extra`."""
    options = _options(op, len(counts), taps, stride, dilation, padding)
    slides = []
    for count, more, each in zip(
        counts, per_axis(op, "output_padding", extra, len(counts), least=0), options
    ):
        length, step, spacing, pads = each
        if more >= (1 if pads is None else max(step, spacing)):
            raise ValueError(
                f"{op}: output_padding must be below the stride or the dilation, and 0 with 'same', "
                f"not {extra}"
            )
        size = count * step if pads is None else (count - 1) * step + spacing * (length - 1) + 1 - sum(pads)
        if count < 1 or size + more < 1:
            raise ValueError(
                f"{op}: a window of size {taps} and padding {padding!r} leave nothing of {counts}"
            )
        slides.append(_slide(size + more, *each)._replace(windows=count))
    return slides


def _options(
    op: str, rank: int, taps: Sizes, stride: Sizes, dilation: Sizes, padding: Padding
) -> Iterator[tuple[int, int, int, tuple[int, ...] | None]]:
    return zip(
        per_axis(op, "the window's size", taps, rank),
        per_axis(op, "stride", stride, rank),
        per_axis(op, "dilation", dilation, rank),
        padding_per_axis(op, padding, rank),
    )


def padding_per_axis(op: str, padding: Padding, rank: int) -> list[tuple[int, ...] | None]:
    """(before, after) for each axis, or None for "same"."""
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise ValueError(
                f"{op}: padding must be 'same', 'valid', an int or one for each axis, not {padding!r}"
            )
        return [None if padding == "same" else (0, 0)] * rank
    amounts: list[Any] = list(padding) if isinstance(padding, list | tuple) else [padding] * rank
    if len(amounts) != rank:
        raise ValueError(
            f"{op}: padding needs one int or (before, after) pair for each of {rank} axes: {padding}"
        )
    return [per_axis(op, "padding", amount, 2, least=0) for amount in amounts]


def window_view(node: Node, slides: Sequence[Slide], fill: float = 0) -> Node:
    """The last axes of `node` become one for the taps along each, then one for the windows along each."""
    leading = node.shape[: -len(slides)]
    places = [*map(Span, leading), *(Span(slide.before, slide.before + slide.size) for slide in slides)]
    return strided_windows(padded(node, places, (*leading, *(slide.span for slide in slides)), fill), slides)


def strided_windows(x: Node, slides: Sequence[Slide]) -> Node:
    rank = len(slides)
    shape, strides, offset = x.view
    steps = list(zip(slides, strides[-rank:]))
    view = View(
        (*shape[:-rank], *(slide.taps for slide in slides), *(slide.windows for slide in slides)),
        (
            *strides[:-rank],
            *(s.dilation * step for s, step in steps),
            *(s.stride * step for s, step in steps),
        ),
        offset,
    )
    return graph.viewed(x, view)


@dataclass
class Windows(Primitive):
    """(..., sizes) → (..., taps, windows), as a view of `x` once it is padded."""

    slides: Sequence[Slide]
    fill: float = 0

    def record(self, x: Node) -> Node:
        return window_view(x, self.slides, self.fill)

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [fold(grad, self.slides)]


@dataclass(frozen=True)
class Fold(Primitive, Composite):
    """The adjoint of `Windows`: each tap of each window is added to the element that it came from."""

    slides: tuple[Slide, ...]
    flow, takes_16_bits = Flow.ELEMENTS, True

    def infer(self, x: Node) -> Spec:
        return (*x.shape[: -2 * len(self.slides)], *(slide.size for slide in self.slides)), x.dtype

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [windows(grad, self.slides)]

    def batched(self, x: Node) -> Node:
        return graph.apply(self, x)

    def lower(self, target: Target, x: Node) -> Node:
        rank = len(self.slides)
        first = len(x.shape) - 2 * rank
        distinct = graph.without_repeats(x, first)
        x = graph.broadcast(graph.converted(distinct, graph.widened_type(x.dtype)), x.shape)
        x = graph.permuted(
            x, [*range(first), *(first + axis + shift for axis in range(rank) for shift in (rank, 0))]
        )
        for axis, slide in enumerate(self.slides, first):
            later = x.shape[axis + 2 :]
            # Taps that only repeat, as in an average's gradient, share their work.
            x = _fold_axis(graph.without_repeats(x, axis + 2), axis, slide)
            x = graph.broadcast(x, (*x.shape[: axis + 1], *later))
        # On a CPU, its short inner loops would keep the ops after it from being vectorised.
        return graph.apply(FUSION_BARRIER, x) if target.traits.is_cpu else x


def windows(x: Tensor, slides: Sequence[Slide], fill: float = 0) -> Tensor:
    return Windows(slides, fill)(x)


def fold(x: Tensor, slides: Sequence[Slide]) -> Tensor:
    return Fold(tuple(slides))(x)


def _fold_axis(node: Node, axis: int, slide: Slide) -> Node:
    """Merge the axes (windows, taps) that begin at `axis` into the one that they slid along."""
    before, after = node.shape[:axis], node.shape[axis + 2 :]

    def placed(part: Node, start: int, step: int, length: int) -> Node:
        places = [*map(Span, before), Span(start, start + length * step, step), *map(Span, after)]
        return padded(graph.reshaped(part, (*before, length, *after)), places, (*before, slide.size, *after))

    if slide.dilation == 1 and slide.taps == slide.stride:  # the windows tile the axis
        return placed(node, -slide.before, 1, slide.span)
    parts = [
        placed(
            graph.sliced(
                node, [*map(Span, before), Span(slide.windows), Span(tap, tap + 1), *map(Span, after)]
            ),
            tap * slide.dilation - slide.before,
            slide.stride,
            slide.windows,
        )
        for tap in range(slide.taps)
    ]
    return functools.reduce(ADD.record, parts)


def _slide(size: int, taps: int, stride: int, dilation: int, padding: tuple[int, ...] | None) -> Slide:
    reach = dilation * (taps - 1)
    if padding is None:
        return Slide(
            size, taps, stride, dilation, max(reach + 2 - max(stride, 2), 0) // 2, ceil_div(size, stride)
        )
    before, after = padding
    return Slide(size, taps, stride, dilation, before, (size + before + after - reach - 1) // stride + 1)
