"""Fourier transforms, as matrix products: the work grows with the square of a frame's length."""

import math

from litenn.core.tensor import Tensor
from litenn.io.onnx_import.registry import Flag, operator
from litenn.ops.arguments import as_axis
from litenn.ops.creation import positions
from litenn.ops.functions import cos, sin
from litenn.ops.joining import stack
from litenn.ops.operators import where
from litenn.ops.windows import slides_for, windows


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
    angle = turns * ((2 if inverse else -2) * math.pi / length)
    scale = where((term == 0) | (2 * term == length), 1.0, 2.0) if gives_reals else 1.0
    cosines, sines = (wave(angle) * scale / (length if inverse else 1) for wave in (cos, sin))
    real, imaginary = terms[..., 0] @ cosines, terms[..., 0] @ sines
    if x.shape[-1] == 2:
        real, imaginary = real - terms[..., 1] @ sines, imaginary + terms[..., 1] @ cosines
    return stack([real] if gives_reals else [real, imaginary], -1).swapaxes(axis, -2)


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
