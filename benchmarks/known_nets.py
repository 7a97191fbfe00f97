"""Well-known nets, each written once for both sides."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from nets import Net, Size, labels, normal, transformer
from other_nets import convnext, graph, tied, unet

import litenn as nn


class Side(NamedTuple):
    """One framework's layers."""

    sequence: Callable[..., Any]
    skip: Callable[..., Any]
    conv: Callable[..., Any]
    norm: Callable[..., Any]
    relu: Any
    pool: Any
    mean: Any  # over the pixels
    dense: Callable[..., Any]

    def normed(self, in_ch: int, out_ch: int, size: int, stride: int = 1, groups: int = 1) -> Any:
        conv = self.conv(in_ch, out_ch, size, stride=stride, padding=size // 2, groups=groups)
        return self.sequence(conv, self.norm(out_ch))


class OurSkip(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        self.body, self.shortcut = body, shortcut

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        return self.body(x) + self.shortcut(x)


class TheirSkip(torch.nn.Module):
    def __init__(self, body: torch.nn.Module, shortcut: torch.nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x) + self.shortcut(x)


OURS = Side(
    nn.Sequential,
    OurSkip,
    partial(nn.Conv2D, use_bias=False),
    partial(nn.BatchNorm2D, momentum=0.9),
    nn.relu,
    partial(nn.max_pool2d, pool_size=3, stride=2, padding=1),
    lambda x: x.mean((2, 3)),
    nn.Dense,
)
THEIRS = Side(
    torch.nn.Sequential,
    TheirSkip,
    partial(torch.nn.Conv2d, bias=False),
    torch.nn.BatchNorm2d,
    torch.nn.ReLU(),
    torch.nn.MaxPool2d(3, 2, 1),
    torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()),
    torch.nn.Linear,
)


def classifier(size: Size, features: Callable[[Side], list[Any]], width: int) -> Net:
    batch = size(64 if size.on_gpu else 4)
    ours, theirs = (x.sequence(*features(x), x.mean, x.dense(width, 1000)) for x in (OURS, THEIRS))
    return Net(ours, theirs, normal(batch, 3, 224, 224), labels(batch, classes=1000), optimizer="sgd")


def resnet18(size: Size) -> Net:
    def features(side: Side) -> list[Any]:
        layers, widths = (
            [side.normed(3, 64, 7, 2), side.relu, side.pool],
            (64, 64, 128, 128, 256, 256, 512, 512),
        )
        for before, width in zip((64, *widths), widths):
            stride = width // before
            body = side.sequence(
                side.normed(before, width, 3, stride), side.relu, side.normed(width, width, 3)
            )
            shortcut = side.normed(before, width, 1, stride) if stride > 1 else side.sequence()
            layers += [side.skip(body, shortcut), side.relu]
        return layers

    return classifier(size, features, 512)


def mobilenet(size: Size) -> Net:
    """The first MobileNet: depthwise 3 × 3 and pointwise convolutions in turn."""

    def features(side: Side) -> list[Any]:
        layers, widths = (
            [side.normed(3, 32, 3, 2), side.relu],
            (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024),
        )
        for before, width in zip((32, *widths), widths):
            stride = 2 if width > before > 32 else 1
            layers += [side.normed(before, before, 3, stride, groups=before), side.relu]
            layers += [side.normed(before, width, 1), side.relu]
        return layers

    return classifier(size, features, 1024)


def distilgpt2(size: Size) -> Net:
    """Its sizes, with an output layer of its own."""
    return transformer(size(8) if size.on_gpu else 1, 1024, 768, 12, 50257, depth=6)


KNOWN_NETS: dict[str, Callable[[Size], Net]] = {
    x.__name__: x for x in (resnet18, mobilenet, distilgpt2, graph, convnext, unet, tied)
}
