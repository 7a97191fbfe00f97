"""What `Batches` and `Loader` share: the order of each pass, its shards, and where a run has got to."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from litenn.core.context import forbid_in_jit
from litenn.core.torch_names import ExplainsKeywords
from litenn.data.share import share
from litenn.ops.arguments import as_int
from litenn.ops.elementwise.random import stream

Batch = TypeVar("Batch")
Rows = NDArray[np.int64]


class Pass(NamedTuple):
    key: tuple[int, int, int]  # the seed, the epoch and the rank
    order: Rows  # of this shard
    edges: Rows  # where in `order` each batch starts, and the last one ends
    positions: range  # of the batches that are still to come

    def rows(self, position: int) -> Rows:
        return self.order[self.edges[position] : self.edges[position + 1]]


class Passes(ExplainsKeywords, ABC, Generic[Batch]):
    _drawn_after: object = None  # the checkpoint after which the seed was drawn

    def __init__(
        self, batch_size: int, shuffle: bool, drop_last: bool, shard: tuple[int, int] | None, seed: int | None
    ) -> None:
        name = type(self).__name__
        self._batch_size = as_int(name, "batch_size", batch_size, least=1)
        self._shuffle, self._drop_last = shuffle, drop_last
        self._rank, self._shards = (as_int(name, "shard", each) for each in shard or (0, 1))
        if not 0 <= self._rank < self._shards:
            raise ValueError(f"{name}: shard must be (rank, size) with 0 <= rank < size, not {shard}")
        if seed is None:
            seed = abs(stream.next_key()[0]) if shard is None and shuffle else 0
            self._drawn_after = stream.resumption if shard is None and shuffle else None
        self._seed = as_int(name, "seed", seed, least=0)
        self._epoch = self._position = 0
        self._resumes = False

    @abstractmethod
    def _row_count(self) -> int: ...

    @abstractmethod
    def _load(self, plan: Pass) -> Generator[Batch, None, None]:
        """The batch at each of the plan's positions."""

    def _shuffled(self, rng: np.random.Generator, count: int) -> Rows:
        return rng.permutation(count)

    def __len__(self) -> int:
        whole, rest = divmod(self._row_count(), self._shards * self._batch_size)
        return whole + (rest > 0 and not self._drop_last)

    def __iter__(self) -> Iterator[Batch]:
        forbid_in_jit(
            f"draw from {type(self).__name__}", "Loop over the batches outside, and pass each one in"
        )
        if self._position and not self._resumes:  # the last pass was left halfway
            self._epoch, self._position = self._epoch + 1, 0
        self._resumes, self._drawn_after = False, None
        epoch, count, length = self._epoch, self._row_count(), len(self)
        rng = np.random.default_rng((self._seed, epoch))
        order = self._shuffled(rng, count) if self._shuffle else np.arange(count)
        own, edges = order[self._rank :: self._shards], self._edges(count, length)
        plan = Pass((self._seed, epoch, self._rank), own, edges, range(self._position, length))
        with closing(self._load(plan)) as batches:
            for position, batch in zip(plan.positions, batches, strict=True):
                is_last = position + 1 == length
                self._epoch, self._position = (epoch + 1, 0) if is_last else (epoch, position + 1)
                self._resumes = False
                start, end = (min(int(edge) * self._shards, count) for edge in edges[position : position + 2])
                with share.held(len(plan.rows(position)), end - start, self._shards):
                    yield batch

    def _edges(self, count: int, length: int) -> Rows:
        edges = np.arange(length + 1) * self._batch_size
        if length > 1 and count < (edges[-2] + 1) * self._shards:  # some shard's last batch would be empty
            edges[-2] -= self._batch_size // 2
        return edges

    def state(self) -> dict[str, int]:
        """JSON data that says which batch follows the one that was given last. Taking it changes nothing."""
        return {"seed": self._seed, "epoch": self._epoch, "position": self._position, **self._layout()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on where `state` was taken."""
        op = f"{type(self).__name__}.load_state"
        missing = [key for key in self.state() if key not in state]
        if missing:
            raise ValueError(f"{op}: the state lacks {missing}")
        for key, own in self._layout().items():
            if state[key] != own:
                raise ValueError(f"{op}: the state has {key}={state[key]}, but these batches have {own}")
        seed, epoch, position = (
            as_int(op, key, state[key], least=0) for key in ("seed", "epoch", "position")
        )
        if position >= max(len(self), 1):
            raise ValueError(f"{op}: the state is at batch {position}, but a pass has {len(self)}")
        self._seed, self._epoch, self._position, self._resumes = seed, epoch, position, True
        stream.take_back_draw(self._drawn_after)  # the run that saved this state made that draw too
        self._drawn_after = None

    def _layout(self) -> dict[str, int]:
        """What must not change for a position to mean the same."""
        return {"rows": self._row_count(), "batch_size": self._batch_size, "shards": self._shards}
