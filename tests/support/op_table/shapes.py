import numpy as np
from checks import case, normal, together

import litenn as nn
from op_table.elementwise import same

X = normal(2, 3, 5)


def like_numpy(name, *arguments, **options):
    ours, theirs = getattr(nn, name), getattr(np, name)
    return case(name, lambda x: ours(x, *arguments, **options), lambda x: theirs(x, *arguments, **options), X)


def made(library, x):
    flat = library.zeros(x.shape) + library.ones(x.shape) + library.full(x.shape, 2.5) + library.zeros_like(x)
    flat = flat * library.linspace(2, -1, 5)
    return x * library.arange(1, 3.5, 0.5) + library.eye(3, 5) * flat + library.ones_like(x)


def diagonals(library, x):
    return library.diag(x.sum(0), 1), library.diag(x[:, 0, 0], -2)


CASES = [
    case("reshape", lambda x: nn.reshape(x, (5, -1)), lambda x: x.reshape(5, 6), X),
    same("reshape of a transpose", lambda x: x.T.reshape(3, 10) * x.reshape(3, 10), X),
    case("transpose", lambda x: nn.transpose(x, (1, 2, 0)), lambda x: x.transpose(1, 2, 0), X),
    case("flatten", nn.flatten, lambda x: x.reshape(2, 15), X),
    case(
        "broadcast_to",
        lambda x: nn.broadcast_to(x, (2, 3, 4)),
        lambda x: np.broadcast_to(x, (2, 3, 4)),
        normal(3, 1),
    ),
    together(
        like_numpy("swapaxes", 0, -1),
        like_numpy("expand_dims", (0, -2)),
        case("squeeze", lambda x: nn.squeeze(x[:, :1], 1), lambda x: x[:, 0], X),
        like_numpy("flip", (0, 2)),
        case("rot90", lambda x: nn.rot90(x, 3), lambda x: np.rot90(x, 3, (1, 2)), X),
        like_numpy("tril", 1),
        like_numpy("triu", -1),
    ),
    together(
        like_numpy("tile", (2, 1, 1, 3)), like_numpy("repeat", 2, 1), like_numpy("repeat", [2, 0, 1], 1)
    ),
    together(
        like_numpy("diagonal", -1, 2, 1),
        case("diag", lambda x: diagonals(nn, x), lambda x: diagonals(np, x), X),
    ),
    together(like_numpy("roll", (1, -7), (1, 2)), like_numpy("split", [1, 4], 2)),
    together(
        case("pad", lambda x: nn.pad(x, (1, 0), value=2), lambda x: np.pad(x, (1, 0), constant_values=2), X),
        like_numpy("pad", [(0, 0), (5, 1), (0, 2)], mode="reflect"),
        like_numpy("pad", [(0, 0), (0, 0), (2, 1)], mode="edge"),
    ),
    case(
        "stack of many",
        lambda x: nn.stack([x[row % 2] for row in range(11)], 1),
        lambda x: np.stack([x[row % 2] for row in range(11)], 1),
        X,
    ),
    case(
        "concat,stack",
        lambda a, b: (nn.concat([a, b[:, :2], a], 1), nn.stack([a, b], -1)),
        lambda a, b: (np.concatenate([a, b[:, :2], a], 1), np.stack([a, b], -1)),
        X,
        normal(2, 3, 5, seed=1),
    ),
    case(
        "zeros,ones,full,zeros_like,ones_like,arange,linspace,eye",
        lambda x: made(nn, x),
        lambda x: made(np, x),
        X,
    ),
    same("slices", lambda x: (x[1], x[:, -1, 1:4], x[..., None, ::2]), X),
    same("slices backwards", lambda x: (x[::-1, :, 3:0:-2], x[:, 5:]), X),
]
