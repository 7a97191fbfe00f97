"""The base class of layers and nets."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping
from typing import Any

from litenn.core.context import context
from litenn.core.operation import on_host
from litenn.core.recording import Recording
from litenn.core.tensor import Tensor, TensorLike, cell_of, mark_as_state
from litenn.ops.state import assign_all


class Module:
    """Subclass it, keep tensors and modules in attributes, and write `forward`.

    They may also lie in lists, tuples and dicts there. Names that start with `_` are left out.
    """

    _training = True
    _frozen: tuple[Tensor, ...] = ()  # the weights that `set_trainable(True)` will thaw

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        module = super().__new__(cls)
        if context.recording is not None:
            context.recording.unguarded.add(id(module))  # a replay cannot find it changed
        return module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def state(self) -> dict[str, Tensor]:
        """Every leaf tensor by its dotted name. These are the live tensors; a tied one has several names."""
        found = {name: each for name, each in self._walk("", ()) if isinstance(each, Tensor)}
        for tensor in found.values():
            mark_as_state(tensor)
        return found

    def trainables(self) -> list[Tensor]:
        """The leaves that require grad, each once, in the order of their definition."""
        return [tensor for tensor in dict.fromkeys(self.state().values()) if tensor.requires_grad]

    def load_state(self, mapping: Mapping[str, TensorLike], strict: bool = True) -> None:
        """Assign all values or none. Without `strict`, names that only one side has are passed over."""
        assign_all(f"{type(self).__name__}.load_state", self.state(), mapping, strict)

    def is_training(self) -> bool:
        """Whether dropout and batch norm act as in training. A new module's do."""
        return self._training

    def set_training(self, flag: bool) -> None:
        """Switch this module and all inside it between training and inference."""
        attributes = [vars(module) for module in self._modules()]

        def switch() -> tuple[()]:
            for each in attributes:
                each["_training"] = bool(flag)
            return ()

        if context.recording is not None:
            context.recording.undo += [
                functools.partial(each.__setitem__, "_training", each.get("_training", True))
                for each in attributes
            ]
            context.recording.unguarded.update((id(module), "_training") for module in self._modules())
            on_host(switch)
        switch()

    def set_trainable(self, flag: bool) -> None:
        """Freeze all weights, or thaw those that were frozen. Running statistics never train."""
        for module in self._modules():
            own = [each for _, each in module._members() if isinstance(each, Tensor)]
            weights = [
                each for each in own if each.requires_grad or any(each is cold for cold in module._frozen)
            ]
            module._frozen = tuple(weights)
        for module in self._modules():
            for tensor in module._frozen:
                tensor.requires_grad = flag

    def __repr__(self) -> str:
        count = sum(tensor.size for tensor in self.trainables())
        return "\n".join((f"{type(self).__name__}: {count:,} trainable parameters", *self._outline((self,))))

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = object.__getattribute__(self, "__dict__")
        if context.recording is not None and name in attributes:
            context.recording.undo.append(functools.partial(attributes.__setitem__, name, attributes[name]))
        object.__setattr__(self, name, value)
        if not name.startswith("_"):
            for _, member in _members(name, value):
                if isinstance(member, Tensor):
                    mark_as_state(member)

    def __getattribute__(self, name: str) -> Any:
        if context.recording is not None:
            _guard(context.recording, self, name)
        return object.__getattribute__(self, name)

    def _members(self) -> Iterator[tuple[str, Tensor | Module]]:
        for name, value in vars(self).items():
            if not name.startswith("_"):
                yield from _members(name, value)

    def _walk(self, prefix: str, parents: tuple[Module, ...]) -> Iterator[tuple[str, Tensor | Module]]:
        """All members at any depth. A reference back to a parent is not followed."""
        parents = (*parents, self)
        for name, member in self._members():
            if not any(member is parent for parent in parents):
                yield prefix + name, member
                if isinstance(member, Module):
                    yield from member._walk(f"{prefix}{name}.", parents)

    def _modules(self) -> list[Module]:
        return [self, *(each for _, each in self._walk("", ()) if isinstance(each, Module))]

    def _outline(self, parents: tuple[Module, ...]) -> Iterator[str]:
        indent = "  " * len(parents)
        for name, member in self._members():
            if isinstance(member, Tensor):
                yield f"{indent}{name}: {member.shape}{'' if member.requires_grad else ', not trained'}"
            elif not any(member is parent for parent in parents):
                count = sum(tensor.size for tensor in member.trainables())
                yield f"{indent}{name}: {type(member).__name__}{f', {count:,} parameters' if count else ''}"
                yield from member._outline((*parents, member))


def _members(name: str, value: object) -> Iterator[tuple[str, Tensor | Module]]:
    if isinstance(value, Module) or (isinstance(value, Tensor) and cell_of(value).origin is None):
        yield name, value
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not str(key).startswith("_"):
                yield from _members(f"{name}.{key}", item)


def _guard(recording: Recording, module: Module, name: str) -> None:
    """Make the recording depend on the attribute still holding the same tensors, modules or mode."""
    key = (id(module), name)
    if id(module) in recording.unguarded or key in recording.unguarded:
        return
    recording.unguarded.add(key)
    attributes = object.__getattribute__(module, "__dict__")
    if name == "__dict__":  # all of them are being looked through
        parts = _parts(attributes)
        recording.guards.append(lambda: _are_same(_parts(attributes), parts))
    elif name == "_training":
        mode = attributes.get(name, True)
        recording.guards.append(lambda: attributes.get(name, True) == mode)
    elif name in attributes:
        value = attributes[name]
        if isinstance(value, Tensor) and value._cell.recording is not None:
            return
        if isinstance(value, list | tuple | dict):
            parts = _parts(value)
            recording.guards.append(lambda: _are_same(_parts(attributes.get(name)), parts))
        elif value is None or isinstance(value, Tensor) or callable(value):
            recording.guards.append(lambda: attributes.get(name) is value)


def _parts(value: object) -> list[object]:
    """The tensors from outside the recording, the modules and the functions in `value`."""
    if isinstance(value, list | tuple | dict):
        return [
            part for item in (value.values() if isinstance(value, dict) else value) for part in _parts(item)
        ]
    return [value] if callable(value) or (isinstance(value, Tensor) and value._cell.recording is None) else []


def _are_same(these: list[object], those: list[object]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))
