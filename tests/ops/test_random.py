import itertools

import numpy as np
import pytest
from checks import assert_close

import litenn as nn
from litenn.ops.index import ordering

COUNT = 100_000
SEED_7_TIMES_2_TO_THE_24 = [[4293417, 9602074, 15054259], [2910079, 1109028, 8144767]]


def test_a_seed_gives_the_same_numbers_on_every_device_and_under_jit():
    def draws():
        return nn.rand(3), nn.rand(3)

    jitted = nn.jit(draws)
    for function in (draws, jitted, jitted):
        nn.seed(7)
        assert [(each.numpy() * 2**24).tolist() for each in function()] == SEED_7_TIMES_2_TO_THE_24


def test_draws_are_uniform_and_independent():
    first, second = nn.rand(COUNT).numpy(), nn.rand(COUNT).numpy()
    assert 0 <= first.min() <= first.max() < 1
    assert np.abs(np.histogram(first, 10)[0] / COUNT - 0.1).max() < 0.005
    assert np.abs(np.corrcoef([first, second, np.roll(first, 1)]) - np.eye(3)).max() < 0.015


def test_normal():
    x = nn.randn(COUNT).numpy()
    assert [x.mean(), x.std(), (x**4).mean() / 3] == pytest.approx([0, 1, 1], abs=0.03)


def test_integers():
    assert np.bincount(nn.randint(-2, 3, COUNT).numpy() + 2) / COUNT == pytest.approx([0.2] * 5, abs=0.01)
    wide = nn.randint(-(2**31), 2**31 - 1, COUNT).numpy()
    assert (wide < 0).mean() == pytest.approx(0.5, abs=0.01)


def test_dropout_scales_what_it_keeps_and_masks_the_gradient_alike():
    x = nn.tensor(np.ones(COUNT), requires_grad=True)
    y = nn.dropout(x, 0.75)
    assert set(y.numpy()) == {0, 4}
    assert y.numpy().mean() == pytest.approx(1, abs=0.03)
    assert_close(nn.grad(y.sum(), [x])[0], y)


def test_a_seed_fixes_the_mask():
    masks = [nn.dropout(nn.ones(64), 0.5, seed=seed).numpy().tolist() for seed in (1, 1, 2)]
    assert masks[0] == masks[1] != masks[2]


def test_categorical_follows_the_softmax_and_draws_anew_in_each_replay():
    shares, draw = np.float32([0.5, 0, 0.125, 0.375]), nn.jit(nn.categorical)
    logits = nn.broadcast_to(nn.log(shares) + 1000, (COUNT, 4))
    first, second = draw(logits).numpy(), draw(logits).numpy()
    assert first.dtype == np.int32 and 1 not in first
    assert np.bincount(first) / COUNT == pytest.approx(shares, abs=0.01)
    assert (first == second).mean() == pytest.approx((shares**2).sum(), abs=0.01)


@pytest.mark.parametrize("row", [[0, np.nan], [0, np.inf], [-np.inf, -np.inf]])
def test_categorical_reports_a_row_that_is_no_distribution(row):
    with pytest.raises(ValueError, match=r"categorical at .*test_random.py:\d+: a row of logits"):
        nn.categorical([[0.0, 0.0], row]).numpy()


def test_all_orders_are_equally_likely_in_a_scan():
    _, orders = nn.scan(lambda carry, _: (carry, nn.permutation(3)), nn.zeros(()), nn.zeros(3000))
    found, counts = np.unique(orders.numpy(), axis=0, return_counts=True)
    assert found.tolist() == [*map(list, itertools.permutations(range(3)))]
    assert counts / 3000 == pytest.approx([1 / 6] * 6, abs=0.03)


@pytest.mark.slow
def test_a_permutation_is_new_in_each_replay_and_owes_nothing_to_equal_keys(monkeypatch):
    bits = ordering.random_bits
    monkeypatch.setattr(ordering, "random_bits", lambda *where: bits(*where) % COUNT)
    draw = nn.jit(lambda: nn.permutation(COUNT))
    first, second = draw().numpy(), draw().numpy()
    assert (np.sort(first) == np.arange(COUNT)).all() and (first == second).sum() < 10
    assert (np.diff(first) > 0).mean() == pytest.approx(0.5, abs=0.01)  # ties would leave rising pairs
