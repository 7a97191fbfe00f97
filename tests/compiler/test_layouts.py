"""Ops give the same whichever way their arrays lie, and their loops follow that."""

import re

import numpy as np
import pytest
from checks import assert_close, integers, normal
from emitted import both_passes, dry_run
from emulated_units import traits_for

import litenn as nn
from litenn.compiler.passes import lower

pytestmark = pytest.mark.usefixtures("each_style")

LABELS = integers(2, 6, 7, high=8)
OPS = {
    "group norm": lambda x: nn.GroupNorm(2, 8)(x),
    "adaptive pool": lambda x: nn.adaptive_avg_pool2d(x, (4, 9)),
    "bilinear": lambda x: nn.resize2d_bilinear(x, (13, 4)),
    "average pool": lambda x: nn.avg_pool2d(x, 3, 1, 1),
    "concat": lambda x: nn.concat([x, x * 2, x * 3], 1),
    "cross-entropy": lambda x: nn.cross_entropy(x.transpose(0, 2, 3, 1), LABELS),
}


@pytest.mark.parametrize("name", OPS)
def test_channels_last_changes_no_result(name, monkeypatch):
    monkeypatch.setattr(lower, "_WORTH_FOLLOWING", 0)

    def passes(x, order):
        x = nn.tensor(x, requires_grad=True)
        y = OPS[name](x.transpose(order))
        return y, nn.grad(y, [x], normal(*y.shape, seed=1))[0].transpose(order)

    x = normal(2, 8, 6, 7)
    last, first = nn.jit(passes)(np.moveaxis(x, 1, 3), (0, 3, 1, 2)), nn.jit(passes)(x, (0, 1, 2, 3))
    for found, expected in zip(last, first):
        assert_close(found, expected.numpy())


def test_group_norm_between_convolutions_transposes_nothing():
    model = nn.Sequential(nn.Conv2D(64, 64, 1), nn.GroupNorm(8, 64), nn.Conv2D(64, 64, 1))
    with dry_run("nvidia", **traits_for("wgmma")) as sources, nn.precision("mixed"):
        nn.jit(lambda x: nn.square(model(x)).sum().backward())(normal(8, 64, 32, 32))
    fused = [x.text for x in sources if "groupnorm" in x.text and "It is computed as" not in x.text]
    large = [text for text in fused if "__global const ushort*" in text]
    assert large and all(re.search(r"load_[48]_ushorts", text) for text in large)


@pytest.mark.parametrize("shape", [(37, 300), (72, 131), (3, 300, 21)])
def test_a_transposed_copy(shape):
    x = normal(*shape)
    assert_close(nn.tensor(x).swapaxes(-1, -2).reshape(-1), x.swapaxes(-1, -2).ravel(), 0)


@pytest.mark.parametrize(("shape", "axis"), [((1031, 7), 1), ((37, 3, 2), 1), ((4100, 257), 0)])
def test_rows_that_are_short_or_lie_across_memory(shape, axis):
    x = normal(*shape)
    powers = np.exp(np.float64(x))
    assert_close(nn.softmax(x, axis), powers / powers.sum(axis, keepdims=True))


def test_large_windows_that_overlap_give_a_tie_to_the_first_tap():
    x = np.float32(integers(1, 2, 9, 8, high=3))
    padded = np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)], constant_values=np.nan)
    taps = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (2, 3)).reshape(1, 2, 9, 8, 25)
    expected = np.zeros(padded.shape)
    for (n, c, row, column), tap in np.ndenumerate(np.nanargmax(taps, -1)):
        expected[n, c, row + tap // 5, column + tap % 5] += 1
    peaks, grad = both_passes(lambda x: nn.max_pool2d(x, 5, 1, 2), x)
    assert_close(peaks, np.nanmax(taps, -1), 0)
    assert_close(grad, expected[..., 2:-2, 2:-2], 0)
    assert_close(nn.avg_pool2d(x, 5, 1, 2), np.nanmean(taps, -1))


@pytest.mark.parametrize(("shape", "axis"), [((37, 9), 1), ((3, 193), 1), ((2, 4099), 1), ((2, 257, 3), 1)])
def test_running_sums_across_the_ends_of_chunks(shape, axis):
    x = np.float32(integers(*shape, low=-9, high=10))
    totals, grad = both_passes(lambda x: nn.cumsum(x, axis), x, ones=lambda _: x)
    assert_close(totals, x.cumsum(axis), 0)
    assert_close(grad, np.flip(np.flip(x, axis).cumsum(axis), axis), 0)


def test_padding_among_the_labels_costs_no_pass_over_the_logits():
    def gradient(logits, labels):
        logits = nn.tensor(logits, requires_grad=True)
        loss = nn.cross_entropy(logits, labels, ignore_index=0)
        return loss, nn.grad(loss, [logits])[0]

    with nn.profile() as profile:
        nn.jit(gradient)(normal(64, 100), integers(64, high=3))
    assert sum((64, 100) in kernel.description.reads for kernel in profile.kernels) == 1


def test_a_transposed_gradient_leaves_the_moments_in_their_order():
    weight = nn.tensor(normal(192, 128), requires_grad=True)
    optimizer = nn.optim.Adam([weight])

    @nn.jit
    def step(x):
        nn.square(x @ weight.T).sum().backward()
        optimizer.step()

    with nn.profile() as profile:
        step(normal(5, 128))
    assert sum(kernel.description.writes.count((128, 192)) for kernel in profile.kernels) == 1
