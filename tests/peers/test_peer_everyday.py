"""Weighted losses, sorts, transforms and pools against PyTorch's."""

# ruff: noqa: F811
import numpy as np
import pytest
from checks import assert_close, integers, normal, positive
from test_peer_modules import torch  # noqa: F401

import litenn as nn

pytestmark = pytest.mark.peer


def assert_same(torch, ours, theirs, *arrays, tolerance=2e-5):
    """The result, and its gradient for the first array."""
    x, twin = nn.tensor(arrays[0], requires_grad=True), torch.tensor(arrays[0], requires_grad=True)
    found, expected = ours(x, *arrays[1:]), theirs(twin, *map(torch.tensor, arrays[1:]))
    assert_close(found, expected.detach(), tolerance)
    grad = normal(*found.shape, seed=3)
    expected.backward(torch.tensor(grad))
    assert_close(nn.grad(found, [x], grad)[0], twin.grad, tolerance)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.3])
@pytest.mark.parametrize("labels", [np.int64([2, 0, -100, 3, 1]), positive(5, 4) / 5], ids=["hard", "soft"])
def test_class_weights(torch, labels, smoothing, reduction):
    ignored = -100 if labels.ndim == 1 else None
    assert_same(
        torch,
        lambda x, y, weight: nn.cross_entropy(x, y, ignored, smoothing, reduction, weight),
        lambda x, y, weight: torch.nn.functional.cross_entropy(
            x, y, weight, reduction=reduction, label_smoothing=smoothing
        ),
        normal(5, 4),
        labels,
        np.float32([0.5, 3, 0, 1]),
    )


def test_pos_weight(torch):
    assert_same(
        torch,
        lambda x, t, weight: nn.binary_cross_entropy_with_logits(x, t, pos_weight=weight),
        lambda x, t, weight: torch.nn.functional.binary_cross_entropy_with_logits(x, t, pos_weight=weight),
        40 * normal(5, 3),
        np.float32(normal(5, 3, seed=1) > 0),
        np.float32([0.01, 1, 30]),
    )


@pytest.mark.parametrize("descending", [False, True])
def test_sort_with_ties(torch, descending):
    assert_same(
        torch,
        lambda x: nn.sort(x, 0, descending),
        lambda x: torch.sort(x, dim=0, descending=descending, stable=True).values,
        np.round(normal(300, 3)),
    )


@pytest.mark.parametrize(
    ("n_fft", "hop", "size", "length"), [(64, 16, 64, None), (45, 7, 30, 280), (22, 5, 22, 340)]
)
@pytest.mark.filterwarnings("ignore:The length of signal is shorter")
def test_stft_and_istft(torch, n_fft, hop, size, length):
    def their_stft(x, window):
        return torch.view_as_real(torch.stft(x, n_fft, hop, size, window, return_complex=True))

    def their_istft(x, window):
        return torch.istft(torch.view_as_complex(x), n_fft, hop, size, window, length=length)

    window, spectrum = positive(size), normal(2, n_fft // 2 + 1, 300 // hop + 1, 2)
    assert_same(torch, lambda x, w: nn.stft(x, n_fft, hop, w), their_stft, normal(2, 301), window)
    assert_same(torch, lambda x, w: nn.istft(x, n_fft, hop, w, length), their_istft, spectrum, window)


@pytest.mark.parametrize("size", [1, (2, 3), (4, 7), (13, 20)])
def test_adaptive_avg_pool2d(torch, size):
    theirs = torch.nn.AdaptiveAvgPool2d(size)
    assert_same(torch, lambda x: nn.adaptive_avg_pool2d(x, size), theirs, normal(2, 3, 10, 9))


@pytest.mark.parametrize("options", [(2, 2, 0), (3, 2, 1), (100, 3, 20)])
def test_pools_of_signals(torch, options):
    x, average = normal(2, 3, 211), torch.nn.AvgPool1d(*options, count_include_pad=False)
    assert_same(torch, lambda x: nn.max_pool1d(x, *options), torch.nn.MaxPool1d(*options), x)
    assert_same(torch, lambda x: nn.avg_pool1d(x, *options), average, x)


def test_scatter_add(torch):
    ids, values = np.int64(integers(4, 50)), normal(4, 50)
    assert_same(
        torch,
        lambda values, x, ids: nn.scatter_add(x, ids, values),
        lambda values, x, ids: x.scatter_add(1, ids, values),
        values,
        normal(4, 5),
        ids,
    )
