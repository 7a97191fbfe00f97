"""The merge sort on rows long enough for several passes, through the two ops that use it."""

import numpy as np
import pytest
from checks import assert_close, integers, normal

import litenn as nn

pytestmark = pytest.mark.usefixtures("each_style")


@pytest.mark.parametrize(("length", "k"), [(65, 65), (601, 5), (4999, 700)])
def test_topk_of_long_rows_keeps_ties_in_order(length, k):
    x = integers(3, length, high=200).astype(np.float32)
    order = np.argsort(-x, 1, kind="stable")[:, :k]
    values, places = nn.topk(x, k, 1)
    assert_close(places, order)
    assert_close(values, np.take_along_axis(x, order, 1))


@pytest.mark.parametrize("count", [33, 1301])
def test_the_gradient_of_many_repeated_lookups_in_each_row(count):
    table = nn.tensor(normal(3, 7), requires_grad=True)
    ids, grad = integers(3, count, high=7), normal(3, count)
    (found,) = nn.grad(nn.take_along_axis(table, ids, 1), [table], grad)
    assert_close(found, [np.bincount(*row, minlength=7) for row in zip(ids, grad)])
