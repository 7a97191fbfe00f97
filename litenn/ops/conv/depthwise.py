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
    down: Slide
    across: Slide
    width: int

    def infer(self, *inputs: Node) -> Spec:
        return self.shape, FLOAT32

    def declare(self, writer: KernelWriter, image: Node) -> str:
        """Define the sizes, and where a tap lies. Returns the type of `width` floats."""
        (_, channels, height, phases, length), down, across = image.shape, self.down, self.across
        writer.define(TAPS_Y=down.taps, TAPS_X=across.taps, STRIDE_Y=down.stride, WIDTH=self.width)
        writer.define_each(
            writer.constant, channels=channels, row_stride=phases * length, plane=height * phases * length
        )
        writer.define_each(writer.constant, out_h=down.windows, out_w=across.windows)
        column, row = (
            f"({tap}) * {each.dilation}".removesuffix(" * 1") for tap, each in (("i", across), ("j", down))
        )
        phase_length = writer.constant(length, "phase_length")
        place = (
            f"{column} % {phases}{f' * {phase_length}' * (length > 1)} + {column} / {phases}"
            if phases > 1
            else column
        )
        writer.define(f"#define tap(j, i) ({row} * ROW_STRIDE + {place})")
        writer.define(f"#define load(at) {f'vload{self.width}(0, at)' if self.width > 1 else '(*(at))'}")
        return f"float{self.width}" if self.width > 1 else "float"


class _Filter(_Depthwise):
    name = "depthwise_conv"
    has_epilogue = True

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        (image, filters), (height, width) = node.inputs, node.shape[-2:]
        writer.declare(node, "image filters", "")
        band, planes = min(_BAND, height), node.size // (height * width)
        bands = ceil_div(height, band)
        vector = self.declare(writer, image)
        writer.define(FILTERS=filters.shape[1], BAND=band, BANDS="((OUT_H + BAND - 1) / BAND)")
        axes = [
            Axis(Variable(name, is_fixed=True), size)
            for name, size in (("plane", planes), ("y", height), ("x", width))
        ]
        write_epilogue(Body(writer, writer.results), Index.row_major(axes))
        is_small = self.down.taps * self.across.taps <= _MOST_TAPS_UNROLLED
        code = templates.render("ops/conv/depthwise_filter.cl", vector=vector, is_small=is_small)
        comment = "A filter for each channel. An item is a band of rows."
        return for_each_item(writer, comment, planes * bands, code)

    def flops(self, node: Node) -> int:
        return 2 * node.size * self.down.taps * self.across.taps


class _Correlate(_Depthwise):
    name = "depthwise_weight_grad"

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        image, rows = node.inputs[0], node.inputs[0].shape[0] * self.down.windows
        writer.declare(node, "image dy", "partial_sums")
        writer.define_each(writer.argument, rows_in_part=ceil_div(rows, node.shape[0]))
        code = templates.render(
            "ops/conv/depthwise_correlate.cl",
            vector=self.declare(writer, image),
            rows=writer.argument(rows, "rows"),
            width=self.width,
            is_ragged=self.across.windows % self.width,
        )
        comment = "The gradient of a filter for each channel. An item is a row of taps over some rows."
        return for_each_item(writer, comment, math.prod(node.shape[:3]), code)

    def flops(self, node: Node) -> int:
        return 2 * node.inputs[1].size * self.down.taps * self.across.taps


def suits(slides: Sequence[Slide]) -> bool:
    return slides[-1].taps <= _MOST_TAPS_ACROSS


def filtered(target: Target, image: Node, filters: Node, slides: Sequence[Slide]) -> Node:
    """Each channel of `image` (N, C, ...) under each of its `filters` (C, M, taps): (N, C, M, windows)."""
    down, across = (ONE_ROW, *slides)[-2:]
    planes = (image.shape[0], *filters.shape[:2])
    op = _Filter((*planes, down.windows, across.windows), down, across, _width(target.traits, across))
    result = graph.apply(op, _laid_out(image, down, across), _in_memory(filters))
    return graph.reshaped(result, (*planes, *(slide.windows for slide in slides)))


def correlated(target: Target, image: Node, dy: Node, slides: Sequence[Slide]) -> Node:
    """For each channel and tap, the sum of `dy` times the pixel under that tap: (C, 1, taps)."""
    (down, across), (images, channels), traits = (ONE_ROW, *slides)[-2:], image.shape[:2], target.traits
    width = _width(traits, across)
    # Enough parts to fill the device, and none so long that its sum loses digits or leaves the cache.
    rows = images * down.windows
    terms = rows * ceil_div(across.windows, width)
    parts = max(min(4 * traits.compute_units // (channels * down.taps), terms // 16), ceil_div(terms, 512))
    shape = (min(parts, rows), channels, down.taps, across.taps, width)
    partial = graph.apply(
        _Correlate(shape, down, across, width), _laid_out(image, down, across), _in_memory(dy)
    )
    return graph.reshaped(Sum((0, 4)).record(partial), (channels, 1, *(slide.taps for slide in slides)))


def apart(x: Node, phases: int) -> Node:
    """Sorting pixels by phase would keep the ops that it is fused with from being vectorised."""
    return graph.apply(FUSION_BARRIER, x) if phases > 1 else x


def _width(traits: Traits, across: Slide) -> int:
    return max(powers_of_two(min(traits.vector_width, across.windows)))


def _laid_out(image: Node, down: Slide, across: Slide) -> Node:
    """The padded image as (N, C, y, x % stride, x // stride): neighbouring windows read neighbours."""
    planes, length = image.shape[:2], ceil_div(across.span, across.stride)
    places = [*map(Span, planes), *(Span(each.before, each.before + each.size) for each in (down, across))]
    image = graph.reshaped(image, (*planes, down.size, across.size))
    image = padded(image, places, (*planes, down.span, length * across.stride))
    by_phase = graph.reshaped(apart(image, across.stride), (*planes, down.span, length, across.stride))
    return graph.named(_in_memory(graph.permuted(by_phase, (0, 1, 2, 4, 3))), "padded")


def _in_memory(node: Node) -> Node:
    return graph.materialized(graph.converted(node, FLOAT32))
