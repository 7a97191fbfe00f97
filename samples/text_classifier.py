"""Train a small transformer to label texts. Each batch is as long as its longest text, so few are alike."""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path

import flags
import numpy as np
import text_table

import litenn as nn

SHIPPED = Path(__file__).parent / "data" / "sms-spam" / "messages.csv"
WIDTH, HEADS, LAYERS, BATCH = 32, 2, 2, 32
MOST_WORDS, VOCABULARY = 127, 20_000
PADDING, START, UNKNOWN, FIRST_WORD = range(4)
STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")

# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words, so there each sign is one.
UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[^\W{UNSPACED}]+|\S")

Example = tuple[list[int], int]  # the ids of a text's words, and its class


class Block(nn.Module):
    def __init__(self) -> None:
        self.norm, self.attention = nn.LayerNorm(WIDTH), nn.MultiHeadAttention(WIDTH, HEADS)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Dense(WIDTH, 4 * WIDTH), nn.gelu, nn.Dense(4 * WIDTH, WIDTH)
        )

    def forward(self, x: nn.Tensor, is_word: nn.Tensor) -> nn.Tensor:
        x = x + self.attention(self.norm(x), mask=is_word[:, None, None, :])
        return x + self.mlp(x)


class Classifier(nn.Module):
    def __init__(self, words: int, classes: int) -> None:
        small = nn.initializer.RandomNormal(stddev=0.02)  # or a rare word's noise outweighs what it learns
        self.words = nn.Tensor((FIRST_WORD + words, WIDTH), small, requires_grad=True)
        self.places = nn.Tensor((1 + MOST_WORDS, WIDTH), small, requires_grad=True)
        self.blocks = [Block() for _ in range(LAYERS)]
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Dense(WIDTH, classes)

    def forward(self, ids: nn.Tensor) -> nn.Tensor:
        """For ids (B, T) of any B and T, each text's logits. Padding does not change them."""
        is_word = ids != PADDING
        x = nn.embedding(ids, self.words) + self.places[: ids.shape[1]]
        for block in self.blocks:
            x = block(x, is_word)
        total = nn.where(is_word[:, :, None], self.norm(x), 0).sum(1)
        return self.head(total / is_word.sum(1, keepdims=True))


def words_of(text: str) -> list[str]:
    return WORD.findall(text.casefold().translate(STRAIGHT_QUOTES))


def vocabulary_of(texts: list[str]) -> dict[str, int]:
    """Leaves out the words that occur once, so that UNKNOWN is trained too."""
    counts = Counter(word for text in texts for word in words_of(text)[:MOST_WORDS])
    common = [word for word, count in counts.most_common(VOCABULARY) if count > 1]
    return {word: index for index, word in enumerate(common, FIRST_WORD)}


def encode(text: str, vocabulary: dict[str, int]) -> list[int]:
    """START gives even an empty text something to take the mean of."""
    return [START] + [vocabulary.get(word, UNKNOWN) for word in words_of(text)[:MOST_WORDS]]


def collate(examples: list[Example]) -> tuple[np.ndarray, np.ndarray]:
    rows, classes = zip(*examples)
    return nn.data.pad_sequences(rows, PADDING)[0], np.array(classes)


def train(model: nn.Module, training: list[Example], held_out: list[Example], epochs: int) -> None:
    batches, tests = (nn.data.Loader(each, BATCH, seed=0, collate=collate) for each in (training, held_out))
    steps = epochs * len(batches)
    rate = nn.optim.cosine(0.003, steps, warmup=steps // 10)
    optimizer = nn.optim.Adam(model.trainables(), lr=rate, weight_decay=0.1, clipnorm=1.0)

    @nn.jit
    def step(ids: nn.Tensor, classes: nn.Tensor) -> nn.Tensor:
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(ids), classes)
        loss.backward()
        optimizer.step()
        return loss

    @nn.jit
    def count_right(ids: nn.Tensor, classes: nn.Tensor) -> nn.Tensor:
        return (model(ids).argmax(1) == classes).sum()

    for epoch in range(1, epochs + 1):
        losses = [step(*batch) for batch in batches]
        rights = [count_right(*batch) for batch in tests]
        loss = np.mean([each.item() for each in losses])
        accuracy = sum(each.item() for each in rights) / len(held_out)
        print(f"epoch {epoch}: loss {loss:.3f}, held-out accuracy {accuracy:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=SHIPPED, metavar="FILE", help="a UTF-8 CSV or TSV (default: SMS spam)"
    )
    parser.add_argument("--text-column", default="text", metavar="NAME", help="default: %(default)s")
    parser.add_argument("--label-column", default="label", metavar="NAME", help="default: %(default)s")
    parser.add_argument("--epochs", type=flags.count, default=3)
    options = parser.parse_args()

    texts, labels = text_table.read(options.data, options.text_column, options.label_column)
    training, held_out = text_table.split(labels)
    vocabulary = vocabulary_of([texts[row] for row in training])
    classes = {label: index for index, label in enumerate(sorted(set(labels)))}
    examples = [(encode(text, vocabulary), classes[label]) for text, label in zip(texts, labels)]

    print(f"training on {nn.devices.get_current().name} with {len(training):,} texts, {len(classes)} labels")
    if cut := sum(len(words_of(text)) > MOST_WORDS for text in texts):
        print(f"texts cut to their first {MOST_WORDS} words: {cut:,}")
    ((commonest, count),) = Counter(labels[row] for row in held_out).most_common(1)
    print(f"always guessing {commonest!r} scores {count / len(held_out):.3f}", flush=True)
    nn.seed(0)
    model = Classifier(len(vocabulary), len(classes))
    train(model, [examples[row] for row in training], [examples[row] for row in held_out], options.epochs)


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="replace")  # a console may lack some of a label's characters
    try:
        main()
    except (text_table.TableError, nn.DeviceError, OSError) as error:
        sys.exit(f"error: {error}")
