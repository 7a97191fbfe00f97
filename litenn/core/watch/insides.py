"""What a watch notes of each kind of object that has escaped."""

from __future__ import annotations

import functools
from contextlib import ContextDecorator
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from litenn.core.watch import places, trust
from litenn.core.watch.places import FIELDS, Place, namespace
from litenn.core.watch.watched import Watched

Watch = Any  # which stands on this file
_LRU_CACHE: type = type(functools.cache(len))
_PARTS: dict[type, tuple[str, ...]] = {
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
}


def look_into(watch: Watch, value: Any, name: str) -> None:
    kind = type(value)
    if (not trust.is_python(kind)) and trust.has_unseen_effects(value):
        watch.cannot_watch(name)
    elif kind in _PARTS:
        watch.escape(*(watch.attribute(value, part) for part in _PARTS[kind]))
    elif kind is MethodType:
        function, receiver = (watch.attribute(value, part) for part in ("__func__", "__self__"))
        watch.escape(function, None if trust.is_traced(function) else receiver)
    elif kind is FunctionType:
        _function(watch, value)
    elif issubclass(kind, type):
        _class(watch, value, name)
    elif trust.has_hidden_state(kind):
        _native(watch, value, name)
    elif not issubclass(kind, Watched):
        _contents(watch, value, name)
        _attributes(watch, value)


def look_into_all(watch: Watch, owner: Any, name: str) -> None:
    """Each attribute, whether a line has named it or not. litenn's own objects report what matters."""
    kind = type(owner)
    if issubclass(kind, type):
        for each in owner.__mro__:
            if not trust.is_trusted(each):
                _escape_all(watch, Place(each, places.CLASS_VARIABLES), each.__name__)
    elif not any(map(trust.is_litenns, kind.__mro__)) and not (
        kind is ModuleType and trust.is_trusted(owner)
    ):
        members = (item for each in kind.__mro__ if trust.is_python(each) for item in vars(each).items())
        slots = [key for key, member in members if type(member) is MemberDescriptorType]
        for key in [*slots, "__dict__"] if kind.__dictoffset__ else slots:
            watch.escape(watch.note(Place(owner, places.SLOT, key), name))


def _contents(watch: Watch, value: Any, name: str) -> None:
    if issubclass(type(value), places.CONTAINERS):
        _escape_all(watch, places.contents_of(value), name)
    elif issubclass(type(value), np.ndarray):
        if value.dtype.hasobject:
            watch.cannot_watch(name)
        else:
            watch.note(Place(value, places.ARRAY), name)


def _attributes(watch: Watch, value: Any) -> None:
    kind = type(value)
    own = namespace(value) if kind.__dictoffset__ else {}
    if kind.__dictoffset__ or trust.is_python(kind):
        watch.watch_by_name(value, {*own, *(key for each in kind.__mro__[:-1] for key in vars(each))})
    for key in own.keys() & {"__getattr__", "__wrapped__"}:  # of a Python module; of a jitted function
        watch.escape(watch.attribute(value, key))
    if trust.reads_unseen(kind):
        watch.watch_whole(value)


def _class(watch: Watch, kind: type, name: str) -> None:
    """Its attributes are watched since it was met."""
    if trust.reflects(kind):
        watch.reflect()
    if not all(trust.is_trusted(each) or trust.is_python(each) for each in kind.__mro__):
        watch.cannot_watch(name)


def _function(watch: Watch, function: FunctionType) -> None:
    if trust.is_traced(function):
        watch.functions[function.__code__].append(function)
        _attributes(watch, function)
        return
    for at in range(len(function.__closure__ or ())):  # it may be a decorator around the user's code
        held = Place(function, places.VARIABLE, at).get()
        if callable(held) and not issubclass(type(held), ContextDecorator):
            watch.escape(watch.meet(held, function.__name__))


def _native(watch: Watch, value: Any, name: str) -> None:
    kind = type(value)
    if kind in FIELDS or kind.__name__ == "_lru_list_elem":
        return
    if kind is _LRU_CACHE:
        _escape_all(watch, Place(value, places.CACHED), name)
    elif not (trust.is_trusted(value) and (callable(value) or hasattr(kind, "__get__"))):
        watch.cannot_watch(name)
        return
    if trust.reflects(value):
        watch.reflect()
    for part in ("__self__", "__wrapped__"):
        if not isinstance(held := getattr(value, part, None), ModuleType):
            watch.escape(watch.meet(held, name))


def _escape_all(watch: Watch, place: Place, name: str) -> None:
    if isinstance(held := watch.note(place, name), tuple):  # and not a snapshot of plain values
        watch.escape(*held)
