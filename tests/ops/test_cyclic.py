import numpy as np
import pytest
from checks import assert_close, counting, normal
from op_table import fused

import litenn as nn

# Several maps to a tile, tiles that hang over the edge, and no maps at all.
PROBLEMS = [("cyclic_slice", (3, 50, 5, 5)), ("cyclic_convroll", (8, 5, 37, 37)), ("cyclic_roll", (12, 4099))]


def test_both_kernels_around_tile_edges(each_style):
    xs = [normal(*shape) for _, shape in PROBLEMS]
    expected = [getattr(fused, name)(x) for (name, _), x in zip(PROBLEMS, xs)]
    grads = [normal(*y.shape, seed=1) for y in expected]

    @nn.jit
    def both_ways(xs, grads):
        xs = [nn.tensor(x, requires_grad=True) for x in xs]
        ys = [getattr(nn, name)(x) for (name, _), x in zip(PROBLEMS, xs)]
        return ys, [nn.grad(y, [x], grad)[0] for x, y, grad in zip(xs, ys, grads)]

    with counting() as counts:
        ys, slopes = both_ways(xs, grads)
    assert counts.launches == 2 * len(PROBLEMS)
    for (name, _), x, y, wanted, grad, slope in zip(PROBLEMS, xs, ys, expected, grads, slopes):
        np.testing.assert_array_equal(y, wanted)
        sources = getattr(fused, name)(np.arange(x.size).reshape(x.shape))
        assert_close(slope, np.bincount(sources.ravel(), grad.ravel()).reshape(x.shape))


def test_views_bytes_and_empty_batches():
    images = np.arange(3 * 2 * 9, dtype=np.uint8).reshape(3, 2, 3, 3)
    x = nn.tensor(images)
    assert nn.cyclic_slice(x[1:]).dtype == np.uint8
    assert_close(nn.cyclic_slice(x[1:]), fused.cyclic_slice(images[1:]))
    assert_close(nn.cyclic_slice(x[:2, ::-1]), fused.cyclic_slice(images[:2, ::-1]))
    assert nn.cyclic_convroll(np.zeros((0, 2, 3, 3))).shape == (0, 8, 3, 3)


def test_a_cyclic_net_ignores_quarter_turns():
    net = nn.Sequential(
        nn.cyclic_slice,
        nn.Conv2D(1, 2, 3),
        nn.relu,
        nn.cyclic_convroll,
        nn.flatten,
        nn.Dense(8 * 25, 3),
        nn.tanh,
        nn.cyclic_roll,
        nn.Dense(12, 4),
        lambda x: nn.cyclic_pool(x, "max"),
    )
    images = normal(2, 1, 5, 5)
    turned = nn.jit(net)(np.concatenate([fused.cyclic_slice(images), images[..., ::-1]])).numpy()
    assert_close(turned[:8], np.tile(turned[:2], (4, 1)))
    assert np.abs(turned[8:] - turned[:2]).max() > 0.01  # a mirror image is another image


def test_rms_has_no_slope_at_zero():
    x = nn.tensor(np.tile([0.0, 2.0], (4, 1)), requires_grad=True)
    nn.cyclic_pool(x, "rms").sum().backward()
    assert_close(x.grad, np.tile([0, 0.25], (4, 1)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.cyclic_slice(normal(1, 1, 2, 3)), "square maps"),
        (lambda: nn.cyclic_slice(normal(1, 2, 2)), r"\(B, C, S, S\)"),
        (lambda: nn.cyclic_convroll(normal(6, 1, 2, 2)), "4 divides"),
        (lambda: nn.cyclic_roll(normal(4, 1, 2, 2)), r"\(4B, F\)"),
        (lambda: nn.cyclic_pool(normal(3, 2)), "4 divides"),
        (lambda: nn.cyclic_pool(normal(4, 2), "sum"), "'mean', 'max', 'rms'"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
