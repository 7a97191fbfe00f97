"""What `litenn doctor` checks. Each function runs one family of kernels, and gives pairs of results:
the device's, and NumPy's in float64. Sizes are prime, so that tiles hang over the edges.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import litenn as nn

Array = NDArray[Any]
Pairs = Iterator[tuple[nn.Tensor, Array]]
Check = Callable[[], Pairs]


def copies() -> Pairs:
    x = _numbers(1009, 67)
    yield nn.tensor(x), x
    yield nn.tensor(x).T[::-1] + 0, x.T[::-1]


def elementwise_maths() -> Pairs:
    x = 3 * _numbers(10007)
    found = nn.jit(lambda x: [nn.exp(x), nn.tanh(40 * x), nn.log(1 + x * x), nn.snake(x, 2.0)])(x)
    yield from zip(found, (np.exp(x), np.tanh(40 * x), np.log(1 + x * x), x + np.sin(2 * x) ** 2 / 2))
    yield nn.isnan(nn.relu([np.nan, 1.0])), np.array([True, False])


def reductions() -> Pairs:
    x = _numbers(67, 1009)
    found = nn.jit(lambda x: [x.sum(0), x.max(1), x.var(), x.argmax(1), nn.softmax(x)])(x)
    yield from zip(found, (x.sum(0), x.max(1), x.var(), x.argmax(1), _softmax(x)))


def matmul() -> Pairs:
    a, b = _numbers(131, 1009), _numbers(1009, 67)
    yield from zip(nn.jit(lambda a, b: [a @ b, a.T @ a])(a, b), (a @ b, a.T @ a))


def matmul_in_tf32_and_bf16() -> Pairs:
    a, b = np.rint(4 * _numbers(256, 128)), np.rint(4 * _numbers(128, 256))  # exact in every precision
    for precision in ("tf32", "bf16"):
        with nn.precision(precision):
            product = nn.matmul(a, b)
        yield product, a @ b


def matmul_in_16_bits() -> Pairs:
    a, b = np.sign(_numbers(256, 136)), np.sign(_numbers(136, 200))  # their sums are exact in 16 bits
    for dtype in ("bfloat16", "float16"):
        yield nn.matmul(nn.tensor(a, dtype), nn.tensor(b, dtype)).astype("float32"), a @ b


def convolution() -> Pairs:
    x, weight, grad = _numbers(3, 17, 13, 11), _numbers(19, 17, 3, 3), _numbers(3, 19, 13, 11)

    @nn.jit
    def three_passes(x: nn.Tensor, weight: nn.Tensor, grad: nn.Tensor) -> list[nn.Tensor]:
        leaves = [nn.tensor(each, requires_grad=True) for each in (x, weight)]
        y = nn.conv2d(leaves[0], leaves[1])
        return [y.detach(), *nn.grad(y, leaves, grad)]

    def windows(images: Array) -> Array:
        padded = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)))
        return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))

    expected = (
        np.einsum("ncyxji,ocji->noyx", windows(x), weight),
        np.einsum("noyxji,ocji->ncyx", windows(grad), weight[..., ::-1, ::-1]),
        np.einsum("ncyxji,noyx->ocji", windows(x), grad),
    )
    yield from zip(three_passes(*map(nn.tensor, (x, weight, grad))), expected)


def attention() -> Pairs:
    q, k, v = _numbers(3, 2, 67, 32)
    scores = np.where(np.tri(67), q @ k.swapaxes(1, 2) / np.sqrt(32), -np.inf)
    yield nn.attention(q, k, v, causal=True), _softmax(scores) @ v


def gather_and_scatter() -> Pairs:
    table, ids, grad = _numbers(37, 19), np.arange(1009) ** 2 % 37, _numbers(1009, 19)
    leaf = nn.tensor(table, requires_grad=True)
    rows = nn.embedding(ids, leaf)
    yield rows, table[ids]
    yield nn.grad(rows, [leaf], grad)[0], np.eye(37)[ids].T @ grad


def random_numbers() -> Pairs:
    nn.seed(0)
    drawn = nn.rand((1 << 16,)).numpy()
    shares = np.histogram(drawn, 4, (0, 1))[0] / drawn.size
    yield nn.tensor(shares.round(2)), np.full(4, 0.25)


def training_steps() -> Pairs:
    x, labels, expected = _numbers(67, 19), np.arange(67) % 5, _numbers(5, 19)
    weight = nn.tensor(expected, requires_grad=True)
    optimizer = nn.optim.SGD([weight], lr=0.5)

    @nn.jit
    def step(x: Array, labels: Array) -> None:
        optimizer.zero_grad()
        nn.cross_entropy(nn.dense(x, weight), labels).backward()
        optimizer.step()

    for _ in range(3):
        step(x, labels)
        expected = expected - 0.5 * (_softmax(x @ expected.T) - np.eye(5)[labels]).T @ x / len(x)
    yield weight, expected


ALL: tuple[Check, ...] = (
    copies,
    elementwise_maths,
    reductions,
    matmul,
    matmul_in_tf32_and_bf16,
    matmul_in_16_bits,
    convolution,
    attention,
    gather_and_scatter,
    random_numbers,
    training_steps,
)


def _numbers(*shape: int) -> Array:
    """Float64 values that float32 holds exactly."""
    return np.random.default_rng(shape).standard_normal(shape, np.float32).astype(np.float64)


def _softmax(x: Array) -> Array:
    return np.asarray(np.exp(x) / np.exp(x).sum(-1, keepdims=True))
