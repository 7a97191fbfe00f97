"""Each way to a Fourier transform, against float64."""

import numpy as np
import pytest
from checks import assert_close, counting, normal
from op_table.signals import irfft, rfft

import litenn as nn
from litenn.ops.signal import tiles
from litenn.ops.signal.fourier import Fourier

HANN = np.hanning(9)[:-1]


def assert_accurate(found, expected):
    assert found.shape == expected.shape
    assert np.linalg.norm(found.numpy() - expected) <= 6e-7 * np.linalg.norm(expected)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.usefixtures("each_style")
@pytest.mark.parametrize(("rows", "n"), [(19, 840), slow(19, 11), slow(3, 44100), slow(1, 100003)])
def test_small_factors_primes_and_long_lines(rows, n):
    assert_accurate(nn.rfft(normal(rows, n)), rfft(np.float64(normal(rows, n))))


@pytest.mark.slow
@pytest.mark.usefixtures("each_style")
@pytest.mark.parametrize("n", [1, 2, 3, 49, 128, 1021, 2048, 6000])
@pytest.mark.parametrize("share", [0.3, 1.5])
@pytest.mark.sweep(3)
def test_both_directions_cut_or_pad_their_input(n, share):
    x, spectrum = normal(2, 3, int(share * n) + 1), normal(2, 3, int(share * n / 2) + 1, 2)
    assert_accurate(nn.rfft(x, n), rfft(np.float64(x), n))
    assert_accurate(nn.irfft(spectrum, n), irfft(spectrum, n))


@pytest.mark.usefixtures("each_style")
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("n", "samples", "bins"), [(2, 2, 2), (64, 37, 33), (1024, 1024, 9), (30, 30, 16), slow(4096, 4096, 2049)]
)
def test_real_lines_of_even_length_and_their_adjoints(n, samples, bins, sign):
    x, seed = nn.tensor(normal(11, samples, 1), requires_grad=True), normal(11, bins, 2)
    y = Fourier(n, bins, 2, sign)(x)
    assert_accurate(y, rfft(np.float64(x.numpy()[..., 0]), n)[:, :bins] * [1, sign])
    (grad,) = nn.grad(y, [x], seed)
    assert_accurate(grad, np.fft.fft(seed @ [1, -1j * sign], n).real[:, :samples, None])


@pytest.mark.usefixtures("each_style")
def test_lines_that_lie_side_by_side_under_jit():
    spectrum = normal(2, 9, 19, 2)
    samples = nn.jit(lambda x: Fourier(16, 16, 1)(x.swapaxes(1, 2)))(spectrum)
    assert_accurate(samples, np.fft.fft(spectrum.swapaxes(1, 2) @ [1, 1j], 16).real[..., None])


@pytest.mark.slow
@pytest.mark.usefixtures("each_style")
def test_a_line_that_takes_more_than_two_steps(monkeypatch):
    monkeypatch.setattr(tiles, "_LONGEST_LINE", 8)
    assert_accurate(nn.rfft(normal(2, 1260)), rfft(np.float64(normal(2, 1260))))


def test_lengths_share_their_kernels_and_rows_stay_apart():
    nn.rfft(normal(3, 12))
    x = normal(5, 400) * np.float32([[1e20], [1], [np.nan], [1e-20], [0]])
    with counting() as counts:
        spectra = nn.rfft(x).numpy()
    assert counts.builds == 0
    assert_close(spectra[1], rfft(x[1]))
    assert_close(spectra[3] * 1e20, rfft(x[3] * 1e20))


@pytest.mark.slow
@pytest.mark.usefixtures("each_style")
@pytest.mark.parametrize(("n_fft", "hop", "window"), [(8, 2, HANN), (9, 1, None), (400, 160, np.ones(321))])
def test_istft_undoes_stft_at_any_length(n_fft, hop, window):
    round_trip = nn.jit(lambda x: nn.istft(nn.stft(x, n_fft, hop, window), n_fft, hop, window, x.shape[-1]))
    for shape in ((2501,), (2, 3, 333)):
        assert_close(round_trip(normal(*shape)), normal(*shape))


@pytest.mark.slow
def test_a_window_that_leaves_out_samples_is_reported():
    with pytest.raises(ValueError, match=r"istft at .*test_signals.py:\d+: the window"):
        nn.istft(normal(5, 4, 2), 8, 8, HANN).numpy()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.rfft(np.zeros((2, 0))), "must be at least 1"),
        (lambda: nn.irfft(np.zeros((2, 5))), r"must be \(..., bins, 2\)"),
        (lambda: nn.stft(np.zeros(4), 8, 2), "needs over 4 samples"),
        (lambda: nn.stft(np.zeros(40), 8, 2, np.ones(9)), "window must be"),
        (lambda: nn.istft(np.zeros((3, 5, 2)), 8, 2), r"must be \(..., 5, frames, 2\)"),
        (lambda: nn.istft(np.zeros((5, 3, 2)), 8, 9), "leaves gaps"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
