"""Nets whose time goes into other ops than dense products: sums by index, narrow filters and norms."""

from functools import partial
from typing import Any

import numpy as np
import torch
from nets import (
    Net,
    OurPositions,
    OurTransformerBlock,
    Size,
    TheirPositions,
    TheirTransformerBlock,
    labels,
    normal,
)
from text import padded_batch

import litenn as nn


class OurMessagePassing(nn.Module):
    def __init__(self, width: int, edges: list[nn.Tensor]) -> None:
        self.sources, self.targets, self.shares = edges
        self.own, self.received = nn.Dense(width, width), nn.Dense(width, width)

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        sent = x[self.sources]
        sums = nn.scatter_add(nn.zeros(x.shape), nn.broadcast_to(self.targets[:, None], sent.shape), sent, 0)
        return nn.relu(self.own(x) + self.received(sums * self.shares))


class TheirMessagePassing(torch.nn.Module):
    def __init__(self, width: int, edges: list[torch.Tensor]) -> None:
        super().__init__()
        self.sources, self.targets, self.shares = map(torch.nn.Buffer, edges)
        self.own, self.received = torch.nn.Linear(width, width), torch.nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        sent = x.index_select(0, self.sources)
        sums = torch.zeros(x.shape, device=x.device).index_add(0, self.targets, sent.float())
        return torch.relu(self.own(x) + self.received(sums * self.shares))


def graph(size: Size) -> Net:
    """GraphSAGE. As in a graph of citations, a few nodes have very many edges."""
    nodes, width, rng = size(50_000 if size.on_gpu else 10_000), size(128), np.random.default_rng(0)
    popularity = rng.permutation(np.arange(1, nodes + 1) ** -0.7)
    edges = rng.choice(nodes, (2, 10 * nodes), p=popularity / popularity.sum())
    shares = np.float32(1 / np.maximum(np.bincount(edges[1], minlength=nodes), 1))[:, None]

    def layers(dense: Any, passing: Any, tensor: Any) -> list[Any]:
        shared = [*map(tensor, (*edges, shares))]
        return [dense(64, width), passing(width, shared), passing(width, shared), dense(width, 40)]

    return Net(
        nn.Sequential(*layers(nn.Dense, OurMessagePassing, nn.tensor)),
        torch.nn.Sequential(*layers(torch.nn.Linear, TheirMessagePassing, torch.tensor)),
        normal(nodes, 64),
        labels(nodes, classes=40),
        batch_axis=None,
    )


class OurConvNeXtBlock(nn.Module):
    def __init__(self, width: int) -> None:
        self.filters = nn.Conv2D(width, width, 7, groups=width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Dense(width, 4 * width), nn.gelu, nn.Dense(4 * width, width)
        )

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        return x + self.mlp(self.filters(x).transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


class TheirConvNeXtBlock(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        t = torch.nn
        self.filters = t.Conv2d(width, width, 7, padding=3, groups=width)
        self.mlp = t.Sequential(
            t.LayerNorm(width), t.Linear(width, 4 * width), t.GELU(), t.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.mlp(self.filters(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def convnext(size: Size) -> Net:
    t, batch, first, second = torch.nn, size(128 if size.on_gpu else 8), size(64), size(128)

    def layers(conv: Any, block: Any) -> list[Any]:
        stages = [
            [conv(a, b, 2, stride=2, padding=0), block(b), block(b)] for a, b in ((3, first), (first, second))
        ]
        return [layer for stage in stages for layer in stage]

    return Net(
        nn.Sequential(*layers(nn.Conv2D, OurConvNeXtBlock), lambda x: x.mean((2, 3)), nn.Dense(second, 10)),
        t.Sequential(
            *layers(t.Conv2d, TheirConvNeXtBlock), t.AdaptiveAvgPool2d(1), t.Flatten(), t.Linear(second, 10)
        ),
        normal(batch, 3, 64, 64),
        labels(batch),
        optimizer="adamw",
    )


class OurLevel(nn.Module):
    """Its input, beside what `below` makes of that at half the size."""

    def __init__(self, *below: nn.Module) -> None:
        self.below = nn.Sequential(*below)

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        return nn.concat([x, nn.resize2d_nearest(self.below(nn.avg_pool2d(x)), 2)], 1)


class TheirLevel(torch.nn.Module):
    def __init__(self, *below: torch.nn.Module) -> None:
        super().__init__()
        self.below = torch.nn.Sequential(torch.nn.AvgPool2d(2), *below, torch.nn.Upsample(scale_factor=2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x, self.below(x)], 1)


def unet(size: Size) -> Net:
    t, batch, width = torch.nn, size(128 if size.on_gpu else 4), 8 * size(8)

    def layers(conv: Any, norm: Any, swish: Any, level: Any) -> list[Any]:
        def block(a: int, b: int) -> list[Any]:
            return [conv(a, b, 3), norm(8, b), swish, conv(b, b, 3), norm(8, b), swish]

        wide = 2 * width
        middle = level(*block(width, wide), level(*block(wide, wide)), *block(2 * wide, wide))
        return [*block(3, width), middle, *block(width + wide, width), conv(width, 3, 3)]

    return Net(
        nn.Sequential(*layers(nn.Conv2D, nn.GroupNorm, nn.swish, OurLevel)),
        t.Sequential(*layers(partial(t.Conv2d, padding=1), t.GroupNorm, t.SiLU(), TheirLevel)),
        normal(batch, 3, 32, 32),
        normal(batch, 3, 32, 32, seed=1),
        loss="l1",
    )


class OurTied(nn.Module):
    def __init__(self, words: int, width: int, *body: nn.Module) -> None:
        self.embedding, self.body = nn.Embedding(words, width), nn.Sequential(*body)

    def forward(self, ids: nn.Tensor) -> nn.Tensor:
        return nn.dense(self.body(self.embedding(ids)), self.embedding.weight)


class TheirTied(torch.nn.Module):
    def __init__(self, words: int, width: int, *body: torch.nn.Module) -> None:
        super().__init__()
        self.embedding, self.body = torch.nn.Embedding(words, width), torch.nn.Sequential(*body)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(self.body(self.embedding(ids)), self.embedding.weight)


def tied(size: Size) -> Net:
    """A language model whose output layer is its embedding. At first, most probabilities are tiny."""
    batch, length, width, words = size(32 if size.on_gpu else 8), 256, size(256), 32_000

    def model(whole: Any, positions: Any, block: Any, norm: Any) -> Any:
        return whole(words, width, positions(length, width), block(width, 4), block(width, 4), norm(width))

    return Net(
        model(OurTied, OurPositions, OurTransformerBlock, nn.LayerNorm),
        model(TheirTied, TheirPositions, TheirTransformerBlock, torch.nn.LayerNorm),
        *padded_batch(batch, length, words),
        optimizer="adamw",
        loss="next_token",
    )
