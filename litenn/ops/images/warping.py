"""Samples images at any places. It is a gather of four corners, so the image's gradient is a scatter."""

import math

from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike
from litenn.graph import INT32, inverse_order
from litenn.ops.arguments import check_images, per_axis
from litenn.ops.checks import unchecked
from litenn.ops.conv.windows import Sizes
from litenn.ops.elementwise.binary import clip, where
from litenn.ops.elementwise.formula import as_floats
from litenn.ops.elementwise.unary import floor
from litenn.ops.index.gathering import gather
from litenn.ops.shape.creation import positions
from litenn.ops.shape.joining import stack, unstack
from litenn.ops.shape.views import transpose, with_shape


@operation
def spatial_transform2d(x: TensorLike, coords: TensorLike) -> Tensor:
    """The images' bilinear values at `coords`, which are (x, y) in pixels. Outside an image is 0.

    `coords` is (H', W', 2), (C, H', W', 2) or (N, C, H', W', 2), where N and C may be 1.
    """
    x, coords = as_floats(x, coords)
    check_images("spatial_transform2d", x.shape)
    own = (1, 1, *coords.shape[:-3])[-2:]
    fits = all(size in (1, wanted) for size, wanted in zip(own, x.shape))
    if not 3 <= coords.ndim <= 5 or coords.shape[-1] != 2 or not fits:
        raise ValueError(
            f"spatial_transform2d: for x {x.shape}, coords must be (H', W', 2), (C, H', W', 2) or "
            f"(N, C, H', W', 2), where N and C may be 1, not {coords.shape}"
        )
    return _sampled(x, *unstack(with_shape(coords, (*own, *coords.shape[-3:])), -1))


@operation
def affine_transform2d(x: TensorLike, matrix: TensorLike, size: Sizes | None = None) -> Tensor:
    """Images of `size` whose pixel (x, y) shows the place `matrix` (N, 2, 3) @ (x, y, 1) of the old ones.

    In both, x and y run from -1 at the first pixel's centre to 1 at the last one's.
    """
    op, (x, matrix) = "affine_transform2d", as_floats(x, matrix)
    check_images(op, x.shape)
    if matrix.shape not in ((len(x), 2, 3), (1, 2, 3)):
        raise ValueError(f"{op}: for x {x.shape}, matrix must be {(len(x), 2, 3)}, not {matrix.shape}")
    rows, columns = x.shape[2:] if size is None else per_axis(op, "size", size, 2)

    def in_pixels(factors: Tensor, pixels: int) -> Tensor:
        """Scaled so that no rounding moves a pixel that the identity matrix leaves in place."""
        by_x, by_y, shift = unstack(with_shape(factors, (len(factors), 1, 1, 1, 3)), -1)
        across, down = (
            (positions(shape, x.device) - (shape[0] - 1) / 2) * ((pixels - 1) / max(shape[0] - 1, 1))
            for shape in ((columns,), (rows, 1))
        )
        return by_x * across + by_y * down + (shift + 1) * ((pixels - 1) / 2)

    return _sampled(x, *map(in_pixels, unstack(matrix, 1), x.shape[:1:-1]))


def _sampled(images: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` and `y` are (N or 1, C or 1, H', W'). The planes that share them are the features of one table."""
    height, width = images.shape[2:]
    own = [axis for axis in (0, 1) if x.shape[axis] != 1]
    shared = [axis for axis in (0, 1) if axis not in own]
    tables, features = (math.prod(images.shape[axis] for axis in axes) for axes in (own, shared))
    order, points = [*own, 2, 3, *shared], math.prod(x.shape[2:])
    table = with_shape(transpose(images, order), (tables, height * width, features))

    with unchecked():  # a place that is NaN gives NaN, through its weights
        rows, columns = (
            _neighbours(with_shape(at, (tables, points)), n) for at, n in ((y, height), (x, width))
        )
        ids = [where((j < 0) | (i < 0), -1, j * width + i) for j, _ in rows for i, _ in columns]
    weights = [(down * across)[..., None] for _, down in rows for _, across in columns]
    found = gather(table, with_shape(stack(ids, 1), (tables, 4 * points)))
    corners = unstack(with_shape(found, (tables, 4, points, features)), 1)
    first, *others = (corner * weight for corner, weight in zip(corners, weights))

    shape = (*images.shape[:2], *x.shape[2:])
    result = with_shape(sum(others, first), tuple(shape[axis] for axis in order))
    return transpose(result, inverse_order(order))


def _neighbours(at: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
    """The pixels before and after `at`, negative if outside, each with its weight."""
    at = clip(at, -2, size + 1)  # all is 0 out there, but infinity has no fraction
    whole = floor(at.detach())
    before, fraction = whole.astype(INT32), at - whole
    pairs = ((before, 1 - fraction), (before + 1, fraction))
    return [(where(pixel < size, pixel, -1), weight) for pixel, weight in pairs]
