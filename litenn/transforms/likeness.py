"""Checks that one model can stand for others: that they differ in nothing but the values of their state."""

import functools
from collections.abc import Iterator, Sequence
from types import FunctionType, MethodType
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
    first, *others = (dict(_Walk(model).facts(model, "")) for model in models)
    for index, other in enumerate(others, 1):
        for place in (*first, *other):
            expected, found = (facts.get(place, "missing") for facts in (first, other))
            if expected != found:
                raise ValueError(
                    f"Ensemble: the models may differ only in the values of their state(), but {_title(place)} "
                    f"is {_shown(expected)} in model 0 and {_shown(found)} in model {index}"
                )


class _Walk:
    def __init__(self, model: Module) -> None:
        self._state = {id(x) for x in model.state().values()}
        self._own = self._state | {id(each) for each in modules_in(model)}
        self._seen: dict[int, tuple[str, object]] = {}  # with the object, so that its id stays its own

    def facts(self, x: Any, place: str, function: str = "") -> Facts:
        """All that there is to know of `x`, which may be in the closure of a `function`."""
        if function and id(x) in self._own:
            raise ValueError(
                f"Ensemble: the function in {function} refers to its own model, and a copy would still use the "
                "original. Make it a method"
            )
        if id(x) in self._seen:
            yield place, f"the same as {_title(self._seen[id(x)][0])}"
            return
        if isinstance(x, Tensor | Module | FunctionType) or hasattr(x, "__dict__") or isinstance(x, list | dict):
            self._seen[id(x)] = place, x
        if isinstance(x, Tensor):
            kind = "a weight" if x._is_copied_as_trainable() else "a tensor"
            yield place, f"{kind} of shape {x.shape} and type {x.dtype} on {x.device.name}"
            yield f"{place}.values", b"" if id(x) in self._state else x.numpy().tobytes()
        elif isinstance(x, np.ndarray):
            yield place, f"an array of shape {x.shape} and type {x.dtype}"
            yield f"{place}.values", x.tobytes()
        elif (parts := _parts(x)) is None:
            yield place, x if x == x else repr(x)
        else:
            yield place, _source_of(x) if isinstance(x, FunctionType) else type(x)
            for key, part in parts:
                yield from self.facts(part, f"{place}.{key}", function or _title(place) * isinstance(x, FunctionType))


def _parts(x: Any) -> list[tuple[Any, Any]] | None:
    """None for what is compared as a whole."""
    if isinstance(x, FunctionType):
        cells = [(name, cell.cell_contents) for name, cell in zip(x.__code__.co_freevars, x.__closure__ or ())]
        return [*cells, *enumerate(x.__defaults__ or ()), *(x.__kwdefaults__ or {}).items()]
    if isinstance(x, MethodType):
        return [("function", x.__func__.__qualname__), ("self", x.__self__)]
    if isinstance(x, functools.partial):
        return [("function", x.func), *enumerate(x.args), *x.keywords.items()]
    if isinstance(x, Wrapper):
        return [*enumerate(x._recipe)]
    if trees.is_container(x):
        return trees.items(x)
    is_record = hasattr(x, "__dict__") and not isinstance(x, type) and type(x).__eq__ is object.__eq__
    return [*namespace(x).items()] if is_record else None


def _source_of(function: FunctionType) -> object:
    return function.__code__


def _title(place: str) -> str:
    return f"`{place.strip('.')}`" if place else "the model"


def _shown(fact: object) -> str:
    if isinstance(fact, bytes):
        return "one thing"
    return fact if isinstance(fact, str) else f"a {fact.__name__}" if isinstance(fact, type) else repr(fact)
