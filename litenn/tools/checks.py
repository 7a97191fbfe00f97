"""What `litenn doctor` checks. Each function runs one family of kernels, and gives pairs of results:
the device's, and NumPy's in float64. Sizes are mostly prime, so that tiles hang over the edges.
"""

import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import litenn as nn
from litenn.chains import costs
from litenn.ops.recurrent.gated import GRU_CELL, LSTM_CELL, GatedCell, recurrence
from litenn.ops.recurrent.sru import sru_recurrence
from litenn.tools import references
from litenn.tools.references import Array, softmax, windows

Pairs = Iterator[tuple[nn.Tensor | Array, Array]]
Check = Callable[[], Pairs]

_DIRECTIONS = 8  # along which each gradient is checked
_STEP = 1e-7


def copies() -> Pairs:
    x = _numbers(1009, 67)
    yield nn.tensor(x), x
    yield nn.tensor(x).T[::-1] + 0, x.T[::-1]
    yield nn.stack([nn.tensor(row) for row in x[:11]]), x[:11]


def elementwise_maths() -> Pairs:
    def formulas(maths: Any, x: Any) -> list[Any]:
        waves = [maths.sin(x), maths.cos(x), maths.atan2(x, 1 - x)]
        return [*waves, maths.exp(x), maths.tanh(40 * x), maths.log(1 + x * x), maths.sqrt(x * x + 1)]

    x = 3 * _numbers(10007)
    yield from zip(nn.jit(partial(formulas, nn))(x), formulas(np, x))
    yield nn.erf(x), np.vectorize(math.erf)(x)
    yield nn.snake(x, 2.0), x + np.sin(2 * x) ** 2 / 2
    yield nn.isnan(nn.relu([np.nan, 1.0])), np.array([True, False])


def random_numbers() -> Pairs:
    def shares(drawn: nn.Tensor, edges: list[float]) -> Array:
        return np.asarray(np.histogram(drawn.numpy(), edges)[0] / drawn.size).round(2)

    shape, quarters, quartile = (1 << 18,), np.full(4, 0.25), 0.6745
    nn.seed(0)
    yield shares(nn.rand(shape), [0, 0.25, 0.5, 0.75, 1]), quarters
    yield shares(nn.randn(shape), [-9, -quartile, 0, quartile, 9]), quarters
    yield shares(nn.randint(-6, 6, shape), [-6, -3, 0, 3, 5]), quarters
    yield shares(nn.dropout(nn.ones(shape), 0.75), [0, 1e-9, 3.999, 4.001]), np.array([0.75, 0, 0.25])


def reductions() -> Pairs:
    x = _numbers(67, 1009)
    found = nn.jit(lambda x: [x.sum(0), x.max(1), x.var(), x.argmax(1)])(x)
    yield from zip(found, (x.sum(0), x.max(1), x.var(), x.argmax(1)))


def jobs_in_one_launch() -> Pairs:
    def sums(*arrays: Any) -> list[Any]:
        return [x.sum(1) for x in arrays]

    arrays = [_numbers(*shape, seed=seed) for seed in (0, 1) for shape in ((2, 12), (2, 3, 4), (6, 4))]
    yield from zip(nn.jit(sums)(*arrays), sums(*arrays))


def softmax_and_norms() -> Pairs:
    for x in (_numbers(5, 4099), _numbers(67, 131), _numbers(263, 7)):
        yield from _both_passes(
            lambda x: nn.softmax(x) * x.shape[1] + nn.layer_norm(x),
            lambda x: softmax(x) * x.shape[1] + references.normalized(x),
            x,
        )


def running_sums() -> Pairs:
    x = _numbers(5, 4099)
    yield from zip(nn.jit(lambda x: [nn.cumsum(x, 0), nn.cumsum(x, 1)])(x), (x.cumsum(0), x.cumsum(1)))
    yield nn.cumprod(1 + x / 1024, 1), np.cumprod(1 + x / 1024, 1)


def sorting() -> Pairs:
    for x in (_numbers(37, 11), _numbers(1, 20011), _numbers(3, 4099)):
        yield nn.argsort(x), x.argsort(kind="stable")
    yield nn.topk(x, 5)[0], np.sort(x)[:, :-6:-1]


def gather_and_scatter() -> Pairs:
    for count, features in ((61, 3), (1009, 19)):
        ids = np.arange(count) ** 2 % 37
        yield from _both_passes(
            partial(nn.embedding, ids), partial(np.take, indices=ids, axis=0), _numbers(37, features)
        )
    yield from _both_passes(nn.sort, np.sort, _numbers(3, 61))


def matmul() -> Pairs:
    a, b = _numbers(131, 1009), _numbers(1009, 67)
    yield from zip(nn.jit(lambda a, b: [a @ b, a.T @ a, a @ a.T])(a, b), (a @ b, a.T @ a, a @ a.T))


def matmul_in_tf32_and_bf16() -> Pairs:
    """Large enough to get matrix units, and exact in every precision."""
    a, b = np.rint(4 * _numbers(521, 263)), np.rint(4 * _numbers(263, 509))
    for precision in ("tf32", "bf16"):
        with nn.precision(precision):
            product = nn.matmul(a, b)
        yield product, a @ b


def matmul_in_16_bits() -> Pairs:
    a, b = np.sign(_numbers(256, 136)), np.sign(_numbers(136, 200))  # their sums are exact in 16 bits
    for dtype in ("bfloat16", "float16"):
        yield nn.matmul(nn.tensor(a, dtype), nn.tensor(b, dtype)).astype("float32"), a @ b
    yield from _both_passes(nn.matmul, np.matmul, _eighths(67, 1009), _eighths(1009, 131), dtype="bfloat16")


def elementwise_in_16_bits() -> Pairs:
    for dtype in ("bfloat16", "float16"):
        x = nn.tensor(_numbers(67, 64), dtype)
        exact = x.numpy().astype(np.float64)
        yield (3 * x).numpy().astype(np.float32), (3 * exact).astype(x.dtype)  # it rounds as NumPy does


def convolution() -> Pairs:
    yield from _both_passes(nn.conv2d, references.conv2d, _numbers(3, 17, 13, 11), _numbers(19, 17, 3, 3))


def convolution_in_16_bits() -> Pairs:
    arrays = _eighths(3, 24, 23, 19), _eighths(40, 24, 3, 3)
    yield from _both_passes(nn.conv2d, references.conv2d, *arrays, dtype="bfloat16")


def depthwise_convolution() -> Pairs:
    def reference(x: Array, weight: Array) -> Array:
        return np.asarray(np.einsum("ncyxji,cji->ncyx", windows(x, 5, 2), weight[:, 0]))

    yield from _both_passes(nn.depthwise_conv2d, reference, _numbers(3, 7, 13, 19), _numbers(7, 1, 5, 5))
    yield from _both_passes(
        lambda x, weight: nn.depthwise_conv2d(x.transpose(0, 3, 1, 2), weight),
        lambda x, weight: reference(x.transpose(0, 3, 1, 2), weight),
        _numbers(3, 13, 19, 8),
        _numbers(8, 1, 5, 5),
    )


def pools() -> Pairs:
    def pooled(reduce: Callable[..., Array], size: int, x: Array) -> Array:
        return reduce(windows(x, size, stride=2), (4, 5))

    for pool, reduce, size in (
        (nn.max_pool2d, np.max, 3),
        (nn.min_pool2d, np.min, 2),
        (nn.avg_pool2d, np.mean, 5),
    ):
        ours = partial(pool, pool_size=size, stride=2)
        yield from _both_passes(ours, partial(pooled, reduce, size), _numbers(3, 5, 13, 11))


def cyclic_layers() -> Pairs:
    for x in (_numbers(4, 2, 37, 37), _numbers(8, 11, 5, 5)):
        yield from _both_passes(nn.cyclic_convroll, references.cyclic_convroll, x)


def fourier_transforms() -> Pairs:
    for x in (_numbers(19, 210), _numbers(3, 11)):
        yield nn.rfft(x), references.rfft(x)
    signal = _numbers(3, 256)
    yield nn.istft(nn.stft(signal, 64, 16), 64, 16), signal


def linear_algebra() -> Pairs:
    for shape in ((11, 5, 5), (2, 37, 37), (1, 131, 131)):
        a, size = _numbers(*shape), shape[-1]
        definite = (a @ a.swapaxes(1, 2) / size + np.eye(size)).astype(np.float32).astype(np.float64)
        yield nn.linalg.solve(definite[:, ::-1], a), np.linalg.solve(definite[:, ::-1], a)
        yield nn.linalg.cholesky(definite), np.linalg.cholesky(definite)
        values, vectors = (x.numpy() for x in nn.linalg.eigh(definite))
        yield vectors * values[:, None] @ vectors.swapaxes(1, 2), definite


def attention() -> Pairs:
    causal, traits = partial(nn.attention, causal=True), nn.devices.get_current().traits
    # A CPU that has heads for all its cores takes another backward kernel.
    for heads in (1, 2 * traits.compute_units) if traits.is_cpu else (2,):
        yield from _both_passes(causal, references.causal_attention, *_numbers(3, heads, 67, 32))


def attention_in_16_bits() -> Pairs:
    causal = partial(nn.attention, causal=True)
    yield from _both_passes(causal, references.causal_attention, *_eighths(3, 2, 67, 64), dtype="bfloat16")


def lstm_and_gru() -> Pairs:
    def outputs(cell: GatedCell, from_input: nn.Tensor, weight: nn.Tensor) -> nn.Tensor:
        bias = nn.zeros((1, *weight.shape[:2]))
        return recurrence(cell, from_input[:, :, None], weight[None], bias)[0][:, :, 0]

    # The wide one gets a team of work-groups, where there are teams.
    for cell, reference, width in ((LSTM_CELL, references.lstm, 131), (GRU_CELL, references.gru, 19)):
        arrays = _numbers(5, 11, cell.gates, width), _numbers(cell.gates, width, width) / 8
        yield from _both_passes(partial(outputs, cell), reference, *arrays)


def sru() -> Pairs:
    arrays = _numbers(11, 3, 37, 4), _numbers(2, 37)
    yield from _both_passes(lambda u, bias: sru_recurrence(u, bias)[0], references.sru, *arrays)


def scan() -> Pairs:
    def outputs(xs: nn.Tensor, weight: nn.Tensor) -> Any:
        return nn.scan(lambda h, x: (nn.tanh(h @ weight + x),) * 2, xs[0], xs)[1]

    def sums(xs: nn.Tensor) -> Any:
        return nn.scan(lambda total, x: (total + x,) * 2, 0 * xs[0], xs)[1]

    yield from _both_passes(outputs, references.tanh_recurrence, _numbers(7, 5, 19), _numbers(19, 19) / 4)
    yield from _both_passes(sums, partial(np.cumsum, axis=0), _numbers(19, 263))


def chains() -> Pairs:
    """All values are small whole numbers or eighths, so the products are exact on matrix units too."""

    def layers(x: Any, first: Any, second: Any, bias: Any) -> Any:
        return (x @ first + bias) @ second

    x, first, second = (np.sign(_numbers(*shape)) for shape in ((2053, 29), (29, 67), (67, 2)))
    for precision in ("float32", "bf16"):
        with nn.precision(precision), mock.patch.object(costs, "MARGIN", math.inf):
            pairs = list(_both_passes(layers, layers, x, first, second, np.sign(_numbers(67))))
        yield from pairs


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
        expected = expected - 0.5 * (softmax(x @ expected.T) - np.eye(5)[labels]).T @ x / len(x)
    yield weight, expected


def merged_launches() -> Pairs:
    with mock.patch.dict(os.environ, LITENN_MERGE="now"):
        pairs = list(training_steps())
    yield from pairs


ALL: tuple[Check, ...] = (
    copies,
    elementwise_maths,
    elementwise_in_16_bits,
    random_numbers,
    reductions,
    softmax_and_norms,
    running_sums,
    sorting,
    gather_and_scatter,
    matmul,
    matmul_in_tf32_and_bf16,
    matmul_in_16_bits,
    convolution,
    convolution_in_16_bits,
    depthwise_convolution,
    pools,
    cyclic_layers,
    fourier_transforms,
    linear_algebra,
    attention,
    attention_in_16_bits,
    lstm_and_gru,
    sru,
    scan,
    chains,
    jobs_in_one_launch,
    training_steps,
    merged_launches,
)


def _both_passes(
    function: Callable[..., nn.Tensor],
    reference: Callable[..., Array],
    *arrays: Array,
    dtype: str = "float32",
) -> Pairs:
    """The result, then each input's gradient: its slopes in a few directions, against finite differences."""
    expected = reference(*arrays)
    grad = _eighths(*expected.shape, seed=1)

    @nn.jit
    def passes(grad: nn.Tensor, *inputs: nn.Tensor) -> list[nn.Tensor]:
        leaves = [nn.tensor(each, requires_grad=True) for each in inputs]
        result = function(*leaves)
        return [result.detach(), *nn.grad(result, leaves, grad)]

    def slope(position: int, direction: Array) -> float:
        moved = [x + _STEP * direction if at == position else x for at, x in enumerate(arrays)]
        return float(((reference(*moved) - expected) * grad).sum() / _STEP)

    result, *gradients = (x.numpy() for x in passes(*(nn.tensor(x, dtype) for x in (grad, *arrays))))
    yield result, expected
    for position, found in enumerate(gradients):
        directions = _numbers(_DIRECTIONS, *found.shape, seed=2)
        slopes = directions.reshape(_DIRECTIONS, -1) @ found.astype(np.float64).ravel()
        yield slopes.astype(found.dtype), np.array([slope(position, each) for each in directions])


def _numbers(*shape: int, seed: int = 0) -> Array:
    """Float64 values that float32 holds exactly."""
    return np.random.default_rng((*shape, seed)).standard_normal(shape, np.float32).astype(np.float64)


def _eighths(*shape: int, seed: int = 0) -> Array:
    """Values that 16 bits hold exactly."""
    return np.asarray(np.rint(8 * _numbers(*shape, seed=seed)) / 8)
