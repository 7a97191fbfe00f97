"""Convolutions, pools, windows and resizing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from litenn.core.tensor import Tensor, TensorLike
from litenn.graph import FLOAT32
from litenn.io.onnx_export.graph import Graph
from litenn.io.onnx_export.registry import rewrites, translates
from litenn.io.onnx_export.translations.shapes import padded
from litenn.ops.conv import bins, pooling, windows
from litenn.ops.conv.primitives import Convolve, InputGradient
from litenn.ops.conv.unpooling import tap_axes
from litenn.ops.conv.windows import Fold, Slide, Windows
from litenn.ops.elementwise.binary import maximum, where
from litenn.ops.elementwise.formula import as_float
from litenn.ops.images.resizing import resize2d_bilinear
from litenn.ops.shape.creation import filled
from litenn.ops.shape.views import with_shape
from litenn.ops.signal.framing import Frames, OverlapAdd


@translates(Convolve)
def convolve(graph: Graph, out: Tensor, op: Convolve, x: Tensor, weight: Tensor) -> str:
    return graph("Conv", x, weight, group=op.groups, **_window(op.slides))


@translates(InputGradient)
def convolve_transposed(graph: Graph, out: Tensor, op: InputGradient, x: Tensor, weight: Tensor) -> str:
    unreached = [max(-_after(slide), 0) for slide in op.slides]
    window = _window(op.slides)
    return graph("ConvTranspose", x, weight, group=op.groups, output_padding=unreached, **window)


@rewrites(pooling._largest)
def max_pool(graph: Graph, x: Tensor, slides: Sequence[Slide]) -> Tensor:
    if _each_window_reaches_x(slides):
        return _pool(graph, "MaxPool", x, slides)
    maxima = windows.windows(x, slides, -math.inf).max(tap_axes(slides))
    return where(_real_taps(x, slides) > 0, maxima, 0.0)


@rewrites(pooling._average)
def average_pool(graph: Graph, x: Tensor, slides: Sequence[Slide]) -> Tensor:
    if _each_window_reaches_x(slides):
        return _pool(graph, "AveragePool", x, slides)
    return windows.windows(x, slides).sum(tap_axes(slides)) / maximum(_real_taps(x, slides), 1)


@translates(bins.SumsOfBins)
def sums_of_bins(graph: Graph, out: Tensor, op: bins.SumsOfBins, x: Tensor) -> str:
    starts, ends = bins.bin_edges(x.shape[op.axis], op.bins)
    places = starts[:, None] + np.arange((ends - starts).max())
    with_zero = padded(graph, x, [(0, int(axis == op.axis)) for axis in range(x.ndim)], 0)
    taps = graph("Gather", with_zero, np.where(places < ends[:, None], places, -1), axis=op.axis)
    return graph("ReduceSum", taps, [op.axis + 1], keepdims=0)


@translates(Windows, Frames)
def take_windows(graph: Graph, out: Tensor, op: Windows, x: Tensor) -> str:
    slides, fill, first = op.slides, op.fill, x.ndim - len(op.slides)
    name = graph.name(
        padded(graph, x, [(0, 0)] * first + [(s.before, max(_after(s), 0)) for s in slides], fill)
    )
    for axis, slide in reversed(list(enumerate(slides, first))):
        taps = np.arange(slide.taps)[:, None] * slide.dilation
        starts = graph("Range", 0, slide.windows * slide.stride, slide.stride)
        name = graph("Gather", name, graph("Add", taps, starts), axis=axis)
    order = [*range(first), *range(first, out.ndim, 2), *range(first + 1, out.ndim, 2)]
    return graph("Transpose", name, perm=order)


@translates(Fold, OverlapAdd)
def fold(graph: Graph, out: Tensor, op: Fold, x: Tensor) -> str:
    window, planes = _window(op.slides), math.prod(out.shape[: -len(op.slides)])
    taps = window.pop("kernel_shape")
    columns = with_shape(x.astype(FLOAT32), (planes, math.prod(taps), x.size // planes // math.prod(taps)))
    images = graph("Col2Im", columns, [slide.size for slide in op.slides], taps, **window)
    return graph.cast(graph.reshape(images, out.shape), out.dtype)


@translates(resize2d_bilinear)
def resize(graph: Graph, out: Tensor, x: TensorLike, size: Any, align_corners: bool) -> str:
    mode = "align_corners" if align_corners else "half_pixel"
    return graph(
        "Resize", as_float(x), None, None, out.shape, mode="linear", coordinate_transformation_mode=mode
    )


def _after(slide: Slide) -> int:
    """How far the last window reaches past the end."""
    return slide.span - slide.before - slide.size


def _window(slides: Sequence[Slide]) -> dict[str, list[int]]:
    return {
        "kernel_shape": [slide.taps for slide in slides],
        "strides": [slide.stride for slide in slides],
        "dilations": [slide.dilation for slide in slides],
        "pads": [*(slide.before for slide in slides), *(max(_after(slide), 0) for slide in slides)],
    }


def _each_window_reaches_x(slides: Sequence[Slide]) -> bool:
    return all(max(slide.before, _after(slide)) < slide.taps for slide in slides)


def _pool(graph: Graph, operator: str, x: Tensor, slides: Sequence[Slide]) -> Tensor:
    window = _window(slides)
    del window["dilations"]
    return graph.tensor(graph(operator, x, **window), (*x.shape[:2], *(slide.windows for slide in slides)), x)


def _real_taps(x: Tensor, slides: Sequence[Slide]) -> Tensor:
    return windows.windows(filled(1, x[0, 0]), slides).sum(range(len(slides)))
