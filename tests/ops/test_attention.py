"""The tiled attention kernels against the formula, at sizes around the edges of their tiles."""

import pickle
from unittest import mock

import numpy as np
import pytest
from checks import assert_close, normal, replaced

import litenn as nn
from litenn.backend import pocl
from litenn.backend.traits import traits_of
from litenn.ops import attention
from litenn.ops.attention import flash
from litenn.ops.attention.composite import composite_attention
from litenn.ops.elementwise.random import stream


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


def composed(*arguments):
    with replaced(attention, "suits_tiles", lambda *_: False):
        return nn.attention(*arguments)


def plainly(function, *arguments):
    """Under jit, with the device's own kind of kernels, which build soonest."""
    device = nn.devices.get_current()
    with mock.patch.object(device, "traits", traits_of(device.handle)):
        return nn.jit(function)(*arguments)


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


@pytest.mark.many_barriers
@pytest.mark.usefixtures("each_style")
@pytest.mark.parametrize(("queries", "keys", "depth", "value_depth", "mask", "causal"), CASES)
def test_value_and_gradients(monkeypatch, queries, keys, depth, value_depth, mask, causal):
    monkeypatch.setattr(flash, "_has_heads_for_all_cores", lambda *_: False)
    arguments = *arrays(queries, keys, depth, value_depth), MASKS[mask](queries, keys), causal
    with nn.profile() as profile:
        found = nn.jit(passes)(*arguments)
    assert {"attention_forward", "attention_backward_keys"} <= {kernel.name for kernel in profile.kernels}
    for result, expected in zip(found, reference(*arguments)):
        assert_close(result, expected)


@pytest.mark.parametrize(("case", "width"), list(zip(CASES, (8, 16, 4))))
def test_a_cpu_with_heads_for_all_its_cores_has_one_backward_kernel(device, monkeypatch, case, width):
    if not device.traits.is_cpu or (width > device.traits.vector_width and pocl.is_from_pip(device.handle)):
        pytest.skip("this device cannot run such tiles")
    monkeypatch.setattr(device, "traits", device.traits._replace(compute_units=3, vector_width=width))
    *sizes, mask, causal = case
    arguments = *arrays(*sizes), MASKS[mask](*sizes[:2]), causal
    with nn.profile() as profile:
        found = nn.jit(passes)(*arguments)
    assert [each.name for each in profile.kernels if "backward" in each.name] == ["attention_backward_heads"]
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


@pytest.mark.many_barriers
@pytest.mark.usefixtures("each_style")
def test_tiles_drop_the_same_weights_as_the_composed_form_in_all_derivatives():
    def derivatives(attend, goes_on, q, k, v, dout):
        nn.seed(3)
        inputs = [nn.tensor(x, requires_grad=True) for x in (q, k[:, :1], v)]
        out = attend(*inputs, None, True, None, 0.3)
        if not goes_on:
            return out, *nn.grad(out, inputs, dout)
        again, *_ = nn.grad(out, inputs, dout, create_graph=True)
        return out, *nn.grad(out, inputs, dout), *nn.grad((again * again).sum(), inputs[1:2])

    given = arrays(65, 37, 8, 12)
    expected = plainly(derivatives, composed, True, *given)
    is_cpu = nn.devices.get_current().traits.is_cpu  # second derivatives are composed, whatever the kernels
    for tiled, composite in zip(nn.jit(derivatives)(nn.attention, is_cpu, *given), expected):
        assert_close(tiled, composite)


def test_dropout_is_even_independent_and_new_at_each_call():
    size, rate = 128, 0.25
    zeros, values = np.zeros((8, size, 4), np.float32), np.eye(size, dtype=np.float32)
    weights = nn.jit(lambda q, v: nn.attention(q, q, v, dropout=rate))
    first, second = (weights(zeros, values).numpy() for _ in range(2))
    assert_close(np.unique(first), np.array([0, 1 / size / (1 - rate)]))
    x, y = (((each == 0) - rate) / np.sqrt(rate * (1 - rate)) for each in (first, second))
    down = x * np.roll(x, 1, 1)
    for terms in (x, x * y, x * np.roll(x, 1, 0), down, x * np.roll(x, 1, 2), down * np.roll(down, 1, 2)):
        assert abs(terms.mean()) < 4 / np.sqrt(x.size)
    for axis in (1, 2):  # each query and each key loses as many as chance would take
        assert 0.85 < x.sum(axis).var() / size < 1.15


def test_the_module_drops_only_while_training_and_draws_nothing_otherwise():
    module, x = nn.MultiHeadAttention(8, 2, dropout=0.5), normal(2, 5, 8)
    assert not np.array_equal(module(x).numpy(), module(x).numpy())
    module.set_training(False)
    draws, plain = stream.draws, module(x).numpy()
    assert np.array_equal(pickle.loads(pickle.dumps(module))(x).numpy(), plain)
    assert stream.draws == draws


@pytest.mark.parametrize("rate", [-0.1, 1, np.nan])
def test_a_bad_rate_is_refused(rate):
    with pytest.raises(ValueError, match="dropout must"):
        nn.attention(*arrays(4, 4, 4, 4)[:3], dropout=rate)
    with pytest.raises(ValueError, match="dropout must"):
        nn.MultiHeadAttention(8, 2, rate)
