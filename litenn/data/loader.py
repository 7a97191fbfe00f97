"""Batches from a data set that is read one example at a time."""

from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from litenn.core import trees
from litenn.core.tensor import tensor
from litenn.data.passes import Pass, Passes, Rows
from litenn.data.reading import Collate, Reader
from litenn.data.stacking import holds_numbers
from litenn.data.workers import read_ahead
from litenn.ops.arguments import as_int


class Loader(Passes[Any]):
    """Goes through a `dataset`, which has `len` and integer indexing, and reads it anew on each pass.

    `collate` turns a list of examples into a batch; by default, tuples and dicts of arrays are stacked. The
    batch's arrays become tensors. So many processes as `workers` load ahead, which changes neither order nor
    results. With `weights`, one for each example, a pass draws its examples with replacement. `batch_size`,
    `shuffle`, `drop_last`, `shard`, `seed` and the methods are those of `Batches`.

    >>> [x.shape for x, y in nn.data.Loader([(np.ones(3), 0)] * 5, batch_size=4)]
    [(4, 3), (1, 3)]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 128,
        shuffle: bool = True,
        drop_last: bool = False,
        shard: tuple[int, int] | None = None,
        seed: int | None = None,
        collate: Collate | None = None,
        workers: int = 0,
        weights: ArrayLike | None = None,
    ) -> None:
        _check_dataset(dataset)
        if collate is not None and not callable(collate):
            raise TypeError(f"Loader: collate must be a function of a list of examples, not {collate!r}")
        self._dataset, self._collate = dataset, collate
        self._workers = as_int("Loader", "workers", workers, least=0)
        self._chances = None if weights is None else _as_chances(weights, len(dataset))
        super().__init__(batch_size, shuffle or weights is not None, drop_last, shard, seed)

    def _row_count(self) -> int:
        return len(self._dataset)

    def _shuffled(self, rng: np.random.Generator, count: int) -> Rows:
        if self._chances is None:
            return super()._shuffled(rng, count)
        if count != len(self._chances):
            raise ValueError(
                f"Loader: the data set now has {count} examples, for {len(self._chances)} weights"
            )
        return rng.choice(count, count, p=self._chances)

    def _load(self, plan: Pass) -> Generator[Any, None, None]:
        by_position = getattr(self._dataset, "iloc", self._dataset)  # pandas' own [] looks for a label
        reader = Reader(by_position, self._collate, plan)
        workers = min(self._workers, len(plan.positions))
        batches = read_ahead(reader, workers) if workers else (reader.batch(at) for at in plan.positions)
        with closing(batches):
            for batch in batches:
                yield trees.map_leaves(lambda x: tensor(x) if holds_numbers(x) else x, batch)


def _check_dataset(dataset: Any) -> None:
    kind = type(dataset)
    if not hasattr(kind, "__len__") or not hasattr(kind, "__getitem__") or isinstance(dataset, str):
        fix = "Pass its .dataset" if hasattr(dataset, "dataset") else "Put its examples in a list"
        raise TypeError(
            f"Loader takes a data set with len() and integer indexing, unlike this {kind.__name__}. {fix}"
        )
    if isinstance(dataset, Mapping) and dataset and 0 not in dataset:
        raise TypeError(
            f"Loader takes a data set with integer indexing, and this {kind.__name__} has keys such as "
            f"{next(iter(dataset))!r}. Pick one split or, for columns, use Batches"
        )


def _as_chances(weights: ArrayLike, count: int) -> NDArray[np.float64]:
    values = np.asarray(weights, np.float64)
    if values.shape != (count,):
        raise ValueError(
            f"Loader: weights must have one number for each of the {count} examples, not the shape "
            f"{values.shape}. From a weight for each class, take class_weights[labels]"
        )
    for index in np.flatnonzero(~(np.isfinite(values) & (values >= 0))):
        raise ValueError(
            f"Loader: weights must be finite and at least 0, but weight {index} is {values[index]}"
        )
    if not values.any():
        raise ValueError("Loader: at least one weight must be above 0")
    values = values / values.max()  # or their sum may overflow
    chances: NDArray[np.float64] = values / values.sum()
    return chances
