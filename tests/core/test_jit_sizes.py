"""A free size acts as an int, whatever Python does with it."""

import builtins
import copy
import dataclasses
import fractions
import json
import math
import pickle

import numpy as np
import pytest

import litenn as nn


@dataclasses.dataclass
class Box:
    count: int


USES_OF_A_SIZE = {
    "comparison": lambda n: 2 if 4 <= n <= 6 else 1,
    "table": lambda n: {4: 10, 7: 20}.get(n, 0),
    "set": lambda n: n in {5, 8},
    "key": lambda n: sum({n: 1, 5: 2}.values()),
    "range": lambda n: sum(range(n)),
    "list": lambda n: len([0] * n) + [1, 2, 3][n % 3],
    "text": lambda n: len(f"{n * n}") + len(str(n * 3)) + len(repr((n * 2,))),
    "numpy": lambda n: float(np.arange(n).sum() + np.prod((n, 2)) + np.sqrt(n)),
    "numpy's types": lambda n: (np.ones(2, np.float32) * n).itemsize + (np.uint8(2) * n).itemsize,
    "math": lambda n: math.sqrt(n) + math.gcd(n, 6) + math.ceil(n / 3) + round(n / 4),
    "floats": lambda n: n**-0.5 + (1 / n > 0.2) + int(n / 2),
    "powers": lambda n: 2 ** (n - 5) + n**2,
    "bits": lambda n: (n & 1) + (1 << n) + n.bit_length() + ~n,
    "division": lambda n: sum(divmod(-n, 3)) + 17 // n + 17 % n,
    "isinstance": lambda n: isinstance(n, int) + 2 * isinstance(n, float) + 4 * isinstance(n / 2, float),
    "type": lambda n: type(n) is int,
    "fraction": lambda n: float(fractions.Fraction(1, 2) * n),
    "complex": lambda n: abs(n * 1j) + (n == 5 + 0j),
    "json": lambda n: len(json.dumps([n * n])),
    "copies": lambda n: copy.deepcopy(n) + copy.copy(n) + pickle.loads(pickle.dumps(n)),
    "dataclass": lambda n: Box(n) == Box(6),
    "sorting": lambda n: sorted([n, 5, 7])[1] + max(n, 6),
}


@pytest.mark.parametrize("use", USES_OF_A_SIZE.values(), ids=USES_OF_A_SIZE)
@pytest.mark.filterwarnings("ignore:the jitted")
def test_whatever_python_does_with_a_size_gives_the_plain_result(use):
    def of_a_shape(x):
        return use(x.shape[0]), use(len(x))

    functions = nn.jit(of_a_shape), nn.jit(lambda n: use(n))
    for n in (3, 4, 5, 6, 7, 8, 1, 4, 10, 5):
        results = [*functions[0](nn.zeros(n)), functions[1](n)]
        assert results == [use(n)] * 3 and {*map(type, results)} == {type(use(n))}
    assert type(builtins.len) is type(abs)


def test_a_size_that_is_stored_outside_is_a_plain_int():
    box = Box(0)

    @nn.jit
    def store(x):
        box.count = len(x)

    for size in (3, 4, 5, 4):
        store(nn.zeros(size))
        assert box.count == size and type(box.count) is int
