import itertools

import numpy as np
from checks import case, integers, normal, positive, together

import litenn as nn
from op_table.elementwise import softmax

LOGITS, LABELS = normal(2, 3, 5), integers(2, 3)
PAIR = LOGITS, normal(2, 3, 5, seed=1)


def huber(error, delta):
    return np.where(error <= delta, error**2 / 2, delta * (error - delta / 2)).mean()


def cross_entropies(logits, labels, smoothing=0.0):
    weights = np.eye(5)[labels] * (1 - smoothing) + smoothing / 5
    return -(weights * np.log(softmax(logits))).sum(-1)


def weighted(logits, labels, weight):
    counts = labels != -100
    targets = np.eye(5)[labels % 5] * 0.8 + 0.2 / 5
    return -(targets * weight * np.log(softmax(logits)))[counts].sum() / weight[labels[counts]].sum()


def ctc_losses(log_probs, labels, input_lengths, label_lengths, blank=0):
    """By its definition: every path through the frames that spells the labels."""
    losses = []
    for row, (frames, count) in enumerate(zip(input_lengths, label_lengths, strict=True)):
        paths = itertools.product(range(log_probs.shape[2]), repeat=frames)
        wanted = [*labels[row, :count]]
        spelling = (x for x in paths if [c for c, _ in itertools.groupby(x) if c != blank] == wanted)
        losses.append(-np.logaddexp.reduce([log_probs[range(frames), row, x].sum() for x in spelling]))
    return np.array(losses)


CASES = [
    case(
        "ctc_loss",
        lambda x: nn.ctc_loss(x, [[1, 1], [2, -1]], [4, 3], [2, 1]),
        lambda x: (ctc_losses(x, np.array([[1, 1], [2, -1]]), [4, 3], [2, 1]) / [2, 1]).mean(),
        normal(4, 2, 3),
    ),
    case("cross_entropy", nn.cross_entropy, lambda x, y: cross_entropies(x, y).mean(), LOGITS, LABELS),
    case(
        "cross_entropy smoothed, ignoring a label",
        lambda x, y: nn.cross_entropy(x, y, ignore_index=-100, label_smoothing=0.2),
        lambda x, y: cross_entropies(x, y % 5, 0.2)[y != -100].mean(),
        LOGITS,
        np.int32([[1, -100, 4], [0, 2, -100]]),
    ),
    case(
        "cross_entropy of probabilities",
        lambda x, p: nn.cross_entropy(x, p, reduction="none"),
        lambda x, p: -(p * np.log(softmax(x))).sum(-1),
        LOGITS,
        softmax(normal(2, 3, 5, seed=1)),
    ),
    case(
        "cross_entropy with class weights",
        lambda x, y, weight: nn.cross_entropy(x, y, -100, 0.2, weight=weight),
        weighted,
        LOGITS,
        np.int32([[1, -100, 4], [0, 2, -100]]),
        positive(5),
    ),
    case(
        "binary_cross_entropy_with_logits with pos_weight",
        lambda x, t, weight: nn.binary_cross_entropy_with_logits(x, t, "none", weight),
        lambda x, t, weight: weight * t * np.logaddexp(0, -x) + (1 - t) * np.logaddexp(0, x),
        *PAIR,
        positive(5),
    ),
    together(
        case("mse_loss", nn.mse_loss, lambda a, b: ((a - b) ** 2).mean(), *PAIR),
        case("l1_loss", lambda a, b: nn.l1_loss(a, b, "none"), lambda a, b: abs(a - b), *PAIR),
        case("huber_loss", lambda a, b: nn.huber_loss(a, b, 0.7), lambda a, b: huber(abs(a - b), 0.7), *PAIR),
        case(
            "binary_cross_entropy_with_logits",
            nn.binary_cross_entropy_with_logits,
            lambda x, t: (t * np.logaddexp(0, -x) + (1 - t) * np.logaddexp(0, x)).mean(),
            *PAIR,
        ),
    ),
]
