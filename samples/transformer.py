"""Train a small transformer to guess the next character of a text, and let it write."""

import argparse
import sys
import unicodedata
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import plots
from tqdm import trange

import litenn as nn

CONTEXT, WIDTH, HEADS, LAYERS, BATCH = 64, 96, 4, 3, 16
SHORTEST_TEXT = 10 * (CONTEXT + 1)  # its last tenth is held out, and must fill the context


class TextError(Exception):
    """The file holds no text to learn from."""


class Block(nn.Module):
    def __init__(self) -> None:
        self.norm, self.attention = nn.LayerNorm(WIDTH), nn.MultiHeadAttention(WIDTH, HEADS)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Dense(WIDTH, 4 * WIDTH), nn.gelu, nn.Dense(4 * WIDTH, WIDTH)
        )

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        x = x + self.attention(self.norm(x), causal=True)
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, characters: int) -> None:
        self.embedding = nn.Embedding(characters, WIDTH)
        self.places = nn.Tensor((CONTEXT, WIDTH), nn.initializer.RandomNormal(), requires_grad=True)
        blocks = [Block() for _ in range(LAYERS)]
        self.layers = nn.Sequential(*blocks, nn.LayerNorm(WIDTH), nn.Dense(WIDTH, characters))

    def forward(self, ids: nn.Tensor) -> nn.Tensor:
        """For ids (B, CONTEXT), the logits of the character after each."""
        return self.layers(self.embedding(ids) + self.places)


def read_text(path: Path | None) -> str:
    if path is None:
        return "\n".join(topics.values())
    try:
        text = unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise TextError(f"{path} is not UTF-8, from byte {error.start} on. Save it as UTF-8") from None
    if len(text) < SHORTEST_TEXT:
        raise TextError(f"{path} has {len(text)} characters, and training takes at least {SHORTEST_TEXT}")
    return text


def passages(ids: np.ndarray) -> np.ndarray:
    """A view of every run of CONTEXT ids and the one after."""
    return np.lib.stride_tricks.sliding_window_view(ids, CONTEXT + 1)


def loss_on(model: nn.Module, batch: nn.Tensor) -> nn.Tensor:
    return nn.cross_entropy(model(batch[:, :-1]), batch[:, 1:])


def train(model: nn.Module, ids: np.ndarray, steps: int) -> list[float]:
    """Returns the loss of each step."""
    rate = nn.optim.cosine(0.006, steps, warmup=steps // 20)
    optimizer = nn.optim.Adam(model.trainables(), lr=rate, beta_2=0.99, weight_decay=0.1, clipnorm=1.0)

    @nn.jit
    def step(batch: nn.Tensor) -> nn.Tensor:
        optimizer.zero_grad()
        loss = loss_on(model, batch)
        loss.backward()
        optimizer.step()
        return loss

    rng, choices, losses = np.random.default_rng(0), passages(ids), []
    for _ in (progress := trange(steps, unit="step")):
        losses.append(step(choices[rng.integers(len(choices), size=BATCH)]).item())
        progress.set_postfix_str(f"loss {losses[-1]:.3f}", refresh=False)
    return losses


def held_out_loss(model: nn.Module, ids: np.ndarray) -> float:
    choices, measure = passages(ids), nn.jit(loss_on)
    starts = np.linspace(0, len(choices) - 1, 16 * BATCH).astype(int).reshape(-1, BATCH)
    return float(np.mean([measure(model, choices[each]).item() for each in starts]))


def write(model: nn.Module, start: np.ndarray, length: int, temperature: float = 0.7) -> list[int]:
    """The ids of `length` characters that might follow the CONTEXT ids in `start`."""

    @nn.jit
    def advance(context: nn.Tensor) -> nn.Tensor:
        logits = model(context[None])[0, -1] / temperature
        gumbel = -nn.log(
            -nn.log(nn.rand(logits.shape))
        )  # with it, the largest logit is a draw from the softmax
        return nn.concat([context[1:], (logits + gumbel).argmax(keepdims=True)])

    context, written = nn.tensor(start), []
    for _ in range(length):
        context = advance(context)
        written.append(context.numpy()[-1])
    return written


def draw(picture: Any, losses: list[float], held_out: float) -> None:
    axes = picture.subplots()
    axes.plot(range(1, len(losses) + 1), losses, linewidth=0.7, label="training")
    axes.plot(len(losses), held_out, "o", label="held-out text")
    axes.set(xlabel="step", ylabel="cross-entropy (nats a character)", ylim=(0, None))
    axes.legend()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="?", help="a UTF-8 file (default: Python's own help topics)")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--length", type=int, default=500, help="how many characters to write")
    parser.add_argument("--output", type=Path, default=Path("transformer.png"), metavar="FILE")
    options = parser.parse_args()
    if options.steps < 1 or options.length < 0:
        parser.error("--steps must be at least 1, and --length at least 0")

    picture, text = plots.figure(7, 4), read_text(options.text)
    alphabet, ids = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)
    training, held_out = np.split(ids.astype(np.int32), [len(ids) * 9 // 10])
    device = nn.devices.get_current().name
    print(f"training on {device} with {len(training):,} characters of {len(alphabet)} kinds", flush=True)
    nn.seed(0)
    model = Transformer(len(alphabet))
    losses = train(model, training, options.steps)
    loss = held_out_loss(model, held_out)
    print("".join(map(chr, alphabet[write(model, held_out[:CONTEXT], options.length)])), end="\n\n")
    print(f"held-out loss {loss:.3f} nats a character")
    draw(picture, losses, loss)
    plots.save(picture, options.output)


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="replace")  # a console may lack some of the text's characters
    try:
        main()
    except (TextError, nn.DeviceError, OSError) as error:
        sys.exit(f"error: {error}")
