"""Takes nested lists, tuples and dicts apart into their leaves, and puts them together again."""

import copy
from collections.abc import Callable, Hashable
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A tree of the same form and container types, with `function` applied to each leaf in order."""
    if isinstance(tree, dict):
        mapped = copy.copy(tree)
        mapped.update({key: map_leaves(function, value) for key, value in tree.items()})
        return mapped
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, value) for value in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return function(tree)


def describe(describe_leaf: Callable[[Any], Hashable], tree: Any) -> Hashable:
    """A key that is equal for trees of the same form whose leaves have equal descriptions."""
    if isinstance(tree, list | tuple):
        return type(tree), *[describe(describe_leaf, value) for value in tree]
    if isinstance(tree, dict):
        return type(tree), *[(type(key), key, describe(describe_leaf, value)) for key, value in tree.items()]
    return describe_leaf(tree)
