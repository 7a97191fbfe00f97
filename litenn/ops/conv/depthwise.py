"""A CPU's kernels for convolutions in which each channel has a filter of its own.

These have no sum over channels, so the tiles of the matrix engine would reuse nothing that they load.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from litenn import graph
from litenn.backend.traits import Traits
from litenn.compiler.codegen import Body, Draft, Index, KernelWriter, Variable, for_each_item, templates
from litenn.compiler.codegen.epilogue import write_epilogue
from litenn.compiler.codegen.index import Axis
from litenn.compiler.target import Target
from litenn.graph import FLOAT32, FUSION_BARRIER, Kernel, Node, Shape, Span, Spec, ceil_div, powers_of_two
from litenn.ops.conv.windows import ONE_ROW, Slide
from litenn.ops.reduce.primitives import Sum
from litenn.ops.shape.slicing import padded

_BAND = 4  # rows of the result that share the loads of a work-item
_MOST_TAPS_ACROSS = 32  # each has a register in the weight's gradient
_MOST_TAPS_UNROLLED = 49


@dataclass(frozen=True)
class _Depthwise(Kernel):
    """Its first input is an image from `_laid_out`. It takes `width` pixels of a row at a time."""

    shape: Shape  # of the result
    slides: tuple[Slide, ...]  # down and across, after one through the layers if it is a volume
    width: int

    @property
    def taps(self) -> int:
        return math.prod(slide.taps for slide in self.slides)

    def infer(self, *inputs: Node) -> Spec:
        return self.shape, FLOAT32

    def render(self, writer: KernelWriter, image: Node, template: str, **values: object) -> str:
        """Define the sizes and where a tap lies, and fill in the template."""
        (_, channels, *_, height, phases, length), (*deep, down, across) = image.shape, self.slides
        writer.define(TAPS_Y=down.taps, TAPS_X=across.taps, STRIDE_Y=down.stride, WIDTH=self.width)
        writer.define_each(
            writer.constant, channels=channels, row_stride=phases * length, plane=height * phases * length
        )
        writer.define_each(writer.constant, out_h=down.windows, out_w=across.windows)
        column, row = _dilated("i", across), f"{_dilated('j', down)} * ROW_STRIDE"
        if deep:
            writer.define(TAPS_Z=deep[0].taps, STRIDE_Z=deep[0].stride, TAP_ROWS="(TAPS_Z * TAPS_Y)")
            writer.define_each(writer.constant, depth=image.shape[2], out_d=deep[0].windows)
            layer, within = _dilated("(j) / TAPS_Y", deep[0]), _dilated("(j) % TAPS_Y", down)
            row = f"{layer} * PLANE + {within} * ROW_STRIDE"  # j counts the rows of taps in all layers
        phase_length = writer.constant(length, "phase_length")
        place = (
            f"{column} % {phases}{f' * {phase_length}' * (length > 1)} + {column} / {phases}"
            if phases > 1
            else column
        )
        writer.define(f"#define tap(j, i) ({row} + {place})")
        writer.define(f"#define load(at) {f'vload{self.width}(0, at)' if self.width > 1 else '(*(at))'}")
        return templates.render(
            f"ops/conv/{template}",
            vector=f"float{self.width}" if self.width > 1 else "float",
            is_volume=bool(deep),
            tap_rows="TAP_ROWS" if deep else "TAPS_Y",
            **values,
        )


class _Filter(_Depthwise):
    name = "depthwise_conv"
    has_epilogue = True

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        (image, filters), (height, width) = node.inputs, node.shape[-2:]
        writer.declare(node, "image filters", "")
        band, planes = min(_BAND, height), node.size // (height * width)
        bands = ceil_div(height, band)
        code = self.render(writer, image, "depthwise_filter.cl", is_small=self.taps <= _MOST_TAPS_UNROLLED)
        writer.define(FILTERS=filters.shape[1], BAND=band, BANDS="((OUT_H + BAND - 1) / BAND)")
        axes = [
            Axis(Variable(name, is_fixed=True), size)
            for name, size in (("plane", planes), ("y", height), ("x", width))
        ]
        write_epilogue(Body(writer, writer.results), Index.row_major(axes))
        comment = "A filter for each channel. An item is a band of rows."
        return for_each_item(writer, comment, planes * bands, code)

    def flops(self, node: Node) -> int:
        return 2 * node.size * self.taps


class _Correlate(_Depthwise):
    name = "depthwise_weight_grad"

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        image, rows = node.inputs[0], _rows(node.inputs[0], self.slides)
        writer.declare(node, "image dy", "partial_sums")
        writer.define_each(writer.argument, rows_in_part=ceil_div(rows, node.shape[0]))
        code = self.render(
            writer,
            image,
            "depthwise_correlate.cl",
            rows=writer.argument(rows, "rows"),
            width=self.width,
            is_ragged=self.slides[-1].windows % self.width,
        )
        comment = "The gradient of a filter for each channel. An item is a row of taps over some rows."
        return for_each_item(writer, comment, math.prod(node.shape[:3]), code)

    def flops(self, node: Node) -> int:
        return 2 * node.inputs[1].size * self.taps


def suits(slides: Sequence[Slide]) -> bool:
    return slides[-1].taps <= _MOST_TAPS_ACROSS


def filtered(target: Target, image: Node, filters: Node, slides: Sequence[Slide]) -> Node:
    """Each channel of `image` (N, C, ...) under each of its `filters` (C, M, taps): (N, C, M, windows)."""
    axes, planes = _with_rows(slides), (image.shape[0], *filters.shape[:2])
    op = _Filter((*planes, *(slide.windows for slide in axes)), axes, _width(target.traits, axes[-1]))
    result = graph.apply(op, _laid_out(image, axes), _in_memory(filters))
    return graph.reshaped(result, (*planes, *(slide.windows for slide in slides)))


def correlated(target: Target, image: Node, dy: Node, slides: Sequence[Slide]) -> Node:
    """For each channel and tap, the sum of `dy` times the pixel under that tap: (C, 1, taps)."""
    axes, channels, traits = _with_rows(slides), image.shape[1], target.traits
    across, rows, tap_rows = axes[-1], _rows(image, axes), math.prod(slide.taps for slide in axes[:-1])
    width = _width(traits, across)
    # Enough parts to fill the device, and none so long that its sum loses digits or leaves the cache.
    terms = rows * ceil_div(across.windows, width)
    parts = max(min(4 * traits.compute_units // (channels * tap_rows), terms // 16), ceil_div(terms, 512))
    shape = (min(parts, rows), channels, tap_rows, across.taps, width)
    partial = graph.apply(_Correlate(shape, axes, width), _laid_out(image, axes), _in_memory(dy))
    return graph.reshaped(Sum((0, 4)).record(partial), (channels, 1, *(slide.taps for slide in slides)))


def apart(x: Node, phases: int) -> Node:
    """Sorting pixels by phase would keep the ops that it is fused with from being vectorised."""
    return graph.apply(FUSION_BARRIER, x) if phases > 1 else x


def _with_rows(slides: Sequence[Slide]) -> tuple[Slide, ...]:
    """A sequence is an image of one row."""
    return (ONE_ROW, *slides) if len(slides) == 1 else tuple(slides)


def _rows(image: Node, slides: Sequence[Slide]) -> int:
    """Of one channel's results, in the whole batch."""
    return image.shape[0] * math.prod(slide.windows for slide in slides[:-1])


def _dilated(tap: str, slide: Slide) -> str:
    return f"({tap}) * {slide.dilation}".removesuffix(" * 1")


def _width(traits: Traits, across: Slide) -> int:
    return max(powers_of_two(min(traits.vector_width, across.windows)))


def _laid_out(image: Node, slides: Sequence[Slide]) -> Node:
    """The padded image as (N, C, ..., y, x % stride, x // stride): neighbouring windows read neighbours."""
    planes, across = image.shape[:2], slides[-1]
    outer, length = (*planes, *(each.span for each in slides[:-1])), ceil_div(across.span, across.stride)
    places = [*map(Span, planes), *(Span(each.before, each.before + each.size) for each in slides)]
    image = graph.reshaped(image, (*planes, *(each.size for each in slides)))
    image = padded(image, places, (*outer, length * across.stride))
    by_phase = graph.reshaped(apart(image, across.stride), (*outer, length, across.stride))
    order = (*range(len(outer)), len(outer) + 1, len(outer))
    return graph.named(_in_memory(graph.permuted(by_phase, order)), "padded")


def _in_memory(node: Node) -> Node:
    return graph.materialized(graph.converted(node, FLOAT32))
