"""Give an SRU and an LSTM of the same width the same time to learn English, a byte at a time."""

import argparse
import itertools
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import flags
import numpy as np
import plots
from tqdm import tqdm

import litenn as nn

WIDTH, LAYERS, LENGTH, BATCH = 128, 2, 32, 32
STEPS_A_POINT = 10
LAYER_KINDS = {"SRU": nn.SRU, "LSTM": nn.LSTM}


class LanguageModel(nn.Module):
    def __init__(self, kind: str) -> None:
        self.embedding = nn.Embedding(256, WIDTH)
        self.recurrent = LAYER_KINDS[kind](WIDTH, WIDTH, LAYERS)
        self.head = nn.Dense(WIDTH, 256)

    def forward(self, text: nn.Tensor) -> nn.Tensor:
        """The loss in predicting each byte of `text`, which is (time, batch), from those before it."""
        states, _ = self.recurrent(self.embedding(text[:-1]))
        return nn.cross_entropy(self.head(states), text[1:])


class Point(NamedTuple):
    seconds: float
    steps: int
    loss: float


def passages() -> tuple[np.ndarray, np.ndarray]:
    """Rows of bytes from Python's own help, for training and for testing."""
    lines = dict.fromkeys("".join(topics.values()).splitlines())  # some sections stand there twice
    text = np.frombuffer(" ".join(" ".join(lines).split()).encode(), np.uint8).astype(np.int32)
    rows = text[: len(text) - len(text) % (LENGTH + 1)].reshape(-1, LENGTH + 1)
    is_test = np.arange(len(rows)) // 50 % 10 == 0
    return rows[~is_test], rows[is_test]


def train(model: nn.Module, rows: np.ndarray, seconds: float) -> list[Point]:
    optimizer = nn.optim.Adam(model.trainables(), lr=0.003, clipnorm=1.0)
    batches = nn.data.Batches(rows, batch_size=BATCH, drop_last=True, seed=0)
    texts = (text for _ in itertools.count() for (text,) in batches)

    @nn.jit
    def step(text: nn.Tensor) -> nn.Tensor:
        optimizer.zero_grad()
        loss = model(text.T)
        loss.backward()
        optimizer.step()
        return loss

    for _ in range(2):  # the clock starts once the kernels are compiled
        loss = step(next(texts))
    points = [Point(0, optimizer.iteration, loss.item())]
    start = time.perf_counter()
    with tqdm(total=seconds, bar_format="{l_bar}{bar}| {n:.0f}/{total:g} s", leave=False) as progress:
        while points[-1].seconds < seconds:
            losses = [step(next(texts)) for _ in range(STEPS_A_POINT)]
            mean = float(np.mean([loss.item() for loss in losses]))
            points.append(Point(time.perf_counter() - start, optimizer.iteration, mean))
            progress.update(min(points[-1].seconds, seconds) - progress.n)
    return points


def held_out_loss(model: nn.Module, rows: np.ndarray) -> float:
    loss_of = nn.jit(lambda text: model(text.T))
    batches = nn.data.Batches(rows, batch_size=BATCH, shuffle=False, drop_last=True)
    with nn.no_grad():
        return float(np.mean([loss_of(text).item() for (text,) in batches]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=flags.count, default=15, help="of training, for each net")
    parser.add_argument("--plot", type=Path, default=Path("sru_language_model.png"), metavar="FILE")
    options = parser.parse_args()

    picture, (training, test) = plots.figure(10, 4), passages()
    by_time, by_step = picture.subplots(1, 2, sharey=True)
    print(f"training on {nn.devices.get_current().name} with {training.size:,} bytes; losses in nats a byte")
    for kind in LAYER_KINDS:
        nn.seed(0)
        model = LanguageModel(kind)
        seconds, steps, losses = zip(*train(model, training, options.seconds))
        print(
            f"{kind:4} {sum(each.size for each in model.trainables()):,} weights, {steps[-1]:,} steps in "
            f"{seconds[-1]:.1f} s, held-out loss {held_out_loss(model, test):.3f}",
            flush=True,
        )
        by_time.plot(seconds, losses, label=kind)
        by_step.plot(steps, losses)
    by_time.set(xlabel="seconds", ylabel="training loss", ylim=(None, 3))
    by_time.legend()
    by_step.set(xlabel="steps")
    plots.save(picture, options.plot)


if __name__ == "__main__":
    main()
