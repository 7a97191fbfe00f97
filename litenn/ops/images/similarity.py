"""The structural similarity of two images (Wang et al. 2004)."""

import math

from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.ops.arguments import as_number
from litenn.ops.conv.convolution import depthwise_conv2d
from litenn.ops.elementwise.formula import as_floats
from litenn.ops.elementwise.unary import square
from litenn.ops.shape.joining import stack, unstack
from litenn.ops.shape.views import with_shape

_TAPS, _SIGMA = 11, 1.5
_BELL = [math.exp(-((tap - _TAPS // 2) ** 2) / (2 * _SIGMA**2)) for tap in range(_TAPS)]
_WINDOW = [height / sum(_BELL) for height in _BELL]


@operation
def ssim(a: TensorLike, b: TensorLike, max_value: float = 1.0) -> Tensor:
    """The structural similarity (N,) of the images `a` and `b`, with values from 0 to `max_value`.

    It is the mean over all channels, and all Gaussian windows of 11×11 pixels with σ = 1.5 that fit. Equal
    images give 1.
    """
    a, b = as_floats(a, b)
    if a.shape != b.shape or a.ndim != 4 or min(a.shape[2:]) < _TAPS:
        raise ValueError(
            f"ssim: a and b must have one shape (N, C, H, W), of at least {_TAPS}×{_TAPS} pixels, "
            f"not {a.shape} and {b.shape}"
        )
    if not 0 < as_number("ssim", "max_value", max_value) < math.inf:
        raise ValueError(f"ssim: max_value must be above 0, not {max_value}")
    # Both ratios are written with the sum and the difference, whose moments do not cancel as those of two
    # similar images do. The sum is taken around the middle of its range for the same reason.
    total, gap = (a + b) / max_value - 1, (a - b) / max_value
    maps = stack([total, gap, square(total), square(gap)])
    total, gap, total_squared, gap_squared = unstack(_blurred(maps))
    brightness = _agreement(square(total + 1), square(gap), 0.01**2)
    structure = _agreement(total_squared - square(total), gap_squared - square(gap), 0.03**2)
    return (brightness * structure).mean((1, 2, 3))


def _agreement(of_sum: Tensor, of_difference: Tensor, floor: float) -> Tensor:
    """(2xy + floor) / (x² + y² + floor), from (x + y)² and (x - y)²."""
    return 1 - 2 * of_difference / (of_sum + of_difference + 2 * floor)


def _blurred(x: Tensor) -> Tensor:
    """A Gaussian window is one along the columns, then one along the rows."""
    window, planes = as_tensor(_WINDOW, x.device), with_shape(x, (math.prod(x.shape[:-2]), 1, *x.shape[-2:]))
    for shape in ((1, 1, _TAPS, 1), (1, 1, 1, _TAPS)):
        planes = depthwise_conv2d(planes, with_shape(window, shape), padding="valid")
    return with_shape(planes, (*x.shape[:-2], *planes.shape[2:]))
