"""The tiled matrix kernels against the plain one and NumPy, at sizes around the edges of their tiles."""

import numpy as np
import pytest
from checks import assert_close, normal
from op_table.images import conv2d

import litenn as nn
from litenn.ops.matrix import contraction

pytestmark = pytest.mark.usefixtures("each_style")


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(2, 2, 2), (7, 131, 17), (67, 33, 129), (64, 128, 64), (293, 19, 31), (13, 4099, 11)],
)
def test_matmul_in_each_orientation(rows, depth, columns):
    a, b = normal(rows, depth), normal(depth, columns, seed=1)

    @nn.jit
    def products(a, b, a_turned, b_turned):
        return a @ b, a_turned.T @ b, a @ b_turned.T, a_turned.T[::-1] @ b_turned.T

    *straight, flipped = products(a, b, a.T, b.T)
    for result in (*straight, flipped[::-1]):
        assert_close(result, a.astype(np.float64) @ b)


def test_batches_offsets_flips_and_constants():
    a, b = normal(3, 21, 41), normal(3, 40, 24)
    assert_close(nn.tensor(a)[:, :, 1:] @ b, a[:, :, 1:] @ b)
    assert_close(nn.flip(a)[:, :, 1:] @ nn.flip(b), np.flip(a)[:, :, 1:] @ np.flip(b))
    assert_close(nn.jit(lambda b: nn.ones((5, 40)) @ b)(b), np.ones((5, 40)) @ b)


@pytest.mark.many_barriers
@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "stride", "groups"),
    [
        ((3, 5, 13, 11), (19, 5, 3, 3), 1, 1),
        ((2, 36, 9, 8), (8, 18, 3, 3), 2, 2),
        ((5, 1, 28, 28), (32, 1, 3, 3), 1, 1),
    ],
)
def test_all_passes_of_a_convolution(x_shape, weight_shape, stride, groups, monkeypatch):
    def passes(*arrays):
        x, weight = (nn.tensor(each, requires_grad=True) for each in arrays)
        y = nn.conv2d(x, weight, stride=stride, padding=1, groups=groups)
        return y, *nn.grad(y, [x, weight], normal(*y.shape))

    arrays = normal(*x_shape), normal(*weight_shape)
    tiled = nn.jit(passes)(*arrays)
    assert_close(tiled[0], conv2d(*map(np.float64, arrays), [(1, 1)] * 2, (stride, stride), groups=groups))
    monkeypatch.setattr(contraction, "choose", lambda *_: None)
    for result, plain in zip(tiled, nn.jit(passes)(*arrays)):
        assert_close(result, plain)
