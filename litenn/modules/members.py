"""Finds the tensors and modules inside a module."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

from litenn.core import trees
from litenn.core.context import watches
from litenn.core.tensor import Tensor
from litenn.core.watch.places import Place, namespace, whole
from litenn.core.watch.watched import Watched
from litenn.core.wrappers import Wrapper

if TYPE_CHECKING:
    from litenn.modules.module import Module


class Member(NamedTuple):
    name: str
    value: Tensor | Module
    is_jitted: bool = False  # whether the way to it leads through `nn.jit`, or a transformed function


def members_in(name: str, value: Any) -> Iterator[Member]:
    """What one attribute holds. A tensor that an op computed is no member: it has a history from birth."""
    if isinstance(value, Watched) or (isinstance(value, Tensor) and _is_state(value)):
        yield Member(name, value)  # type: ignore[arg-type]
    elif isinstance(value, Wrapper):
        yield from (each._replace(is_jitted=True) for each in members_in(name, _receiver(value)))
    elif trees.is_builtin(value):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not str(key).startswith("_"):
                yield from members_in(f"{name}.{key}", item)


def members(module: Module) -> Iterator[Member]:
    for watch in watches():
        watch.note(Place(module, _MEMBERS), f"a member of {type(module).__name__}")
    return _members(module)


def walk(module: Module, parents: tuple[Module, ...] = ()) -> Iterator[Member]:
    """All members at any depth. A reference back to a parent is not followed."""
    parents = (*parents, module)
    for member in members(module):
        if not any(member.value is parent for parent in parents):
            yield member
            if not isinstance(member.value, Tensor):
                for name, value, is_jitted in walk(member.value, parents):
                    yield Member(
                        ".".join(filter(None, (member.name, name))), value, is_jitted or member.is_jitted
                    )


def modules_in(module: Module) -> list[Module]:
    """`module`, and all inside it."""
    return [module, *(each.value for each in walk(module) if not isinstance(each.value, Tensor))]


def named_tensors(module: Module) -> dict[str, tuple[Tensor, bool]]:
    """Each tensor, and whether it is reached through `jit`. That way counts only if there is no other."""
    found = [(name, x, is_jitted) for name, x, is_jitted in walk(module) if isinstance(x, Tensor)]
    direct = {x for _, x, is_jitted in found if not is_jitted}
    return {name: (x, is_jitted) for name, x, is_jitted in found if not (is_jitted and x in direct)}


def hidden_weights(model: Module) -> Iterator[str]:
    """The attributes that hold trainable tensors which `walk` does not find."""
    return (attribute for attribute, inside in _hidden(model) if any(map(is_weight, inside)))


def hidden_layers(model: Module) -> Iterator[Module]:
    """Those that `walk` does not find and that have no tensors to hide, such as a `Dropout`."""
    for _, inside in _hidden(model):
        if not any(isinstance(each, Tensor) for each in inside):
            yield from inside


def _hidden(model: Module) -> Iterator[tuple[str, list[Any]]]:
    """For each tensor and module that `walk` passes by, its attribute and all that is hidden there."""
    found = {id(model), *(id(each.value) for each in walk(model))}
    for owner in modules_in(model):
        for name, value in namespace(owner).items():
            for held in map(_receiver, trees.leaves(list(value) if isinstance(value, set) else value)):
                if name == "_frozen" or id(held) in found or not isinstance(held, Tensor | Watched):
                    continue
                inside = [held] if isinstance(held, Tensor) else [held, *(x.value for x in walk(held))]  # type: ignore[arg-type]
                if not any(each is model for each in inside):
                    yield f"{type(owner).__name__}.{name}", [x for x in inside if id(x) not in found]


def is_weight(value: object) -> bool:
    """Whether `value` is a leaf that requires grad."""
    return isinstance(value, Tensor) and value._cell.origin is None and value.requires_grad


def _is_state(x: Tensor) -> bool:
    return x._cell.origin is None or x._cell.is_state


def _receiver(value: Any) -> Any:
    """The object behind `jit` or a transform, a method or a partial."""
    if isinstance(value, Wrapper):
        return _receiver(value._transformed)
    if isinstance(value, MethodType):
        return value.__self__
    return _receiver(value.func) if isinstance(value, functools.partial) else value


def _members(module: Module) -> Iterator[Member]:
    for name, value in list(namespace(module).items()):
        if not name.startswith("_"):
            yield from members_in(name, value)


def _from_outside(module: Module) -> list[object]:
    found = [each.value for each in _members(module)]
    return [x for x in found if not isinstance(x, Tensor) or x._cell.trace is None]


_MEMBERS = whole(_from_outside)
