"""Weighted losses, sorts, transforms and pools against PyTorch's."""

# ruff: noqa: F811
import numpy as np
import pytest
from checks import assert_close, normal, positive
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
