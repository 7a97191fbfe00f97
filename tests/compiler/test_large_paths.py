"""Paths that only large shapes take, forced at small ones by lowering their thresholds."""

import numpy as np
import pytest
from checks import assert_close, integers, normal
from emitted import both_passes
from op_table.images import conv2d

import litenn as nn
from litenn.backend.traits import traits_of
from litenn.compiler import target
from litenn.compiler.codegen import cpu_loops
from litenn.compiler.passes import schedule
from litenn.ops.index import scattering
from litenn.ops.matrix import contraction


@pytest.fixture
def cpu_loops_anywhere(device, monkeypatch):
    monkeypatch.setattr(device, "traits", traits_of(device.handle, "cpu"))


def kernels_of(function, *arrays):
    """The results of a jitted call, and the text of its kernels."""
    with nn.profile() as profile:
        results = nn.jit(function)(*arrays)
    return results, [each.source for each in profile.kernels]


@pytest.mark.many_barriers
@pytest.mark.parametrize("each_style", ["gpu"], indirect=True)
@pytest.mark.parametrize(("channels", "stride", "groups"), [(6, 1, 1), (128, 2, 2)])
def test_a_convolution_with_rearranged_weights(each_style, monkeypatch, channels, stride, groups):
    def passes(*arrays):
        return both_passes(lambda x, w: nn.conv2d(x, w, None, stride, 1, 1, groups), *arrays)

    arrays = normal(2, channels, 9, 7), normal(8, channels // groups, 3, 3)
    plain, plain_kernels = kernels_of(passes, *arrays)
    monkeypatch.setattr(contraction, "_WORTH_REARRANGING", 0)
    results, kernels = kernels_of(passes, *arrays)
    assert kernels != plain_kernels
    assert_close(results[0], conv2d(*map(np.float64, arrays), [(1, 1)] * 2, (stride,) * 2, groups=groups))
    for result, expected in zip(results, plain, strict=True):
        assert_close(result, expected)


@pytest.mark.usefixtures("cpu_loops_anywhere")
@pytest.mark.parametrize(("shape", "axis"), [((3, 1009), 1), ((1200, 3), 0)])
def test_sums_and_moments_in_two_steps(monkeypatch, shape, axis):
    monkeypatch.setattr(target, "_LONGEST_CHAIN", 256)
    monkeypatch.setattr(target, "_split", target._split.__wrapped__)
    x = normal(*shape)
    results, kernels = kernels_of(lambda x: [x.max(axis), *nn.moments(x, axis)], x)
    assert len(kernels) > 1
    for result, expected in zip(results, (x.max(axis), x.mean(axis), x.var(axis))):
        assert_close(result, expected)


@pytest.mark.usefixtures("cpu_loops_anywhere")
def test_wide_strips_of_rows(device, monkeypatch):
    monkeypatch.setattr(device, "traits", device.traits._replace(compute_units=2))
    monkeypatch.setattr(cpu_loops, "CPU_STRIP", 8)
    result, (kernel,) = kernels_of(lambda x: nn.softmax(x, 0), normal(5, 67))
    assert "up to 8 rows" in kernel
    assert_close(result, np.exp(normal(5, 67)) / np.exp(normal(5, 67)).sum(0))


@pytest.mark.parametrize("each_style", ["gpu"], indirect=True)
def test_several_elements_for_each_work_item_and_rows_too_long_for_registers(each_style, device):
    device.traits = device.traits._replace(compute_units=1, group_size=4)
    x = normal(19, 523)
    doubled, (kernel,) = kernels_of(lambda x: x.T * 2, x)
    assert "owns 4 elements" in kernel
    assert_close(doubled, 2 * x.T)
    result, kernels = kernels_of(nn.softmax, x)
    assert not any("stays in registers" in kernel for kernel in kernels)
    assert_close(result, np.exp(x) / np.exp(x).sum(1, keepdims=True))


@pytest.mark.parametrize("limit", ["_SMALL", "_MOST_POSTPONED", "_MOST_OPS"])
def test_work_that_is_too_large_to_wait_or_to_share_a_launch(monkeypatch, limit):
    def apart(a, b):
        return a + 1, b * 2

    assert len(kernels_of(apart, normal(3), normal(4))[1]) == 1
    monkeypatch.setattr(schedule, limit, 0)
    (a, b), kernels = kernels_of(apart, normal(3), normal(4))
    assert len(kernels) == 2
    assert_close(a, normal(3) + 1)
    assert_close(b, normal(4) * 2)


@pytest.mark.usefixtures("each_style")
@pytest.mark.parametrize("features", [11, 131])
def test_compensated_scatter_with_infinity(monkeypatch, features):
    monkeypatch.setattr(scattering, "_LONGEST_PLAIN_SUM", 0)
    ids, terms, expected = integers(40), normal(40, features), np.zeros((6, features))
    terms[3, 7] = np.inf
    np.add.at(expected, ids, terms)
    table = nn.tensor(expected, requires_grad=True)
    assert_close(nn.grad(nn.embedding(ids, table), [table], terms)[0], expected)


@pytest.mark.usefixtures("each_style")
def test_filters_and_pools_too_large_to_unroll():
    x, weight = normal(1, 2, 10, 10), normal(2, 1, 8, 7)
    assert_close(nn.depthwise_conv2d(x, weight, padding=0), conv2d(x, weight, [(0, 0)] * 2, groups=2))
    blocks = x.reshape(1, 2, 2, 5, 2, 5)
    peaks, grad = both_passes(lambda x: nn.max_pool2d(x, 5), x)
    assert_close(peaks, blocks.max((3, 5)))
    assert_close(grad, np.float32(blocks == blocks.max((3, 5), keepdims=True)).reshape(x.shape))
    assert_close(nn.avg_pool2d(x, 5), blocks.mean((3, 5)))
