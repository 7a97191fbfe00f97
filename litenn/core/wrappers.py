"""Functions that are made at run time, yet pickle."""

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class Wrapper(Generic[P, R]):
    """Acts as `function`, which `make(*arguments)` has made. A closure alone could not be pickled."""

    _transformed: object = None  # by `jit` or the like. Its weights belong to any module that holds this

    def __init__(self, function: Callable[P, R], make: Callable[..., Any], *arguments: object) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._recipe = function, (make, arguments)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., R]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it has taken its function's place, as a decorator's result does."""
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else self._recipe
