"""Finds the state that a data set can reach, without running any of its code."""

import argparse
import functools
import gc
import io
import logging
import pickle
import random
import socket
import sys
import threading
import weakref
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from litenn.core import trees

_PLAIN = (int, float, str, bytes, NoneType, PurePath, np.number, np.bool_)
_OPENED_BY_HAND = (FunctionType, type, ModuleType, np.ndarray, logging.Logger, threading.Thread)
_NOTABLE = (Iterator, socket.socket)
_ARRAY_BYTES = 1 << 24  # in all, of the arrays whose contents are looked at


class Holdings:
    """All that `roots` refer to, with the variables that the program's own code among it names."""

    def __init__(self, *roots: object) -> None:
        self.values: list[object] = []  # numbers and texts, in a fixed order
        self.generators: list[Any] = []
        self.array_bytes = 0
        self._notable: list[Any] = []
        self._variables: dict[str, object] = {}
        self._seen: dict[int, object] = {}
        level = list(roots)
        while level:  # a level at a time, as a data set may hold millions of objects
            level = self._next_level(level)
        self._seen.clear()

    def iterators(self) -> list[object]:
        """Files among them. Where one stands cannot be seen from outside."""
        return _instances(self._notable, Iterator)

    def has_channel(self) -> bool:
        """Whether there is a socket, a pipe or a file that is read and written, which cannot be copied."""
        files = [x for x in _instances(self._notable, io.FileIO) if not x.closed and x.fileno() > 2]
        if any(x.readable() and (x.writable() or not x.seekable()) for x in files):
            return True
        sockets = _instances(self._notable, socket.socket)
        return any(x.fileno() >= 0 and x.type == socket.SOCK_STREAM for x in sockets)

    def settings(self) -> dict[str, int]:
        """A checksum of the plain data in each variable of a file or class, the same in any process."""
        return {name: _checksum(value) for name, value in self._variables.items()}

    def _next_level(self, level: list[object]) -> list[object]:
        kinds = set(map(type, level))
        plain = {kind for kind in kinds if issubclass(kind, _PLAIN)}
        if plain == kinds:
            self.values += level
            return []
        # pandas and sqlite3 pile up weak references as they are read, which say nothing.
        self.values += [x if type(x) in plain else ... for x in level if type(x) is not weakref.ref]
        new = {id(x): x for x in level if type(x) not in plain and id(x) not in self._seen}
        self._seen |= new
        uncommon = [x for x in new.values() if type(x) not in (tuple, list, dict)]
        self.generators += generators_among(uncommon)
        self._notable += _instances(uncommon, _NOTABLE)
        by_hand = [new.pop(id(x)) for x in _instances(uncommon, _OPENED_BY_HAND)]
        return gc.get_referents(*new.values()) + [part for x in by_hand for part in self._parts(x)]

    def _parts(self, holder: Any) -> Iterable[object]:
        kind = type(holder)
        if issubclass(kind, np.ndarray):
            return self._contents(np.asarray(holder))
        if kind is FunctionType:
            parts = [holder.__closure__, holder.__defaults__, holder.__kwdefaults__, vars(holder)]
            if not _is_installed(holder.__globals__.get("__name__")):
                names = _names_in(holder.__code__)
                parts += [*self._noted(holder.__globals__, names), *map(sys.modules.get, names)]
            return parts
        if issubclass(kind, type) and not _is_installed(holder.__module__):
            return [*holder.__bases__, *self._noted(vars(holder), vars(holder), f"{holder.__qualname__}.")]
        if issubclass(kind, ModuleType) and not _is_installed(_names_of(holder).get("__name__")):
            return self._noted(_names_of(holder), _names_of(holder))
        return ()  # a library's code, a logger or a thread, which lead to much that no data set uses

    def _contents(self, array: np.ndarray[Any, Any]) -> Iterable[object]:
        if array.dtype == object:
            return array.flat
        if self.array_bytes + array.nbytes > _ARRAY_BYTES:
            return ()
        self.array_bytes += array.nbytes
        return [zlib.crc32(array.tobytes())]

    def _noted(self, space: Mapping[str, Any], names: Iterable[str], owner: str = "") -> list[object]:
        owner = owner or f"{PurePath(space.get('__file__') or '').stem}."
        found = {name: space[name] for name in names if name in space}
        self._variables |= {owner + name: x for name, x in found.items() if not name.startswith("__")}
        return [x for name, x in found.items() if callable(x) or not name.startswith("__")]


def generators_among(objects: list[Any]) -> list[Any]:
    kinds: tuple[type, ...] = (np.random.BitGenerator, np.random.SeedSequence, random.Random)
    if torch := sys.modules.get("torch"):
        kinds += (torch.Generator,)
    return _instances(objects, kinds)


def state_of(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return random.Random.getstate(generator)  # a subclass may refuse
    if isinstance(generator, np.random.BitGenerator | np.random.SeedSequence):
        return pickle.dumps(generator.state)
    return generator.get_state().numpy().tobytes()


def _instances(objects: list[Any], kinds: Any) -> list[Any]:
    """Not by `isinstance`, which would run a proxy's code."""
    wanted = {kind for kind in set(map(type, objects)) if issubclass(kind, kinds)}
    return [x for x in objects if type(x) in wanted] if wanted else []


def _checksum(value: object) -> int:
    leaves = trees.leaves(vars(value) if isinstance(value, argparse.Namespace) else value)
    return zlib.crc32(repr([x for x in leaves if isinstance(x, (*_PLAIN, np.ndarray))]).encode())


def _names_in(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names_in(each))
    return [*code.co_names, *inner]


def _names_of(module: ModuleType) -> dict[str, Any]:
    """`vars` would load a lazy module."""
    names: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return names


@functools.cache
def _is_installed(module: object) -> bool:
    package = str(module).partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in (*sys.stdlib_module_names, "litenn") or "-packages" in file
