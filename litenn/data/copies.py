"""Tells whether a worker's copy of a data set gives what the data set itself would.

It does unless reading changes something that matters later. So a batch that has changed anything is read
again. A cache then gives the same and stays as it is, but a generator, a counter or an iterator moves on.
"""

import gc
import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from litenn.core import trees
from litenn.data.holdings import Holdings, generators_among, state_of
from litenn.data.reading import Reader
from litenn.data.stacking import holds_numbers
from litenn.ops.elementwise.random import stream

_FEW_VALUES, _FEW_BYTES = 2000, 1 << 20  # which take about a millisecond to look at


class CannotCopy(Exception):
    """Only the process that owns the data set can read it. The message says why."""


class Copy:
    """Made before a fork, or after unpickling."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.holdings = Holdings(reader.dataset, reader.collate)
        if self.holdings.has_channel():
            raise CannotCopy(
                "the data set holds a socket, a pipe or a file that is open for writing too, which they "
                "would share. Open it in __getitem__, or only for reading"
            )
        # A library may hold a generator where no name leads, so all that Python knows of are watched.
        self._generators = {id(x): x for x in generators_among(gc.get_objects()) + self.holdings.generators}
        self._has_cache = False

    def write_batch(self, position: int, path: Path) -> None:
        """Generators and iterators are watched at every batch; all else at the first, and if it is little."""
        is_little = len(self.holdings.values) < _FEW_VALUES and self.holdings.array_bytes < _FEW_BYTES
        is_thorough = position == self._reader.plan.positions.start or (is_little and not self._has_cache)
        may_move = any(is_thorough or not isinstance(x, io.IOBase) for x in self.holdings.iterators())
        before = self._draws()
        batch = self._reader.batch(position)
        with path.open("wb") as file:
            pickle.dump(batch, file, pickle.HIGHEST_PROTOCOL)
        if (is_thorough and self._has_changed()) or may_move or self._draws() != before:
            self._read_again(position, _contents(batch), is_thorough)
            self._has_cache = True  # which would have every batch read twice

    def _read_again(self, position: int, expected: bytes, is_thorough: bool) -> None:
        before = self._draws()
        try:
            is_same = _contents(self._reader.batch(position)) == expected
        except (RuntimeError, TypeError, ValueError):
            is_same = False
        if self._draws() != before:
            raise CannotCopy(
                "the data set draws from a generator of its own, whose copies would repeat each other. "
                "Draw from np.random or random, which Loader seeds"
            )
        if not is_same or (is_thorough and self._has_changed()):
            raise CannotCopy(
                "the data set changes each time it is read, as with a counter or an iterator. "
                "Let each example follow from its index and from np.random"
            )

    def _has_changed(self) -> bool:
        """Whether any value that the data set can reach has, since the last look."""
        earlier, self.holdings = self.holdings, Holdings(self._reader.dataset, self._reader.collate)
        self._generators |= {id(x): x for x in self.holdings.generators}
        return earlier.values != self.holdings.values

    def _draws(self) -> list[object]:
        return [stream.draws, *map(state_of, self._generators.values())]


def _contents(batch: Any) -> bytes:
    """PyTorch's pickles of equal tensors differ."""
    return pickle.dumps([np.asarray(x) if holds_numbers(x) else x for x in trees.leaves(batch)])
