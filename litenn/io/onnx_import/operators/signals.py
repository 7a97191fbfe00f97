"""Fourier transforms."""

from litenn.core.tensor import Tensor
from litenn.io.onnx_import.registry import Flag, operator
from litenn.ops.arguments import as_axis
from litenn.ops.elementwise.formula import as_float
from litenn.ops.signal.fourier import Fourier
from litenn.ops.signal.framing import frames_of
from litenn.ops.signal.transforms import irfft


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
    terms = as_float(x).swapaxes(axis, -2)[..., :length, :]
    if gives_reals:
        return irfft(terms, length)[..., None].swapaxes(axis, -2)
    y = Fourier(length, length // 2 + 1 if onesided else length, 2, -1 if inverse else 1)(terms)
    return (y / length if inverse else y).swapaxes(axis, -2)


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
    frames = frames_of("STFT", signal.swapaxes(1, 2), length, frame_step).transpose(0, 2, 3, 1)
    return fourier_transform(frames if window is None else frames * window[:, None], onesided=onesided)
