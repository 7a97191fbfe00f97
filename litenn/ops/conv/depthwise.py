"""Kernels for convolutions in which each channel has a filter of its own.

These have no sum over channels, so the tiles of the matrix engine would reuse nothing that they load.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from litenn.compiler import graph
from litenn.compiler.codegen import templates
from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.index import Index, Variable
from litenn.compiler.codegen.items import for_each_item
from litenn.compiler.codegen.loops import ceil_div, powers_of_two
from litenn.compiler.codegen.writer import Call, KernelWriter
from litenn.compiler.graph import FLOAT32, Kernel, Node
from litenn.ops.conv.windows import Slide
from litenn.ops.reduce.primitives import SUM, reduced
from litenn.ops.shape.slicing import embedded

_BAND = 4  # rows of the result that share the loads of a work-item
_MOST_TAPS_ACROSS = 32  # each has a register in the weight's gradient
_MOST_TAPS_UNROLLED = 49
_ONE_ROW = Slide(size=1, taps=1, stride=1, dilation=1, before=0, windows=1)


@dataclass(frozen=True)
class _Depthwise(Kernel):
    """Its first input is an image from `_laid_out`. `lanes` items share a row, each `width` at a time."""

    name: str
    down: Slide
    across: Slide
    width: int
    lanes: int

    def declare(self, writer: KernelWriter, image: Node, **more: int) -> str:
        """Define the sizes, and where a tap lies. Returns the type of `width` floats."""
        (_, channels, height, phases, length), down, across = image.shape, self.down, self.across
        sizes = {"CHANNELS": channels, "LINE": phases * length, "PLANE": height * phases * length}
        sizes |= {"TAPS_Y": down.taps, "TAPS_X": across.taps, "OUT_H": down.windows, "OUT_W": across.windows}
        sizes |= {"STRIDE_Y": down.stride, "WIDTH": self.width, "LANES": self.lanes, **more}
        for name, size in sizes.items():
            writer.define(f"#define {name} {size}")
        column = f"(i) * {across.dilation}"
        place = f"{column} % {phases} * {length} + {column} / {phases}" if phases > 1 else column
        writer.define(f"#define tap(j, i) ((j) * {down.dilation} * LINE + {place})")
        writer.define(f"#define load(at) {f'vload{self.width}(0, at)' if self.width > 1 else '(*(at))'}")
        return f"float{self.width}" if self.width > 1 else "float"


class _Filter(_Depthwise):
    fuses_stores = True

    def write(self, writer: KernelWriter, node: Node) -> Call:
        (image, filters), (height, width) = node.inputs, node.shape[-2:]
        writer.input(image, "image")
        if (name := writer.input(filters, "filters")) != "filters":  # one buffer holds both
            writer.define(f"#define filters {name}")
        band, planes = min(_BAND, height), node.size // (height * width)
        bands = ceil_div(height, band)
        vector = self.declare(writer, image, FILTERS=filters.shape[1], BAND=band, BANDS=bands)
        store = Body(writer, writer.results)
        place = Index.row_major([Variable("plane", planes), Variable("y", height), Variable("x", width)])
        writer.store(store, place, "sum")
        is_small = self.down.taps * self.across.taps <= _MOST_TAPS_UNROLLED
        code = templates.render(
            "ops/conv/depthwise_filter.cl", vector=vector, is_small=is_small, store=str(store)
        )
        comment = f"A filter for each channel. An item is {'a column of ' * (self.lanes > 1)}a band of rows."
        return for_each_item(writer, self.name, comment, planes * bands * self.lanes, code)

    def flops(self, node: Node) -> int:
        return 2 * node.size * self.down.taps * self.across.taps


class _Correlate(_Depthwise):
    def write(self, writer: KernelWriter, node: Node) -> Call:
        (image, dy), lines = node.inputs, node.inputs[0].shape[0] * self.down.windows
        writer.output(node, "partial_sums")
        code = templates.render(
            "ops/conv/depthwise_correlate.cl",
            image=writer.input(image, "image"),
            dy=writer.input(dy, "dy"),
            vector=self.declare(writer, image, SHARE=ceil_div(lines, node.shape[0])),
            lines=writer.size(lines, "lines"),
            width=self.width,
            is_ragged=self.across.windows % self.width,
        )
        comment = "The gradient of a filter for each channel. An item is a row of taps over some lines."
        return for_each_item(writer, self.name, comment, math.prod(node.shape[:3]) * self.lanes, code)

    def flops(self, node: Node) -> int:
        return 2 * node.inputs[1].size * self.down.taps * self.across.taps


def suits(image: Node, slides: Sequence[Slide]) -> bool:
    """Whether these kernels take `image` (N, C, ...), which has one or two axes to slide along."""
    return image.size > 0 and slides[-1].taps <= _MOST_TAPS_ACROSS


def filtered(image: Node, filters: Node, slides: Sequence[Slide], name: str) -> Node:
    """Each channel of `image` (N, C, ...) under each of its `filters` (C, M, taps): (N, C, M, windows)."""
    down, across = (_ONE_ROW, *slides)[-2:]
    width, lanes = _width(image, across), 1 if image.device.traits.is_cpu else across.windows
    inputs, planes = (
        (_laid_out(image, down, across), _in_memory(filters)),
        (image.shape[0], *filters.shape[:2]),
    )
    op = _Filter(name, down, across, width, lanes)
    result = graph.apply(op, inputs, (*planes, down.windows, across.windows), FLOAT32)
    return graph.reshaped(result, (*planes, *(slide.windows for slide in slides)))


def correlated(image: Node, dy: Node, slides: Sequence[Slide], name: str) -> Node:
    """For each channel and tap, the sum of `dy` times the pixel under that tap: (C, 1, taps)."""
    (down, across), (images, channels), traits = (
        (_ONE_ROW, *slides)[-2:],
        image.shape[:2],
        image.device.traits,
    )
    width, lanes = _width(image, across), 1 if traits.is_cpu else min(across.windows, 64)
    # Enough shares to fill the device, and none so long that its sum loses digits or leaves the cache.
    lines, wanted = images * down.windows, traits.compute_units * (4 if traits.is_cpu else 2048)
    terms = lines * ceil_div(across.windows, width * lanes)
    shares = max(min(wanted // (channels * down.taps * lanes), terms // 16), ceil_div(terms, 512))
    shape = (min(shares, lines), channels, down.taps, across.taps, lanes * width)
    op = _Correlate(name, down, across, width, lanes)
    partial = graph.apply(op, (_laid_out(image, down, across), _in_memory(dy)), shape, FLOAT32)
    return graph.reshaped(reduced(partial, SUM, (0, 4)), (channels, 1, *(slide.taps for slide in slides)))


def _width(image: Node, across: Slide) -> int:
    traits = image.device.traits
    return max(powers_of_two(min(traits.vector_width, across.windows))) if traits.is_cpu else 1


def _laid_out(image: Node, down: Slide, across: Slide) -> Node:
    """The padded image as (N, C, y, x % stride, x // stride): neighbouring windows read neighbours."""
    planes, length = image.shape[:2], ceil_div(across.span, across.stride)
    places = [*map(range, planes), *(range(each.before, each.before + each.size) for each in (down, across))]
    image = graph.reshaped(image, (*planes, down.size, across.size))
    padded = embedded(image, places, (*planes, down.span, length * across.stride))
    by_phase = graph.reshaped(padded, (*planes, down.span, length, across.stride))
    return _in_memory(graph.permuted(by_phase, (0, 1, 2, 4, 3)))


def _in_memory(node: Node) -> Node:
    return graph.copied(node) if node.base.op is graph.CONSTANT else graph.packed(node)
