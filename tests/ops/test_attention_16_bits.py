"""Attention on tensor cores against the composed form. A device without any emulates them."""

import itertools

import numpy as np
import pytest
from checks import normal
from test_attention import MASKS, arrays, composed

import litenn as nn
from litenn.compiler import graph
from litenn.compiler.graph import BFLOAT16, FLOAT16, FLOAT32
from litenn.core.tensor import node_of, wrap
from litenn.ops.attention import tensor_cores as kernels

PASSES = ["attention_backward_keys", "attention_backward_queries", "attention_forward"]
LAST_PLACE = {BFLOAT16: 2**-8, FLOAT16: 2**-11}


@pytest.fixture
def launched(monkeypatch):
    """The names of the passes that were recorded for tensor cores."""
    names, launch = [], kernels.TensorCorePass.launch

    def noted(name, *arguments):
        names.append(f"attention_{name}")
        return launch(name, *arguments)

    monkeypatch.setattr(kernels.TensorCorePass, "launch", noted)
    return names


def widened(x, dtype):
    """What an op is given for a 16-bit tensor."""
    return wrap(graph.converted(graph.converted(node_of(x), dtype), FLOAT32))


def passes(attend, dtype, q, k, v, dout, *options):
    nn.seed(1)
    inputs = [nn.tensor(widened(x, dtype), requires_grad=True) for x in (q, k, v)]
    out = attend(*inputs, *options)
    return out, *nn.grad(out, inputs, widened(dout, dtype))


def assert_within_rounding(found, expected, dtype):
    for result, exact in zip(found, expected, strict=True):
        result, exact = result.numpy(), exact.numpy()
        assert np.linalg.norm(result - exact) <= 1.5 * LAST_PLACE[dtype] * np.linalg.norm(exact)
        np.testing.assert_allclose(result, exact, rtol=0, atol=4 * LAST_PLACE[dtype] * np.abs(exact).max())


def check(launched, dtype, sizes, mask, causal, dropout):
    arguments = dtype, *arrays(*sizes), MASKS[mask](*sizes[:2]), causal, None, dropout
    found = nn.jit(passes)(nn.attention, *arguments)
    assert sorted(launched) == PASSES
    assert_within_rounding(found, nn.jit(passes)(composed, *arguments), dtype)


@pytest.mark.parametrize(
    ("tensor_cores", "dtype", "sizes", "mask", "causal", "dropout"),
    [
        ("wgmma", BFLOAT16, (131, 150, 64, 64), None, True, 0.0),
        ("wgmma", FLOAT16, (131, 33, 24, 40), "bool", True, 0.25),
        ("mma", BFLOAT16, (17, 67, 104, 72), "float", False, 0.0),
    ],
    indirect=["tensor_cores"],
)
def test_value_and_gradients(tensor_cores, launched, dtype, sizes, mask, causal, dropout):
    check(launched, dtype, sizes, mask, causal, dropout)


LENGTHS = [(64, 64), (129, 129), (63, 257), (191, 65), (16, 128), (385, 383), (256, 256)]
HEAD_SIZES = [(32, 32), (64, 64), (128, 128), (8, 16), (48, 120), (96, 96), (80, 56)]


@pytest.mark.parametrize("case", range(24))
def test_many_sizes_on_a_real_card(tensor_cores, launched, device, case):
    if "NVIDIA" not in device.handle.vendor:
        pytest.skip("emulating all these takes minutes")
    forms = itertools.product((BFLOAT16, FLOAT16), MASKS, (True, False), (0.0, 0.1))
    dtype, *options = list(forms)[case]
    check(launched, dtype, LENGTHS[case % 7] + HEAD_SIZES[(case + case // 7) % 7], *options)


@pytest.mark.parametrize("tensor_cores", ["wgmma"], indirect=True)
def test_mixed_precision_takes_any_views_in_eager_mode(tensor_cores, launched, monkeypatch):
    def derivatives(attend):
        x = nn.tensor(normal(5, 70, 3, 2, 40).astype(BFLOAT16).astype(FLOAT32), requires_grad=True)
        backwards, shared, unaligned = x[:, ::-1, 0, :, :32], x[:, :, 1, :1, 8:], x[:, :, 2, :, 3:35]
        out = attend(*(each.swapaxes(1, 2) for each in (backwards, shared, unaligned)), None, True)
        return out, *nn.grad(out.sum(), [x])

    monkeypatch.setattr(kernels, "_CACHED_BYTES", 4 << 14)  # the last band of heads is short
    with nn.precision("mixed"), nn.profile() as profile:
        found = derivatives(nn.attention)
    ran = [each.name for each in profile.kernels for _ in range(each.launches) if each.name in PASSES]
    assert sorted(launched) == sorted(ran) == PASSES
    assert_within_rounding(found, nn.jit(derivatives)(composed), BFLOAT16)


@pytest.mark.parametrize("tensor_cores", ["wgmma"], indirect=True)
def test_huge_scores_and_a_nan(tensor_cores):
    q, k, v, dout = arrays(131, 150, 64, 64)
    out, *_, dv = nn.jit(passes)(nn.attention, BFLOAT16, 1e6 * q, 1e6 * k, v, dout, None, True)
    exact, *_, exact_dv = nn.jit(passes)(composed, BFLOAT16, 1e6 * q, 1e6 * k, v, dout, None, True)
    assert_within_rounding([out, dv], [exact, exact_dv], BFLOAT16)
    k[0, 0, 100, 3] = np.nan
    is_nan = np.isnan(nn.jit(passes)(nn.attention, BFLOAT16, q, k, v, dout, None, True)[0].numpy())
    assert is_nan[0, 0, 81:].all() and is_nan.sum() == 50 * 64


@pytest.mark.parametrize("tensor_cores", ["wgmma"], indirect=True)
@pytest.mark.parametrize(
    ("precision", "head_size", "scale"),
    [("float32", 32, 1), ("bf16", 32, 1), ("mixed", 36, 1), ("mixed", 136, 1), ("mixed", 32, -1)],
)
def test_other_kernels_serve_the_rest(tensor_cores, precision, head_size, scale):
    x = node_of(nn.zeros((20, head_size)))
    with nn.precision(precision):
        assert kernels.cores_for(x, x, x, scale) is None
