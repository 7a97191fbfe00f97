"""Calls the two methods that a subclass of `Optimizer` writes, and checks what they give."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from litenn import graph
from litenn.backend.device import Device
from litenn.core.tensor import Tensor, mark_as_state, node_of
from litenn.graph import FLOAT_TYPES, Node
from litenn.optim.formulas import Formula, Number, option
from litenn.optim.members import Member
from litenn.optim.options import COMMON, is_outlined
from litenn.optim.passing import FixedNumbers, PassedNumbers

State = dict[str, Tensor]
MASTER = "master"  # the name of a 16-bit weight's float32 copy, in which small updates add up


class OptionsView(Mapping[str, Any]):
    """An optimizer's own options, as they hold for one tensor, or for one member's part of it."""

    def __init__(self, numbers: FixedNumbers, group: int, device: Device, member: Member | None) -> None:
        self._numbers, self._group, self._device, self._member = numbers, group, device, member
        self._options, self.was_read = numbers.options, False

    def __getitem__(self, name: str) -> Any:
        if name not in list(self):
            cause = "are applied outside change, which gets the rate" if name in COMMON else "are all others"
            raise KeyError(
                f"{self._options.owner} has no option {name!r} of its own, only {list(self)}. "
                f"{', '.join(COMMON)} {cause}"
            )
        self.was_read = True
        return self._shown(option(self._group, name))

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._options.known if name not in COMMON)

    def __len__(self) -> int:
        return len(self._options.known) - len(COMMON)

    def __setitem__(self, name: str, value: object) -> NoReturn:
        raise TypeError(
            f"{self._options.owner} cannot set its option {name} in a step. Keep what changes in the state"
        )

    def node(self, formula: Formula) -> Node:
        node = self._numbers.node(formula, self._device)
        node = self._member.part_of(node) if self._member and node.shape else node
        graph.named(node, formula.role)
        return node

    def plain(self, formula: Formula) -> Any:
        value = formula.value(self._options)
        if not (formula.is_option and is_outlined(value)):
            self._numbers.depend_on(formula)
        return self._members_own(value)

    def truth(self, formula: Formula) -> bool:
        if formula.is_option:  # whose sign is in the outline
            return bool(self._members_own(formula.value(self._options) != 0))
        return bool((Number(formula, self) != 0).item())

    def _shown(self, formula: Formula) -> Any:
        value = formula.value(self._options)
        if isinstance(value, tuple):
            return tuple(self._shown(formula.item(at)) for at in range(len(value)))
        may_change = type(value) in (int, float) and isinstance(self._numbers, PassedNumbers)
        return Number(formula, self) if may_change or isinstance(value, np.ndarray) else self.plain(formula)

    def _members_own(self, value: Any) -> Any:
        if self._member and isinstance(value, np.ndarray):
            return self._member.choose(value)
        return value.item() if isinstance(value, np.generic) else value


class StandIn(Tensor):
    """Takes the place of a weight that is not passed itself: one of 16 bits, or one member's part."""

    __slots__ = ()

    def __init__(self, values: Tensor) -> None:
        self._start(node_of(values), None)
        mark_as_state(self)  # so that `weight -= x` raises, as it would for the weight

    def __hash__(self) -> NoReturn:
        raise TypeError(
            "this weight stands for one of 16 bits or of an ensemble, so no dict or set would find it. "
            "Keep what belongs to it in the state, or give it a group"
        )


def new_state(optimizer: object, weight: Tensor) -> State:
    title = f"{type(optimizer).__name__}.new_state"
    try:
        state = _method(optimizer, "new_state")(optimizer, weight)
    except AttributeError as error:
        if error.obj is optimizer:
            error.args = (f"{error}. {title} runs inside super().__init__, so set attributes before that",)
        raise
    if not isinstance(state, Mapping) or not all(isinstance(name, str) for name in state):
        raise TypeError(f"{title} must return a dict of tensors by name, not {type(state).__name__}")
    for name, x in state.items():
        if not isinstance(x, Tensor):
            raise TypeError(
                f"{title} gave a {type(x).__name__} for {name!r}, but only tensors can change under jit and "
                "be saved. For a counter, write nn.tensor(0)"
            )
    if MASTER in state:
        raise ValueError(f"{title}: {MASTER!r} names the float32 copy of a 16-bit weight. Take another name")
    return {name: x.detach().to(weight.device) for name, x in state.items()}


def change(
    optimizer: object, weight: Tensor, grad: Tensor, rate: Tensor, state: State, options: OptionsView
) -> Tensor:
    """The tensors of `state` get their new values, whether the method assigns them or puts in others."""
    title = f"{type(optimizer).__name__}.change"
    entries, before = _Entries(title, state), node_of(weight)
    result = _method(optimizer, "change")(optimizer, weight, grad.detach(), rate.detach(), entries, options)
    if node_of(weight) is not before:
        raise ValueError(f"{title} has assigned to the weight. Return what is to be added to it instead")
    if not isinstance(result, Tensor):
        raise TypeError(f"{title} must return the tensor to add to the weight, not {type(result).__name__}")
    if result.shape != weight.shape:
        raise ValueError(f"{title} returned the shape {result.shape} for a weight of shape {weight.shape}")
    if entries.keys() != state.keys():
        raise ValueError(f"{title} left the state {list(entries)}, but new_state gave {list(state)}")
    replaced = {name: x for name, x in entries.items() if x is not state[name]}
    values = {name: _fitting(f"{title}: state[{name!r}]", x, state[name]) for name, x in replaced.items()}
    result = result.detach()
    for name, value in values.items():
        state[name].assign(value)
    return result


class _Entries(dict[str, Tensor]):
    def __init__(self, title: str, state: State) -> None:
        super().__init__(state)
        self._title = title

    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(f"{self._title} reads the state {name!r}, but new_state gave {list(self)}")


def _fitting(title: str, new: object, old: Tensor) -> Tensor:
    """The values of `new` as they are now, if they can take the place of those of `old`."""
    if not isinstance(new, Tensor):
        raise TypeError(f"{title} must stay a tensor, and cannot become a {type(new).__name__}")
    if new.shape != old.shape or (new.dtype in FLOAT_TYPES and old.dtype not in FLOAT_TYPES):
        raise ValueError(
            f"{title} is {old.dtype} of shape {old.shape}, and cannot become {new.dtype} of shape {new.shape}"
        )
    return new.detach()


def _method(optimizer: object, name: str) -> Callable[..., Any]:
    """An attribute of that name which is no method does not hide it."""
    kind = next(each for each in type(optimizer).__mro__ if callable(vars(each).get(name)))
    method: Callable[..., Any] = vars(kind)[name]
    return method
