"""einops gives for tensors what it gives for NumPy's arrays."""

import subprocess
import sys

import einops
import numpy as np
import pytest
from checks import assert_close, case, check, child_environment, normal
from einops import rearrange, reduce, repeat

import litenn as nn


def patterns(x):
    """Of x with the shape (batch, 4, 6)."""
    heads = rearrange(x, "b t (h d) -> b h t d", h=2)
    token = repeat(x[0, 0], "c -> b c", b=einops.parse_shape(x, "b _ _")["b"])
    packed, shapes = einops.pack([token, x], "b * c")
    return [
        einops.einsum(heads, heads, "b h query d, b h key d -> b query key"),
        reduce(x, "b (t 2) c -> (b t)", "mean"),
        repeat([x, -x], "two b t c -> (b 2) two 3 (t c)"),
        *einops.unpack(packed * packed, shapes, "b * c"),
    ]


@pytest.mark.slow
def test_values_and_gradients():
    check(case("einops", patterns, patterns, normal(2, 4, 6)))


@pytest.mark.slow
def test_under_vmap():
    x = normal(3, 2, 4, 6)
    for found, *examples in zip(nn.vmap(patterns)(x), *map(patterns, x), strict=True):
        assert_close(found, np.stack(examples))


def test_sizes_stay_free_under_jit(capsys):
    @nn.jit
    def jitted(x):
        print("recording")
        return patterns(x)

    for x in (normal(size, 4, 6) for size in (20, 21, 22, 23, 21)):
        for found, expected in zip(jitted(x), patterns(x), strict=True):
            assert_close(found, expected)
    assert capsys.readouterr().out.count("recording") == 2


def test_jit_sees_what_a_users_reduction_reads():
    settings = {"scale": 1.0}
    jitted = nn.jit(lambda x: reduce(x, "a b -> a", lambda x, axes: x.sum(axes) * settings["scale"]))
    for settings["scale"] in (1.0, 1.0, 3.0):
        assert_close(jitted(normal(2, 3)), normal(2, 3).sum(1) * settings["scale"])


@pytest.mark.slow
@pytest.mark.parametrize("reduction", ["min", "max", "sum", "mean", "prod", "any", "all"])
def test_each_reduction_in_16_bits(reduction):
    x = np.round(normal(2, 4))
    found = einops.asnumpy(reduce(nn.tensor(x, "float16"), "a b -> a ()", reduction))
    assert_close(found, reduce(x, "a b -> a ()", reduction))


@pytest.mark.parametrize(
    "script",
    [
        "import litenn, einops; assert einops.rearrange(litenn.ones((2, 3)), 'a b -> b a').shape == (3, 2)",
        "import einops, numpy; einops.asnumpy(numpy.ones(1)); import litenn; einops.asnumpy(litenn.ones(1))",
        "import sys; sys.modules['einops'] = None; import litenn",
    ],
    ids=["litenn first", "einops first", "no einops"],
)
@pytest.mark.slow
def test_no_set_up_is_needed(script):
    subprocess.run([sys.executable, "-c", script], env=child_environment(), check=True)
