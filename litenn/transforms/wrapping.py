"""What a transform returns: for a function a function, and for a module a module with the same members."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from litenn.core.wrappers import Wrapper
from litenn.modules.module import Module

Run = Callable[..., Any]  # takes the function, its arguments and keywords, and the transform's options
_INNER = ""  # as the name of an attribute, this adds nothing to the names of the weights in it


class Shell(Module):
    """Has the attributes, weights and mode of the module inside it."""

    def __init__(self, inner: Module) -> None:
        super().__setattr__(_INNER, inner)

    @property
    def _inner(self) -> Module:
        inner: Module = getattr(self, _INNER)
        return inner

    def is_training(self) -> bool:
        return self._inner.is_training()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            return getattr(self._inner, name) if _is_public(name) else object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_public(name):
            setattr(self._inner, name, value)
        else:
            super().__setattr__(name, value)


class Transformed(Shell):
    def __init__(self, inner: Module, run: Run, options: tuple[Any, ...]) -> None:
        super().__init__(inner)
        self._run, self._options = run, options

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._inner, args, kwargs, *self._options)

    def __getitem__(self, index: Any) -> Any:
        return self._inner[index]  # type: ignore[index]


def transformed(name: str, run: Run, f: Callable[..., Any], *options: Any) -> Callable[..., Any]:
    check_function(name, f)
    if isinstance(f, Module):
        return Transformed(f, run, options)

    @functools.wraps(f, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return run(f, args, kwargs, *options)

    wrapper = Wrapper(function, transformed, name, run, f, *options)
    wrapper._transformed = f
    return wrapper


def check_function(name: str, f: object) -> None:
    if not callable(f) or isinstance(f, type):
        raise TypeError(f"{name} takes a function or a module first, not {f!r}")


def _is_public(name: str) -> bool:
    return name != _INNER and not name.startswith("_")
