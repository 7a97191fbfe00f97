"""Random changes to batches of images, drawn on the device."""

from collections.abc import Sequence

from litenn.core.operation import named, operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.graph import INT32
from litenn.ops.arguments import check_images, per_axis
from litenn.ops.checks import unchecked
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.random import uniform
from litenn.ops.index.gathering import gather
from litenn.ops.shape.creation import filled, positions

__all__ = ["crop", "erase", "flip"]


@operation
def flip(x: TensorLike) -> Tensor:
    """Mirror each image of `x`, (N, C, H, W), left to right with a chance of one half."""
    x = _as_images("flip", x)
    return where(named(_draw_below(2, x) == 1, "is_flipped"), x[..., ::-1], x)


@operation
def crop(x: TensorLike, size: int | Sequence[int], padding: int | Sequence[int] = 0) -> Tensor:
    """A window of `size` at a random place in each image of `x`, after `padding` each side with zeros.

    `x` is (N, C, H, W). `size` and `padding` are an int, or one for the height and one for the width.
    """
    x = _as_images("crop", x)
    count, channels, height, width = x.shape
    margins = per_axis("augment.crop", "padding", padding, 2, least=0)
    window = _as_window("crop", size, (height + 2 * margins[0], width + 2 * margins[1]))
    axes = zip((2, 3), ("row", "column"), window, x.shape[2:], margins)
    with unchecked():
        rows, columns = (
            named(_along(axis, length, x) + _draw_below(whole + 2 * margin - length + 1, x) - margin, role)
            for axis, role, length, whole, margin in axes
        )
        places = (_along(1, channels, x) * height + rows) * width + columns
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    sources = where(is_inside, places, -1)  # -1 reads 0
    table = x.reshape(count, channels * height * width, 1)
    picked = gather(table, sources.reshape(count, channels * window[0] * window[1]))
    return picked.reshape(count, channels, *window)


@operation
def erase(x: TensorLike, size: int | Sequence[int]) -> Tensor:
    """Zero a window of `size`, an int or (height, width), at a random place within each image of `x`."""
    x = _as_images("erase", x)
    height, width = window = _as_window("erase", size, x.shape[2:], least=0)
    with unchecked():
        rows, columns = (
            named(_along(axis, whole, x) - _draw_below(whole - length + 1, x), role)
            for axis, role, length, whole in zip((2, 3), ("row", "column"), window, x.shape[2:])
        )
    is_erased = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return where(named(is_erased, "is_erased"), filled(0, x, x.dtype), x)


def _as_images(op: str, x: TensorLike) -> Tensor:
    images = as_tensor(x)
    check_images(f"augment.{op}", images.shape)
    return images


def _as_window(op: str, size: int | Sequence[int], room: Sequence[int], least: int = 1) -> tuple[int, ...]:
    window = per_axis(f"augment.{op}", "size", size, 2, least)
    if window[0] > room[0] or window[1] > room[1]:
        raise ValueError(
            f"augment.{op}: the size {window} does not fit in {tuple(room)}. Images are (N, C, H, W)"
        )
    return window


def _draw_below(limit: int, images: Tensor) -> Tensor:
    """One integer for each image."""
    with unchecked():
        return (uniform((len(images), 1, 1, 1), images.device) * limit).astype(INT32)


def _along(axis: int, length: int, images: Tensor) -> Tensor:
    return positions(tuple(length if each == axis else 1 for each in range(4)), images.device)
