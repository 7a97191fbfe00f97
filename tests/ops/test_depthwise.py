"""The depthwise kernels against NumPy, around the edges of their vectors and bands."""

import numpy as np
import pytest
from checks import assert_close, normal
from op_table.images import patches

import litenn as nn

pytestmark = pytest.mark.usefixtures("each_style")


@pytest.mark.parametrize(
    ("shape", "taps", "stride", "dilation", "pads"),
    [
        ((3, 2, 7, 19), (3, 5), (1, 1), (1, 1), [(1, 1), (2, 2)]),
        ((2, 3, 11, 23), (5, 3), (2, 3), (1, 1), [(0, 2), (4, 0)]),
        ((1, 1, 3, 301), (1, 11), (1, 2), (1, 3), [(0, 0), (0, 0)]),
    ],
)
def test_all_three_passes(shape, taps, stride, dilation, pads):
    x, weight = normal(*shape), normal(shape[1], 1, *taps)
    windows = patches(np.float64(x), taps, stride, dilation, pads)
    places = patches(np.arange(1.0, x.size + 1).reshape(shape), taps, stride, dilation, pads)
    dy = normal(*windows.shape[:4], seed=1)
    shares = np.einsum("ncyx,cji->ncyxji", dy, weight[:, 0])

    @nn.jit
    def run(x, weight):
        x, weight = (nn.tensor(each, requires_grad=True) for each in (x, weight))
        y = nn.depthwise_conv2d(x, weight, None, stride, dilation, pads)
        return y + dy, *nn.grad(y, [x, weight], dy)

    y, by_x, by_weight = run(x, weight)
    assert_close(y, np.einsum("ncyxji,cji->ncyx", windows, weight[:, 0]) + dy)
    assert_close(by_x, np.bincount(np.int32(places).ravel(), shares.ravel(), x.size + 1)[1:].reshape(shape))
    assert_close(by_weight, np.einsum("ncyxji,ncyx->cji", windows, dy)[:, None])


def test_a_constant_image_and_filter():
    y = nn.jit(lambda: nn.conv1d(nn.ones((2, 2, 13)), nn.ones((2, 1, 11)), padding=0, groups=2))()
    assert_close(y, np.full((2, 2, 3), 11.0))
