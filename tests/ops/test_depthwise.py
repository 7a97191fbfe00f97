"""The kernels for narrow groups against NumPy, around the edges of their vectors, packs and bands."""

import math

import numpy as np
import pytest
from checks import assert_close, normal
from op_table.images import patches

import litenn as nn

pytestmark = pytest.mark.usefixtures("each_style")


def channels_last(x):
    x = nn.tensor(x)
    moved = x.transpose(0, *range(2, x.ndim), 1)
    return moved.flatten(0).reshape(moved.shape).transpose(0, x.ndim - 1, *range(1, x.ndim - 1))


@pytest.mark.parametrize(
    ("shape", "group", "taps", "stride", "dilation", "pads", "laid_out"),
    [
        ((3, 2, 7, 19), (1, 1), (3, 5), (1, 1), (1, 1), [(1, 1), (2, 2)], nn.tensor),
        ((2, 3, 11, 23), (1, 1), (5, 3), (2, 3), (1, 1), [(0, 2), (4, 0)], nn.tensor),
        ((1, 1, 3, 301), (1, 1), (1, 11), (1, 2), (1, 3), [(0, 0), (0, 0)], nn.tensor),
        ((2, 6, 13, 5), (2, 3), (3, 2), (2, 1), (2, 1), [(5, 0), (1, 1)], nn.tensor),
        ((2, 12, 19, 9), (1, 1), (7, 3), (1, 2), (1, 1), [(3, 3), (1, 1)], channels_last),
        ((3, 8, 10, 7), (4, 4), (3, 3), (2, 2), (1, 1), [(1, 1), (1, 1)], channels_last),
        ((1, 16, 5, 3), (8, 8), (3, 1), (1, 1), (1, 1), [(1, 1), (0, 0)], channels_last),
        ((2, 3, 9, 4), (2, 1), (2, 3), (3, 1), (2, 2), [(4, 1), (2, 2)], channels_last),
        ((2, 2, 4, 5, 11), (1, 1), (3, 2, 3), (2, 1, 1), (1, 1, 1), [(1, 1), (0, 1), (1, 1)], nn.tensor),
        *(
            pytest.param(*volume, marks=pytest.mark.slow)
            for volume in [
                (
                    (2, 8, 5, 9, 4),
                    (1, 1),
                    (3, 3, 3),
                    (1, 2, 2),
                    (2, 1, 1),
                    [(3, 1), (1, 1), (1, 0)],
                    channels_last,
                ),
                (
                    (2, 4, 7, 3, 5),
                    (3, 2),
                    (2, 2, 3),
                    (3, 1, 2),
                    (1, 2, 1),
                    [(0, 2), (2, 1), (1, 1)],
                    nn.tensor,
                ),
            ]
        ),
    ],
)
def test_all_three_passes(shape, group, taps, stride, dilation, pads, laid_out, device):
    (images, channels), (outs, ins), rank = shape[:2], group, len(taps)
    groups, conv = channels // ins, getattr(nn, f"conv{rank}d")
    x, weight = normal(*shape), normal(groups, outs, ins, math.prod(taps))
    windows = patches(np.float64(x), taps, stride, dilation, pads)
    result_shape = (images, groups * outs, *windows.shape[2:-rank])
    windows = windows.reshape(images, groups, ins, -1, math.prod(taps))
    places = patches(np.arange(1.0, x.size + 1).reshape(shape), taps, stride, dilation, pads)
    dy = normal(images, groups, outs, windows.shape[3], seed=1)
    shares = np.einsum("ngop,goct->ngcpt", dy, weight)

    @nn.jit
    def run(x, weight, dy):
        x, weight = (nn.tensor(each, requires_grad=True) for each in (laid_out(x), weight))
        y = conv(x, weight.reshape(-1, ins, *taps), None, stride, dilation, pads, groups)
        return y + dy, *nn.grad(y, [x, weight], laid_out(dy))

    with nn.profile() as profile:
        y, by_x, by_weight = run(x, weight, dy.reshape(result_shape))
    assert_close(y, (np.einsum("ngcpt,goct->ngop", windows, weight) + dy).reshape(y.shape))
    assert_close(by_x, np.bincount(np.int32(places).ravel(), shares.ravel(), x.size + 1)[1:].reshape(shape))
    assert_close(by_weight, np.einsum("ngcpt,ngop->goct", windows, dy))
    if not device.traits.is_cpu:
        direct = [each.source for each in profile.kernels if "narrow groups" in each.source]
        assert len(direct) == (3 if ins < 8 else 2)
        assert all(
            ("const int pack = lane" in x or "dot_products" in x) == (laid_out is channels_last)
            for x in direct
        )


@pytest.mark.parametrize("laid_out", [nn.tensor, channels_last])
def test_a_sequence_is_an_image_of_one_row(laid_out):
    x, weight, dy = normal(2, 4, 37), normal(4, 1, 5), normal(2, 4, 19)
    x, weight = (nn.tensor(each, requires_grad=True) for each in (laid_out(x), weight))
    line = nn.conv1d(x, weight, stride=2, padding=2, groups=4)
    image = nn.conv2d(x[:, :, None], weight[:, :, None], None, 2, 1, [0, 2], 4)[:, :, 0]
    for found, expected in zip(*([y, *nn.grad(y, [x, weight], laid_out(dy))] for y in (line, image))):
        assert_close(found, expected.numpy())


def test_a_constant_image_and_filter():
    y = nn.jit(lambda: nn.conv1d(nn.ones((2, 2, 13)), nn.ones((2, 1, 11)), padding=0, groups=2))()
    assert_close(y, np.full((2, 2, 3), 11.0))
