"""Makes one array of sequences of different lengths."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from litenn.ops.arguments import as_int, as_number


def pad_sequences(
    sequences: Iterable[ArrayLike], value: float = 0, multiple: int = 1
) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """One NumPy array of the `sequences`, batch first and filled up with `value`, and their lengths.

    The longest length is rounded up to a `multiple`, which leaves `jit` fewer shapes to record.

    >>> nn.data.pad_sequences([[7], [8, 9]])
    (array([[7, 0],
           [8, 9]]), array([1, 2], dtype=int32))
    """
    multiple = as_int("pad_sequences", "multiple", multiple, least=1)
    as_number("pad_sequences", "value", value)
    arrays = [_as_sequence(index, each) for index, each in enumerate(sequences)]
    if not arrays:
        raise ValueError("pad_sequences got no sequences")
    # An empty list says nothing about types and shapes, though NumPy takes it for floats.
    telling = {index: x for index, x in enumerate(arrays) if x.shape != (0,) or x.dtype != np.float64}
    first, model = next(iter(telling.items()), (0, np.asarray(value)))
    for index, x in telling.items():
        if x.shape[1:] != model.shape[1:]:
            raise ValueError(
                f"pad_sequences: sequence {index} has the shape {x.shape}, and sequence {first} "
                f"{model.shape}. Only the first size may differ"
            )
    dtype = np.result_type(model.dtype, *{x.dtype for x in telling.values()})
    with np.errstate(invalid="ignore"):
        filler = np.asarray(value).astype(dtype)
    if dtype.kind in "biu" and filler != value:
        raise ValueError(f"pad_sequences: the value {value} does not fit the sequences' type, {dtype}")

    lengths = np.array([len(x) for x in arrays], np.int32)
    longest = -(-int(lengths.max()) // multiple) * multiple
    padded = np.full((len(arrays), longest, *model.shape[1:]), filler)
    for index, x in telling.items():
        padded[index, : len(x)] = x
    return padded, lengths


def _as_sequence(index: int, given: Any) -> NDArray[Any]:
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise ValueError(f"pad_sequences: the items of sequence {index} differ in shape") from error
    if not array.ndim or array.dtype.kind in "OSUT" or np.ma.is_masked(given):
        raise TypeError(
            f"pad_sequences: sequence {index} must be a list or array of numbers, not {given!r:.80}"
        )
    return array
