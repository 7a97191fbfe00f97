"""An optimizer's options, as attributes that are checked when they are set."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from litenn.core.context import context, forbid_in_jit

if TYPE_CHECKING:
    from litenn.optim.optimizer import Optimizer


def check_not_negative(owner: str, name: str, value: object) -> None:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{owner}: {name} must be a number, not {value!r}")
    if not float(value) >= 0:
        raise ValueError(f"{owner}: {name} must be at least 0, not {value}")


class Option:
    """A jitted step gets its value at each call, so a new one compiles nothing, unless it is or was 0."""

    def __init__(self, check: Callable[[str, str, Any], object] = check_not_negative) -> None:
        self._check = check

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self._store = name, f"_{name}"

    def __get__(self, optimizer: Optimizer | None, owner: type | None = None) -> Any:
        if optimizer is None:
            return self
        if context.recording is not None:
            context.recording.watch.attribute(optimizer, self._store)
        return getattr(optimizer, self._store)

    def __set__(self, optimizer: Optimizer, value: Any) -> None:
        if not optimizer._is_made_inside_jit():
            forbid_in_jit(f"set opt.{self._name}", "Set it outside")
        self._check(type(optimizer).__name__, self._name, value)
        setattr(optimizer, self._store, value)
        optimizer._apply_options()
