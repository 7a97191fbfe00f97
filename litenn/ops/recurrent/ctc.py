"""Connectionist temporal classification (Graves et al. 2006): a loss for labels whose times are unknown."""

import math

from litenn.core.operation import named, operation
from litenn.core.primitive import Decomposed
from litenn.core.tensor import Tensor, TensorLike, device_of
from litenn.ops.arguments import as_int
from litenn.ops.checks import check_range, report_any
from litenn.ops.elementwise.activations import sigmoid, softplus
from litenn.ops.elementwise.binary import maximum, where
from litenn.ops.elementwise.formula import as_float
from litenn.ops.index.indexing import as_indices
from litenn.ops.index.lookups import take_along_axis
from litenn.ops.recurrent.lengths import as_lengths, inside
from litenn.ops.recurrent.scan import scan
from litenn.ops.reduce.losses import reduce_loss
from litenn.ops.shape.arranging import pad, roll
from litenn.ops.shape.creation import positions
from litenn.ops.shape.views import broadcast_to

_IMPOSSIBLE = -1e28  # as a log-probability. Two infinite ones would differ by NaN


class _LogAddExp(Decomposed):
    def decompose(self, a: Tensor, b: Tensor) -> Tensor:
        return where(a > b, a, b) + softplus(-abs(a - b))

    def gradient(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
        share = grad * sigmoid(a - b)
        return [share, grad - share]


_log_add_exp = _LogAddExp()


@operation
def ctc_loss(
    log_probs: TensorLike,
    labels: TensorLike,
    input_lengths: TensorLike,
    label_lengths: TensorLike,
    blank: int = 0,
    reduction: str = "mean",
) -> Tensor:
    """-log of the chance that the frames spell the labels, once repeats are merged and blanks are dropped.

    `log_probs` is (T, B, C), as from `log_softmax`, and `labels` is (B, S). Row b has `input_lengths[b]`
    frames and `label_lengths[b]` labels; the padding after them may hold anything. `blank` is the class that
    spells nothing. `reduction` is "none", "sum" or "mean", which first divides each loss by its label length.
    A row with too few frames for its labels has an infinite loss, and no gradient.

    >>> halves = nn.log_softmax(nn.zeros((2, 1, 2)))  # 01, 10 and 11 all spell 1
    >>> round(nn.exp(-nn.ctc_loss(halves, [[1]], [2], [1])).item(), 3)
    0.75
    """
    device = device_of(log_probs, labels, input_lengths, label_lengths)
    log_probs, labels = as_float(log_probs, device), as_indices("ctc_loss", labels, device)
    if log_probs.ndim != 3 or labels.ndim != 2 or len(labels) != log_probs.shape[1]:
        raise ValueError(
            "ctc_loss: log_probs must be (T, B, C) and the padded labels (B, S), "
            f"not {log_probs.shape} and {labels.shape}"
        )
    frames, _, classes = log_probs.shape
    if not 0 <= as_int("ctc_loss", "blank", blank) < classes:
        raise ValueError(f"ctc_loss: blank must be one of the {classes} classes, not {blank}")
    input_lengths = as_lengths("ctc_loss", input_lengths, log_probs, "input_lengths", "log_probs")
    label_lengths = as_lengths("ctc_loss", label_lengths, labels.T, "label_lengths", "labels")
    is_label = positions(labels.shape[1:], device) < label_lengths[:, None]
    report_any("ctc_loss", is_label & (labels == blank), f"a label is {blank}, which is the blank")
    symbols = pad(where(is_label, labels, blank), [(0, 0), (1, 0)], value=blank)
    check_range("ctc_loss", symbols, classes)

    counts = positions(symbols.shape[1:], device)
    certain_blank = where(counts == 0, 0.0, _IMPOSSIBLE)
    emitted = maximum(take_along_axis(log_probs, symbols[None]), _IMPOSSIBLE)
    emitted = where(inside(input_lengths, frames), emitted, certain_blank)  # so padding spells nothing
    spelled = _log_chances(named(emitted, "emitted"), symbols, broadcast_to(certain_blank, symbols.shape))
    losses = where(counts == label_lengths[:, None], -spelled, 0.0).sum(1)
    losses = where(losses > -_IMPOSSIBLE / 2, math.inf, losses)
    if reduction == "mean":
        losses = losses / maximum(label_lengths, 1)
    return reduce_loss("ctc_loss", losses, reduction)


def _log_chances(emitted: Tensor, symbols: Tensor, start: Tensor) -> Tensor:
    """For each j, that the frames spell just the first j labels. `symbols` is the blank, then the labels.

    The carry has those chances so far. It also has the part of them whose last frame was label j, and the
    part from which label j + 1 may follow: if the two labels are equal, that takes a blank between them.
    """
    needs_blank = symbols == roll(symbols, -1, 1)

    def step(carry: tuple[Tensor, ...], frame: tuple[Tensor, Tensor]) -> tuple[tuple[Tensor, ...], None]:
        (spelled, on_label, ready), (blank, label) = carry, frame
        arriving = pad(ready[:, :-1], [(0, 0), (1, 0)], value=_IMPOSSIBLE)
        on_blank, on_label = spelled + blank, _log_add_exp(on_label, arriving) + label
        spelled = _log_add_exp(on_blank, on_label)
        return (spelled, on_label, where(needs_blank, on_blank, spelled)), None

    blanks = broadcast_to(emitted[:, :, :1], emitted.shape)  # so that no step has to add up their gradients
    spelled: Tensor = scan(step, (start, start + _IMPOSSIBLE, start), (blanks, emitted))[0][0]
    return spelled
