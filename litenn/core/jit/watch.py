"""Notes what a recording reads from Python's state outside it.

A Module reports its attributes as they are read. Everything else is found by name, in the bytecode of each
function that is met on the way, before that function runs.
"""

import functools
import random
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from litenn.core import trees
from litenn.core.context import context
from litenn.core.jit import places
from litenn.core.jit.names import Use, names_in
from litenn.core.jit.places import ABSENT, Place, is_data, is_plain
from litenn.core.tensor import Tensor
from litenn.core.torch_names import MODULE, advise

_INSTALLED = (sysconfig.get_path("stdlib"), "site-packages", "dist-packages")
_ALWAYS_LIBRARIES = ("litenn", "numpy")  # wherever they lie
_CALLED_BY_SYNTAX = ("__call__", "__getattr__", "__getitem__", "__iter__", "__len__")
_WHOLE = Use("whole")


class Note(NamedTuple):
    place: Place
    name: str
    value: Any  # before the function ran
    is_read: bool  # rather than overwritten first

    @property
    def values(self) -> Sequence[Any]:
        return self.value if self.place.kind.is_whole else [self.value]


class Watched:
    """An object that tells the watch which of its attributes are read and written."""

    def __new__(cls) -> Any:
        instance = super().__new__(cls)
        if context.recording is not None:
            context.recording.watch.made_inside.add(id(instance))
        return instance

    def __getattribute__(self, name: str) -> Any:
        if context.recording is not None:
            context.recording.watch.attribute(self, name)
        try:
            return object.__getattribute__(self, name)
        except AttributeError as error:
            if error.obj is self and error.name == name:  # and not one inside a property
                advise(error, MODULE)
            raise

    def __setattr__(self, name: str, value: Any) -> None:
        if context.recording is not None:
            context.recording.watch.note(Place(self, places.ATTRIBUTE, name), is_read=False)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        getattr(self, name, None)  # whether it is there matters
        object.__delattr__(self, name)


class Watch:
    def __init__(self) -> None:
        self.notes: dict[tuple[int, places.Kind, Any], Note] = {}
        self.made_inside: set[int] = set()  # the ids of objects that a replay cannot find changed
        self._met: dict[tuple[int, str | None], Any] = {}  # by their ids and the names that led to them
        self._uses: defaultdict[str | None, set[Use]] = defaultdict(set)
        self._words: set[str] = set()
        self._followed: set[object] = set()
        self._own_packages: set[str] = set()  # the user's, even if they are installed
        self._generators: dict[Callable[[], object], str] = {}  # how to get the state of each, and the first
        self._draws_unseeded = False

    def start(self, function: object, *arguments: object) -> None:
        self._adopt(function)
        for each in (function, *arguments):
            self._meet(each, None)

    def attribute(self, owner: object, name: str) -> None:
        """`owner.name` is about to be read."""
        if name == "__class__" or (id(owner), places.ATTRIBUTE, name) in self.notes:
            return
        kind = type(owner)
        self._meet_class(kind)
        if id(owner) in self.made_inside:
            self._class_attribute(kind, name)
        elif name == "__dict__" and kind.__dictoffset__:
            self._meet(places.namespace(owner), None)
        elif isinstance(getattr(kind, name, None), MemberDescriptorType):
            self.note(Place(owner, places.SLOT, name))
        elif isinstance(owner, type):
            self._class_attribute(owner, name)
        elif not kind.__dictoffset__ or self.note(Place(owner, places.ATTRIBUTE, name)) is ABSENT:
            self._class_attribute(kind, name)

    def note(self, place: Place, name: str | None = None, is_read: bool = True) -> Any:
        """The value that `place` has when it is first noted."""
        key, name = (id(place.owner), place.kind, place.key), name or place.key
        if key in self.notes:
            return self.notes[key].value
        if id(place.owner) in self.made_inside:
            return ABSENT
        # It is noted before it is read, as reading may report it again.
        self.notes[key] = Note(place, name or "a container", ABSENT, is_read)
        note = self.notes[key] = self.notes[key]._replace(value=place.get())
        for each in note.values if is_read else ():
            self._meet(each, None if place.kind.is_whole else name)
        return note.value

    def has_met(self, value: object) -> bool:
        """Whether `value` is known to come from outside."""
        return any(key == id(value) for key, _ in self._met)

    def changes(self) -> Iterator[tuple[Note, Any]]:
        """The places that the function has changed, each with its value now."""
        for note in list(self.notes.values()):
            now = note.place.get()
            old, new = note.values, note._replace(value=now).values
            if not note.is_read or len(old) != len(new) or not all(map(_is_same, old, new)):
                yield note, now

    def undo(self, only_models: bool = False) -> None:
        """Put back what the function has changed, but for counters and logs.

        After an error, modules and tensors must be as they were. All else stays as plain Python left it.
        """
        for note, now in list(self.changes()):
            touched = (note.place.owner, *trees.leaves((note.value, now)))
            is_wanted = not only_models or any(isinstance(each, Watched | Tensor) for each in touched)
            if is_wanted and not is_progress(note, now):
                note.place.set(note.value)

    def used_up(self) -> Iterator[str]:
        """The sources on the host from which the function has taken values."""
        if self._draws_unseeded or any(_as_text(get()) != first for get, first in self._generators.items()):
            yield "`random` or `np.random`"
        if "next" in self._words:
            yield from (f"`{name}`" for (_, name), x in self._met.items() if name and isinstance(x, Iterator))

    def _meet(self, value: Any, name: str | None) -> None:
        if isinstance(value, Tensor) or value is ABSENT or is_plain(value) or (id(value), name) in self._met:
            return
        self._met[id(value), name] = value
        if isinstance(value, FunctionType):
            self._follow(value)
        elif isinstance(value, MethodType | BuiltinMethodType):
            self._meet(getattr(value, "__func__", None), None)
            self._meet(value.__self__, None)
        elif isinstance(value, functools.partial):
            for each in (value.func, *value.args, *value.keywords.values()):
                self._meet(each, None)
        elif isinstance(value, property | functools.cached_property):
            self._meet(value.fget if isinstance(value, property) else value.func, None)
        elif isinstance(value, np.ndarray):
            self.note(Place(value, places.ELEMENTS), name or "an array")
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self._note_generator(value)
        else:
            self._meet_object(value)
        self._look_into(value, name)

    def _meet_object(self, value: Any) -> None:
        kind = type(value)
        self._meet_class(kind)
        if isinstance(value, type):
            self._class_attribute(value, "__init__", is_noted=False)
        elif isinstance(value, classmethod | staticmethod):
            self._meet(value.__func__, None)
        elif kind.__dictoffset__ and "__wrapped__" in places.namespace(value):  # as by `jit` or `lru_cache`
            self.attribute(value, "__wrapped__")

    def _meet_class(self, kind: type) -> None:
        if kind not in self._followed:
            self._followed.add(kind)
            if issubclass(kind, Watched):
                self._adopt(kind)
            for special in _CALLED_BY_SYNTAX:
                self._class_attribute(kind, special, is_noted=False)

    def _look_into(self, value: Any, name: str | None) -> None:
        """Note the parts of `value` that the code so far can read."""
        uses = self._uses[name] if name else {_WHOLE}
        if isinstance(value, places.CONTAINERS):
            reads = [use for use in uses or [_WHOLE] if use.how != "write"]
            if isinstance(value, dict) and all(use.how == "key" for use in reads):
                for use in reads:
                    self.note(Place(value, places.ENTRY, use.name))
            elif reads:
                self.note(Place(value, places.CONTENTS), name)
        elif not isinstance(value, Watched) and not (
            isinstance(value, ModuleType) and self._is_library(value)
        ):
            for how, attribute in (*uses, *self._uses[None]):
                held = _without_running_code(value, attribute)
                is_called = how in ("method", "write") and (how, attribute) not in uses
                if how == "probe" or (
                    held is not ABSENT and (callable(held) or not is_called) and how != "key"
                ):
                    self.attribute(value, attribute)

    def _class_attribute(self, kind: type, name: str, is_noted: bool = True) -> None:
        """Methods that are overridden count too, as `super()` reaches them."""
        for owner in kind.__mro__:
            if self._is_library(owner):
                continue
            if is_noted:
                self.note(Place(owner, places.CLASS_ATTRIBUTE, name))
            else:
                self._meet(vars(owner).get(name), None)

    def _follow(self, function: FunctionType) -> None:
        if function in self._followed:
            return
        self._followed.add(function)
        variables = {
            name: Place(function, places.VARIABLE, position)
            for position, name in enumerate(function.__code__.co_freevars)
        }
        if self._is_library(function):  # it may be a decorator around the user's code
            for place in variables.values():
                if isinstance(wrapped := place.get(), FunctionType | MethodType):
                    self._meet(wrapped, None)
            return
        names = names_in(function.__code__)
        for name, use in names.uses:
            self._uses[name].add(use)
        if "random" in names.words:
            self._note_generator(random)
            self._note_generator(np.random)
        self._words |= names.words
        self._draws_unseeded |= "default_rng" in names.calls_without_arguments
        for (_, name), value in list(self._met.items()):
            self._look_into(value, name)
        for name, place in variables.items():
            self.note(place, name)
        for name in sorted(names.globals & function.__globals__.keys()):
            self.note(Place(function.__globals__, places.ENTRY, name))
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._meet(default, None)

    def _note_generator(self, generator: Any) -> None:
        if isinstance(generator, np.random.Generator):
            get_state = functools.partial(getattr, generator.bit_generator, "state")
        elif isinstance(generator, random.SystemRandom):
            return
        else:
            get_state = getattr(generator, "get_state", None) or generator.getstate
        self._generators.setdefault(get_state, _as_text(get_state()))

    def _adopt(self, code: object) -> None:
        package = _package(code)
        if package not in _ALWAYS_LIBRARIES and package not in sys.stdlib_module_names:
            self._own_packages.add(package)

    def _is_library(self, code: object) -> bool:
        """Whether a function, class or module is installed code, whose own variables are its own affair."""
        package = _package(code)
        if package in self._own_packages:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return (
            package in _ALWAYS_LIBRARIES
            or package in sys.builtin_module_names
            or any(each in file for each in _INSTALLED)
        )


def is_progress(note: Note, now: Any) -> bool:
    """Whether a change is a count or a log going on. To follow it, each call would have to record."""
    if not note.place.kind.is_whole:
        has_default = note.value is ABSENT and note.place.kind is places.ATTRIBUTE
        before = _without_running_code(type(note.place.owner), note.name) if has_default else note.value
        return note.is_read and _is_number(before) and _is_number(now)
    if places.is_summary(note.value) or places.is_summary(now):
        return True
    is_growing_cache = isinstance(note.place.owner, dict) and len(now) > len(note.value)
    return not is_growing_cache and is_data(note.value) and is_data(now)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number | np.ndarray) and not isinstance(value, bool)


def _is_same(a: object, b: object) -> bool:
    return a is b or (is_plain(a) and places.signature(a) == places.signature(b))


def _package(code: object) -> str:
    if isinstance(code, MethodType):
        return _package(code.__func__)
    if isinstance(code, FunctionType):  # `functools.wraps` forges `__module__`
        name = code.__globals__.get("__name__")
    else:
        name = code.__name__ if isinstance(code, ModuleType) else getattr(code, "__module__", None)
    return str(name).partition(".")[0]


def _without_running_code(owner: object, name: str) -> Any:
    kind = owner if isinstance(owner, type) else type(owner)
    scopes: list[Mapping[str, Any]] = [vars(each) for each in kind.__mro__]
    if kind is not owner and kind.__dictoffset__:
        scopes.insert(0, places.namespace(owner))
    return next((scope[name] for scope in scopes if name in scope), ABSENT)


def _as_text(state: object) -> str:
    with np.printoptions(threshold=sys.maxsize):
        return repr(state)
