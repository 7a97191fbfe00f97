"""Each module against its PyTorch twin from the same weights: its outputs, and all gradients."""

import numpy as np
import pytest
from checks import assert_close, integers, normal

import litenn as nn

pytestmark = pytest.mark.peer
IMAGES, SIGNALS, STEPS = normal(2, 4, 7, 5), normal(2, 4, 9), normal(5, 3, 4)


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def leaves(tree):
    return [leaf for each in tree for leaf in leaves(each)] if isinstance(tree, tuple | list) else [tree]


def twin_name(name):
    return name.replace("gamma", "weight").replace("beta", "bias")


def compare(torch, ours, their_call, their_tensors, *arrays):
    """`their_tensors` holds, under each of our names, a PyTorch tensor and the rows of it that match ours."""
    for seed, (name, x) in enumerate(ours.state().items()):
        values = normal(*x.shape, seed=seed) / 2
        x.assign(np.abs(values) if name.endswith("running_var") else values)
        twin, rows = their_tensors[name]
        twin.data[rows] = torch.tensor(x.numpy())

    their_inputs = [torch.tensor(x, requires_grad=x.dtype == np.float32) for x in arrays]
    expected = leaves(their_call(*their_inputs))
    weights = [normal(*y.shape, seed=9) for y in expected]
    sum((y * torch.tensor(weight)).sum() for y, weight in zip(expected, weights)).backward()
    expected += [x.grad for x in their_inputs if x.requires_grad]
    trained = [name for name, x in ours.state().items() if x.requires_grad]
    their_gradients = [twin.grad[rows].flatten() for twin, rows in map(their_tensors.get, trained)]
    expected.append(torch.cat(their_gradients))  # together, since some are zero but for rounding

    def run(*arrays):
        inputs = [nn.tensor(x, requires_grad=x.dtype == np.float32) for x in arrays]
        outputs = leaves(ours(*inputs))
        total = sum((y * weight).sum() for y, weight in zip(outputs, weights))
        by_weight = nn.concat([each.flatten(0) for each in nn.grad(total, ours.trainables())])
        return [*outputs, *nn.grad(total, [x for x in inputs if x.requires_grad]), by_weight]

    for results in (run(*arrays), nn.jit(run)(*arrays)):
        for result, wanted in zip(results, expected, strict=True):
            assert_close(result, wanted.detach().numpy(), 1e-4)


def same_names(ours, theirs):
    tensors = theirs.state_dict(keep_vars=True)
    return {name: (tensors[twin_name(name)], ...) for name in ours.state()}


# Our module, PyTorch's given `torch.nn`, and an input.
TWINS = {
    "Dense": (lambda: nn.Dense(4, 6), lambda t: t.Linear(4, 6), STEPS),
    "Conv1D": (
        lambda: nn.Conv1D(4, 6, 3, dilation=2, groups=2),
        lambda t: t.Conv1d(4, 6, 3, dilation=2, padding=2, groups=2),
        SIGNALS,
    ),
    "Conv2D": (lambda: nn.Conv2D(4, 3, 3, stride=2), lambda t: t.Conv2d(4, 3, 3, 2, 1), IMAGES),
    "ConvTranspose1D": (
        lambda: nn.ConvTranspose1D(4, 3, 4),
        lambda t: t.ConvTranspose1d(4, 3, 4, 2, 1),
        SIGNALS,
    ),
    "ConvTranspose2D": (
        lambda: nn.ConvTranspose2D(4, 6, 3, stride=(3, 2), padding=1, groups=2, output_padding=(2, 1)),
        lambda t: t.ConvTranspose2d(4, 6, 3, (3, 2), 1, (2, 1), groups=2),
        IMAGES,
    ),
    "DepthwiseConv2D": (
        lambda: nn.DepthwiseConv2D(4, 3),
        lambda t: t.Conv2d(4, 4, 3, 1, 1, groups=4),
        IMAGES,
    ),
    "BatchNorm1D": (lambda: nn.BatchNorm1D(4), lambda t: t.BatchNorm1d(4), SIGNALS),
    "BatchNorm2D": (lambda: nn.BatchNorm2D(4), lambda t: t.BatchNorm2d(4), IMAGES),
    "LayerNorm": (lambda: nn.LayerNorm(4), lambda t: t.LayerNorm(4), STEPS),
    "RMSNorm": (lambda: nn.RMSNorm(4), lambda t: t.RMSNorm(4, eps=1e-5), STEPS),
    "GroupNorm": (lambda: nn.GroupNorm(2, 4), lambda t: t.GroupNorm(2, 4), IMAGES),
    "InstanceNorm2D": (lambda: nn.InstanceNorm2D(4), lambda t: t.InstanceNorm2d(4, affine=True), IMAGES),
    "Embedding": (lambda: nn.Embedding(7, 3), lambda t: t.Embedding(7, 3), integers(5, 9, high=7)),
    "PReLU": (lambda: nn.PReLU(4), lambda t: t.PReLU(4), IMAGES),
    "LSTM": (lambda: nn.LSTM(4, 6, 2, True), lambda t: t.LSTM(4, 6, 2, bidirectional=True), STEPS),
    "LSTM unbatched": (lambda: nn.LSTM(4, 6), lambda t: t.LSTM(4, 6), STEPS[:, 0]),
    "GRU": (lambda: nn.GRU(4, 6, 2, True), lambda t: t.GRU(4, 6, 2, bidirectional=True), STEPS),
    "Sequential": (
        lambda: nn.Sequential(nn.Dense(4, 6), nn.gelu, nn.LayerNorm(6), nn.selu),
        lambda t: t.Sequential(t.Linear(4, 6), t.GELU(), t.LayerNorm(6), t.SELU()),
        STEPS,
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_module(torch, name):
    make_ours, make_theirs, x = TWINS[name]
    ours, theirs = make_ours(), make_theirs(torch.nn)
    compare(torch, ours, theirs, same_names(ours, theirs), x)


def test_batch_norm_for_inference(torch):
    ours, theirs = nn.BatchNorm2D(4), torch.nn.BatchNorm2d(4).eval()
    ours.set_training(False)
    compare(torch, ours, theirs, same_names(ours, theirs), IMAGES)


def test_separable_convolution(torch):
    ours = nn.SeparableConv2D(4, 3, 3, stride=2)
    theirs = torch.nn.Sequential()
    theirs.add_module("depthwise", torch.nn.Conv2d(4, 4, 3, 2, 1, groups=4, bias=False))
    theirs.add_module("pointwise", torch.nn.Conv2d(4, 3, 1))
    compare(torch, ours, theirs, same_names(ours, theirs), IMAGES)


def test_lstm_from_a_given_state(torch):
    class FromState(nn.LSTM):
        def forward(self, x, h, c):
            return super().forward(x, (h, c))

    ours, theirs = FromState(4, 6, 2, True), torch.nn.LSTM(4, 6, 2, bidirectional=True)
    states = normal(4, 3, 6), normal(4, 3, 6, seed=1)
    compare(torch, ours, lambda x, *state: theirs(x, state), same_names(ours, theirs), STEPS, *states)


def test_gru_from_a_given_state(torch):
    ours, theirs = nn.GRU(4, 6, 2, True), torch.nn.GRU(4, 6, 2, bidirectional=True)
    compare(torch, ours, theirs, same_names(ours, theirs), STEPS, normal(4, 3, 6))


@pytest.mark.parametrize("causal", [False, True])
def test_multi_head_attention(torch, causal):
    class Attend(nn.MultiHeadAttention):
        def forward(self, x, context):
            return super().forward(x, context, causal=causal)

    theirs = torch.nn.MultiheadAttention(6, 2, batch_first=True)
    tensors = {"out.weight": (theirs.out_proj.weight, ...), "out.bias": (theirs.out_proj.bias, ...)}
    for position, name in enumerate(("query", "key", "value")):
        rows = slice(6 * position, 6 * position + 6)
        tensors |= {
            f"{name}.weight": (theirs.in_proj_weight, rows),
            f"{name}.bias": (theirs.in_proj_bias, rows),
        }
    forbidden = torch.ones(3, 5, dtype=bool).triu(3) if causal else None

    def call(x, context):
        return theirs(x, context, context, attn_mask=forbidden)[0]

    compare(torch, Attend(6, 2), call, tensors, normal(2, 3, 6), normal(2, 5, 6))
