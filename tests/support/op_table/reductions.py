import numpy as np
from checks import case, integers, normal, together

import litenn as nn

X = normal(2, 3, 5)
SOME = X > -0.7


def rms_norm(x, gamma):
    return gamma * x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def layer_norm(x, gamma, beta):
    return rms_norm(x - x.mean(-1, keepdims=True), gamma) + beta


def along(name, axis, x=X, **options):
    ours, theirs = getattr(nn, name), getattr(np, name)
    return case(
        f"{name} {axis} {x.dtype}",
        lambda x: ours(x, axis, **options),
        lambda x: theirs(x, axis, **options),
        x,
    )


def leaky_totals(x, rate):
    totals = [x[0]]
    for row in x[1:]:
        totals.append(rate * totals[-1] + row)
    return np.stack(totals)


def scanned(x, rate):
    return nn.scan(lambda total, row: (rate * total + row,) * 2, x[0] * 0, x)[1]


CASES = [
    along("sum", None),
    along("sum", (0, 2), keepdims=True),
    along("sum", 1, X > 0),
    along("mean", -1),
    along("mean", 0, integers(3, 5)),
    along("max", 1),
    along("max", None, integers(3, 5, low=-9, high=-1)),
    along("min", (0, 2)),
    along("argmax", -1),
    along("argmin", None),
    together(along("var", (0, 2), ddof=1), along("std", -1, keepdims=True)),
    along("prod", (0, 2), np.where(X > 1.5, 0, X)),
    together(along("any", 1, SOME), along("all", (0, 1), SOME)),
    case("logsumexp", lambda x: nn.logsumexp(x, 1), lambda x: np.log(np.exp(x).sum(1)), X),
    case("norm", lambda x: nn.norm(x, (0, 2)), lambda x: np.sqrt((x * x).sum((0, 2))), X),
    along("cumsum", 1),
    along("cumsum", None, integers(3, 101)),
    along("cumprod", -1, np.where(abs(X) < 0.5, 0, X)),
    case("layer_norm", nn.layer_norm, layer_norm, X, normal(5), normal(5, seed=1)),
    case("rms_norm", nn.rms_norm, rms_norm, X, normal(5)),
    case("moments", lambda x: nn.moments(x, (0, 2)), lambda x: (x.mean((0, 2)), x.var((0, 2))), X),
    case("scan", scanned, leaky_totals, normal(3, 4), normal(4)),
]
