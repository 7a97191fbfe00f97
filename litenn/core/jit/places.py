"""The kinds of place outside a jitted function that can hold a value: how each is read, and written."""

import numbers
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType, NoneType
from typing import Any, NamedTuple

import numpy as np

ABSENT: Any = object()  # the value of a place that holds none
CONTAINERS = (list, tuple, deque, set, frozenset, Mapping)

_PLAIN = (numbers.Number, np.generic, str, bytes, NoneType, slice, range, np.dtype)
_MOST_ITEMS = 256  # numbers in a list, or samples of an array; more would slow each call down
_MOST_BYTES = 1 << 16  # of an array that is compared whole


class Kind(NamedTuple):
    """An owner has several places of one kind, which keys tell apart."""

    read: Callable[[Any, Any, Any], Any]  # (owner, key, what to give if it holds nothing)
    write: Callable[[Any, Any, Any], None] | None = None  # (owner, key, value)
    is_whole: bool = False  # there is one place, whose value is a tuple of all that the owner holds


def whole(read: Callable[[Any], Iterable[Any]], write: Callable[[Any, Any, Any], None] | None = None) -> Kind:
    return Kind(lambda owner, key, default: tuple(read(owner)), write, is_whole=True)


def is_plain(value: object) -> bool:
    """Whether `value` never changes, and any equal one would do as well."""
    return isinstance(value, _PLAIN) or (isinstance(value, tuple | frozenset) and all(map(is_plain, value)))


def is_data(value: object) -> bool:
    """Whether `value` is or holds nothing but numbers, text and arrays."""
    if isinstance(value, CONTAINERS):
        return all(map(is_data, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, (*_PLAIN, np.ndarray)) or value is ABSENT


def is_summary(contents: Sequence[Any]) -> bool:
    """Whether the value of a whole place stands for contents too long to list."""
    return contents[-1] is not ABSENT


def signature(value: object) -> tuple[type, str | None]:
    """Equal for plain values that act alike. Unlike ==, it tells 0.0 from -0.0, and matches NaN."""
    return type(value), repr(value) if is_plain(value) else None


def namespace(owner: object) -> dict[str, Any]:
    """`vars(owner)`, unseen by a Module's own hook."""
    found: dict[str, Any] = object.__getattribute__(owner, "__dict__")
    return found


def _put(entries: dict[str, Any], key: str, value: object) -> None:
    if value is ABSENT:
        entries.pop(key, None)
    else:
        entries[key] = value


def _set(owner: object, name: str, value: object) -> None:
    if value is ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, value)


def _variable(function: FunctionType, position: int, default: object) -> Any:
    try:
        return function.__closure__[position].cell_contents  # type: ignore[index]
    except ValueError:
        return default


def _contents(container: Any) -> Iterable[Any]:
    """They end with ABSENT, so that it shows when an item moves on to the next container."""
    values = container.values() if isinstance(container, Mapping) else ()
    if len(container) > _MOST_ITEMS and is_data(next(iter(values or container))):
        return (len(container),)
    return *container, *values, ABSENT


def _refill(container: Any, key: object, contents: Sequence[Any]) -> None:
    *values, _ = contents
    container.clear()
    if isinstance(container, Mapping):
        container.update(zip(values[: len(values) // 2], values[len(values) // 2 :]))  # type: ignore[attr-defined]
    else:
        (container.update if isinstance(container, set) else container.extend)(values)


def _bytes(array: np.ndarray[Any, Any]) -> Iterable[Any]:
    return (
        (array if array.nbytes <= _MOST_BYTES else array.flat[:: array.size // _MOST_ITEMS or 1]).tobytes(),
    )


ENTRY = Kind(dict.get, _put)
ATTRIBUTE = Kind(
    lambda owner, name, default: namespace(owner).get(name, default),
    lambda owner, name, value: _put(namespace(owner), name, value),
)
CLASS_ATTRIBUTE = Kind(lambda owner, name, default: vars(owner).get(name, default), _set)
SLOT = Kind(getattr, _set)
VARIABLE = Kind(_variable, lambda function, at, value: _set(function.__closure__[at], "cell_contents", value))
CONTENTS = whole(_contents, _refill)
ELEMENTS = whole(_bytes)


class Place(NamedTuple):
    owner: Any
    kind: Kind
    key: Any = None

    def get(self) -> Any:
        return self.kind.read(self.owner, self.key, ABSENT)

    def set(self, value: object) -> None:
        if self.kind.write is not None:
            self.kind.write(self.owner, self.key, value)
