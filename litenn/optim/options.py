"""The values of an optimizer's options and of its groups', which are checked whenever they are set."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from litenn.core.tensor import Tensor
from litenn.ops.arguments import as_number, check_rate
from litenn.optim.members import as_numbers, check_count

Check = Callable[[str, str, Any], object]  # takes the optimizer's name, the option's name and one number
Values = dict[str, Any]


def check_not_negative(owner: str, name: str, value: object) -> None:
    as_number(owner, name, value, least=0)


class Option(NamedTuple):
    """The type of its default says how to read a sequence.

    For a number, that has one for each member of an ensemble. For a tuple, it has the several values of that.
    """

    default_type: type
    check: Check | None = None

    def checked(self, owner: str, name: str, value: Any, tensors: Sequence[Tensor]) -> Any:
        """The value to keep, if it suits these `tensors`."""
        takes_number = issubclass(self.default_type, Real)
        if isinstance(value, list | tuple if self.default_type is tuple else tuple) and not takes_number:
            return tuple(Option(object, self.check).checked(owner, name, x, tensors) for x in value)
        if callable(value) and (name == "lr" or not takes_number):
            return value
        if (value is None and not self.check) or (isinstance(value, str) and not takes_number):
            return value
        return self._numbers(owner, name, as_numbers(owner, name, value), tensors)

    def _numbers(self, owner: str, name: str, value: Any, tensors: Sequence[Tensor]) -> Any:
        if not isinstance(value, Real | np.bool_ | np.ndarray):
            others = "" if issubclass(self.default_type, Real) else ", a string, a function, None or a tuple"
            cure = ". Only lr can be a schedule" if callable(value) else ""
            raise TypeError(f"{owner}: {name} must be a number{others}, not {value!r}{cure}")
        check_count(owner, name, value, tensors)
        array = np.array(value, np.float64 if issubclass(self.default_type, float) else None)
        for each in array.ravel().tolist():
            if self.check:
                self.check(owner, name, each)
            if math.isnan(each):
                raise ValueError(f"{owner}: {name} must be a number, not nan")
        array.flags.writeable = name == "lr"  # only of that would a step notice a change in place
        return array if array.ndim else array.item()


COMMON = {
    "lr": Option(float, check_not_negative),
    "lr_decay": Option(float, check_not_negative),
    "lr_dropout": Option(float, check_rate),
    "clipnorm": Option(float, check_not_negative),
    "weight_decay": Option(float, check_not_negative),
}


def own_options(optimizer_class: type, values: Values, checks: Mapping[str, Check]) -> dict[str, Option]:
    """An option's default is that of the constructor's parameter with its name, or else its first value."""
    if unknown := checks.keys() - values.keys():
        raise ValueError(f"{optimizer_class.__name__} has a check for {min(unknown)!r}, but no such option")
    defaults: Values = {}
    for each in reversed(optimizer_class.__mro__):
        if inspect.isfunction(constructor := vars(each).get("__init__")):
            parameters = inspect.signature(constructor).parameters.values()
            defaults |= {x.name: x.default for x in parameters if x.default is not x.empty}
    defaults = values | {name: tuple(x) if isinstance(x, list) else x for name, x in defaults.items()}
    return {name: Option(_plain_type(defaults[name]), checks.get(name)) for name in values}


class Options:
    """A group has an option's `shared` value until it has its `own`. A lone group is the optimizer itself.

    Only `lr` changes in place. Any other value makes new `Options`, so what follows from them can be kept.
    """

    def __init__(
        self,
        owner: str,
        known: Mapping[str, Option],
        tensors: Sequence[Sequence[Tensor]],
        shared: Values,
        own: Sequence[Values],
    ) -> None:
        """`tensors` and `own` have an entry for each group."""
        self.owner, self.known, self.tensors = owner, known, tensors
        for name in (name for each in own for name in each):
            self.check_groups_take(name, TypeError)
        if len(own) == 1:
            shared, own = shared | own[0], [{}]
        self.own = [dict(each) for each in own]
        self.shared = {name: self._checked(None, name, shared[name]) for name in known}
        for group, values in enumerate(self.own):
            values |= {name: self._checked(group, name, x) for name, x in values.items()}

    def get(self, group: int | None, name: str) -> Any:
        """The value that holds in a group or, for None, the shared one."""
        return self.shared[name] if group is None else self.own[group].get(name, self.shared[name])

    def changed(self, group: int | None, name: str, value: object) -> Options:
        if len(self.own) == 1:
            group = None
        if group is None and all(name in each for each in self.own):
            raise ValueError(
                f"each group of this {self.owner} has its own {name}, so this would change no step. "
                f"Write: for group in optimizer.groups: group.{name} = ..."
            )
        if name == "lr":
            (self.shared if group is None else self.own[group])[name] = self._checked(group, name, value)
            return self
        shared, own = dict(self.shared), [dict(each) for each in self.own]
        (shared if group is None else own[group])[name] = value
        return self.with_values(shared, own)

    def with_values(self, shared: Values, own: Sequence[Values]) -> Options:
        return Options(self.owner, self.known, self.tensors, shared, own)

    @cached_property
    def outline(self) -> list[object]:
        """All of the options but for the magnitudes of floats. A step is recorded anew when this changes."""
        names = [name for name in self.known if name not in ("lr", "lr_decay")]
        return [[_outline(self.get(group, name)) for name in names] for group in range(len(self.own))]

    def tensors_under(self, group: int | None, name: str) -> Sequence[Tensor]:
        """Those for which a group's own value holds or, for None, the shared one."""
        if group is not None:
            return self.tensors[group]
        return [x for tensors, own in zip(self.tensors, self.own) if name not in own for x in tensors]

    def check_groups_take(self, name: str, error: type[Exception]) -> None:
        if name == "clipnorm":
            raise error(f"clipnorm covers all groups together, so it belongs to {self.owner} itself")
        if name not in self.known:
            known = ", ".join(each for each in self.known if each != "clipnorm")
            raise error(f"a group of {self.owner} has no option {name!r}. It has {known}")

    def _checked(self, group: int | None, name: str, value: object) -> Any:
        owner = self.owner if group is None else f"{self.owner}, group {group}"
        return self.known[name].checked(owner, name, value, self.tensors_under(group, name))


def holds_code(value: object) -> bool:
    return callable(value) or (isinstance(value, tuple) and any(map(holds_code, value)))


def is_outlined(value: object) -> bool:
    """Whether the outline holds all of this value."""
    return not callable(value) and np.asarray(value).dtype.kind != "f"


def _outline(value: Any) -> object:
    if isinstance(value, tuple):
        return tuple(map(_outline, value))
    if callable(value):
        return "a function"
    return np.asarray(value if is_outlined(value) else np.sign(value)).tolist()


def _plain_type(value: object) -> type:
    return next((kind for kind in (bool, int, float, tuple) if isinstance(value, kind)), object)
