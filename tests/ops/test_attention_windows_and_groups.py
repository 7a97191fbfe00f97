"""Windows and grouped heads: their values, and that they save the work and the memory that they should."""

import math

import numpy as np
import pytest
from batches import check_vmap
from checks import assert_close, normal, replaced
from emitted import dry_run
from emulated_units import WGMMA_ONLY, head_size_for, traits_for
from narrow import wide
from onnx_checks import assert_file_gives
from test_attention import MASKS, composed, plainly, reference
from test_attention_16_bits import PASSES, assert_within_rounding, passes

import litenn as nn
from litenn.compiler import build
from litenn.ops.attention import flash


def arrays(heads, key_heads, queries, keys, size=8):
    shapes = (heads, queries), (key_heads, keys), (key_heads, keys), (heads, queries)
    return [normal(2, *shape, size, seed=seed) for seed, shape in enumerate(shapes)]


def expected(q, k, v, dout, mask, causal, window):
    """From keys that are repeated for each query head, and a mask for the window."""
    (queries, keys), group = (q.shape[-2], k.shape[-2]), q.shape[1] // k.shape[1]
    is_near = abs(np.arange(queries)[:, None] + keys - queries - np.arange(keys)) < (window or np.inf)
    if mask is not None:
        is_near = is_near & mask if mask.dtype == bool else np.where(is_near, mask, -np.inf)
    out, dq, *of_keys = reference(q, k.repeat(group, 1), v.repeat(group, 1), dout, is_near, causal)
    return out, dq, *(x.reshape(*k.shape[:2], group, keys, -1).sum(2) for x in of_keys)


def profiled(*arguments):
    with nn.profile() as profile:
        results = nn.jit(passes)(*arguments)
    return results, profile.kernels


@pytest.fixture
def cores(device, monkeypatch):
    """A function that sets their count. It decides how many query heads one owner of keys takes."""
    return lambda count: monkeypatch.setattr(device, "traits", device.traits._replace(compute_units=count))


# (heads, key heads, queries, keys), mask, causal, window
CASES = [
    ((6, 2, 150, 150), None, True, 40),
    ((3, 1, 67, 200), "bool", False, 33),
    ((4, 2, 131, 70), "float", False, 2),
    ((4, 1, 70, 97), None, False, None),
    ((2, 2, 200, 131), None, True, 70),
]


@pytest.mark.many_barriers
@pytest.mark.parametrize(
    ("case", "count"),
    [(0, 2), (1, 1000), *(pytest.param(*each, marks=pytest.mark.slow) for each in [(2, 1), (3, 2), (4, 3)])],
)
def test_tiles(each_style, cores, case, count):
    sizes, mask, causal, window = CASES[case]
    cores(count)
    given, mask = arrays(*sizes), MASKS[mask](*sizes[2:])
    found, kernels = profiled(nn.attention, *given, mask, causal, None, 0.0, window)
    assert "attention_forward" in [each.name for each in kernels]
    for result, exact in zip(found, expected(*given, mask, causal, window), strict=True):
        assert_close(result, exact, 1e-4)


@pytest.mark.many_barriers
@pytest.mark.parametrize(("sizes", "mask", "causal", "window"), CASES)
@pytest.mark.sweep(5)  # one case for each instruction
def test_matrix_units(matrix_units, monkeypatch, sizes, mask, causal, window):
    monkeypatch.setattr(flash, "_TILES_A_CORE", 0)
    given = [nn.tensor(x, "bfloat16") for x in arrays(*sizes, head_size_for(matrix_units, 40))]
    dropout = 0.25 if sizes[1] == 1 else 0.0
    options = MASKS[mask](*sizes[2:]), causal, None, dropout, window
    found, kernels = profiled(nn.attention, *given, *options)
    assert sorted(each.name for each in kernels if "crew" in each.source) == PASSES
    assert_within_rounding(found, plainly(passes, composed, *map(wide, given), *options), "bfloat16")


@pytest.mark.slow
@pytest.mark.parametrize(("sizes", "mask", "causal", "window"), [*CASES, ((6, 3, 1, 90), "bool", True, 20)])
def test_the_composed_form(sizes, mask, causal, window):
    given, mask = arrays(*sizes), MASKS[mask](*sizes[2:])
    mask = None if mask is None else mask[:1]
    found = nn.jit(passes)(composed, *given, mask, causal, None, 0.0, window)
    for result, exact in zip(found, expected(*given, mask, causal, window), strict=True):
        assert_close(result, exact, 1e-4)


def check_that_far_rows_are_not_read(dtype, size):
    """A tile that is multiplied at all spreads a NaN, even with weights of zero."""
    length, window, tile = 600, 40, 64
    given = arrays(6, 2, length, length, size)
    for x in given:
        x[:, :, length // 2] = np.nan
    found = nn.jit(passes)(nn.attention, *(nn.tensor(x, dtype) for x in given), None, True, None, 0.0, window)
    for result in found:
        assert window <= np.isnan(wide(result)).any((0, 1, 3)).sum() <= 2 * (window + 2 * tile)


@pytest.mark.many_barriers
def test_no_work_is_done_far_from_the_window(each_style, cores):
    cores(2)
    check_that_far_rows_are_not_read("float32", 8)


@pytest.mark.many_barriers
@WGMMA_ONLY
def test_matrix_units_do_no_work_far_from_the_window(matrix_units):
    check_that_far_rows_are_not_read("bfloat16", 16)


def largest_write(style, precision, function, *given):
    """The most elements that any launch stores in one array."""
    traits, describe, sizes = traits_for("wgmma") if style == "nvidia" else {}, build.describe, []

    def noted(*arguments):
        description = describe(*arguments)
        sizes.extend(map(math.prod, description.writes))
        return description

    with (
        dry_run(style, **traits | {"compute_units": 2}),
        nn.precision(precision),
        replaced(build, "describe", noted),
    ):
        nn.jit(function)(*given)
    return max(sizes)


FORMS = pytest.mark.parametrize(
    ("style", "dtype", "precision"),
    [
        ("cpu", "float32", "float32"),
        ("cpu", "bfloat16", "float32"),
        ("gpu", "float32", "float32"),
        ("nvidia", "float32", "mixed"),
        ("nvidia", "bfloat16", "mixed"),
    ],
)


@FORMS
def test_neither_keys_nor_their_gradients_are_stored_for_each_query_head(style, dtype, precision):
    given = [nn.tensor(x, dtype) for x in arrays(16, 2, 16, 1024)]
    assert largest_write(style, precision, passes, nn.attention, *given) == given[1].size


@FORMS
@pytest.mark.parametrize("key_heads", [1, 4])
def test_decoding_copies_no_part_of_the_cache(style, dtype, precision, key_heads):
    def step(q, cache, window):
        keys = cache[:, :33_001].swapaxes(1, 2)
        return nn.attention(q, keys, keys, causal=True, window=window)

    q, cache = (
        nn.tensor(np.zeros(shape, np.float32), dtype)
        for shape in [(2, 16, 1, 128), (2, 33_008, key_heads, 128)]
    )
    for window, seen in ((None, 33_001), (1001, 1001)):
        scores = 2 * 16 * seen
        assert largest_write(style, precision, step, q, cache, window) < 3 * scores


@pytest.mark.slow
def test_dropout_broadcasts_and_second_derivatives_match_the_composed_form():
    def derivatives(attend, q, k, v):
        nn.seed(3)
        inputs = [nn.tensor(x, requires_grad=True) for x in (q, k, v)]
        out = attend(*inputs, None, False, None, 0.3, 9)
        again = nn.grad((out * out).sum(), inputs, create_graph=True)
        return out, *nn.grad((out * out).sum(), inputs), *nn.grad(sum((x * x).sum() for x in again), inputs)

    q, k, v, _ = arrays(6, 2, 20, 37)
    for given in [(q.reshape(2, 1, 1, 1, 1, 6, 20, 8), k[0], v[:1]), (q[0], k, normal(3, 37, 4))]:
        for tiled, plain in zip(*(nn.jit(derivatives)(each, *given) for each in (nn.attention, composed))):
            assert_close(tiled, plain, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_vmap(axes):
    given = [x if axis == 0 else x[0] for x, axis in zip(arrays(4, 2, 17, 40), axes)]
    check_vmap(lambda q, k: nn.attention(q, k, k, window=7), given, axes)


@pytest.mark.slow
def test_lengths_may_vary_under_jit_and_in_an_onnx_file(tmp_path):
    def attend(q, k):
        q, k = (nn.rotary(x.swapaxes(0, 1)) for x in (q, k))
        return nn.attention(q, k, k, causal=True, window=9).swapaxes(0, 1)

    def decode(k):
        return attend(nn.concat([k[-1:]] * 2, 1), k)

    for function, heads in ((attend, (4, 2)), (decode, (2,))):
        jitted, path = nn.jit(function), str(tmp_path / "attention.onnx")
        nn.onnx.export(function, [normal(20, count, 8) for count in heads], path, [0] * len(heads))
        for length in (30, 41, 70, 5):
            given = [normal(length, count, 8) for count in heads]
            assert_close(jitted(*given), function(*map(nn.tensor, given)))
            assert_file_gives(path, given, jitted(*given))


def test_bad_windows_and_groups_are_refused():
    q, k, v, _ = arrays(6, 4, 3, 3)
    with pytest.raises(ValueError, match="must divide those of q"):
        nn.attention(q, k, v)
    with pytest.raises(ValueError, match="window must be at least 1"):
        nn.attention(q, q, q, window=0)
    with pytest.raises(TypeError, match="window"):
        nn.attention(q, q, q, window=2.5)
