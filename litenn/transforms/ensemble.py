"""Many models of one form, which train together as if each were alone."""

import copy
import functools
from collections.abc import Iterable, Mapping
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from litenn.core import trees
from litenn.core.context import no_grad, setting
from litenn.core.hooks import unwatched
from litenn.core.tensor import Tensor, device_of, mark_as_state, node_of
from litenn.modules.likeness import check_alike
from litenn.modules.members import modules_in
from litenn.modules.module import Module, state_of
from litenn.ops.arguments import as_int
from litenn.ops.index.indexing import own_copy
from litenn.ops.shape.creation import positions
from litenn.ops.shape.joining import stack
from litenn.transforms.axes import has_parts
from litenn.transforms.mapping import mapped
from litenn.transforms.wrapping import Shell


class Ensemble(Shell):
    """Copies of equal `models`, which run as one. Its tensors have their names, and a first axis of members.

    A call runs all members on the same arguments, and `ensemble[i]` is a copy of one. With their losses added
    up, each trains as it would alone: with its own statistics, dropout, clipping and optimizer state.

    >>> ensemble = nn.Ensemble([nn.Dense(4, 2) for _ in range(3)])
    >>> ensemble(nn.ones((5, 4))).shape, ensemble.weight.shape, ensemble[0].weight.shape
    ((3, 5, 2), (3, 2, 4), (2, 4))
    """

    def __init__(self, models: Iterable[Module]) -> None:
        if isinstance(models, Module) and not isinstance(models, Ensemble):
            raise TypeError(
                "Ensemble takes a list of models, such as [make() for _ in range(8)], not one model"
            )
        check_alike(members := list(models))
        states = [each.state() for each in members]
        with no_grad():
            stacks = {x: _like(x, stack([state[name] for state in states])) for name, x in states[0].items()}
        super().__init__(_with_tensors(members[0], stacks))
        self._size = len(members)
        self._marked_tensors()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._run("__call__", False, *args, **kwargs)

    def each(self, *args: Any, **kwargs: Any) -> Any:
        """Run each member on its own part of axis 0 of the tensors and arrays among the arguments."""
        return self._run("__call__", True, *args, **kwargs)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> Any:
        if not -self._size <= as_int("Ensemble", "an index", index) < self._size:
            raise IndexError(f"Ensemble: there is no member {index} among {self._size}")
        with no_grad():
            return _with_tensors(
                self._inner, {x: _like(x, own_copy(x[index])) for x in self._marked_tensors()}
            )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """A model's other methods run for all members too."""
            found = super().__getattr__(name)
            return functools.partial(self._run, name, False) if isinstance(found, MethodType) else found

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)
        self._marked_tensors()

    def _run(self, method: str, has_own_arguments: bool, /, *args: Any, **kwargs: Any) -> Any:
        stacks, assigned = self._marked_tensors(), list[Tensor]()
        given = args, kwargs

        def member(tensors: list[Tensor], arguments: Any, _: Tensor) -> tuple[Any, list[Tensor]]:
            args, kwargs = arguments if has_own_arguments else given
            model, before = _with_tensors(self._inner, dict(zip(stacks, tensors))), [*map(node_of, tensors)]
            result = getattr(model, method)(*args, **kwargs)
            _check_still_has(model, tensors)
            changed = [at for at, x in enumerate(tensors) if node_of(x) is not before[at]]
            assigned.extend(stacks[at] for at in changed)
            return result, [tensors[at].detach() for at in changed]

        own = given if has_own_arguments else None
        axes = trees.map_leaves(self._axis_of, own, lambda x: trees.is_builtin(x) and has_parts(x))
        numbers = positions((self._size,), device_of(*stacks))  # in case that nothing else has members
        result, values = mapped(member, (stacks, own, numbers), {}, (0, axes, 0), 0, "Ensemble")
        for x, value in zip(assigned, values):
            x.assign(value)
        return result

    def _axis_of(self, x: Any) -> int | None:
        is_array = trees.is_array(x) or type(x) is list
        if is_array and np.shape(x)[:1] != (self._size,):
            raise ValueError(
                f"Ensemble.each: an argument has the shape {np.shape(x)}, but needs a first axis for the "
                f"{self._size} members. To give all the same, call the ensemble itself"
            )
        return 0 if is_array or has_parts(x) else None

    def _marked_tensors(self) -> list[Tensor]:
        """The mark tells an optimizer that they have members."""
        with setting("trace", None):  # `_with_tensors` tells jit of them, in a way that is quicker to check
            tensors = list(dict.fromkeys(state_of(self).values()))
        for x in tensors:
            x._cell.has_members = True
        return tensors


def _like(old: Tensor, values: Tensor) -> Tensor:
    """A leaf that can take the place of `old` in a model."""
    new = values.detach()
    new.requires_grad = old._is_copied_as_trainable()
    mark_as_state(new, old._cell.role)
    return new


def _with_tensors(model: Module, tensors: Mapping[Tensor, Tensor]) -> Module:
    """A copy of `model`, with other tensors in the place of its own."""
    with setting("trace", None):
        modules = modules_in(model)
    for module in modules:
        vars(module)  # this tells jit that the copy depends on all its attributes
    memo = {id(old): new for old, new in tensors.items()}
    return unwatched(lambda: copy.deepcopy(model, memo))


def _check_still_has(model: Module, tensors: list[Tensor]) -> None:
    if lost := set(tensors) - set(state_of(model).values()):
        raise ValueError(
            f"Ensemble: a member has put another tensor in the place of its {lost.pop()._cell.role}, "
            "which would be lost after the call. Change the values with assign"
        )
