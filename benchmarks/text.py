"""Real English for the language models: the messages that the samples ship, in padded batches."""

import collections
import csv
import re
from pathlib import Path

import numpy as np

PADDING = 0
BYTES = 256

_MESSAGES = Path(__file__).parents[1] / "samples/data/sms-spam/messages.csv"


def token_ids(vocabulary: int) -> np.ndarray:
    """Bytes, or else words and marks by their rank. The rarest share the last id."""
    with _MESSAGES.open(encoding="utf-8", newline="") as file:
        text = "\n".join(row["text"] for row in csv.DictReader(file))
    if vocabulary == BYTES:
        return np.frombuffer(text.encode(), np.uint8)
    words = re.findall(r"\w+|\S", text)
    ranks = {word: rank for rank, (word, _) in enumerate(collections.Counter(words).most_common(), 1)}
    return np.minimum([ranks[word] for word in words], vocabulary - 1)


def padded_batch(rows: int, length: int, vocabulary: int) -> tuple[np.ndarray, np.ndarray]:
    """Passages of a quarter to all of the `length`, and the token that follows each of theirs."""
    ids, rng = token_ids(vocabulary).astype(np.int64), np.random.default_rng(0)
    places = rng.integers(len(ids) - length, size=(rows, 1)) + np.arange(length)
    is_text = np.arange(length) < rng.integers(length // 4, length + 1, (rows, 1))
    return np.where(is_text, ids[places], PADDING), np.where(is_text, ids[places + 1], PADDING)
