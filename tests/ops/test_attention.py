"""The tiled attention kernels against the formula, at sizes around the edges of their tiles."""

import numpy as np
import pytest
from checks import assert_close, normal

import litenn as nn
from litenn.ops.attention.composite import composite_attention


def reference(q, k, v, dout, mask, causal):
    """The result and the three gradients, in float64."""
    q, k, v, dout = (np.float64(x) for x in (q, k, v, dout))
    scale, queries, keys = q.shape[-1] ** -0.5, q.shape[-2], k.shape[-2]
    scores = q @ k.mT * scale
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(queries, keys, keys - queries, dtype=bool), scores, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e30))
    weights = powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300)
    dweights = dout @ v.mT
    dscores = weights * (dweights - (weights * dweights).sum(-1, keepdims=True)) * scale
    return weights @ v, dscores @ k, dscores.mT @ q, weights.mT @ dout


def passes(q, k, v, dout, mask, causal):
    inputs = [nn.tensor(x, requires_grad=True) for x in (q, k, v)]
    out = nn.attention(*inputs, mask, causal)
    return out, *nn.grad(out, inputs, dout)


def arrays(queries, keys, depth, value_depth):
    shapes = (queries, depth), (keys, depth), (keys, value_depth), (queries, value_depth)
    return [normal(2, 3, *shape, seed=seed) for seed, shape in enumerate(shapes)]


MASKS = {
    None: lambda queries, keys: None,
    "bool": lambda queries, keys: (normal(3, queries, keys) > 0) & (np.arange(queries)[:, None] != 5),
    "float": lambda queries, keys: np.where(np.arange(keys) < 33, -np.inf, 3 * normal(2, 1, 1, keys) + 90),
}
CASES = [(70, 70, 25, 25, None, True), (65, 17, 8, 40, "bool", True), (16, 97, 33, 5, "float", False)]


@pytest.mark.usefixtures("each_style")
@pytest.mark.parametrize(("queries", "keys", "depth", "value_depth", "mask", "causal"), CASES)
def test_value_and_gradients(queries, keys, depth, value_depth, mask, causal):
    arguments = *arrays(queries, keys, depth, value_depth), MASKS[mask](queries, keys), causal
    with nn.profile() as profile:
        found = nn.jit(passes)(*arguments)
    assert {"attention_forward", "attention_backward_keys"} <= {kernel.name for kernel in profile.kernels}
    for result, expected in zip(found, reference(*arguments)):
        assert_close(result, expected)


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_lower_precision_stays_close(precision):
    arguments = *arrays(70, 70, 25, 25), None, True
    with nn.precision(precision):
        found = nn.jit(passes)(*arguments)
    for result, expected in zip(found, reference(*arguments)):
        np.testing.assert_allclose(result.numpy(), expected, atol=0.02)


def test_views_shared_heads_and_second_derivatives_match_the_definition():
    def derivatives(attend):
        x = nn.tensor(normal(2, 18, 3, 4), requires_grad=True)
        q, shared = x.swapaxes(1, 2), x[:, None, ::-1, 0]
        out = attend(q, shared, shared, None, True, 0.7)
        [first] = nn.grad((out * out).sum(), [x])
        [again] = nn.grad((out * out).sum(), [x], create_graph=True)
        return out, first, *nn.grad((again * again).sum(), [x])

    for tiled, composite in zip(derivatives(nn.attention), nn.jit(derivatives)(composite_attention)):
        assert_close(tiled, composite)


def test_a_nan_reaches_the_queries_that_see_it_and_no_others():
    q, k, v, _ = arrays(70, 70, 25, 25)
    k[0, 0, 40, 3] = np.nan
    is_nan = np.isnan(nn.attention(q, k, v, causal=True).numpy())
    assert is_nan[0, 0, 40:].all()
    assert is_nan.sum() == 30 * 25


def test_no_buffer_holds_the_scores():
    with nn.profile() as profile:
        passes(*arrays(70, 70, 25, 25), None, True)
    assert (
        max(np.prod(shape) for kernel in profile.kernels for shape in kernel.description.writes)
        == 6 * 70 * 25
    )
