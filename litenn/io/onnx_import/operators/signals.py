"""Fourier transforms, as matrix products: the work grows with the square of a frame's length."""

import math

from litenn.core.tensor import Tensor
from litenn.io.onnx_import.registry import Flag, operator
from litenn.ops.arguments import as_axis
from litenn.ops.conv.windows import slides_for, windows
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.unary import cos, sin
from litenn.ops.shape.creation import positions
from litenn.ops.shape.joining import stack


@operator("DFT")
def fourier_transform(
    x: Tensor,
    length: int | None = None,
    axis: int | None = None,
    *,
    inverse: Flag = 0,
    onesided: Flag = 0,
    opset: int = 20,
) -> Tensor:
    """The last axis of `x` holds the real part, and perhaps the imaginary one."""
    axis = as_axis("DFT", (1 if opset < 20 else -2) if axis is None else axis, x.shape)
    gives_reals = inverse and onesided  # from half of a spectrum
    length = length or (2 * (x.shape[axis] - 1) if gives_reals else x.shape[axis])
    half = length // 2 + 1
    terms = x.swapaxes(axis, -2)[..., : half if gives_reals else length, :]
    term = positions((terms.shape[-2], 1), x.device)
    turns = term * positions((half if onesided and not inverse else length,), x.device) % length
    waves = _on_unit_circle(turns if inverse else (length - turns) % length, length)
    scale = where((term == 0) | (2 * term == length), 1.0, 2.0) if gives_reals else 1.0
    cosines, sines = (wave * scale / (length if inverse else 1) for wave in waves)
    real, imaginary = terms[..., 0] @ cosines, terms[..., 0] @ sines
    if x.shape[-1] == 2:
        real, imaginary = real - terms[..., 1] @ sines, imaginary + terms[..., 1] @ cosines
    return stack([real] if gives_reals else [real, imaginary], -1).swapaxes(axis, -2)


def _on_unit_circle(steps: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The cosine and sine of 2π · steps / length.

    π has no exact float, so sin π would be -9e-8, and a long sum would add that up. So whole quarter turns
    are taken off first, in integers.
    """
    quarters = (8 * steps + length) // (2 * length)
    angle = (4 * steps - quarters * length) * (math.pi / 2 / length)
    is_odd, sign = quarters % 2 == 1, where(quarters % 4 >= 2, -1.0, 1.0)
    return sign * where(is_odd, -sin(angle), cos(angle)), sign * where(is_odd, cos(angle), sin(angle))


@operator("STFT")
def short_time_fourier_transform(
    signal: Tensor,
    frame_step: int,
    window: Tensor | None = None,
    frame_length: int | None = None,
    *,
    onesided: Flag = 1,
) -> Tensor:
    signal = signal[..., None] if signal.ndim == 2 else signal  # as PyTorch writes a real one
    length = frame_length or (signal.shape[1] if window is None else len(window))
    slides = slides_for("STFT", signal.shape[1:2], length, frame_step, 1, "valid")
    frames = windows(signal.swapaxes(1, 2), slides).transpose(0, 3, 2, 1)
    return fourier_transform(frames if window is None else frames * window[:, None], onesided=onesided)
