import numpy as np
from checks import case, integers, normal

import litenn as nn

X = normal(2, 3, 5)


def along(name, axis, x=X, **options):
    ours, theirs = getattr(nn, name), getattr(np, name)
    return case(
        f"{name} {axis} {x.dtype}",
        lambda x: ours(x, axis, **options),
        lambda x: theirs(x, axis, **options),
        x,
    )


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
    case("moments", lambda x: nn.moments(x, (0, 2)), lambda x: (x.mean((0, 2)), x.var((0, 2))), X),
]
