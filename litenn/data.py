"""Feeding arrays to a net in batches."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from litenn.core.context import forbid_in_jit
from litenn.core.tensor import Tensor, TensorLike, tensor
from litenn.ops.arguments import as_int
from litenn.ops.elementwise.random import stream

__all__ = ["Batches"]


class Batches:
    """Goes through arrays of equal length together, and gives a tuple of tensors for each batch.

    Each pass has a new order, which follows from `seed`, or else from `nn.seed`. With `shard=(rank, size)`,
    processes share each pass equally. They must then agree on the order, so `seed` defaults to 0. A batch has
    `batch_size` rows; with `drop_last`, a shorter last one is left out. Without `shuffle`, the rows come in
    order.

    >>> [len(x) for x, y in nn.data.Batches(np.ones((5, 3)), np.arange(5), batch_size=2)]
    [2, 2, 1]
    """

    _drawn_after: object = None  # the checkpoint after which the seed was drawn

    def __init__(
        self,
        *arrays: TensorLike,
        batch_size: int = 128,
        shuffle: bool = True,
        drop_last: bool = False,
        shard: tuple[int, int] | None = None,
        seed: int | None = None,
    ) -> None:
        self._arrays = [np.asanyarray(array) for array in arrays]
        self._dtypes = [array.dtype if isinstance(array, Tensor) else None for array in arrays]
        shapes = [array.shape for array in self._arrays]
        if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
            raise ValueError(f"Batches takes one or more arrays of equal length, not the shapes {shapes}")
        self._batch_size = as_int("Batches", "batch_size", batch_size, least=1)
        self._shuffle, self._drop_last = shuffle, drop_last
        self._rank, self._shards = (as_int("Batches", "shard", each) for each in shard or (0, 1))
        if not 0 <= self._rank < self._shards:
            raise ValueError(f"Batches: shard must be (rank, size) with 0 <= rank < size, not {shard}")
        if seed is None:
            seed = abs(stream.next_key()[0]) if shard is None and shuffle else 0
            self._drawn_after = stream.resumption if shard is None and shuffle else None
        self._seed = as_int("Batches", "seed", seed, least=0)
        self._epoch = self._position = 0
        self._resumes = False

    def __len__(self) -> int:
        whole, rest = divmod(len(self._arrays[0]) // self._shards, self._batch_size)
        return whole + (rest > 0 and not self._drop_last)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        forbid_in_jit("draw from Batches", "Loop over the batches outside, and pass each one in")
        if self._position and not self._resumes:  # the last pass was left halfway
            self._epoch, self._position = self._epoch + 1, 0
        self._resumes, self._drawn_after = False, None
        epoch, count = self._epoch, len(self._arrays[0])
        order = (
            np.random.default_rng((self._seed, epoch)).permutation(count)
            if self._shuffle
            else np.arange(count)
        )
        own = order[self._rank : count - count % self._shards : self._shards]
        for position in range(self._position, len(self)):
            rows = own[position * self._batch_size :][: self._batch_size]
            batch = tuple(tensor(array[rows], dtype) for array, dtype in zip(self._arrays, self._dtypes))
            self._epoch, self._position = (
                (epoch, position + 1) if position + 1 < len(self) else (epoch + 1, 0)
            )
            self._resumes = False
            yield batch

    def state(self) -> dict[str, int]:
        """JSON data that says which batch comes next.

        If the pass is left at this point, the next one goes on from here, just as after `load_state`.
        """
        self._resumes = True
        return self._state()

    def _state(self) -> dict[str, int]:
        return {"seed": self._seed, "epoch": self._epoch, "position": self._position, **self._layout()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on where `state` was taken."""
        missing = [key for key in self._state() if key not in state]
        if missing:
            raise ValueError(f"Batches.load_state: the state lacks {missing}")
        for key, own in self._layout().items():
            if state[key] != own:
                raise ValueError(
                    f"Batches.load_state: the state has {key}={state[key]}, but these batches have {own}"
                )
        seed, epoch, position = (
            as_int("Batches.load_state", key, state[key], least=0) for key in ("seed", "epoch", "position")
        )
        if position >= max(len(self), 1):
            raise ValueError(
                f"Batches.load_state: the state is at batch {position}, but a pass has {len(self)}"
            )
        self._seed, self._epoch, self._position, self._resumes = seed, epoch, position, True
        stream.take_back_draw(self._drawn_after)  # the run that saved this state made that draw too
        self._drawn_after = None

    def _layout(self) -> dict[str, int]:
        """What must not change for a position to mean the same."""
        return {"rows": len(self._arrays[0]), "batch_size": self._batch_size, "shards": self._shards}
