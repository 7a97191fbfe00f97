"""How a `Loader` makes a batch of its examples, unless it is given a `collate`."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from litenn.core import trees
from litenn.core.arrays import as_array

_NUMBERS = (int, float, np.bool_, np.number, Decimal)
_NUMERIC = (np.ndarray, *_NUMBERS)


def holds_numbers(x: object) -> bool:
    """Whether `x` is an array of numbers, of any library."""
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind not in "OSUTMm"
    return trees.is_array(x) or hasattr(type(x), "__array_interface__")  # Pillow's images have only that


def with_arrays(example: Any) -> Any:
    """`example`, with a NumPy copy of each array or list of numbers. A data set may reuse its buffers."""
    if type(example) is tuple:
        return tuple([with_arrays(part) for part in example])
    if isinstance(example, _NUMBERS):
        return example
    if holds_numbers(example) or _is_list_of_numbers(example):
        return as_array(example) if isinstance(example, np.ma.MaskedArray) else np.asarray(example).copy()
    if isinstance(example, Mapping):
        return {key: with_arrays(part) for key, part in example.items()}
    if _has_fields(example):
        return trees.map_leaves(with_arrays, example, lambda tree: tree is example)
    return example


def stacked(examples: list[Any], indices: list[int], place: str = "") -> Any:
    """Numbers and arrays become one array, and all else a list. `place` leads to them in each example."""
    first = examples[0]
    form = _form(first)
    for index, example in zip(indices, examples):
        if _form(example) != form:
            raise ValueError(
                f"Loader: example {index} has {_in_words(example)}{place and f' at {place}'}, but example "
                f"{indices[0]} has {_in_words(first)}. Make them alike, or give Loader a `collate`, such as "
                "one that calls nn.data.pad_sequences"
            )
    if isinstance(first, _NUMERIC):
        return _as_one_array(examples, indices, place)
    if not _has_fields(first):
        return examples
    parts = [dict(trees.items(example)) for example in examples]
    columns = iter([stacked([part[key] for part in parts], indices, f"{place}[{key!r}]") for key in parts[0]])
    return trees.map_leaves(lambda _: next(columns), first, lambda tree: tree is first)


def emptied(batch: Any) -> Any:
    """The same form with no examples."""
    if holds_numbers(batch) or isinstance(batch, np.ndarray):
        return batch[:0] if np.ndim(batch) else batch
    if type(batch) is tuple and all(isinstance(each, (str, int, float)) for each in batch):  # as `zip` gives
        return batch[:0]
    if isinstance(batch, list) and not any(map(holds_numbers, trees.leaves(batch))):
        return batch[:0]
    return (
        trees.map_leaves(emptied, batch, lambda tree: tree is batch) if trees.is_container(batch) else batch
    )


def _as_one_array(examples: list[Any], indices: list[int], place: str) -> Any:
    try:
        return as_array(examples)
    except (TypeError, ValueError):
        for index, example in zip(indices, examples):
            try:
                as_array(example)
            except (TypeError, ValueError) as error:
                raise type(error)(f"Loader: example {index}{place and f' at {place}'}: {error}") from None
        raise


def _is_list_of_numbers(x: object) -> bool:
    if not isinstance(x, list) or not x:  # an empty one may be a list of words
        return False
    return all(isinstance(each, _NUMBERS) or _is_list_of_numbers(each) for each in x)


def _has_fields(x: object) -> bool:
    """A list is like a tuple if it holds an array, as [image, label] does. A list of words is one value."""
    return any(map(holds_numbers, x)) if isinstance(x, list) else trees.is_container(x)


def _form(x: Any) -> object:
    """Equal for values that can share a batch."""
    if isinstance(x, _NUMERIC):
        return getattr(x, "shape", ())
    return {key for key, _ in trees.items(x)} if _has_fields(x) else None


def _in_words(x: Any) -> str:
    if isinstance(x, _NUMERIC):
        return f"the shape {_form(x)}" if _form(x) else "a number"
    if isinstance(x, dict):
        return f"the keys {list(x)}"
    return f"a {type(x).__name__} of {len(trees.items(x))} parts" if _has_fields(x) else f"{x!r:.40}"
