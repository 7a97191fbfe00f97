"""Attention on matrix units against the composed form. A device without any emulates them."""

import itertools

import numpy as np
import pytest
from checks import normal
from emitted import dry_run
from emulated_units import WGMMA_ONLY, head_size_for, is_real
from narrow import EPSILON, TYPES, rounded, wide
from test_attention import MASKS, arrays, composed, plainly

import litenn as nn
from litenn.core.tensor import node_of
from litenn.ops.attention import matrix_units as kernels

PASSES = ["attention_backward_keys", "attention_backward_queries", "attention_forward"]


@pytest.fixture
def launched(monkeypatch):
    """The names of the passes that were recorded for matrix units."""
    names, launch = [], kernels.MatrixUnitsPass.launch

    def noted(name, *arguments):
        names.append(f"attention_{name}")
        return launch(name, *arguments)

    monkeypatch.setattr(kernels.MatrixUnitsPass, "launch", noted)
    return names


def passes(attend, q, k, v, dout, *options):
    nn.seed(1)
    inputs = [nn.tensor(x, requires_grad=True) for x in (q, k, v)]
    out = attend(*inputs, *options)
    return out, *nn.grad(out, inputs, dout)


def assert_within_rounding(found, expected, dtype):
    for result, exact in zip(found, expected, strict=True):
        result, exact = wide(result), wide(exact)
        assert np.linalg.norm(result - exact) <= EPSILON[dtype] * np.linalg.norm(exact)
        np.testing.assert_allclose(result, exact, rtol=0, atol=2 * EPSILON[dtype] * np.abs(exact).max())


def check(row, launched, dtype, sizes, mask, causal, dropout):
    sizes = (*sizes[:2], *(head_size_for(row, size) for size in sizes[2:]))
    given, mask = [nn.tensor(x, dtype) for x in arrays(*sizes)], MASKS[mask](*sizes[:2])
    found = nn.jit(passes)(nn.attention, *given, mask, causal, None, dropout)
    assert sorted(launched) == PASSES
    assert all(each.dtype == dtype for each in found[1:])
    assert_within_rounding(
        found, plainly(passes, composed, *map(wide, given), mask, causal, None, dropout), dtype
    )


@pytest.mark.many_barriers
@pytest.mark.parametrize(
    ("matrix_units", "dtype", "sizes", "mask", "causal", "dropout"),
    [
        ("wgmma", "bfloat16", (131, 150, 64, 64), None, True, 0.0),
        ("mma", "float16", (67, 83, 100, 70), "float", False, 0.25),
        ("wgmma", "bfloat16", (131, 33, 24, 16), "bool", True, 0.25),
    ],
    indirect=["matrix_units"],
)
def test_value_and_gradients(matrix_units, launched, dtype, sizes, mask, causal, dropout):
    check(matrix_units, launched, dtype, sizes, mask, causal, dropout)


@pytest.mark.many_barriers
@pytest.mark.parametrize(
    ("dtype", "sizes", "mask", "causal", "dropout"),
    [
        ("bfloat16", (131, 150, 64, 64), None, True, 0.0),
        ("float16", (67, 83, 100, 70), "float", False, 0.25),
        ("bfloat16", (131, 33, 24, 8), "bool", True, 0.25),
        ("float16", (63, 65, 40, 56), None, False, 0.0),
        ("bfloat16", (65, 47, 128, 128), None, True, 0.1),
    ],
)
@pytest.mark.sweep(5)  # one case for each instruction
def test_every_instruction_around_the_edges_of_tiles(
    matrix_units, launched, dtype, sizes, mask, causal, dropout
):
    check(matrix_units, launched, dtype, sizes, mask, causal, dropout)


LENGTHS = [(64, 64), (129, 129), (63, 257), (191, 65), (16, 128), (385, 383), (256, 256)]
HEAD_SIZES = [(32, 32), (64, 64), (128, 128), (8, 16), (48, 120), (96, 96), (50, 35)]


@pytest.mark.parametrize("case", range(24))
def test_many_sizes_on_a_real_card(matrix_units, launched, device, case):
    if not is_real(matrix_units, device):
        pytest.skip("emulating all these takes minutes")
    forms = itertools.product(TYPES, MASKS, (True, False), (0.0, 0.1))
    dtype, *options = list(forms)[case]
    check(matrix_units, launched, dtype, LENGTHS[case % 7] + HEAD_SIZES[(case + case // 7) % 7], *options)


@pytest.mark.many_barriers
@WGMMA_ONLY
def test_mixed_precision_takes_any_views_in_eager_mode(matrix_units, launched, monkeypatch):
    def derivatives(attend):
        x = nn.tensor(rounded(normal(5, 70, 3, 2, 40), "bfloat16"), requires_grad=True)
        backwards, shared, unaligned = x[:, ::-1, 0, :, :32], x[:, :, 1, :1, 8:], x[:, :, 2, :, 3:35]
        out = attend(*(each.swapaxes(1, 2) for each in (backwards, shared, unaligned)), None, True)
        return out, *nn.grad(out.sum(), [x])

    monkeypatch.setattr(kernels, "_CACHED_BYTES", 4 << 14)  # the last band of heads is short
    with nn.precision("mixed"), nn.profile() as profile:
        found = derivatives(nn.attention)
    ran = [each.name for each in profile.kernels for _ in range(each.launches) if each.name in PASSES]
    assert sorted(launched) == sorted(ran) == PASSES
    assert_within_rounding(found, plainly(derivatives, composed), "bfloat16")


@pytest.mark.many_barriers
@WGMMA_ONLY
def test_huge_scores_and_a_nan(matrix_units):
    q, k, v, dout = arrays(131, 150, 64, 64)
    huge = [nn.tensor(x, "bfloat16") for x in (1e6 * q, 1e6 * k, v, dout)]
    out, *_, dv = nn.jit(passes)(nn.attention, *huge, None, True)
    exact, *_, exact_dv = plainly(passes, composed, *map(wide, huge), None, True)
    assert_within_rounding([out, dv], [exact, exact_dv], "bfloat16")
    k[0, 0, 100, 3] = np.nan
    out, *_ = nn.jit(passes)(nn.attention, *(nn.tensor(x, "bfloat16") for x in (q, k, v, dout)), None, True)
    is_nan = np.isnan(wide(out))
    assert is_nan[0, 0, 81:].all() and is_nan.sum() == 50 * 64


@WGMMA_ONLY
@pytest.mark.parametrize(
    ("precision", "head_size", "scale", "is_served"),
    [
        ("mixed", 32, 1, True),
        ("float32", 32, 1, False),
        ("bf16", 32, 1, False),
        ("mixed", 36, 1, True),
        ("mixed", 136, 1, False),
        ("mixed", 32, -1, False),
    ],
)
def test_what_these_kernels_serve(matrix_units, precision, head_size, scale, is_served):
    x = node_of(nn.zeros((20, head_size)))
    with nn.precision(precision):
        assert (kernels.units_for(x, x, scale, x.dtype) is not None) == is_served


@WGMMA_ONLY
def test_16_bit_values_that_the_program_has_widened_get_float32_attention(matrix_units, launched, device):
    x, traits = nn.tensor(normal(2, 32, 16), "bfloat16"), device.traits
    with dry_run("gpu") as sources:
        device.traits = traits
        nn.jit(lambda x: nn.attention(*[x.astype("float32")] * 3))(x)
    assert [each.name for each in sources] == ["attention_forward"] and not launched


@WGMMA_ONLY
def test_views_of_one_16_bit_array_are_read_in_place(matrix_units, device):
    def step(joint, dout):
        given = *(joint[:, :, n] for n in range(3)), dout
        results = passes(nn.attention, *(x.swapaxes(1, 2) for x in given))
        return [each.swapaxes(1, 2) for each in results]

    given = [nn.tensor(normal(2, 70, *shape), "bfloat16") for shape in ((3, 4, 32), (4, 32))]
    traits = device.traits
    with dry_run("gpu") as sources:
        device.traits = traits
        nn.jit(step)(*given)
    assert sorted(each.name for each in sources) == PASSES


def test_a_busy_card_gives_the_same_bits_each_time(matrix_units, device):
    """A missing wait would show here."""
    if not is_real(matrix_units, device):
        pytest.skip("the emulation does nothing at the same time")
    given = [nn.tensor(normal(64, 700, 64, seed=seed), "bfloat16") for seed in range(4)]
    step = nn.jit(passes)
    first, *others = ([wide(x) for x in step(nn.attention, *given, None, True, None, 0.1)] for _ in range(4))
    assert all(np.array_equal(first, each) for each in others)
    exact = plainly(passes, composed, *map(wide, given), None, True, None, 0.1)
    assert_within_rounding(first, exact, "bfloat16")
