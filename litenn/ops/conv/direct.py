"""A GPU's kernels for convolutions whose groups have one channel or a few, in either layout.

The tiles of the matrix engine would be mostly empty. Here an item keeps a *band* of results in registers:
some rows of one column, for a pack of whole groups. It pads as it loads. A volume only has more such
columns, and more columns of taps: those of all its layers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from litenn import graph
from litenn.backend.traits import Traits
from litenn.compiler.codegen import Body, Draft, Index, KernelWriter, Variable, for_each_item, templates
from litenn.compiler.codegen.epilogue import write_epilogue
from litenn.compiler.codegen.index import Axis
from litenn.compiler.codegen.packs import moving_function
from litenn.graph import ELEMENT_TYPES, FLOAT32, Kernel, Node, Spec, ceil_div, size_class
from litenn.ops.conv.windows import ONE_ROW, Slide
from litenn.ops.reduce.primitives import Sum

_MOST_SUMS = 64  # for one column of taps
_PACK, _WIDEST_GROUP = 4, 8  # channels
_LONGEST_BAND = 8
_LONGEST_SUM = 512


class Filtering(NamedTuple):
    """A convolution, less its batch. With a `spread`, the image's pixels lie that far apart among zeros."""

    groups: int
    group_in: int  # channels
    group_out: int
    slides: tuple[Slide, ...]
    spread: tuple[int, ...]

    def is_direct(self, is_gradient: bool) -> bool:
        """Whether an item's registers suffice. That of the weight's gradient has a sum for each weight."""
        widest, longest = max(self.group_in, self.group_out), max(slide.taps for slide in self.slides)
        sums = longest * (self.group_in * self.group_out if is_gradient else widest)
        is_narrow = widest <= (_WIDEST_GROUP if self.groups > 1 else _PACK) and sums <= _MOST_SUMS
        return is_narrow and max(self.spread) <= _LONGEST_BAND // 2

    @property
    def down(self) -> Slide:
        """Along a band."""
        return self.slides[-2]

    @property
    def taps(self) -> tuple[int, ...]:
        """Through the layers, down and across."""
        return (1, *(slide.taps for slide in self.slides))[-3:]

    @property
    def tap_columns(self) -> int:
        return self.taps[0] * self.taps[2]

    @property
    def columns(self) -> int:
        """Of results, in all layers."""
        return math.prod(slide.windows for slide in (*self.slides[:-2], self.slides[-1]))


class _Array(NamedTuple):
    """An image, as a template sees it."""

    name: str
    type: str
    decoded: Callable[[str], str]
    load_pack: str  # the function, if its channels can be loaded together


@dataclass(frozen=True)
class _Direct(Kernel):
    """On images (N, C, H, W) or volumes, which are any views unless their channels lie last."""

    conv: Filtering
    is_last: bool
    pack: int  # groups
    band: int

    @property
    def bands(self) -> int:
        return ceil_div(self.conv.down.windows, self.band)

    @property
    def packs(self) -> int:
        return self.conv.groups // self.pack

    @property
    def pixels(self) -> str:
        return "zyx"[-len(self.conv.slides) :]

    def flops(self, node: Node) -> int:
        places = math.prod(slide.windows * slide.taps for slide in self.conv.slides)
        products = node.inputs[0].shape[0] * math.prod(self.conv[:3]) * places
        return 2 * products // math.prod(self.conv.spread)

    def declare(self, writer: KernelWriter) -> None:
        _, group_in, group_out, (*deep, down, across), spread = self.conv
        writer.define(GROUP_IN=group_in, GROUP_OUT=group_out, BAND=self.band, SLOTS=_slots(down, self.band))
        writer.define(PACK_IN=self.pack * group_in, PACK_OUT=self.pack * group_out)
        writer.define(WEIGHTS="(PACK_OUT * GROUP_IN)")
        for axis, slide, gap in zip(self.pixels.upper(), self.conv.slides, spread):
            sizes = {"TAPS": slide.taps, "STRIDE": slide.stride, "DILATION": slide.dilation, "SPREAD": gap}
            writer.define(**{f"{name}_{axis}": size for name, size in sizes.items()})
            writer.define(**{f"BEFORE_{axis}": slide.before})
        writer.define_each(
            writer.size, packs=self.packs, bands=self.bands, height=down.size, width=across.size
        )
        writer.define_each(writer.size, out_h=down.windows, out_w=across.windows)
        if deep:
            writer.define(TAP_COLUMNS="(TAPS_Z * TAPS_X)")
            writer.define_each(writer.size, depth=deep[0].size, out_d=deep[0].windows)
        if down.dilation == 1:
            writer.define("#define slot(r, j) ((r) * STRIDE_Y + (j))", "#define row_in_band(at) (at)")
        else:
            writer.define("#define slot(r, j) ((r) * TAPS_Y + (j))")
            writer.define("#define row_in_band(at) ((at) / TAPS_Y * STRIDE_Y + (at) % TAPS_Y * DILATION_Y)")
        writer.held_floats = _held_floats(self.conv, self.pack, self.band, isinstance(self, _Correlate))

    def array(self, writer: KernelWriter, image: Node, name: str) -> _Array:
        c_type, count = ELEMENT_TYPES[image.dtype].stored, image.shape[1] // self.packs
        writer.accessor(image, name, f"nc{self.pixels}", are_free=False)
        load_pack = moving_function("load", c_type, count) if self.is_last and count > 1 else ""
        return _Array(name, c_type, partial(writer.decoded, image.dtype), load_pack)

    def render(self, template: str, **values: object) -> str:
        is_volume = len(self.conv.slides) == 3
        return templates.render(
            f"ops/conv/{template}",
            is_last=self.is_last,
            is_volume=is_volume,
            tap_columns="TAP_COLUMNS" if is_volume else "TAPS_X",
            **values,
        )


class _Filter(_Direct):
    name = "direct_conv"
    has_epilogue = True

    def infer(self, image: Node, filters: Node) -> Spec:
        pixels, channels = [x.windows for x in self.conv.slides], self.conv.groups * self.conv.group_out
        return (image.shape[0], *((*pixels, channels) if self.is_last else (channels, *pixels))), FLOAT32

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        (image, filters), conv = node.inputs, self.conv
        self.declare(writer)
        writer.input(filters, "filters")
        writer.define(RUN=filters.shape[-1])
        windows = dict(zip(self.pixels, (slide.windows for slide in conv.slides)))
        sizes = {"n": image.shape[0], **windows, "pack": self.packs}
        n, *pixels, pack = (Axis(Variable(name, is_fixed=True), size) for name, size in sizes.items())
        channel = Axis(Variable("o", is_fixed=not self.is_last), self.pack * conv.group_out)
        axes = [n, *pixels, pack, channel] if self.is_last else [n, pack, channel, *pixels]
        write_epilogue(Body(writer, writer.results), Index.row_major(axes), channel if self.is_last else None)
        text = self.render(
            "direct_filter.cl",
            image=self.array(writer, image, "image"),
            load_run=filters.shape[-1] > 1 and moving_function("load", "float", filters.shape[-1]),
            is_spread=max(conv.spread) > 1,
            columns_unrolled=1 if conv.down.taps > 1 else 4,
        )
        comment = "A convolution in narrow groups. An item is a band of rows, for a pack of channels."
        return for_each_item(writer, comment, n.size * self.bands * conv.columns * self.packs, text)


@dataclass(frozen=True)
class _Correlate(_Direct):
    """Neighbouring items, the *lanes*, have neighbouring packs if channels lie last, and else parts."""

    parts: int
    name = "direct_weight_grad"

    @property
    def lanes(self) -> int:
        return self.packs if self.is_last else min(self.parts, 32)

    def infer(self, image: Node, dy: Node) -> Spec:
        conv, weights = self.conv, self.pack * self.conv.group_out * self.conv.group_in
        outer = (self.parts, 1) if self.is_last else (self.parts // self.lanes, self.packs)
        return (*outer, conv.tap_columns, conv.down.taps, weights, self.lanes), FLOAT32

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        (image, dy), conv = node.inputs, self.conv
        self.declare(writer)
        writer.output(writer.results[0], "partial_sums")
        writer.define_each(writer.size, lanes=self.lanes)
        writer.define_each(
            writer.argument, parts=self.parts, all_bands=dy.shape[0] * self.bands * conv.columns
        )
        arrays = {"image": self.array(writer, image, "image"), "dy": self.array(writer, dy, "dy")}
        text = self.render("direct_correlate.cl", **arrays)
        comment = "The gradient of filters in narrow groups. An item is a column of taps, over some bands."
        return for_each_item(writer, comment, self.parts * self.packs * conv.tap_columns, text)


def filtered(traits: Traits, conv: Filtering, image: Node, weight: Node) -> Node:
    """`image` (N, C, ...) under `weight` (groups, out, in, taps)."""
    shape = (image.shape[0], conv.groups * conv.group_out, *(slide.windows for slide in conv.slides))
    is_last = _lies_last(conv, image)
    conv = _with_rows(conv, is_down=is_last)
    op = _Filter(conv, is_last, *graph.decided(_pack_and_band, traits, conv, is_last, False))
    # Each pack's weights lie in runs, side by side with those of the other packs.
    count = op.pack * conv.group_out * conv.group_in
    run = math.gcd(count, 4)
    runs = graph.reshaped(weight, (op.packs, count // run, run, *conv.taps))
    filters = graph.materialized(graph.converted(graph.permuted(runs, (4, 3, 5, 1, 0, 2)), FLOAT32))
    result = graph.apply(op, _laid_out(image, [x.size for x in conv.slides], is_last), filters)
    return graph.reshaped(_with_channels_first(result) if is_last else result, shape)


def correlated(traits: Traits, conv: Filtering, image: Node, dy: Node) -> Node:
    """For each weight, the sum of `dy` times the pixel under it: (out, in, taps)."""
    shape = (dy.shape[1], conv.group_in, *(slide.taps for slide in conv.slides))
    is_last = _lies_last(conv, image) or _lies_last(conv, dy)
    conv = _with_rows(conv, is_down=True)
    pack, band = graph.decided(_pack_and_band, traits, conv, is_last, True)
    # Enough parts to fill the device, and none so long that its sum loses digits.
    terms = size_class(dy.size // dy.shape[1])
    wanted = size_class(ceil_div(traits.resident_items * pack, 4 * conv.groups * conv.tap_columns))
    parts = max(min(wanted, terms // (4 * _LONGEST_BAND)), terms // _LONGEST_SUM, 1)
    image = _laid_out(image, [x.size for x in conv.slides], is_last)
    dy = _laid_out(dy, [x.windows for x in conv.slides], is_last)
    sums = graph.apply(_Correlate(conv, is_last, pack, band, parts), image, dy)
    totals = graph.named(Sum((0,) if is_last else (0, 5)).record(sums), "totals")
    by_layer = graph.reshaped(totals, (totals.shape[1], conv.taps[0], conv.taps[2], *totals.shape[3:]))
    return graph.reshaped(graph.permuted(by_layer, (0, 5, 4, 1, 3, 2)), shape)


def _lies_last(conv: Filtering, image: Node) -> bool:
    """Whether its channels do, in groups that make whole packs."""
    is_last = image.shape[1] > 1 and graph.unwidened(image).view.strides[1] == 1
    return is_last and {conv.group_in, conv.group_out} <= {1, 2, 4, 8}


def _with_rows(conv: Filtering, is_down: bool) -> Filtering:
    """A sequence is an image of one column, or of one row."""
    if len(conv.slides) > 1:
        return conv
    step = 1 if is_down else -1
    return conv._replace(slides=(*conv.slides, ONE_ROW)[::step], spread=(*conv.spread, 1)[::step])


def _laid_out(image: Node, pixels: Sequence[int], is_last: bool) -> Node:
    image = graph.reshaped(graph.unwidened(image), (*image.shape[:2], *pixels))
    if not is_last:
        return graph.copied_if_constant(image)
    moved = graph.permuted(image, (0, *range(2, len(image.shape)), 1))
    return _with_channels_first(graph.materialized(moved))


def _with_channels_first(x: Node) -> Node:
    """A view of (N, ..., C)."""
    last = len(x.shape) - 1
    return graph.permuted(x, (0, last, *range(1, last)))


def _slots(down: Slide, band: int) -> int:
    """The rows of the image that a band reads."""
    return (band - 1) * down.stride + down.taps if down.dilation == 1 else band * down.taps


def _held_floats(conv: Filtering, pack: int, band: int, is_gradient: bool) -> int:
    down = conv.down
    weights = conv.group_in * (conv.group_out * down.taps if is_gradient else min(conv.group_out, _PACK))
    return pack * (_slots(down, band) * conv.group_in + band * conv.group_out + weights)


def _pack_and_band(traits: Traits, conv: Filtering, is_last: bool, is_gradient: bool) -> tuple[int, int]:
    """The largest that fit into registers. Bands are whole periods of the spread, and evenly full."""
    room, period, rows = (
        max(traits.family.spare_registers * 7 // 8, 32),
        conv.spread[-2],
        conv.down.windows,
    )
    widest = max(_PACK // max(conv.group_in, conv.group_out), 1) if is_last else 1
    fitting = (
        (pack, band)
        for pack in (4, 2, 1)
        for band in range(_LONGEST_BAND // period * period, 0, -period)
        if pack <= widest and conv.groups % pack == 0 and _held_floats(conv, pack, band, is_gradient) <= room
    )
    pack, longest = next(fitting, (1, period))
    return pack, ceil_div(rows, ceil_div(rows, longest) * period) * period
