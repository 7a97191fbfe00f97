import numpy as np
from checks import case, integers, normal

import litenn as nn

SHAPES = [((3, 5), (5, 7)), ((2, 1, 3, 5), (3, 5, 2)), ((5,), (2, 5, 3)), ((3, 5), (5,)), ((5,), (5,))]

CASES = [
    *(case(f"matmul {a} {b}", nn.matmul, np.matmul, normal(*a), normal(*b, seed=1)) for a, b in SHAPES),
    case("matmul of integers", nn.matmul, np.matmul, integers(3, 5), integers(5, 2)),
    case("dense", nn.dense, lambda x, w, b: x @ w.T + b, normal(2, 3, 5), normal(7, 5), normal(7)),
]
