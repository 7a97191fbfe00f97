import numpy as np
from checks import case, normal

import litenn as nn
from op_table.elementwise import same

X = normal(2, 3, 5)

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
    same("slices", lambda x: (x[1], x[:, -1, 1:4], x[..., None, ::2]), X),
    same("slices backwards", lambda x: (x[::-1, :, 3:0:-2], x[:, 5:]), X),
]
