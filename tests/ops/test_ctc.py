"""The corners of `ctc_loss`. The op table has its gradients."""

import numpy as np
import pytest
from checks import assert_close, normal
from op_table.losses import ctc_losses

import litenn as nn

LABELS = np.int32([[0, 0, 1], [1, 0, 9], [-1, -1, -1], [1, 1, 1], [9, 9, 9]])
LENGTHS = np.int32([5, 3, 4, 4, 0]), np.int32([3, 2, 0, 3, 0])  # the fourth row needs five frames


@nn.jit
def both_passes(log_probs, labels, *lengths):
    log_probs = nn.tensor(log_probs, requires_grad=True)
    losses = nn.ctc_loss(log_probs, labels, *lengths, blank=2, reduction="none")
    return losses.detach(), nn.grad(losses.sum(), [log_probs])[0]


def test_padding_empty_rows_and_impossible_paths():
    log_probs, is_padding = normal(5, 5, 3), np.arange(5)[:, None] >= LENGTHS[0]
    log_probs[0, 1, 2], log_probs[is_padding] = -np.inf, np.nan
    losses, grad = (x.numpy() for x in both_passes(log_probs, LABELS, *LENGTHS))
    assert_close(losses, ctc_losses(log_probs.astype(np.float64), LABELS, *LENGTHS, blank=2))
    assert losses[3] == np.inf and not grad[is_padding].any()
    assert_close(-grad.sum(2), (~is_padding & np.isfinite(losses)).astype(float))  # each frame has one class


@pytest.mark.parametrize(
    ("labels", "lengths", "error", "message"),
    [
        (np.where(LABELS == 0, 2, LABELS), LENGTHS, ValueError, "a label is 2, which is the blank"),
        (np.where(LABELS == 0, 3, LABELS), LENGTHS, IndexError, "ctc_loss.* 3 is out of range"),
        (np.where(LABELS == 0, -1, LABELS), LENGTHS, IndexError, "ctc_loss.* -1 is out of range"),
        (LABELS, (LENGTHS[0] + 1, LENGTHS[1]), IndexError, "input_lengths"),
        (LABELS.ravel(), LENGTHS, ValueError, r"padded labels \(B, S\)"),
    ],
)
def test_bad_labels_and_lengths(labels, lengths, error, message):
    with pytest.raises(error, match=message):
        both_passes(normal(5, 5, 3), labels, *lengths)[0].numpy()
