from functools import partial

import numpy as np
from checks import case, integers, normal

import litenn as nn

SHAPES = [((3, 5), (5, 7)), ((2, 1, 3, 5), (3, 5, 2)), ((5,), (2, 5, 3)), ((3, 5), (5,)), ((5,), (5,))]
QKV = normal(2, 4, 3), normal(2, 5, 3), normal(2, 5, 2)
ALLOWED = (normal(4, 5) > -0.5) & np.array([[True], [False], [True], [True]])
IS_NEAR = abs(np.arange(4) - np.arange(1, 4)[:, None]) < 2


def einsum(equation, *shapes):
    operands = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    return case(f"einsum {equation}", partial(nn.einsum, equation), partial(np.einsum, equation), *operands)


def attention(q, k, v, added, allowed=True, scale=3**-0.5):
    weights = np.exp(scale * q @ k.swapaxes(-1, -2) + added) * allowed
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


def rotary(x, positions, base=10000.0):
    half = x.shape[-1] // 2
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(
        1j * positions[..., None] / base ** (np.arange(half) / half)
    )
    return np.concatenate([turned.real, turned.imag], -1)


CASES = [
    einsum("b...i,ij,kbj->k...b", (2, 3, 5), (5, 3), (2, 1, 3)),
    einsum("aiib, c", (2, 3, 3, 2), (3,)),
    case(
        "attention with a float mask, a window and grouped heads",
        lambda q, k, v, mask: nn.attention(q, k, v, mask, window=2),
        lambda q, k, v, mask: attention(q, k.repeat(2, 1), v.repeat(2, 1), mask, IS_NEAR),
        normal(1, 4, 3, 3),
        normal(1, 2, 4, 3),
        normal(1, 2, 4, 2),
        normal(3, 4),
    ),
    case(
        "attention that is causal, with a row that sees nothing",
        lambda q, k, v, mask: nn.attention(q, k, v, mask, causal=True, scale=0.4),
        lambda q, k, v, mask: attention(q, k, v, 0, mask & np.tri(4, 5, 1, bool), 0.4),
        *QKV,
        ALLOWED,
    ),
    case(
        "rotary", partial(nn.rotary, base=50), partial(rotary, base=50), normal(2, 2, 3, 6), integers(2, 1, 3)
    ),
    *(case(f"matmul {a} {b}", nn.matmul, np.matmul, normal(*a), normal(*b, seed=1)) for a, b in SHAPES),
    case("matmul of integers", nn.matmul, np.matmul, integers(3, 5), integers(5, 2)),
    case("dense", nn.dense, lambda x, w, b: x @ w.T + b, normal(2, 3, 5), normal(7, 5), normal(7)),
]
