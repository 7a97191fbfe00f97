"""Groups: some of an optimizer's tensors, with options of their own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from litenn.core.tensor import Tensor, cell_of
from litenn.graph import FLOAT_TYPES

if TYPE_CHECKING:
    from litenn.optim.engine import Engine

Trainables = Iterable[Tensor] | Iterable[Mapping[str, Any]]


class Group:
    """A view of one group. Its attributes are `tensors`, and the optimizer's options but for `clipnorm`."""

    def __init__(self, optimizer: object, engine: Engine, index: int) -> None:
        vars(self).update(_optimizer=optimizer, _engine=engine, _index=index)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(self._engine.options.tensors[self._index])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # `copy` asks before there is an engine
            raise AttributeError(name)
        self._engine.options.check_groups_take(name, AttributeError)
        return self._engine.get_option(self._index, name)

    def __setattr__(self, name: str, value: object) -> None:
        self._engine.options.check_groups_take(name, AttributeError)
        self._engine.set_option(self._optimizer, self._index, name, value)

    def __getitem__(self, name: str, value: object = None) -> None:
        raise TypeError(f"a group's options are attributes: write group.{name}")

    __setitem__ = __getitem__

    def __repr__(self) -> str:
        own = "".join(f", {name}={value!r}" for name, value in self._engine.options.own[self._index].items())
        return f"<Group of {len(self.tensors)} tensors{own}>"


def parse(name: str, given: Trainables) -> tuple[list[list[Tensor]], list[dict[str, Any]]]:
    """Each group's tensors, and its own options."""
    entries: list[Any] = _listed(given)
    if all(isinstance(each, Tensor) for each in entries) and not isinstance(given, Tensor):
        entries = [{"tensors": entries}]
    if not all(isinstance(each, Mapping) for each in entries) or isinstance(given, Mapping):
        raise TypeError(
            f"{name} takes a list of tensors, such as model.trainables(), "
            'or a list of groups, such as [{"tensors": head.trainables(), "lr": 0.01}, ...]'
        )
    group_of: dict[Tensor, int] = {}
    grouped, own_options = [], []
    for index, entry in enumerate(entries):
        owner = f"{name}, group {index}" if len(entries) > 1 else name
        for position, x in enumerate(tensors := _tensors_of(owner, entry)):
            if group_of.setdefault(x, index) != index:
                raise ValueError(
                    f"{owner}: tensor {position}, of shape {x.shape}, is in group {group_of[x]} too. "
                    "Leave it in one"
                )
        grouped.append(list(dict.fromkeys(tensors)))
        own_options.append({key: value for key, value in entry.items() if key != "tensors"})
    if not group_of:
        raise ValueError(f"{name} got no tensors to train")
    return grouped, own_options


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
