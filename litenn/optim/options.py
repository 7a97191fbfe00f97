"""An optimizer's options and those of its groups, as attributes that are checked when they are set."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from litenn.core.context import forbid_in_jit, watches
from litenn.core.tensor import Tensor
from litenn.core.watch.places import ENTRY, Place
from litenn.optim.members import as_numbers, check_count

if TYPE_CHECKING:
    from litenn.optim.optimizer import Optimizer


def check_not_negative(owner: str, name: str, value: object) -> None:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{owner}: {name} must be a number, not {value!r}")
    if not float(value) >= 0:
        raise ValueError(f"{owner}: {name} must be at least 0, not {value}")


class Option:
    """A jitted step gets its value at each call, so a new one compiles nothing, unless it is or was 0.

    A group has the optimizer's value until it is given its own. A lone group is the optimizer itself.
    """

    def __init__(self, check: Callable[[str, str, Any], object] = check_not_negative) -> None:
        self._check = check

    def checked(self, owner: str, value: Any, tensors: Iterable[Tensor]) -> Any:
        """The value to keep, if it suits these `tensors`. An array cannot change, as no step would notice."""
        value = as_numbers(owner, self._name, value)
        check_count(owner, self._name, value, tensors)
        is_array = isinstance(value, np.ndarray) and value.ndim
        for each in value.tolist() if is_array else [value]:
            self._check(owner, self._name, each)
        if is_array:
            value.flags.writeable = isinstance(self, LearningRate)
        return value

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self.store = name, f"_{name}"

    def __get__(self, optimizer: Optimizer | None, owner: type | None = None) -> Any:
        return self if optimizer is None else self.get(optimizer, {})

    def __set__(self, optimizer: Optimizer, value: Any) -> None:
        self.set(optimizer, None, value)

    def get(self, optimizer: Optimizer, own: dict[str, Any]) -> Any:
        """The value in a group that has the options `own`."""
        for watch in watches():
            watch.attribute(optimizer, self.store)
            if not optimizer._is_made_inside_jit():
                watch.note(Place(own, ENTRY, self._name))
        return own.get(self._name, getattr(optimizer, self.store))

    def set(self, optimizer: Optimizer, own: dict[str, Any] | None, value: Any) -> None:
        if not optimizer._is_made_inside_jit():
            forbid_in_jit(f"set opt.{self._name}", "Set it outside")
        self._put(optimizer, own, value)
        optimizer._apply_options()

    def _put(self, optimizer: Optimizer, own: dict[str, Any] | None, value: Any) -> None:
        name = self._name
        if len(optimizer._own_options) == 1:
            own = None
        value = self.checked(optimizer._name, value, optimizer._tensors_under(name, own))
        if own is not None:
            own[name] = value
            return
        if all(name in each for each in optimizer._own_options):
            raise ValueError(
                f"each group of this {optimizer._name} has its own {name}, so this would change no step. "
                f"Write: for group in optimizer.groups: group.{name} = ..."
            )
        setattr(optimizer, self.store, value)


class LearningRate(Option):
    """A number, or a function of the number of steps taken. Each step looks it up anew."""

    def __init__(self) -> None:
        super().__init__(lambda owner, name, lr: check_not_negative(owner, name, 0 if callable(lr) else lr))

    def get(self, optimizer: Optimizer, own: dict[str, Any]) -> Any:
        forbid_in_jit("read opt.lr", "Read it outside")
        return super().get(optimizer, own)

    def set(self, optimizer: Optimizer, own: dict[str, Any] | None, value: Any) -> None:
        forbid_in_jit("set opt.lr", "Set it outside, or give the optimizer a schedule")
        self._put(optimizer, own, value)


def options_of(kind: type) -> dict[str, Option]:
    members = (member for owner in reversed(kind.__mro__) for member in vars(owner).items())
    return {name: each for name, each in members if isinstance(each, Option)}
