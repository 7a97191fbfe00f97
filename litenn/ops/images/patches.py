"""Ops that cut images into patches, and put patches together."""

import math
from collections.abc import Mapping

from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.graph import INT32, Shape
from litenn.ops.arguments import check_choice, check_images, per_axis
from litenn.ops.checks import checked_total
from litenn.ops.conv.windows import Padding, Sizes, fold, slides_for, windows
from litenn.ops.elementwise.formula import promoted
from litenn.ops.shape.views import transpose, with_shape

_AXES = "NCJIHW"  # of `windows`: image, channel, the kernel's row and column, the result's row and column


@operation
def unfold2d(
    x: TensorLike,
    kernel_size: Sizes,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    padding: Padding = "valid",
    layout: str = "N_CJI_HW",
    data_format: str = "NCHW",
) -> Tensor:
    """Each window of `x`, by default as a column of (N, C·KH·KW, OH·OW).

    `layout` orders the image N, the channel C, the kernel's row J and column I, and the window's row H and
    column W. Each group between underscores is one axis. `data_format` is "NCHW" or "NHWC". `kernel_size` is
    the window's size. `stride`, `dilation` and `padding` are as in `conv2d`.
    """
    x, groups = as_tensor(x), _groups("unfold2d", layout, data_format)
    if x.ndim != 4:
        raise ValueError(f"unfold2d: x must be ({', '.join(data_format)}), not {x.shape}")
    x = _reordered(x, data_format, "NCHW")
    patches = windows(x, slides_for("unfold2d", x.shape[2:], kernel_size, stride, dilation, padding))
    shape = _merged(groups, dict(zip(_AXES, patches.shape)))
    return with_shape(_reordered(patches, _AXES, "".join(groups)), shape)


@operation
def fold2d(
    columns: TensorLike,
    output_size: Sizes,
    kernel_size: Sizes,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    padding: Padding = "valid",
    layout: str = "N_CJI_HW",
    data_format: str = "NCHW",
) -> Tensor:
    """The adjoint of `unfold2d`: adds each window into its place in images of `output_size` (H, W).

    `columns` holds the windows. `kernel_size`, `stride`, `dilation`, `padding`, `layout` and `data_format`
    are those that `unfold2d` would be given.
    """
    (columns,), groups = promoted(columns, least=INT32), _groups("fold2d", layout, data_format)
    image = per_axis("fold2d", "output_size", output_size, 2, least=0)
    down, across = slides = slides_for("fold2d", image, kernel_size, stride, dilation, padding)
    sizes = {"N": 1, "C": 1, "J": down.taps, "I": across.taps, "H": down.windows, "W": across.windows}
    for group, size, known in zip(groups, columns.shape, _merged(groups, sizes)):
        if "N" in group and "C" in group:
            raise ValueError(f"fold2d: the layout {layout!r} hides how many images and channels there are")
        sizes |= {letter: size // known for letter in "NC" if letter in group}
    if columns.shape != _merged(groups, sizes):
        raise ValueError(
            f"fold2d: columns of shape {columns.shape} are not {layout!r} with "
            + ", ".join(f"{letter} = {sizes[letter]}" for letter in "JIHW")
        )
    order = "".join(groups)
    patches = _reordered(with_shape(columns, tuple(sizes[letter] for letter in order)), order, _AXES)
    return _reordered(checked_total("fold2d", lambda taps: fold(taps, slides), patches), "NCHW", data_format)


@operation
def depth_to_space(x: TensorLike, size: Sizes) -> Tensor:
    """(N, C·size², H, W) → (N, C, H·size, W·size), in the channel order of PyTorch's `pixel_shuffle`."""
    x, (rows, columns) = as_tensor(x), per_axis("depth_to_space", "size", size, 2)
    check_images("depth_to_space", x.shape)
    images, channels, height, width = x.shape
    if channels % (rows * columns):
        raise ValueError(f"depth_to_space: the channels of {x.shape} must be a multiple of {rows}·{columns}")
    kept = (images, channels // (rows * columns))
    blocks = _reordered(with_shape(x, (*kept, rows, columns, height, width)), _AXES, "NCHJWI")
    return with_shape(blocks, (*kept, height * rows, width * columns))


@operation
def space_to_depth(x: TensorLike, size: Sizes) -> Tensor:
    """The inverse of `depth_to_space`: each block of `size` pixels becomes channels."""
    x, (rows, columns) = as_tensor(x), per_axis("space_to_depth", "size", size, 2)
    check_images("space_to_depth", x.shape)
    images, channels, height, width = x.shape
    if height % rows or width % columns:
        raise ValueError(f"space_to_depth: images {x.shape} do not divide into blocks of {rows}×{columns}")
    height, width = height // rows, width // columns
    blocks = _reordered(with_shape(x, (images, channels, height, rows, width, columns)), "NCHJWI", _AXES)
    return with_shape(blocks, (images, channels * rows * columns, height, width))


def _groups(op: str, layout: str, data_format: str) -> list[str]:
    check_choice(op, "data_format", data_format, ("NCHW", "NHWC"))
    groups = str(layout).split("_")
    if sorted("".join(groups)) != sorted(_AXES) or not all(groups):
        raise ValueError(f"{op}: layout must have each of {_AXES} once, as 'N_CJI_HW' does, not {layout!r}")
    return groups


def _merged(groups: list[str], sizes: Mapping[str, int]) -> Shape:
    return tuple(math.prod(sizes[letter] for letter in group) for group in groups)


def _reordered(x: Tensor, axes: str, wanted: str) -> Tensor:
    return transpose(x, [axes.index(letter) for letter in wanted])
