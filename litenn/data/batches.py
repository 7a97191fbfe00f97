"""Batches from arrays that are in memory."""

from collections.abc import Generator
from inspect import isfunction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenn.core import trees
from litenn.core.tensor import Tensor, TensorLike, tensor
from litenn.data.passes import Pass, Passes


class Batches(Passes[tuple[Tensor, ...]]):
    """Goes through arrays of equal length together, and gives a tuple of tensors for each batch.

    Each pass has a new order, which follows from `seed`, or else from `nn.seed`. With `shard=(rank, size)`,
    processes share each pass: a row goes to one of them, and all get as many batches. They must then agree on
    the order, so `seed` defaults to 0. A batch has `batch_size` rows; with `drop_last`, a shorter last one is
    left out. Without `shuffle`, the rows come in order.

    >>> [len(x) for x, y in nn.data.Batches(np.ones((5, 3)), np.arange(5), batch_size=2)]
    [2, 2, 1]
    """

    def __init__(
        self,
        *arrays: TensorLike,
        batch_size: int = 128,
        shuffle: bool = True,
        drop_last: bool = False,
        shard: tuple[int, int] | None = None,
        seed: int | None = None,
    ) -> None:
        self._arrays = [_as_rows(array) for array in arrays]
        self._dtypes = [array.dtype if isinstance(array, Tensor) else None for array in arrays]
        shapes = [array.shape for array in self._arrays]
        if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
            raise ValueError(f"Batches takes one or more arrays of equal length, not the shapes {shapes}")
        super().__init__(batch_size, shuffle, drop_last, shard, seed)

    def _row_count(self) -> int:
        return len(self._arrays[0])

    def _load(self, plan: Pass) -> Generator[tuple[Tensor, ...], None, None]:
        for rows in map(plan.rows, plan.positions):
            yield tuple(tensor(array[rows], dtype) for array, dtype in zip(self._arrays, self._dtypes))


def _as_rows(given: Any) -> NDArray[Any]:
    kind = type(given)
    if isfunction(getattr(kind, "__getitem__", None)) and not trees.is_array(given):
        raise TypeError(
            f"Batches takes arrays, and this {kind.__name__} may give other values each time it is read. "
            "Write nn.data.Loader(dataset) or, to read it only once, pass np.asarray(dataset)"
        )
    try:
        rows: NDArray[Any] = np.asanyarray(given)
    except ValueError as error:
        raise ValueError(
            f"Batches takes arrays, and this {kind.__name__} makes none. For a data set or a list of "
            f"examples, write nn.data.Loader(dataset). NumPy says: {error}"
        ) from error
    return rows
