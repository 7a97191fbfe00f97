"""Operators that rearrange elements."""

import itertools
import math
from typing import Literal

import numpy as np

from litenn.core.tensor import Tensor
from litenn.graph import Span, ceil_div
from litenn.io.onnx_import.free_sizes import as_sizes
from litenn.io.onnx_import.registry import Array, Flag, Ints, Value, operator
from litenn.ops.arguments import as_axis
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import common_shape
from litenn.ops.shape import arranging, joining, views
from litenn.ops.shape.creation import filled
from litenn.ops.shape.slicing import take_span


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Array:
    return as_sizes(x.shape[start:end])


@operator("Size")
def size_of(x: Value) -> Array:
    return as_sizes([x.size], ())


@operator("Reshape", folds=True)
def reshape(x: Tensor, shape: Ints, *, allowzero: Flag = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape)])


@operator("Flatten", folds=True)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Transpose", folds=True)
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return views.transpose(x, perm)


@operator("Squeeze", folds=True)
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    return x.squeeze(axes)


@operator("Unsqueeze", folds=True)
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    return views.expand_dims(x, axes)


@operator("Expand", folds=True)
def expand(x: Tensor, shape: Ints) -> Tensor:
    return views.broadcast_to(x, common_shape("Expand", x.shape, tuple(shape)))


@operator("Tile", folds=True)
def tile(x: Tensor, repeats: Ints) -> Tensor:
    return arranging.tile(x, repeats)


@operator("Concat", folds=True)
def concat(*xs: Tensor, axis: int) -> Tensor:
    return joining.concat(xs, axis)


@operator("Split", outputs=None, folds=True)
def cut(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, output_count: int
) -> tuple[Tensor, ...]:
    size, count = x.shape[axis], num_outputs or output_count
    if split and sum(split) != size:
        raise ValueError(f"the parts {split} do not add up to axis {axis} of {x.shape}")
    ends = list(itertools.accumulate(split or [ceil_div(size, count)] * count))
    return tuple(joining.split(x, ends[:-1], axis))


@operator("Trilu")
def triangle(x: Tensor, k: int = 0, *, upper: Flag = 1) -> Tensor:
    return (arranging.triu if upper else arranging.tril)(x, k)


@operator("Pad")
def pad(
    x: Tensor,
    pads: Ints,
    value: Tensor | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    widths = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes or range(x.ndim), pads, pads[len(pads) // 2 :]):
        axis = as_axis("Pad", axis, x.shape)
        total = before + x.shape[axis] + after
        x = take_span(x, axis, Span(max(-before, 0), x.shape[axis] - max(-after, 0)))  # negative pads crop
        before = min(max(before, 0), total)
        widths[axis] = before, total - before - x.shape[axis]
    if mode == "wrap":
        for axis, (size, (before, after)) in enumerate(zip(x.shape, widths)):
            if before or after:
                x = x[(*[slice(None)] * axis, np.arange(-before, size + after) % size)]
        return x
    padded = arranging.pad(x, widths, mode)
    if mode != "constant" or value is None or not value.size:
        return padded
    return where(arranging.pad(filled(True, x, bool), widths), padded, value.reshape(()))


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    images, depth, height, width = x.shape
    channels = depth // blocksize**2
    if mode == "DCR":
        blocks = x.reshape(images, blocksize, blocksize, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(images, channels, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(images, channels, height * blocksize, width * blocksize)


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    images, channels, height, width = *x.shape[:2], x.shape[2] // blocksize, x.shape[3] // blocksize
    blocks = x.reshape(images, channels, height, blocksize, width, blocksize)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(images, channels * blocksize**2, height, width)
