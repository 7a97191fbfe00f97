"""Which code and which objects a guard need not look into.

*Trusted* code depends on nothing but its arguments, or reports what else it reads. All other Python is
traced, and all other native code is in doubt. So a name that is missing here costs time, never a result.
"""

import functools
import re
import sysconfig
import weakref
from abc import ABC
from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GenericAlias,
    MappingProxyType,
    MethodDescriptorType,
    ModuleType,
    SimpleNamespace,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any, Generic, Protocol

import numpy as np

# These read attributes that no line names.
REFLECTING_MODULES = ("copy", "dataclasses", "pprint", "string")
_REFLECTING = ("attrgetter", "delattr", "dir", "getattr", "hasattr", "methodcaller", "setattr", "vars")
REFLECTING_ATTRIBUTES = ("__delattr__", "__dict__", "__getattribute__", "__setattr__", "format", "format_map")

_TRUSTED = (
    *REFLECTING_MODULES,
    *("abc", "bisect", "builtins", "cmath", "collections", "contextlib", "einops", "enum", "fractions"),
    *("functools", "heapq", "itertools", "json", "litenn", "math", "ml_dtypes", "numbers", "numpy"),
    *("operator", "re", "reprlib", "struct", "textwrap", "types", "typing", "unicodedata", "warnings"),
)
# The parts of those that use files, draws, clocks or other code's variables.
_PARTS_WITH_STATE = (
    *("litenn.data", "litenn.io.checkpoints", "litenn.io.tensors"),
    *("numpy.lib._format_impl", "numpy.lib._npyio_impl", "numpy.lib.format", "numpy.random"),
)
_NAMES_WITH_STATE = (
    *("__import__", "breakpoint", "datetime64", "eval", "exec", "fromfile", "globals", "input", "locals"),
    *("memmap", "memory_stats", "open"),
)
# Native types whose objects never change, or have all their state in places that a guard reads.
_OPEN_TYPES = frozenset(
    (
        *(object, type, bool, int, float, complex, str, bytes, tuple, frozenset, list, set, dict),
        *(deque, defaultdict, OrderedDict, MappingProxyType, SimpleNamespace, np.ndarray),
        *(ModuleType, FunctionType, CodeType, GenericAlias, UnionType, re.Pattern),
    )
)
_INSTALLED = (sysconfig.get_path("stdlib"), "site-packages", "dist-packages")
_MADE_AT_RUN_TIME = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_NATIVE_METHODS = (MethodDescriptorType, WrapperDescriptorType)
_is_python: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()


@functools.cache
def is_trusted_module(name: str | None) -> bool:
    dotted = f"{name}.".removeprefix("_")  # `_operator` is the native half of `operator`
    return dotted.partition(".")[0] in _TRUSTED and not any(
        dotted.startswith(f"{part}.") for part in _PARTS_WITH_STATE
    )


def is_trusted(code: Any) -> bool:
    """Of a function, a class or a module."""
    return is_trusted_module(_home(code))


def has_unseen_effects(code: Any) -> bool:
    """Whether it lies in a trusted module, and so is not traced, yet depends on more than its arguments."""
    return is_trusted(code) and getattr(code, "__name__", "") in _NAMES_WITH_STATE


def is_traced(function: object) -> bool:
    return type(function) is FunctionType and not is_trusted(function)


def is_litenns(kind: type) -> bool:
    return is_trusted(kind) and kind.__module__.startswith("litenn.")


def reflects(code: Any) -> bool:
    """Whether it reads attributes unnamed. To catch an AttributeError is to ask whether one is there."""
    return getattr(code, "__name__", type(code).__name__) in _REFLECTING or code is AttributeError


def is_python(kind: type) -> bool:
    """Whether a class statement has made it. A native class has methods of its own in C."""
    if kind not in _is_python:
        own = [x.__objclass__ for x in vars(kind).values() if type(x) in _NATIVE_METHODS]
        has_constructor = type(vars(kind).get("__new__")) is BuiltinFunctionType
        _is_python[kind] = (
            bool(kind.__flags__ & _MADE_AT_RUN_TIME) and kind not in own and not has_constructor
        )
    return _is_python[kind]


def reads_unseen(kind: type) -> bool:
    """Whether its objects have methods that are not traced, yet read their attributes, as a UserDict has."""
    return any(
        is_python(each) and is_trusted(each) and each not in (ABC, Generic, Protocol) and not is_litenns(each)
        for each in kind.__mro__
    )


def has_hidden_state(kind: type) -> bool:
    """As an iterator, a file or a random generator has."""
    return any(
        each not in _OPEN_TYPES and not is_python(each) and each.__basicsize__ > object.__basicsize__
        for each in kind.__mro__
    )


def is_installed(variables: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a library, rather than of the user's own program."""
    file = variables.get("__file__")
    return any(each in file for each in _INSTALLED) if file else variables.get("__name__") != "__main__"


def _home(code: Any) -> str | None:
    if type(code) is FunctionType:  # `functools.wraps` forges `__module__`
        return code.__globals__.get("__name__")
    if isinstance(code, ModuleType):
        return code.__name__
    owner = getattr(code, "__objclass__", code)
    return getattr(owner, "__module__", None) or type(code).__module__
