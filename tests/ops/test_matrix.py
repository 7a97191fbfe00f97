"""The tiled matrix kernels against the plain one and NumPy, at sizes around the edges of their tiles."""

import re

import numpy as np
import pytest
from checks import assert_close, normal
from emitted import both_passes, dry_run
from op_table.images import conv2d

import litenn as nn
from litenn.backend import pocl
from litenn.ops.matrix import choice, contraction, cpu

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


def force_tiles(monkeypatch, width, vectors, copies_a, splits=1):
    """Several tiles each way, each of several strips, panels and steps."""
    device = nn.devices.get_current()
    if not device.traits.is_cpu or (width > device.traits.vector_width and pocl.is_from_pip(device.handle)):
        pytest.skip("this device cannot run such tiles")

    def choose(name, problem, *_):
        tiles = cpu.Tiles(width, vectors, 6, 96, 2 * vectors * width, 32, copies_a)
        return choice.Choice(0, cpu.CpuProduct(name, problem, splits, tiles), False)

    monkeypatch.setattr(contraction, "choose", choose)


@pytest.mark.parametrize("each_style", ["cpu"], indirect=True)
@pytest.mark.parametrize(("width", "vectors", "splits"), [(4, 2, 3), (8, 2, 1), (16, 4, 1)])
@pytest.mark.parametrize("copies_a", ["rows", "k"])
def test_a_cpu_copies_a_large_operand(monkeypatch, copies_a, width, vectors, splits):
    force_tiles(monkeypatch, width, vectors, copies_a, splits)
    a, b = normal(151, 75), normal(75, 141, seed=1)
    if copies_a == "rows":
        result = nn.jit(lambda a, b: a.T @ b)(a.T, b)
    else:
        result = nn.jit(lambda a, b: a @ b.T)(a, b.T)
    assert_close(result, np.float64(a) @ b)


@pytest.mark.parametrize("each_style", ["cpu"], indirect=True)
def test_a_cpu_copies_no_runs_across_the_gaps_of_a_slice(monkeypatch):
    force_tiles(monkeypatch, 4, 2, "k")
    a, b = normal(7, 3, 16), normal(3, 13, 9)
    result = nn.jit(lambda a, b: nn.einsum("ijk,jkl->il", a[:, :, :13], b))(a, b)
    assert_close(result, np.einsum("ijk,jkl->il", a[:, :, :13], b))


@pytest.mark.parametrize("each_style", ["cpu"], indirect=True)
@pytest.mark.parametrize(("cores", "width"), [(2, 8), (16, 16)])
def test_a_large_vocabulary_gets_wide_tiles_on_copies(cores, width):
    with dry_run("cpu", compute_units=cores, vector_width=width) as sources:
        nn.jit(lambda *x: both_passes(nn.dense, *x, ones=nn.ones))(normal(256, 256), normal(32_000, 256))
    (weight_grad,) = (each.text for each in sources if "weight_grad" in each.name and "panel" in each.text)
    assert "strip[" in weight_grad
    assert int(re.search(r"tile of \d+ × (\d+)", weight_grad)[1]) >= 128


@pytest.mark.parametrize("each_style", ["cpu"], indirect=True)
@pytest.mark.parametrize("length", [48, 75])
def test_a_convolution_in_small_groups_has_its_vectors_along_the_image(length):
    x, weight = normal(2, 8, 5, length), normal(8, 4, 3, 3)
    with nn.profile() as profile:
        result = nn.jit(lambda x, weight: nn.conv2d(x, weight, padding=1, groups=2))(x, weight)
    is_cpu = nn.devices.get_current().traits.is_cpu
    assert any("b_run_from(first_column" in each.source for each in profile.kernels) == is_cpu
    assert_close(result, conv2d(np.float64(x), np.float64(weight), [(1, 1)] * 2, (1, 1), groups=2))
