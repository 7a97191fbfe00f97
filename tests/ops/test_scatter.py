"""Each way to sum by index, for ids that are even, skewed, all equal or out of range."""

import numpy as np
import pytest
from checks import assert_close, counting, integers, normal

import litenn as nn
from litenn.ops.index.gathering import Scatter

pytestmark = pytest.mark.usefixtures("each_style")


def sums(ids, values, rows):
    table = np.zeros((rows, *values.shape[1:]))
    np.add.at(table, ids, values)
    return table


def skewed(count, rows):
    return np.int32((np.random.default_rng(0).zipf(1.3, count) - 1) % rows)


@pytest.mark.parametrize(
    ("count", "rows", "features"),
    [(3, 5, 16), (32, 7, 3), (33, 300, 24), (1057, 256, 16), (33_001, 70_001, 1)],
)
def test_rows_add_up_whatever_the_ids(count, rows, features):
    values = normal(count, features)
    for ids in (integers(count, high=rows), skewed(count, rows), np.full(count, rows - 1)):
        found = nn.scatter_add(nn.zeros((rows, features)), ids[:, None], values, 0)
        assert_close(found, sums(ids, values, rows), 1e-4)


def test_a_bad_id_adds_to_no_row():
    ids, values = skewed(2 * 1057, 256).reshape(2, -1), normal(2, 1057, 16)
    ids[:, ::3] = np.resize([-1, 256, 257, 2**31 - 1, -(2**31), 512], ids[:, ::3].shape)
    found = nn.jit(Scatter(256))(nn.tensor(values), nn.tensor(ids))
    is_good = (ids >= 0) & (ids < 256)
    assert_close(found, [sums(at[good], x[good], 256) for at, x, good in zip(ids, values, is_good)], 1e-4)


@pytest.mark.parametrize("features", [1, 16])
def test_a_long_sum_keeps_its_digits_and_its_bits(features):
    ids, values = np.arange(200_000)[:, None] // 199_000, np.full((200_000, features), 0.1, np.float32)
    found = [nn.scatter_add(nn.zeros((2, features)), ids, values, 0).numpy() for _ in range(2)]
    np.testing.assert_allclose(found[0], sums(ids[:, 0], np.float64(values), 2), 2e-6)
    assert found[0].tobytes() == found[1].tobytes()


def test_messages_are_never_stored_and_their_ids_are_sorted_once():
    nodes, edges, features = 40, 1057, 16
    x, sources, targets = normal(nodes, features), skewed(edges, nodes), integers(edges, high=nodes)

    def passed(x, sources, targets):
        ids = nn.broadcast_to(targets[:, None], (edges, features))
        return nn.scatter_add(nn.zeros(x.shape), ids, x[sources] - x[targets], 0)

    @nn.jit
    def both_passes(x, *ends):
        x = nn.tensor(x, requires_grad=True)
        y = passed(nn.tanh(passed(x, *ends) / 64), *ends)
        return y, nn.grad(y, [x], y.detach())[0]

    def with_matrix(x):
        matrix = sums(targets, np.eye(nodes)[sources] - np.eye(nodes)[targets], nodes)
        hidden = np.tanh(matrix @ x / 64)
        return matrix @ hidden, matrix.T @ ((matrix.T @ matrix @ hidden) * (1 - hidden**2)) / 64

    with nn.profile() as profile:
        found = both_passes(x, sources, targets)
    for ours, expected in zip(found, with_matrix(x)):
        assert_close(ours / np.abs(expected).max(), expected / np.abs(expected).max(), 1e-4)
    written = [np.prod(shape) for kernel in profile.kernels for shape in kernel.description.writes]
    assert max(written) < edges * features
    assert sum(kernel.launches for kernel in profile.kernels if kernel.name.startswith("run_starts")) == 2


def test_broadcast_indices_take_whole_rows():
    x, ids, dy = normal(3, 7, 16), integers(3, 33, 1, low=-7, high=7), normal(3, 33, 16)
    table, wide = nn.tensor(x, requires_grad=True), nn.broadcast_to(ids, dy.shape)
    taken = nn.take_along_axis(table, wide, 1)
    assert_close(taken, np.take_along_axis(x, ids, 1), 0)
    assert_close(nn.grad(taken, [table], dy)[0], [sums(at[:, 0], each, 7) for at, each in zip(ids, dy)])
    assert_close(nn.take_along_axis(x[..., :1], wide, 1), np.take_along_axis(x[..., :1], wide.numpy(), 1), 0)


@pytest.mark.parametrize(("length", "k"), [(1301, 1301), (1301, 7), (19, 7)])
def test_the_gradient_of_a_sort_goes_back_to_its_places(length, k, device):
    x, dy = nn.tensor(normal(3, length), requires_grad=True), nn.tensor(normal(3, k))
    values, places = nn.topk(x, k)
    expected = np.zeros(x.shape)
    np.put_along_axis(expected, places.numpy(), dy.numpy(), 1)
    with counting() as counts:
        (found,) = nn.grad(values, [x], dy)
    assert_close(found, expected, 0)
    assert counts.launches == 1 or length < device.traits.group_size


@pytest.mark.parametrize(
    ("count", "features"),
    [(1057, 16), *(pytest.param(*each, marks=pytest.mark.slow) for each in [(3, 16), (33_001, 1)])],
)
def test_segment_max_keeps_nan_and_shares_its_gradient_among_ties(count, features):
    ids, values, grad = skewed(count, 299), np.round(normal(count, features)), normal(300, features)
    values[1, 0], values[ids == ids[2], -1] = np.nan, -np.inf
    expected = np.full((300, features), -np.inf)
    with np.errstate(invalid="ignore"):
        np.maximum.at(expected, ids, values)
    is_chosen = (values == expected[ids]) | np.isnan(values)
    x = nn.tensor(values, requires_grad=True)
    found = nn.segment_max(x, ids, 300)
    assert_close(found, expected, 0)
    assert_close(nn.grad(found, [x], grad)[0], is_chosen * grad[ids] / sums(ids, is_chosen, 300)[ids])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "values", "least"),
    [("int32", [-5, -7], -(2**31)), ("uint32", [2**31, 9], 0), ("uint8", [255, 9], 0), ("bool", [1, 0], 0)],
)
def test_segments_of_integers(dtype, values, least):
    x = nn.tensor(np.array(values, dtype), dtype)
    largest = nn.segment_max(x, [1, 1], 2)
    assert (largest.dtype, largest.tolist()) == (dtype, [least, values[0]])
    assert nn.segment_sum(x, [1, 1], 2).tolist() == [0, sum(values)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("x", "ids", "count", "error", "message"),
    [
        ([1.0, 2.0], [0, -1], 2, IndexError, "-1 is out of range"),
        ([1.0], [0], 0, IndexError, "0 is out of range"),
        ([2**30, 2**30], [0, 0], 1, OverflowError, "does not fit"),
        ([1.0, 2.0], [0], 2, ValueError, "one id for each row"),
        (1.0, 0, 2, ValueError, "one id for each row"),
        ([1.0], [0.0], 2, TypeError, "must be integers"),
        ([1.0], [0], -1, ValueError, "count must be at least 0"),
    ],
)
def test_what_segments_refuse(x, ids, count, error, message):
    with pytest.raises(error, match=f"segment_sum.*{message}"):
        nn.segment_sum(x, ids, count).numpy()
