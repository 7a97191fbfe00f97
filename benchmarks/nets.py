"""The benchmark nets, each written once in litenn and once in PyTorch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

import litenn as nn


class Net(NamedTuple):
    """Both models list their weights in the same order."""

    ours: nn.Module
    theirs: torch.nn.Module
    x: np.ndarray
    y: np.ndarray
    optimizer: str = "adam"
    loss: str = "cross_entropy"


class Size(NamedTuple):
    """`is_round=False` swaps batches and widths for ones that no tile divides."""

    on_gpu: bool
    is_round: bool = True

    def __call__(self, size: int) -> int:
        return size if self.is_round else max(size * 25 // 32, 1)


def torch_cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())


LOSSES: dict[str, tuple[Callable[..., nn.Tensor], Callable[..., torch.Tensor]]] = {
    "cross_entropy": (nn.cross_entropy, torch_cross_entropy),
}

# Ours, its options, theirs, its options.
OPTIMIZERS: dict[str, tuple[Any, dict[str, float], Any, dict[str, float]]] = {
    "adam": (nn.optim.Adam, {"eps": 1e-8}, torch.optim.Adam, {"lr": 1e-3}),
    "sgd": (nn.optim.SGD, {"lr": 0.01, "momentum": 0.9}, torch.optim.SGD, {"lr": 0.01, "momentum": 0.9}),
}


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def labels(*shape: int, classes: int = 10) -> np.ndarray:
    return np.random.default_rng(1).integers(classes, size=shape)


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


NETS: dict[str, Callable[[Size], Net]] = {"mlp": mlp, "cnn": cnn, "resnet9": resnet9}
