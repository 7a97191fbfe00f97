"""Each way to sort, at the lengths around its limits."""

import numpy as np
import pytest
from checks import assert_close, counting, integers, normal

import litenn as nn

pytestmark = pytest.mark.usefixtures("each_style")


@pytest.mark.parametrize(
    ("rows", "length", "k"),
    [
        *((301, 5, 5), (3, 96, 96), (3, 97, 97), (3, 601, 5), (2, 2049, 2049), (3, 4999, 700)),
        *((1, 50257, 50), (2, 9000, 1024), (2, 33001, 1500), (2, 16385, 16385)),
    ],
)
def test_topk_keeps_ties_in_order(rows, length, k):
    ties, rising = integers(rows, length, low=-100, high=100), np.sort(normal(rows, length))
    for x in (np.float32(ties), normal(rows, length), rising):
        order = np.argsort(-x, 1, kind="stable")[:, :k]
        values, places = nn.topk(x, k, 1)
        assert_close(places, order)
        assert_close(values, np.take_along_axis(x, order, 1), 0)


@pytest.mark.slow
@pytest.mark.parametrize("length", [23, 3001])
@pytest.mark.parametrize(
    "choices",
    [
        np.float32([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -1.5]),
        np.int32([-(2**31), 2**31 - 1, -1, 0, 2**24, 2**24 + 1]),
        np.uint8([0, 1, 255]),
        np.array([False, True]),
    ],
    ids=lambda choices: choices.dtype.name,
)
def test_sorts_are_stable_both_ways_at_the_ends_of_each_type(choices, length):
    x = choices[integers(length, high=len(choices))]
    rising, falling = np.argsort(x, kind="stable"), length - 1 - np.argsort(x[::-1], kind="stable")[::-1]
    for descending, order in ((False, rising), (True, falling)):
        assert_close(nn.argsort(x, descending=descending), order)
        assert nn.sort(x, None, descending).numpy().tobytes() == x[order].tobytes()


@pytest.mark.parametrize(
    ("length", "k", "on_cpu", "on_gpu"), [(4096, 4096, 2, 2), (32768, 32768, 3, 18), (50257, 50, 2, 3)]
)
def test_a_sort_takes_few_launches(length, k, on_cpu, on_gpu, device):
    most = on_cpu if device.traits.is_cpu else on_gpu
    x = nn.tensor(normal(1, length))
    with counting() as counts:
        nn.topk(x, k)
    assert counts.launches <= most + 2  # with the keys before it, and the values after it


@pytest.mark.parametrize("count", [33, 1301])
def test_the_gradient_of_many_repeated_lookups_in_each_row(count):
    table = nn.tensor(normal(3, 7), requires_grad=True)
    ids, grad = integers(3, count, high=7), normal(3, count)
    (found,) = nn.grad(nn.take_along_axis(table, ids, 1), [table], grad)
    assert_close(found, [np.bincount(*row, minlength=7) for row in zip(ids, grad)])
