import numpy as np
from checks import case, integers, normal

import litenn as nn
from op_table.elementwise import same

X = normal(3, 4, 5)
ROWS, MASK = np.int32([2, -1, 0, 2]), np.array([True, False, True, True])


def changed(x, value, rows):
    y = x * 1
    y[::2, 1] = value[0]
    y[rows, 2] = value
    y[y > 1] = 0.5
    return y


def topk(x):
    order = np.argsort(-x, 1)[:, :3]
    return np.take_along_axis(x, order, 1), order


def scatter_add(x, ids, values):
    result = x.copy()
    np.add.at(result, (np.arange(len(x))[:, None], ids[..., 0]), values)
    return result


def segments(x, ids):
    """The last segment is empty."""
    members = [x[ids == each] for each in range(4)]
    return np.stack([each.sum(0) for each in members]), np.stack(
        [each.max(0, initial=-9) for each in members]
    )


CASES = [
    same("x[arrays]", lambda x, rows: (x[rows], x[rows[:, None], 1:, rows], x[:, MASK]), X, ROWS),
    same("x[...] = value", changed, X, normal(4, 5), ROWS),
    case("embedding", nn.embedding, lambda ids, weight: weight[ids], integers(5, 9, high=7), normal(7, 3)),
    case("one_hot", lambda x: nn.one_hot(x, 5), lambda x: np.eye(5)[x], integers(3, 4)),
    case(
        "take_along_axis",
        lambda x, ids: nn.take_along_axis(x, ids, 1),
        lambda x, ids: np.take_along_axis(x, ids, 1),
        X,
        integers(3, 6, 1, low=-4, high=4),
    ),
    case("topk", lambda x: nn.topk(x, 3, 1), topk, X),
    case(
        "sort,argsort",
        lambda x: (nn.sort(x), nn.argsort(x, 1, descending=True)),
        lambda x: (np.sort(x), np.argsort(-x, 1)),
        X,
    ),
    case(
        "scatter_add",
        lambda x, ids, values: nn.scatter_add(x, ids, values, 1),
        scatter_add,
        X,
        integers(3, 6, 1, low=-4, high=4),
        normal(3, 6, 5),
    ),
    case(
        "segment_sum,segment_max",
        lambda x, ids: (nn.segment_sum(x, ids, 4), nn.maximum(nn.segment_max(x, ids, 4), -9)),
        segments,
        normal(6, 2, 2),
        np.int32([2, 0, 2, 1, 0, 2]),
    ),
]
