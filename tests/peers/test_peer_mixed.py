"""Random nets in "mixed" precision lie no further from float64 than they do under PyTorch's autocast."""

from types import SimpleNamespace

import numpy as np
import pytest

import litenn as nn
from litenn import graph
from litenn.ops.matrix.contraction import Contract

pytestmark = pytest.mark.peer

BATCH, LENGTH, WIDTH = 8, 16, 32


def dense(lib, x, weight):
    return lib.dense(x, weight(WIDTH, WIDTH) / WIDTH**0.5, weight(WIDTH) / 4)


def mlp(lib, x, weight):
    return dense(lib, lib.gelu(dense(lib, x, weight)), weight)


def scaled_residuals(lib, x, weight):
    for _ in range(4):
        x = x + mlp(lib, lib.layer_norm(x), weight) * (0.01 * weight(WIDTH))
    return x


def plain_residuals(lib, x, weight):
    for _ in range(6):
        x = x + 0.1 * dense(lib, lib.tanh(dense(lib, x, weight)), weight)
    return x


def convolution(lib, x, weight):
    images = x.swapaxes(1, 2).reshape(BATCH, WIDTH, 4, 4)
    maps = lib.batch_norm(lib.conv2d(images, weight(WIDTH, WIDTH, 3, 3) / 17))
    return lib.swish(maps + images).reshape(BATCH, WIDTH, LENGTH).swapaxes(1, 2)


def recurrence(lib, x, weight):
    """Its state starts from float32 zeros, and gains a little in each step."""
    state, recall, states = lib.zeros((BATCH, WIDTH)), weight(WIDTH, WIDTH) / WIDTH**0.5, []
    for step in range(6):
        state = state + 0.1 * lib.tanh(lib.dense(state + x[:, step], recall))
        states.append(state)
    return x + lib.stack(states[-1:] * LENGTH, 1)


# Each takes a library, x of shape (BATCH, LENGTH, WIDTH), and a function from a shape to a new weight.
BLOCKS = {
    "dense": dense,
    "mlp": mlp,
    "relu": lambda lib, x, weight: lib.relu(dense(lib, x, weight)),
    "gate": lambda lib, x, weight: dense(lib, x, weight) * lib.sigmoid(dense(lib, x, weight)),
    "positions": lambda lib, x, weight: x + 4 * weight(LENGTH, WIDTH),
    "centred": lambda lib, x, weight: lib.layer_norm(x - x.mean(0)),
    "post-norm": lambda lib, x, weight: lib.layer_norm(x + mlp(lib, x, weight)),
    "attention": lambda lib, x, weight: (
        x + lib.attention(*(dense(lib, lib.layer_norm(x), weight) for _ in "qkv"))
    ),
    "softmax": lambda lib, x, weight: x * lib.softmax(dense(lib, x, weight), -1) * 8,
    "cast": lambda lib, x, weight: lib.log(1 - lib.sigmoid(lib.float32(dense(lib, lib.tanh(x), weight)))),
    "sine": lambda lib, x, weight: lib.sin(3 * dense(lib, x, weight)),
    "scaled residuals": scaled_residuals,
    "plain residuals": plain_residuals,
    "convolution": convolution,
    "recurrence": recurrence,
}


def forward(lib, names, seed):
    """The output, and the leaves that it was computed from."""
    rng, leaves = np.random.default_rng(seed), []

    def weight(*shape):
        leaves.append(lib.leaf(rng.standard_normal(shape, np.float32)))
        return leaves[-1]

    x = weight(BATCH, LENGTH, WIDTH)
    for name in names:
        x = BLOCKS[name](lib, x, weight)
    return lib.float32(dense(lib, x, weight)), leaves


def output_grad():
    return np.random.default_rng(0).standard_normal((BATCH, LENGTH, WIDTH), np.float32)


def in_litenn(names, seed):
    own = {
        "leaf": lambda array: nn.tensor(array, requires_grad=True),
        "float32": lambda x: x.astype("float32"),
        "batch_norm": lambda x: nn.BatchNorm2D(WIDTH)(x),
    }

    @nn.jit
    def both_passes():
        y, leaves = forward(SimpleNamespace(**vars(nn) | own), names, seed)
        return [y.detach(), *nn.grad(y, leaves, output_grad())]

    with nn.precision("mixed"):
        return [x.numpy() for x in both_passes()]


def in_torch(names, seed, is_exact):
    import torch

    f, dtype = torch.nn.functional, torch.float64 if is_exact else torch.float32
    lib = SimpleNamespace(
        **{
            name: getattr(torch, name)
            for name in ("log", "relu", "sigmoid", "sin", "softmax", "stack", "tanh")
        },
        leaf=lambda array: torch.tensor(array, dtype=dtype, requires_grad=True),
        float32=lambda x: x.to(dtype),
        zeros=lambda shape: torch.zeros(shape, dtype=dtype),
        dense=f.linear,
        gelu=f.gelu,
        swish=f.silu,
        attention=f.scaled_dot_product_attention,
        conv2d=lambda x, weight: f.conv2d(x, weight, padding=1),
        layer_norm=lambda x: f.layer_norm(x, [WIDTH]),
        batch_norm=lambda x: f.batch_norm(x, None, None, training=True),
    )
    with torch.autocast("cpu", torch.bfloat16, enabled=not is_exact):
        y, leaves = forward(lib, names, seed)
    return [
        x.numpy()
        for x in (y.detach(), *torch.autograd.grad(y, leaves, torch.tensor(output_grad()).to(dtype)))
    ]


def errors(names, seed):
    """For litenn and for autocast: those of the output, of the input's gradient, and of the weights'."""

    def parts(results):
        return [*results[:2], np.concatenate([x.ravel() for x in results[2:]])]

    exact = parts(in_torch(names, seed, is_exact=True))
    return [
        np.array([np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in zip(parts(results), exact)])
        for results in (in_litenn(names, seed), in_torch(names, seed, is_exact=False))
    ]


def round_operands_as_tensor_cores_do(monkeypatch):
    """Other devices multiply in float32, which would flatter litenn."""
    lower = Contract.lower

    def rounding(op, target, *operands):
        if op.precision == "mixed":
            operands = [graph.narrowed(x, graph.BFLOAT16) for x in operands]
        return lower(op, target, *operands)

    monkeypatch.setattr(Contract, "lower", rounding)


@pytest.mark.parametrize(
    "names",
    [
        ("dense", "positions", "scaled residuals"),
        ("mlp", "positions", "post-norm", "plain residuals"),
        ("dense", "recurrence", "cast"),
        ("convolution", "attention", "softmax"),
    ],
    ids=", ".join,
)
def test_a_net_is_as_accurate_as_under_autocast(names, monkeypatch):
    round_operands_as_tensor_cores_do(monkeypatch)
    ours, theirs = errors(names, seed=0)
    assert (ours < theirs).all() and ours.min() > 1e-4
