"""Random settings of convolutions, pools, resampling and attention against PyTorch, with all gradients."""

import numpy as np
import pytest
from checks import assert_close, normal
from hypothesis import assume, given
from hypothesis import strategies as st

import litenn as nn

pytestmark = [pytest.mark.peer, pytest.mark.usefixtures("each_style")]
ranks, channels = st.sampled_from([2, 3, 1]), st.sampled_from([1, 1, 2, 3, 17])


def per_axis(data, rank, low, high):
    return [data.draw(st.integers(low, high)) for _ in range(rank)]


def compare(ours, theirs, *shapes):
    """`theirs` gets PyTorch's functional module first. Settings that it refuses are passed over."""
    import torch

    arrays = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    twins = [torch.tensor(np.float64(each), requires_grad=True) for each in arrays]
    try:
        expected = theirs(torch.nn.functional, *twins)
    except RuntimeError:
        expected = None
    assume(expected is not None and expected.numel())
    weights = normal(*expected.shape, seed=9)
    expected.backward(torch.tensor(weights))

    @nn.jit
    def run(*arrays):
        leaves = [nn.tensor(each, requires_grad=True) for each in arrays]
        y = ours(*leaves)
        return y, *nn.grad(y, leaves, weights)

    for result, wanted in zip(run(*arrays), [expected.detach(), *(twin.grad for twin in twins)], strict=True):
        assert_close(result, wanted.numpy(), 1e-4)


@given(st.data(), ranks, st.integers(1, 3), channels, channels, st.integers(1, 3))
def test_convolutions(data, rank, batch, inputs, outputs, groups):
    sizes, taps, stride, dilation = (
        per_axis(data, rank, 1, high) for high in (21 if rank < 3 else 10, 5, 4, 3)
    )
    pads = [per_axis(data, 2, 0, 4) for _ in range(rank)]
    name, last_first = f"conv{rank}d", [amount for pair in pads[::-1] for amount in pair]
    compare(
        lambda x, w, b: getattr(nn, name)(x, w, b, stride, dilation, pads, groups),
        lambda f, x, w, b: getattr(f, name)(f.pad(x, last_first), w, b, stride, 0, dilation, groups),
        (batch, inputs * groups, *sizes),
        (outputs * groups, inputs, *taps),
        (outputs * groups,),
    )


@given(st.data(), ranks, channels, channels, st.integers(1, 3))
def test_transposed_convolutions(data, rank, inputs, outputs, groups):
    sizes, taps, stride, dilation = (
        per_axis(data, rank, 1, high) for high in (9 if rank < 3 else 5, 5, 4, 3)
    )
    pads, name = per_axis(data, rank, 0, 3), f"conv_transpose{rank}d"
    extra = [data.draw(st.integers(0, max(pair) - 1)) for pair in zip(stride, dilation)]
    compare(
        lambda x, w: getattr(nn, name)(x, w, None, stride, dilation, pads, groups, extra),
        lambda f, x, w: getattr(f, name)(x, w, None, stride, pads, extra, groups, dilation),
        (2, inputs * groups, *sizes),
        (inputs * groups, outputs, *taps),
    )


@given(st.data(), st.sampled_from(["max_pool2d", "max_pool3d", "min_pool2d", "avg_pool2d", "avg_pool3d"]))
def test_pools(data, name):
    rank = int(name[-2])
    sizes, taps, stride = (per_axis(data, rank, 1, high) for high in (19, 6 if rank < 3 else 4, 4))
    pads = [data.draw(st.integers(0, each // 2)) for each in taps]

    def theirs(f, x):
        if name.startswith("avg"):
            return getattr(f, name)(x, taps, stride, pads, count_include_pad=False)
        sign = 1 if name.startswith("max") else -1
        return sign * getattr(f, f"max_pool{rank}d")(sign * x, taps, stride, pads)

    compare(lambda x: getattr(nn, name)(x, taps, stride, pads), theirs, (2, 3, *sizes))


@given(st.data(), st.sampled_from(["bilinear", "nearest", "affine", "unfold"]), st.booleans())
def test_resampling(data, kind, align):
    sizes, new, steps = per_axis(data, 2, 2, 13), per_axis(data, 2, 2, 17), per_axis(data, 2, 1, 3)
    scale, images = [each / 4 for each in new], (2, 3, *sizes)
    if kind == "bilinear":
        compare(
            lambda x: nn.resize2d_bilinear(x, new, align),
            lambda f, x: f.interpolate(x, new, mode="bilinear", align_corners=align),
            images,
        )
    elif kind == "nearest":
        # Where the size stays or doubles, PyTorch takes a shortcut that ignores the scale's fraction.
        assume(all(by in (1, 2) or int(n * by) not in (n, 2 * n) for n, by in zip(sizes, scale)))
        compare(lambda x: nn.resize2d_nearest(x, scale), lambda f, x: f.interpolate(x, None, scale), images)
    elif kind == "affine":
        compare(
            lambda x, m: nn.affine_transform2d(x, m, new),
            lambda f, x, m: f.grid_sample(x, f.affine_grid(m, (2, 3, *new), True), align_corners=True),
            images,
            (2, 2, 3),
        )
    else:
        compare(
            lambda x: nn.unfold2d(x, (2, 3), steps, steps[::-1], 1),
            lambda f, x: f.unfold(x, (2, 3), steps[::-1], 1, steps),
            images,
        )


@given(st.data(), st.integers(1, 3), st.integers(1, 4), st.integers(2, 90), st.booleans())
def test_attention(data, key_heads, group, window, causal):
    import torch

    queries = data.draw(st.sampled_from([33, 1, 5, 16, 70, 129]))
    keys = queries + data.draw(st.integers(0, 100))
    ahead = np.arange(keys) - np.arange(keys - queries, keys)[:, None]
    allowed = torch.tensor((ahead > -window) & (ahead < (1 if causal else window)))
    compare(
        lambda q, k, v: nn.attention(q, k, v, causal=causal, window=window),
        lambda f, q, k, v: f.scaled_dot_product_attention(q, k, v, allowed, enable_gqa=True),
        (2, key_heads * group, queries, 12),
        (2, key_heads, keys, 12),
        (2, key_heads, keys, 5),
    )
