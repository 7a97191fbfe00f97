"""Takes nested containers apart into their leaves, and puts them together again."""

import copy
import dataclasses
import operator
from collections import ChainMap, UserDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np

from litenn.core.context import watches
from litenn.graph import Symbolic, pinned

Opens = Callable[[Any], bool]
Path = tuple[tuple[type, Any], ...]

_MAPPINGS = (dict, UserDict, ChainMap, MappingProxyType)
_GAP = object()  # where a leaf was taken out


def is_array(leaf: object) -> bool:
    """Tensors, arrays, NumPy scalars, and whatever else can become an array, such as a pandas column."""
    return hasattr(type(leaf), "__array__") and not isinstance(leaf, str | bytes)


def is_builtin(tree: object) -> bool:
    return isinstance(tree, list | tuple | dict)


def is_container(tree: object) -> bool:
    is_record = isinstance(tree, SimpleNamespace) or dataclasses.is_dataclass(type(tree))
    return isinstance(tree, (list, tuple, deque, *_MAPPINGS)) or (is_record and not callable(tree))


def holds_data(tree: object) -> bool:
    """Whether to take `tree` apart. A dataclass of tensors is a batch; one of options is a leaf."""
    if is_builtin(tree):
        return True
    if not is_container(tree):
        return False
    found = list(leaves(tree))
    return any(map(is_array, found)) and not any(map(callable, found))


def items(tree: Any) -> list[tuple[Any, Any]]:
    """The keys, places or field names of a container, each with its value."""
    if isinstance(tree, Mapping):
        return list(tree.items())
    if isinstance(tree, list | tuple | deque):
        return list(enumerate(tree))
    for watch in watches():
        watch.watch_whole(tree)
    if hasattr(tree, "__dict__"):
        return list(vars(tree).items())
    return [(field.name, getattr(tree, field.name, None)) for field in dataclasses.fields(tree)]


def leaves(tree: object, parents: tuple[int, ...] = ()) -> Iterator[Any]:
    """All that is not a container itself. A reference back to a parent is a leaf too."""
    if is_container(tree) and id(tree) not in parents:
        for _, value in items(tree):
            yield from leaves(value, (*parents, id(tree)))
    else:
        yield tree


def by_path(tree: Any) -> dict[Path, Any]:
    """The leaves that `map_leaves` visits, each by the containers' types and the keys that lead to it."""
    if not holds_data(tree):
        return {(): tree}
    return {
        ((type(tree), key), *path): leaf for key, part in items(tree) for path, leaf in by_path(part).items()
    }


def map_leaves(function: Callable[[Any], Any], tree: Any, opens: Opens = holds_data) -> Any:
    """A tree of the same form and container types, with `function` applied to each leaf in order."""
    if not opens(tree):
        return function(tree)
    mapped = {key: map_leaves(function, value, opens) for key, value in items(tree)}
    if isinstance(tree, list | tuple):
        return type(tree)(*mapped.values()) if hasattr(tree, "_fields") else type(tree)(mapped.values())
    if isinstance(tree, MappingProxyType):
        return MappingProxyType(mapped)
    same = copy.copy(tree)
    put: Any = operator.setitem if isinstance(same, Mapping | deque) else object.__setattr__
    for key, value in mapped.items():
        put(same, pinned(key) if type(key) is Symbolic else key, value)
    return same


def taken_out(kind: type, tree: Any, opens: Opens = holds_data) -> tuple[list[Any], Any]:
    """Its leaves of this `kind`, and its form, which has gaps where they were."""
    found = []

    def take(leaf: object) -> object:
        if not isinstance(leaf, kind):
            return leaf
        found.append(leaf)
        return _GAP

    return found, map_leaves(take, tree, opens)


def filled_in(form: Any, values: Iterable[Any]) -> Any:
    """A form that `taken_out` has given, with these `values` in its gaps."""
    waiting = iter(values)
    return map_leaves(lambda leaf: next(waiting) if leaf is _GAP else leaf, form, _may_have_gaps)


def describe(describe_leaf: Callable[[Any], object], tree: Any, opens: Opens = holds_data) -> object:
    """A key that is equal for trees of the same form whose leaves have equal descriptions."""
    if isinstance(tree, list | tuple):
        return type(tree), *[describe(describe_leaf, value, opens) for value in tree]
    if not opens(tree):
        return describe_leaf(tree)
    parts = [(_describe_key(key), describe(describe_leaf, value, opens)) for key, value in items(tree)]
    return type(tree), tree.maxlen if isinstance(tree, deque) else None, *parts


def _describe_key(key: object) -> object:
    """A tensor's == would compare its values."""
    return id(key) if is_array(key) and not isinstance(key, np.generic) else (type(key), key)


def _may_have_gaps(tree: object) -> bool:
    return is_builtin(tree) or (is_container(tree) and any(leaf is _GAP for leaf in leaves(tree)))
