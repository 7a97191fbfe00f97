"""Resize and GridSample. Both weigh the pixels around a coordinate, one axis at a time."""

import functools
import itertools
import math
from typing import Any, Literal

import numpy as np

from litenn.core.tensor import Tensor, as_tensor
from litenn.graph import INT32
from litenn.io.onnx_import.operators.fractions import as_factor, in_type_of
from litenn.io.onnx_import.registry import Array, Flag, Floats, Ints, operator
from litenn.ops.checks import unchecked
from litenn.ops.elementwise.binary import clip, where
from litenn.ops.elementwise.unary import floor, round
from litenn.ops.index.gathering import gather
from litenn.ops.shape.arranging import repeat

Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@operator("Resize")
def resize(
    x: Tensor,
    roi: Floats | None = None,
    scales: Floats | None = None,
    sizes: Ints | None = None,
    *,
    antialias: Flag = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    """Which pixels to read, and their weights, follow from the shapes. So the host works them out."""
    given, axes = x, [axis % x.ndim for axis in axes or range(x.ndim)]
    old_sizes = [x.shape[axis] for axis in axes]
    if scales:
        sizes = [int(np.float32(scale) * size) for scale, size in zip(scales, old_sizes, strict=True)]
    elif sizes:
        scales = [new / max(old, 1) for new, old in zip(sizes, old_sizes, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            scales = [(min if keep_aspect_ratio_policy == "not_larger" else max)(scales)] * len(axes)
            sizes = [int(scale * size + 0.5) for scale, size in zip(scales, old_sizes)]
    else:
        raise ValueError("it needs either scales or sizes")
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = list(zip(roi, roi[len(axes) :])) if crops and roi else [(0.0, 1.0)] * len(axes)
    for axis, size, count, scale, region in zip(axes, old_sizes, sizes, scales, regions):
        if count == size and scale == 1 and region == (0, 1):
            continue
        at = _coordinates(coordinate_transformation_mode, size, count, scale, region)
        if mode == "nearest":
            x = _take(x, axis, _nearest(at, nearest_mode).clip(0, size - 1))
        else:
            stretch = min(scale, 1) if antialias else 1
            reach = math.ceil((1 if mode == "linear" else 2) / stretch)
            taps = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
            distance = np.abs(taps - at) * stretch
            weights = np.maximum(1 - distance, 0) if mode == "linear" else _cubic(distance, cubic_coeff_a)
            if exclude_outside:
                weights *= (taps >= 0) & (taps < size)
            weights /= np.where(weights.any(0), weights.sum(0), 1)
            x = (_take(x, axis, taps.clip(0, size - 1)) * _along(weights, x, axis)).sum(axis)
        if crops:
            x = where(_along((at < 0) | (at > size - 1), x, axis), as_factor(extrapolation_value, x), x)
    return in_type_of("Resize", given, x)


def _coordinates(mode: str, size: int, count: int, scale: float, region: tuple[float, float]) -> Array:
    """Where in the input each of `count` pixels lies."""
    pixel = np.arange(
        count, dtype=np.float32
    )  # not wider: a nearest pixel then flips where other runtimes' does
    at: Array
    if mode in ("align_corners", "tf_crop_and_resize"):
        first, last = (end * (size - 1) for end in region)
        at = pixel * (last - first) / max(count - 1, 1) + first
        return at + (last - first) / 2 if count == 1 and mode == "tf_crop_and_resize" else at
    if mode == "asymmetric" or (mode == "pytorch_half_pixel" and count == 1):
        return pixel / scale
    at = (pixel + 0.5) / scale - (0 if mode == "tf_half_pixel_for_nn" else 0.5)
    return at + (size - count / scale) / 2 if mode == "half_pixel_symmetric" else at


def _nearest(at: Array, rounding: str) -> Array:
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    result: Array = (np.ceil if rounding in ("round_prefer_floor", "ceil") else np.floor)(at + shift)
    return result


def _take(x: Tensor, axis: int, pixels: Array) -> Tensor:
    size, times = x.shape[axis], len(pixels) // x.shape[axis]
    if np.array_equal(pixels, np.arange(size).repeat(times)):
        return repeat(x, times, axis)  # a view, whose gradient is a plain sum
    return x[(*[slice(None)] * axis, pixels.astype(INT32))]


def _along(values: Array, x: Tensor, axis: int) -> Tensor:
    return as_tensor(values.reshape(*values.shape, *[1] * (x.ndim - axis - 1)), x.device)


def _cubic(distance: Array, a: float) -> Array:
    near, far = _cubic_near(distance, a), _cubic_far(distance, a)
    weights: Array = np.select([distance <= 1, distance < 2], [near, far])
    return weights


def _cubic_near(distance: Any, a: float) -> Any:
    """Keys' cubic kernel, up to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def _cubic_far(distance: Any, a: float) -> Any:
    """Keys' cubic kernel, from 1 to 2."""
    return a * (((distance - 5) * distance + 8) * distance - 4)


@operator("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: Flag = 0,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    images, channels, *sizes = x.shape
    points = grid.reshape(images, -1, len(sizes))
    taps_by_axis = []
    for axis, size in enumerate(sizes):
        unit = (points[..., -1 - axis] + 1) / 2
        with unchecked():  # a point far outside has no weight on the pixels that wrap around
            taps = _taps_around(unit * (size - 1) if align_corners else unit * size - 0.5, mode)
            taps_by_axis.append(
                [(_bounded(at, size, padding_mode, align_corners), weight) for at, weight in taps]
            )
    table = x.flatten(2).swapaxes(1, 2)
    total: Any = 0
    for corner in itertools.product(*taps_by_axis):
        row: Any = 0
        for size, (pixel, _) in zip(sizes, corner):
            with unchecked():
                row = where(
                    (row >= 0) & (pixel >= 0) & (pixel < size), row * size + pixel, -1
                )  # -1 reads zeros
        weight = math.prod(weight for _, weight in corner)
        total = total + gather(table, row) * (weight[..., None] if isinstance(weight, Tensor) else weight)
    return in_type_of("GridSample", x, total.swapaxes(1, 2).reshape(images, channels, *grid.shape[1:-1]))


def _taps_around(at: Tensor, mode: str) -> list[tuple[Tensor, Any]]:
    """Pixels, each with its weight."""
    if mode == "nearest":
        return [(round(at).astype(INT32), 1)]
    below, part = floor(at).astype(INT32), at - floor(at)
    if mode.endswith("linear"):
        return [(below, 1 - part), (below + 1, part)]
    near, far = (functools.partial(each, a=-0.75) for each in (_cubic_near, _cubic_far))
    return [
        (below - 1, far(1 + part)),
        (below, near(part)),
        (below + 1, near(1 - part)),
        (below + 2, far(2 - part)),
    ]


def _bounded(pixel: Tensor, size: int, padding_mode: str, align_corners: int) -> Tensor:
    if padding_mode == "zeros":
        return pixel
    if padding_mode == "border" or size == 1:
        return clip(pixel, 0, size - 1)
    period = 2 * (size - align_corners)  # the mirrors stand on the outer pixels, or just beyond them
    phase = pixel % period
    return where(phase < size, phase, period - phase - 1 + align_corners)
