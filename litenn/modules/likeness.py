"""Checks that one model can stand for others: that they differ in nothing but the values of their state."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from litenn.core import trees
from litenn.core.tensor import Tensor
from litenn.core.watch.places import namespace
from litenn.core.wrappers import Wrapper
from litenn.modules.members import modules_in
from litenn.modules.module import Module

Facts = Iterator[tuple[str, object]]  # each with its place in the model


def check_alike(models: Sequence[Any]) -> None:
    if not models:
        raise ValueError("Ensemble needs at least one model")
    for index, model in enumerate(models):
        if not isinstance(model, Module):
            raise TypeError(f"Ensemble takes modules, but model {index} is a {type(model).__name__}")
    first = _facts_of(models[0])
    for index, model in enumerate(models[1:], 1):
        other = _facts_of(model)
        for place in (*first, *other):
            expected, found = (facts.get(place, "missing") for facts in (first, other))
            if expected != found:
                raise ValueError(
                    f"Ensemble: the models may differ only in the values of their state(), but "
                    f"{_title(place)} is {_shown(expected)} in model 0 and {_shown(found)} in model {index}"
                )


def check_copy_stands_alone(owner: str, model: Module) -> None:
    """A copy shares its functions with the original, and so whatever their closures hold."""
    for _ in _Walk(owner, model).facts(model):
        pass


def _facts_of(model: Module) -> dict[str, object]:
    return {place: x if x == x else "NaN" for place, x in _Walk("Ensemble", model).facts(model)}


class _Walk:
    def __init__(self, owner: str, model: Module) -> None:
        self._owner = owner
        self._state = {id(x) for x in model.state().values()}
        self._own = self._state | {id(each) for each in modules_in(model)}
        self._seen: dict[int, str] = {}  # the place at which each object was first met

    def facts(self, x: Any, place: str = "", function: str = "") -> Facts:
        """All that there is to know of `x`. It may lie in the closure of the `function` at another place."""
        if function and id(x) in self._own:
            raise ValueError(
                f"{self._owner}: the function in {_title(function)} refers to its own model, and a copy "
                "would still use the original. Make it a method"
            )
        has_identity = hasattr(x, "__dict__") or isinstance(x, Tensor | list | dict)
        if has_identity and self._seen.setdefault(id(x), place) != place:
            yield place, f"the same as {_title(self._seen[id(x)])}"
        elif isinstance(x, Tensor | np.ndarray):
            kind = "a weight" if isinstance(x, Tensor) and x._is_copied_as_trainable() else "an array"
            device = f" on {x.device.name}" if isinstance(x, Tensor) else ""
            values = "" if id(x) in self._state else f" whose values have the hash {_hash_of(x)}"
            yield place, f"{kind} of shape {x.shape} and type {x.dtype}{device}{values}"
        elif (parts := _parts(x)) is None:
            yield place, x
        else:
            yield place, (x.__name__, x.__code__) if isinstance(x, FunctionType) else type(x)
            for key, part in parts:
                yield from self.facts(part, f"{place}.{key}", function or place * isinstance(x, FunctionType))


def _parts(x: Any) -> list[tuple[Any, Any]] | None:
    """None for what is compared as a whole."""
    if isinstance(x, FunctionType):
        closure = zip(x.__code__.co_freevars, (cell.cell_contents for cell in x.__closure__ or ()))
        return [*closure, *enumerate(x.__defaults__ or ()), *(x.__kwdefaults__ or {}).items()]
    if isinstance(x, MethodType):
        return [("function", x.__func__), ("self", x.__self__)]
    if isinstance(x, functools.partial):
        return [("function", x.func), *enumerate(x.args), *x.keywords.items()]
    if isinstance(x, Wrapper):
        return [*enumerate(x._recipe[1])]
    if trees.is_container(x):
        return trees.items(x)
    is_record = hasattr(x, "__dict__") and not isinstance(x, type | ModuleType) and _compares_by_identity(x)
    return [*namespace(x).items()] if is_record or isinstance(x, Module) else None


def _compares_by_identity(x: object) -> bool:
    return not any("__eq__" in vars(kind) for kind in type(x).__mro__[:-1])


def _hash_of(x: Tensor | np.ndarray) -> str:
    return hashlib.sha256((x.numpy() if isinstance(x, Tensor) else x).tobytes()).hexdigest()[:12]


def _title(place: str) -> str:
    return f"`{'.'.join(filter(None, place.split('.')))}`" if place else "the model"


def _shown(fact: object) -> str:
    match fact:
        case (name, CodeType() as code):
            return f"the function {name}" + f" of line {code.co_firstlineno}" * (name == "<lambda>")
        case type():
            return f"a {fact.__name__}"
    return str(fact)
