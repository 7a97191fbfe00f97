import numpy as np
from checks import case, normal, positive

import litenn as nn


def rfft(x, n=None):
    spectrum = np.fft.rfft(x, n)
    return np.stack([spectrum.real, spectrum.imag], -1)


def irfft(spectrum, n=None):
    return np.fft.irfft(spectrum @ [1, 1j], n)


def stft(x, window, hop=3):
    padded = np.pad(x, [(0, 0), (len(window) // 2,) * 2], "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, len(window), -1)[:, ::hop]
    return rfft(frames * window).swapaxes(1, 2)


def istft(spectrum, window, hop=3):
    frames, size = irfft(spectrum.swapaxes(1, 2), len(window)) * window, len(window)
    sums = np.zeros((len(frames), size + hop * (frames.shape[1] - 1)))
    coverage = np.zeros(sums.shape[1])
    for at in range(frames.shape[1]):
        sums[:, at * hop :][:, :size] += frames[:, at]
        coverage[at * hop :][:size] += window**2
    return (sums / coverage)[:, size // 2 : -(size // 2)]


CASES = [
    case("rfft", lambda x: nn.rfft(x, 8), lambda x: rfft(x, 8), normal(3, 7)),
    case("irfft", nn.irfft, irfft, normal(3, 5, 2)),
    case("stft", lambda x, window: nn.stft(x, 8, 3, window), stft, normal(2, 11), positive(8)),
    case("istft", lambda x, window: nn.istft(x, 8, 3, window), istft, normal(2, 5, 3, 2), positive(8)),
]
