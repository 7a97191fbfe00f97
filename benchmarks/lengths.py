"""Two text classifiers, trained on batches whose lengths differ."""

import time
from collections.abc import Callable, Sequence

import numpy as np

import litenn as nn

BATCH, WIDTH, HEADS, WORDS = 32, 128, 4, 5000
LENGTHS = range(25, 65)
STEPS = 300


class Recurrent(nn.Module):
    def __init__(self) -> None:
        self.words, self.gru, self.head = nn.Embedding(WORDS, WIDTH), nn.GRU(WIDTH, WIDTH), nn.Dense(WIDTH, 2)

    def forward(self, ids: nn.Tensor) -> nn.Tensor:
        states, _ = self.gru(self.words(ids.T))
        return self.head(states.mean(0))


class Block(nn.Module):
    def __init__(self) -> None:
        self.norm, self.attention = nn.LayerNorm(WIDTH), nn.MultiHeadAttention(WIDTH, HEADS)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Dense(WIDTH, 4 * WIDTH), nn.gelu, nn.Dense(4 * WIDTH, WIDTH)
        )

    def forward(self, x: nn.Tensor, is_word: nn.Tensor) -> nn.Tensor:
        x = x + self.attention(self.norm(x), mask=is_word[:, None, None, :])
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self) -> None:
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(max(LENGTHS), WIDTH)
        self.blocks, self.head = [Block(), Block()], nn.Dense(WIDTH, 2)

    def forward(self, ids: nn.Tensor) -> nn.Tensor:
        x = self.words(ids) + self.places(nn.arange(ids.shape[1]))
        for block in self.blocks:
            x = block(x, ids != 0)
        return self.head(x.mean(1))


MODELS = {"gru": Recurrent, "transformer": Transformer}


def step_for(name: str) -> Callable[[int], nn.Tensor]:
    """A new model's training step, which takes the length of its batch."""
    nn.seed(0)
    model, rng = MODELS[name](), np.random.default_rng(0)
    optimizer = nn.optim.Adam(model.trainables())
    batches = {length: nn.tensor(rng.integers(WORDS, size=(BATCH, length))) for length in LENGTHS}
    labels = nn.tensor(rng.integers(2, size=BATCH))

    @nn.jit
    def step(ids: nn.Tensor, labels: nn.Tensor) -> nn.Tensor:
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(ids), labels)
        loss.backward()
        optimizer.step()
        return loss

    return lambda length: step(batches[length], labels)


def training_seconds(name: str, lengths: Sequence[int]) -> float:
    """Of all the steps, which take the `lengths` equally often and in a random order."""
    step, order = step_for(name), np.random.default_rng(0).permutation(np.resize(lengths, STEPS))
    start = time.perf_counter()
    for length in order:
        step(length)
    nn.devices.wait()
    return time.perf_counter() - start
