"""The benchmark nets, each written once in litenn and once in PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from text import BYTES, PADDING, padded_batch

import litenn as nn


class Net(NamedTuple):
    """Both models list their weights in the same order."""

    ours: nn.Module
    theirs: torch.nn.Module
    x: np.ndarray
    y: np.ndarray
    optimizer: str = "adam"
    loss: str = "cross_entropy"
    batch_axis: int | None = 0  # None if it trains on one whole graph
    compiles: bool = True  # not a loop over time, which torch.compile would unroll or leave alone


class Size(NamedTuple):
    """`is_round=False` swaps batches and widths for ones that no tile divides."""

    on_gpu: bool
    is_round: bool = True

    def __call__(self, size: int) -> int:
        return size if self.is_round else max(size * 25 // 32, 1)


def torch_next_token(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten(), ignore_index=PADDING)


LOSSES: dict[str, tuple[Callable[..., nn.Tensor], Callable[..., torch.Tensor]]] = {
    "cross_entropy": (nn.cross_entropy, torch.nn.functional.cross_entropy),
    "next_token": (partial(nn.cross_entropy, ignore_index=PADDING), torch_next_token),
    "l1": (nn.l1_loss, torch.nn.functional.l1_loss),
}

# Ours, its options, theirs, its options.
OPTIMIZERS: dict[str, tuple[Any, dict[str, float], Any, dict[str, float]]] = {
    "adam": (nn.optim.Adam, {"eps": 1e-8}, torch.optim.Adam, {"lr": 1e-3}),
    "adamw": (nn.optim.Adam, {"eps": 1e-8, "weight_decay": 0.01}, torch.optim.AdamW, {"lr": 1e-3}),
    "rmsprop": (nn.optim.RMSprop, {"lr": 1e-4, "eps": 1e-8}, torch.optim.RMSprop, {"lr": 1e-4, "alpha": 0.9}),
    "sgd": (nn.optim.SGD, {"lr": 0.01, "momentum": 0.9}, torch.optim.SGD, {"lr": 0.01, "momentum": 0.9}),
}


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def labels(*shape: int, classes: int = 10, seed: int = 1) -> np.ndarray:
    return np.random.default_rng(seed).integers(classes, size=shape)


def our_block(in_ch: int, out_ch: int, pool: bool = False) -> nn.Module:
    layers = [nn.Conv2D(in_ch, out_ch, 3, use_bias=False), nn.BatchNorm2D(out_ch, momentum=0.9), nn.relu]
    return nn.Sequential(*layers, *[nn.max_pool2d] * pool)


def their_block(in_ch: int, out_ch: int, pool: bool = False) -> torch.nn.Module:
    t = torch.nn
    layers = [t.Conv2d(in_ch, out_ch, 3, padding=1, bias=False), t.BatchNorm2d(out_ch), t.ReLU()]
    return t.Sequential(*layers, *[t.MaxPool2d(2)] * pool)


class OurResidual(nn.Module):
    def __init__(self, width: int) -> None:
        self.body = nn.Sequential(our_block(width, width), our_block(width, width))

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        return x + self.body(x)


class TheirResidual(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = torch.nn.Sequential(their_block(width, width), their_block(width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.body(x)


class TheirSnake(torch.nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha = torch.nn.Parameter(torch.full((channels, 1), 0.5))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + torch.sin(self.alpha * x) ** 2 / self.alpha


class TheirSRU(torch.nn.Module):
    """PyTorch has no SRU, so this is one layer as its users would write it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(width, 3 * width) / width**0.5)
        self.bias = torch.nn.Parameter(torch.zeros(2, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gates = (x @ self.weight).float()  # under autocast too, as `lerp` takes only one type
        candidates, forget, reset = gates.unflatten(-1, (-1, 3)).unbind(-1)
        forget, reset = torch.sigmoid(forget + self.bias[0]), torch.sigmoid(reset + self.bias[1])
        states = [torch.zeros_like(x[0])]
        for candidate, kept in zip(candidates.unbind(0), forget.unbind(0)):
            states.append(torch.lerp(candidate, states[-1], kept))
        return torch.lerp(x, torch.stack(states[1:]).tanh(), reset)


class OurSRU(nn.SRU):
    def forward(self, x: nn.Tensor) -> nn.Tensor:
        return super().forward(x, return_hidden=False)


class OurOutput(nn.Module):
    """Of a recurrent layer, without its last state."""

    def __init__(self, layer: nn.Module) -> None:
        self.layer = layer

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        return self.layer(x)[0]


class TheirOutput(torch.nn.Module):
    def __init__(self, layer: torch.nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x)[0]


class OurTransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.heads = heads
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Dense(width, 3 * width), nn.Dense(width, width)
        self.mlp = nn.Sequential(nn.Dense(width, 4 * width), nn.gelu, nn.Dense(4 * width, width))

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        q, k, v = (
            self.qkv(self.first_norm(x)).reshape(*x.shape[:2], 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        )
        x = x + self.out(nn.attention(q, k, v, causal=True).swapaxes(1, 2).flatten(2))
        return x + self.mlp(self.second_norm(x))


class TheirTransformerBlock(torch.nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        t, self.heads = torch.nn, heads
        self.first_norm, self.second_norm = t.LayerNorm(width), t.LayerNorm(width)
        self.qkv, self.out = t.Linear(width, 3 * width), t.Linear(width, width)
        self.mlp = t.Sequential(t.Linear(width, 4 * width), t.GELU(), t.Linear(4 * width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.first_norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.second_norm(x))


class OurPositions(nn.Module):
    def __init__(self, length: int, width: int) -> None:
        self.table = nn.Tensor((length, width), requires_grad=True)

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        return x + self.table


class TheirPositions(torch.nn.Module):
    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(length, width) * 0.02)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.table


def mlp(size: Size) -> Net:
    t, batch, width = torch.nn, size(128), size(512)
    return Net(
        nn.Sequential(nn.Dense(784, width), nn.relu, nn.Dense(width, width), nn.relu, nn.Dense(width, 10)),
        t.Sequential(t.Linear(784, width), t.ReLU(), t.Linear(width, width), t.ReLU(), t.Linear(width, 10)),
        normal(batch, 784),
        labels(batch),
    )


def cnn(size: Size) -> Net:
    t, batch, first, second, hidden = torch.nn, size(128), size(32), size(64), size(128)

    def layers(block: Any, flatten: Any, dense: Any, relu: Any) -> list[Any]:
        features = [block(1, first, pool=True), block(first, second, pool=True), flatten]
        return [*features, dense(second * 7 * 7, hidden), relu, dense(hidden, 10)]

    return Net(
        nn.Sequential(*layers(our_block, nn.flatten, nn.Dense, nn.relu)),
        t.Sequential(*layers(their_block, t.Flatten(), t.Linear, t.ReLU())),
        normal(batch, 1, 28, 28),
        labels(batch),
    )


def resnet9(size: Size) -> Net:
    t, batch = torch.nn, size(256 if size.on_gpu else 16)
    a, b, c, d = map(size, (64, 128, 256, 512))

    def body(block: Any, residual: Any) -> list[Any]:
        return [
            block(3, a),
            block(a, b, True),
            residual(b),
            block(b, c, True),
            block(c, d, True),
            residual(d),
        ]

    return Net(
        nn.Sequential(
            *body(our_block, OurResidual), lambda x: nn.max_pool2d(x, 4), nn.flatten, nn.Dense(d, 10)
        ),
        t.Sequential(*body(their_block, TheirResidual), t.MaxPool2d(4), t.Flatten(), t.Linear(d, 10)),
        normal(batch, 3, 32, 32),
        labels(batch),
        optimizer="sgd",
    )


def sru(size: Size) -> Net:
    t, steps, batch, width = torch.nn, 128, size(32), size(256)
    return Net(
        nn.Sequential(nn.Embedding(BYTES, width), OurSRU(width, width, 2), nn.Dense(width, BYTES)),
        t.Sequential(t.Embedding(BYTES, width), TheirSRU(width), TheirSRU(width), t.Linear(width, BYTES)),
        *(each.T.copy() for each in padded_batch(batch, steps, BYTES)),
        loss="next_token",
        batch_axis=1,
        compiles=False,
    )


def recurrent(kind: str, batch: int, width: int, bidirectional: bool = False) -> Net:
    """`kind` is "LSTM" or "GRU"."""

    def layers(side: Any, output: Any, dense: Any) -> list[Any]:
        body = getattr(side, kind)(width, width, 2, bidirectional=bidirectional)
        return [side.Embedding(BYTES, width), output(body), dense(width * (1 + bidirectional), BYTES)]

    return Net(
        nn.Sequential(*layers(nn, OurOutput, nn.Dense)),
        torch.nn.Sequential(*layers(torch.nn, TheirOutput, torch.nn.Linear)),
        *(each.T.copy() for each in padded_batch(batch, 128, BYTES)),
        loss="next_token",
        batch_axis=1,
        compiles=False,
    )


def lstm(size: Size) -> Net:
    return recurrent("LSTM", size(32), size(256))


def snake(size: Size) -> Net:
    t, batch, width = torch.nn, size(16) if size.on_gpu else 2, size(64)

    def layers(activation: Any, convolution: Any) -> list[Any]:
        convolutions = [convolution(width, width, 7, dilation=gap, padding=3 * gap) for gap in (1, 3, 9, 1)]
        return [layer for each in convolutions for layer in (activation(width), each)]

    return Net(
        nn.Sequential(*layers(nn.Snake, nn.Conv1D)),
        t.Sequential(*layers(TheirSnake, t.Conv1d)),
        normal(batch, width, 4096),
        normal(batch, width, 4096, seed=1),
        optimizer="rmsprop",
        loss="l1",
    )


def transformer(batch: int, length: int, width: int, heads: int, words: int, depth: int = 4) -> Net:
    t = torch.nn

    def layers(embedding: Any, positions: Any, block: Any, norm: Any, dense: Any) -> list[Any]:
        blocks = [block(width, heads) for _ in range(depth)]
        return [embedding(words, width), positions(length, width), *blocks, norm(width), dense(width, words)]

    return Net(
        nn.Sequential(*layers(nn.Embedding, OurPositions, OurTransformerBlock, nn.LayerNorm, nn.Dense)),
        t.Sequential(*layers(t.Embedding, TheirPositions, TheirTransformerBlock, t.LayerNorm, t.Linear)),
        *padded_batch(batch, length, words),
        optimizer="adamw",
        loss="next_token",
    )


def gpt(size: Size) -> Net:
    return transformer(size(32), 128, size(128), 4, BYTES)


def gpt512(size: Size) -> Net:
    return transformer(size(32) if size.on_gpu else 1, 512, size(512), 8, 8192)


NETS: dict[str, Callable[[Size], Net]] = {
    net.__name__: net for net in (mlp, cnn, resnet9, sru, lstm, snake, gpt, gpt512)
}
