"""The kinds of place outside a jitted function that can hold a value: how each is read, and written."""

import gc
import operator
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from types import FunctionType, GetSetDescriptorType, MappingProxyType, MemberDescriptorType, NoneType
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from litenn.graph import Symbolic

ABSENT: Any = object()  # the value of a place that holds none
CONTAINERS = (list, tuple, deque, set, frozenset, dict, MappingProxyType)
FIELDS = (MemberDescriptorType, GetSetDescriptorType)  # how a class describes its objects' slots

_NUMBERS = (bool, int, float, complex, Decimal, Fraction)
_PLAIN = frozenset((Symbolic, *_NUMBERS, str, bytes, NoneType, slice, range, date, datetime, timedelta))
_FEW_ITEMS = 32  # more plain values than these are compared faster in a snapshot than one by one


class Kind(NamedTuple):
    """An owner has several places of one kind, which keys tell apart."""

    read: Callable[[Any, Any, Any], Any]  # (owner, key, what to give if it holds nothing)
    write: Callable[[Any, Any, Any], None] | None = None  # (owner, key, value)
    is_whole: bool = False  # there is one place, whose value is a tuple of all that the owner holds


class Place(NamedTuple):
    owner: Any
    kind: Kind
    key: Any = None

    def get(self) -> Any:
        return self.kind.read(self.owner, self.key, ABSENT)

    def set(self, value: object) -> None:
        if self.kind.write is not None:
            self.kind.write(self.owner, self.key, value)


def whole(read: Callable[[Any], Iterable[Any]], write: Callable[[Any, Any, Any], None] | None = None) -> Kind:
    """The tuple ends with ABSENT, so that it shows when an item moves on to the next container."""
    return Kind(lambda owner, key, default: (*read(owner), ABSENT), write, is_whole=True)


def is_plain(value: Any) -> bool:
    """Whether `value` never changes, and any equal one would do as well."""
    kind = type(value)
    if kind is tuple or kind is frozenset:
        return all(map(is_plain, value))
    return kind in _PLAIN or issubclass(kind, np.generic | np.dtype | Enum | PurePath)


def signature(value: Any) -> tuple[type, object]:
    """Equal for plain values that act alike. Unlike ==, it tells 0.0 from -0.0, and matches NaN."""
    if not is_plain(value):
        return type(value), None
    return type(value), value.tobytes() if isinstance(value, np.number) else repr(value)


def is_same(a: object, b: object) -> bool:
    return a is b or (is_plain(a) and signature(a) == signature(b))


def namespace(owner: object) -> dict[str, Any]:
    """`vars(owner)`, unseen by a Module's own hook."""
    found: dict[str, Any] = object.__getattribute__(owner, "__dict__")
    return found


class Snapshot(ABC):
    """A copy of data, which a guard compares with its owner in one go."""

    @abstractmethod
    def matches(self, owner: Any) -> bool: ...


class _Elements(Snapshot):
    """All of an array. Recordings share one copy for as long as the array stays the same."""

    _latest: ClassVar[weakref.WeakValueDictionary[int, "_Elements"]] = weakref.WeakValueDictionary()

    def __init__(self, array: NDArray[Any]) -> None:
        self._form, self._bytes = (array.shape, array.dtype), bytearray(_as_bytes(array))

    @classmethod
    def of(cls, array: NDArray[Any]) -> "_Elements":
        copy = cls._latest.get(id(array))
        if copy is None or not copy.matches(array):
            copy = cls._latest[id(array)] = cls(array)
        return copy

    def matches(self, owner: NDArray[Any]) -> bool:
        return self._form == (owner.shape, owner.dtype) and self._bytes == _as_bytes(owner)


class _Items(Snapshot):
    def __init__(self, container: Any) -> None:
        self._items = _contents(container)

    def matches(self, owner: Any) -> bool:
        items, own = _contents(owner), self._items
        return len(items) == len(own) and (
            all(map(operator.is_, items, own)) or all(map(is_same, items, own))
        )


def contents_of(container: Any) -> Place:
    is_data = len(container) > _FEW_ITEMS and all(map(is_plain, _contents(container)))
    return Place(container, _ITEMS if is_data else CONTENTS)


def _as_bytes(array: NDArray[Any]) -> memoryview:
    return np.asarray(array).ravel().view(np.uint8).data


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, Mapping) else [*container]


def _refill(container: Any, key: object, contents: Sequence[Any]) -> None:
    *values, _ = contents
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(values[: len(values) // 2], values[len(values) // 2 :]):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(values)


def _put(entries: dict[Any, Any], key: object, value: object) -> None:
    if value is ABSENT:
        entries.pop(key, None)
    else:
        entries[key] = value


def _set(owner: object, name: str, value: object) -> None:
    if value is ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, value)


def _slot(owner: object, name: str, default: object) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except AttributeError:
        return default


def _element(items: list[Any], index: int, default: object) -> Any:
    return items[index] if -len(items) <= index < len(items) else default


def _variable(function: FunctionType, position: int, default: object) -> Any:
    try:
        return function.__closure__[position].cell_contents  # type: ignore[index]
    except ValueError:
        return default


def _class_variables(kind: type) -> list[Any]:
    """Without what Python itself keeps there."""
    return _contents({key: x for key, x in vars(kind).items() if not key.startswith(("__", "_abc_"))})


def _cached(function: Any) -> list[Any]:
    """The arguments and results in a `functools.lru_cache`, which only the collector is shown."""
    held = [x for x in gc.get_referents(function) if not isinstance(x, type) and x is not vars(function)]
    return sorted(held, key=id)


ENTRY = Kind(dict.get, _put)
ELEMENT = Kind(_element, operator.setitem)
LENGTH = Kind(lambda owner, key, default: len(owner))
ATTRIBUTE = Kind(
    lambda owner, name, default: namespace(owner).get(name, default),
    lambda owner, name, value: _put(namespace(owner), name, value),
)
CLASS_ATTRIBUTE = Kind(lambda owner, name, default: vars(owner).get(name, default), _set)
SLOT = Kind(_slot, _set)
VARIABLE = Kind(_variable, lambda function, at, value: _set(function.__closure__[at], "cell_contents", value))
CONTENTS = whole(_contents, _refill)
CLASS_VARIABLES = whole(_class_variables)
CACHED = whole(_cached)
ARRAY = Kind(lambda owner, key, default: _Elements.of(owner))
_ITEMS = Kind(lambda owner, key, default: _Items(owner))
