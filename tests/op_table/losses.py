import numpy as np
from checks import case, integers, normal

import litenn as nn
from op_table.elementwise import softmax

LOGITS, LABELS = normal(2, 3, 5), integers(2, 3)


def cross_entropies(logits, labels, smoothing=0.0):
    weights = np.eye(5)[labels] * (1 - smoothing) + smoothing / 5
    return -(weights * np.log(softmax(logits))).sum(-1)


CASES = [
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
    case("mse_loss", nn.mse_loss, lambda a, b: ((a - b) ** 2).mean(), LOGITS, normal(2, 3, 5, seed=1)),
]
