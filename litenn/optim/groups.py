"""Groups: some of an optimizer's tensors, with options of their own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from litenn.core.tensor import Tensor, cell_of
from litenn.graph import FLOAT_TYPES
from litenn.optim.options import Option, options_of

if TYPE_CHECKING:
    from litenn.optim.optimizer import Optimizer

Trainables = Iterable[Tensor] | Iterable[Mapping[str, Any]]


class Group:
    """A view of one group. Its attributes are `tensors`, and the optimizer's options but for `clipnorm`."""

    def __init__(self, optimizer: Optimizer, index: int) -> None:
        vars(self).update(_optimizer=optimizer, _index=index, _own=optimizer._own_options[index])

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        optimizer = self._optimizer
        return tuple(x for x, index in zip(optimizer._tensors, optimizer._group_of) if index == self._index)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # `copy` asks before there is an optimizer
            raise AttributeError(name)
        return _option(type(self._optimizer), name, AttributeError).get(self._optimizer, self._own)

    def __setattr__(self, name: str, value: object) -> None:
        _option(type(self._optimizer), name, AttributeError).set(self._optimizer, self._own, value)

    def __getitem__(self, name: str, value: object = None) -> None:
        raise TypeError(f"a group's options are attributes: write group.{name}")

    __setitem__ = __getitem__

    def __repr__(self) -> str:
        own = "".join(f", {name}={value!r}" for name, value in self._own.items())
        return f"<Group of {len(self.tensors)} tensors{own}>"


class Groups:
    """Makes the views on demand, so that no cycle of references holds an optimizer's memory.

    Unlike a property, it leaves a user's subclass free to have an attribute of the same name.
    """

    def __get__(self, optimizer: Optimizer | None, owner: type | None = None) -> tuple[Group, ...]:
        if optimizer is None:
            return ()
        return tuple(Group(optimizer, index) for index in range(len(optimizer._own_options)))


def parse(kind: type, given: Trainables) -> tuple[dict[Tensor, int], list[dict[str, Any]]]:
    """Each tensor with the index of its group, and each group's own options."""
    name = kind.__name__
    entries: list[Any] = _listed(given)
    if all(isinstance(each, Tensor) for each in entries) and not isinstance(given, Tensor):
        entries = [{"tensors": entries}]
    if not all(isinstance(each, Mapping) for each in entries) or isinstance(given, Mapping):
        raise TypeError(
            f"{name} takes a list of tensors, such as model.trainables(), "
            'or a list of groups, such as [{"tensors": head.trainables(), "lr": 0.01}, ...]'
        )
    group_of: dict[Tensor, int] = {}
    own_options = []
    for index, entry in enumerate(entries):
        owner = f"{name}, group {index}" if len(entries) > 1 else name
        for position, x in enumerate(tensors := _tensors_of(owner, entry)):
            if group_of.setdefault(x, index) != index:
                raise ValueError(
                    f"{owner}: tensor {position}, of shape {x.shape}, is in group {group_of[x]} too. "
                    "Leave it in one"
                )
        own = ((key, value) for key, value in entry.items() if key != "tensors")
        own_options.append({key: _option(kind, key, TypeError).checked(owner, x, tensors) for key, x in own})
    if not group_of:
        raise ValueError(f"{name} got no tensors to train")
    return group_of, own_options


def _tensors_of(owner: str, group: Mapping[str, Any]) -> list[Tensor]:
    if "tensors" not in group:
        raise TypeError(f'{owner}: a group lists its tensors under "tensors", but has the keys {list(group)}')
    if isinstance(group["tensors"], set | frozenset):
        raise TypeError(f"{owner}: a set has another order in each run, so give the tensors as a list")
    tensors = _listed(group["tensors"])
    for position, x in enumerate(tensors):
        if not isinstance(x, Tensor):
            raise TypeError(
                f'{owner}: "tensors" takes a list such as layer.trainables(), not a {type(x).__name__}'
            )
        if cell_of(x).origin is not None or x.dtype not in FLOAT_TYPES:
            raise ValueError(f"{owner}: tensor {position} is not a float leaf, so it cannot be trained")
    return tensors


def _listed(given: object) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, Tensor) else [given]


def _option(kind: type, name: str, error: type[Exception]) -> Option:
    if name == "clipnorm":
        raise error(f"clipnorm covers all groups together, so it belongs to {kind.__name__} itself")
    options = options_of(kind)
    if name not in options:
        known = ", ".join(each for each in options if each != "clipnorm")
        raise error(f"a group of {kind.__name__} has no option {name!r}. It has {known}")
    return options[name]
