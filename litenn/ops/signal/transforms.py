"""Spectra of real signals, and the way back."""

from litenn.core.operation import named, operation
from litenn.core.tensor import Tensor, TensorLike, device_of
from litenn.graph import Span
from litenn.ops.arguments import as_int
from litenn.ops.checks import report_any, unchecked
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import as_float
from litenn.ops.elementwise.unary import square
from litenn.ops.shape.arranging import pad
from litenn.ops.shape.creation import filled, positions
from litenn.ops.shape.slicing import take_span
from litenn.ops.shape.views import Broadcast, swapaxes, with_shape
from litenn.ops.signal.fourier import Fourier
from litenn.ops.signal.framing import frames_of, overlap_add

_LEAST_COVERAGE = 1e-11  # as in PyTorch


@operation
def rfft(x: TensorLike, n: int | None = None) -> Tensor:
    """The Fourier transform of the last axis, which is first cut or padded with zeros to `n` samples.

    The result is (..., n // 2 + 1, 2): the bins of frequencies from 0 up, each as (real, imaginary).

    >>> nn.rfft([1.0, 2.0, 0.0, 1.0])
    tensor([[ 4.,  0.],
            [ 1., -1.],
            [-2.,  0.]], dtype=float32)
    """
    x = as_float(x)
    if not x.ndim:
        raise ValueError("rfft: x must be (..., samples), not a single number")
    n = as_int("rfft", "n, by default the number of samples,", x.shape[-1] if n is None else n, least=1)
    return Fourier(n, n // 2 + 1)(_first(with_shape(x, (*x.shape, 1)), -2, n))


@operation
def irfft(spectrum: TensorLike, n: int | None = None) -> Tensor:
    """The `n` samples whose `rfft` is `spectrum` (..., bins, 2). By default, `n` is 2 · (bins - 1)."""
    spectrum = as_float(spectrum)
    if spectrum.ndim < 2 or spectrum.shape[-1] != 2:
        raise ValueError(f"irfft: spectrum must be (..., bins, 2), not {spectrum.shape}")
    n = 2 * (spectrum.shape[-2] - 1) if n is None else n
    n = as_int("irfft", "n, by default 2 · (bins - 1),", n, least=1)
    spectrum = _first(spectrum, -2, n // 2 + 1)
    frames = _frames_from(with_shape(spectrum, (*spectrum.shape[:-1], 1, 2)), n)
    return with_shape(frames, (*spectrum.shape[:-2], n))


@operation
def stft(x: TensorLike, n_fft: int, hop: int, window: TensorLike | None = None) -> Tensor:
    """The `rfft` of a frame of `n_fft` samples around every `hop`-th one of the last axis.

    The result is (..., bins, frames, 2). The signal is mirrored at its ends. Each frame is multiplied by
    `window`, such as `np.hanning(n_fft + 1)[:-1]`. A shorter window stands in the frame's middle.
    """
    x = as_float(x, device_of(x, window))
    n_fft, hop = as_int("stft", "n_fft", n_fft, least=1), as_int("stft", "hop", hop, least=1)
    if not x.ndim or x.shape[-1] <= n_fft // 2:
        raise ValueError(
            f"stft: n_fft {n_fft} needs over {n_fft // 2} samples on the last axis, not {x.shape}"
        )
    frames = frames_of("stft", named(_padded(x, n_fft // 2, n_fft // 2, "reflect"), "padded"), n_fft, hop)
    if window is not None:
        frames = named(frames * _full_window("stft", window, n_fft, x), "frames")
    return swapaxes(rfft(frames), -2, -3)


@operation
def istft(
    spectrum: TensorLike, n_fft: int, hop: int, window: TensorLike | None = None, length: int | None = None
) -> Tensor:
    """The signal whose `stft` with this `n_fft`, `hop` and `window` is nearest to `spectrum`.

    It is cut or padded with zeros to `length` samples. Windows that leave out a sample raise at the next
    host read.
    """
    spectrum = as_float(spectrum, device_of(spectrum, window))
    n_fft, hop = as_int("istft", "n_fft", n_fft, least=1), as_int("istft", "hop", hop, least=1)
    half = n_fft // 2
    if spectrum.ndim < 3 or spectrum.shape[-3::2] != (half + 1, 2) or not spectrum.shape[-2]:
        raise ValueError(
            f"istft: with n_fft {n_fft}, spectrum must be (..., {half + 1}, frames, 2), not {spectrum.shape}"
        )
    if hop > n_fft:
        raise ValueError(f"istft: a hop of {hop} leaves gaps between frames of n_fft {n_fft}")
    frames = _frames_from(spectrum, n_fft)
    if window is None:
        window = filled(1, positions((n_fft,), frames.device), frames.dtype)
    window = _full_window("istft", window, n_fft, frames)
    sums = overlap_add(named(frames * window, "frames"), hop)
    coverage = overlap_add(Broadcast(frames.shape[-2:])(square(window)), hop)
    length = len(coverage) - 2 * half if length is None else as_int("istft", "length", length, least=0)
    kept = Span(len(coverage))[half : half + length]
    sums, coverage = take_span(sums, sums.ndim - 1, kept), named(take_span(coverage, 0, kept), "coverage")
    problem = "the window is 0 at some sample in every frame that has it. Take a smaller hop or length"
    report_any("istft", coverage < _LEAST_COVERAGE, problem)
    return _padded(sums / coverage, 0, length - kept.size)


def _frames_from(spectrum: Tensor, n: int) -> Tensor:
    """(..., bins, frames, 2) → (..., frames, n), by the inverse of `rfft`."""
    *others, bins, frames, _ = spectrum.shape
    floats = with_shape(spectrum, (*others, bins * frames * 2))  # as a CPU is slow along a short axis
    # A bin stands for its mirror image too, unless it is its own. Then it has no imaginary part.
    with unchecked():
        at = positions(floats.shape[-1:], spectrum.device)
        is_own_image, is_real = (at < frames * 2) | (at >= (n + 1) // 2 * frames * 2), at % 2 == 0
    terms = named(where(is_own_image, where(is_real, floats, 0.0), 2 * floats) / n, "terms")
    samples = Fourier(n, n, 1, -1)(swapaxes(with_shape(terms, spectrum.shape), -2, -3))
    return with_shape(samples, (*others, frames, n))


def _full_window(op: str, window: TensorLike, n_fft: int, like: Tensor) -> Tensor:
    window = as_float(window, like.device)
    if window.ndim != 1 or not 0 < len(window) <= n_fft:
        raise ValueError(f"{op}: window must be a vector of 1 to n_fft = {n_fft} values, not {window.shape}")
    before = (n_fft - len(window)) // 2
    return _padded(window, before, n_fft - len(window) - before)


def _padded(x: Tensor, before: int, after: int, mode: str = "constant") -> Tensor:
    return pad(x, [*[(0, 0)] * (x.ndim - 1), (before, after)], mode)


def _first(x: Tensor, axis: int, count: int) -> Tensor:
    return take_span(x, x.ndim + axis, Span(min(count, x.shape[axis])))
