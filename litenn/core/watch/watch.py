"""Follows a function through the objects outside it, and notes each place that it can have read.

An outside object is *met* when a noted place holds it. It *escapes* when the function takes it anywhere
that `mentions.py` cannot follow. An escaped container or array is noted whole. Of any other object, each
attribute is noted whose name a line has mentioned, and all once code has run that needs no names. Whatever
cannot be noted is a *doubt*: the recording is then right for this call, but not for another.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from types import (
    CodeType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
)
from typing import Any, NamedTuple

import numpy as np

from litenn.backend.device import Device
from litenn.compiler.description import Site
from litenn.core import trees
from litenn.core.tensor import Tensor
from litenn.core.watch import insides, places, trust
from litenn.core.watch.mentions import Path, Use
from litenn.core.watch.notes import Note
from litenn.core.watch.places import ABSENT, FIELDS, Place, is_plain, namespace
from litenn.core.watch.watched import Watched
from litenn.graph import expressions_in, pinned

_MOST_PLACES = 20_000  # beyond which a guard is hardly quicker than the function


class Doubt(NamedTuple):
    cause: str  # what the function does, such as "changes `calls`"
    site: Site | None


class Watch:
    def __init__(self) -> None:
        self.doubt: Doubt | None = None  # the first one, after which nothing more is followed
        self.site: Site | None = None  # the user's line that is running
        self.subject = ""  # what that line is at, in its own words
        self.asks_for_types = False  # which would tell a free size from an int
        self.made_inside: set[int] = set()  # the ids of modules and optimizers that a replay cannot find
        self.functions: defaultdict[CodeType, list[FunctionType]] = defaultdict(list)  # that may be traced
        self._notes: dict[tuple[int, places.Kind, Any], Note] = {}
        self._met: dict[int, tuple[Any, str]] = {}  # by their ids, with their names
        self._escaped: set[int] = set()
        self._waiting: list[Any] = []  # have escaped, and are yet to be looked into
        self._by_name: dict[int, tuple[Any, set[str]]] = {}  # each with the names of its attributes
        self._mentioned: set[tuple[str, Use]] = set()
        self._followed: set[tuple[Site, int, str]] = set()  # the attributes on each line's paths
        self._reported: set[tuple[int, str]] = set()
        self._is_reflecting = False

    @property
    def notes(self) -> list[Note]:
        return list(self._notes.values())

    def has_met(self, value: object) -> bool:
        """Whether `value` is known to come from outside."""
        return id(value) in self._met

    def suspect(self, cause: str, site: Site | None = None) -> None:
        self.doubt = self.doubt or Doubt(cause, site or self.site)

    def cannot_watch(self, name: str) -> None:
        self.suspect(f"uses `{self.subject or name}`, which cannot be watched")

    def meet(self, value: Any, name: str = "an argument") -> Any:
        """`value` comes from outside."""
        kind = type(value)
        self.asks_for_types |= value is type
        if self.doubt is None and id(value) not in self._met and kind is not Tensor and value is not ABSENT:
            if not is_plain(value) and id(value) not in self.made_inside:
                self._met[id(value)] = value, name
            self.watch_class(value if issubclass(kind, type) else kind)
        return value

    def watch_class(self, kind: type) -> None:
        """Any object leads to its class, so that has always escaped."""
        if id(kind) not in self._by_name and trust.is_python(kind) and not trust.is_trusted(kind):
            self._met[id(kind)] = kind, kind.__name__
            self.watch_by_name(kind, {name for each in kind.__mro__ for name in vars(each)})
            # Syntax calls special methods, and trusted code may call what a subclass overrides.
            for name in self._by_name[id(kind)][1]:
                first, *others = _definers(kind, name)
                is_own = not trust.is_trusted(first) and type(vars(first)[name]) not in FIELDS
                if is_own and (name.startswith("__") or any(map(trust.is_trusted, others))):
                    self._look_up(kind, name, "call")
            self.watch_class(type(kind))

    def note(self, place: Place, name: str | None = None, is_read: bool = True) -> Any:
        """The value that `place` had when it was first noted. For a write, that is ABSENT."""
        key = id(place.owner), place.kind, place.key
        if id(place.owner) in self.made_inside:
            return ABSENT
        if (note := self._notes.get(key)) is None:
            note = self._notes[key] = Note(place, name or str(place.key), self.site, place.get())
            if len(self._notes) > _MOST_PLACES:
                self.suspect(f"reaches over {_MOST_PLACES:,} values outside it")
        if not is_read:
            note.is_written = True
        elif not note.is_read and not (note.is_written and note.has_changed()):
            note.is_read = True
            for each in note.values:
                self.meet(each, note.name)
        return note.value if is_read else ABSENT

    def attribute(self, owner: Any, name: str, is_read: bool = True) -> Any:
        """Note the places in which `owner.name` looks. What it finds is ABSENT, if code must run for that."""
        is_class = issubclass(type(owner), type)
        kind = owner if is_class else type(owner)
        inherited = next((vars(each)[name] for each in _definers(kind, name)), ABSENT)
        if is_class and not is_read:
            return self.note(Place(owner, places.CLASS_ATTRIBUTE, name), is_read=False)
        if not is_class and type(inherited) in FIELDS:
            field = Place(owner, places.SLOT, name)
            if type(inherited) is MemberDescriptorType or name in ("__class__", "__dict__"):
                return self.note(field, is_read=is_read)
            if is_read and is_plain(field.get()):  # such as an array's shape
                return self.note(field)
        if is_class or not trust.has_hidden_state(kind):
            own = ABSENT
            if not is_class and kind.__dictoffset__:
                own = self.note(Place(owner, places.ATTRIBUTE, name), is_read=is_read)
            if not hasattr(type(inherited), "__set__") and (own is not ABSENT or not is_read):
                return own
            found = self._class_attribute(kind, name)
            if inherited is not ABSENT and not hasattr(type(inherited), "__get__"):
                return inherited
            self.escape(*found)
            if not is_class and trust.is_traced(inherited):
                return ABSENT  # the method's own lines say what it reads of its `self`
        self.escape(owner)
        return ABSENT

    def report(self, owner: object, name: str, reader: FrameType) -> None:
        """`owner.name` is being read. Its value escapes, unless a path on the reader's line has it."""
        if (id(owner), name) not in self._reported:
            value = self.attribute(self.meet(owner, type(owner).__name__), name)
            site = Site(reader.f_code.co_filename, reader.f_lineno)
            if self._is_reflecting or (site, id(owner), name) not in self._followed:
                self._reported.add((id(owner), name))
                self.subject = ""
                self.escape(value)

    def follow(self, value: Any, path: Path, site: Site) -> Any:
        """Note the places along `path` from `value`, and return the value at its end, which escapes."""
        for at, (how, key) in enumerate(path.accesses, 1):
            if not self.has_met(value):  # what such a value holds from outside has escaped into it
                return ABSENT
            is_read = at < len(path.accesses) or not path.is_written
            kind, name = type(value), self._met[id(value)][1]
            if how == "attribute":
                self._followed.add((site, id(value), key))
                value = self.attribute(value, key, is_read)
            elif how == "length" and kind in (list, dict, np.ndarray):
                value = self.note(Place(value, places.LENGTH), name)
            elif how == "item" and kind in (dict, OrderedDict) and is_plain(key):
                value = self.note(Place(value, places.ENTRY, key), f"{name}[{key!r}]", is_read)
            elif how == "item" and kind is list and type(key) is int:
                value = self.note(Place(value, places.ELEMENT, key), f"{name}[{key}]", is_read)
            else:
                break
        self.escape(value)
        return value

    def escape(self, *values: Any) -> None:
        """The function may now do anything with those of `values` that come from outside."""
        is_outermost = not self._waiting
        self._waiting += [x for x in values if self.has_met(x) and id(x) not in self._escaped]
        if is_outermost:
            for value in self._waiting:  # which grows meanwhile
                if self.doubt is None and id(value) not in self._escaped:
                    self._escaped.add(id(value))
                    insides.look_into(self, value, self._met[id(value)][1])
            self._waiting.clear()

    def mention(self, attributes: Iterable[tuple[str, Use]]) -> None:
        """A line is about to use attributes of these names, on any object that has escaped."""
        for name, use in sorted(set(attributes) - self._mentioned):
            self._mentioned.add((name, use))
            if name in trust.REFLECTING_ATTRIBUTES:
                self.reflect()
            for owner, names in list(self._by_name.values()):
                if name in names or use in ("probe", "write"):
                    self._look_up(owner, name, use)

    def reflect(self) -> None:
        """Code is about to read attributes that no line names."""
        if not self._is_reflecting:
            self._is_reflecting = True
            for owner, _ in list(self._by_name.values()):
                self.watch_whole(owner)

    def watch_whole(self, owner: object) -> None:
        if self.has_met(owner):
            insides.look_into_all(self, owner, self._met[id(owner)][1])

    def finish(self) -> None:
        """Call once the function has ended. A replay repeats its changes, unless they add up."""
        for note in self.notes if self.doubt is None else ():
            if note.has_changed():
                if note.is_progress():
                    self.suspect(f"changes `{note.name}`", note.site)
                elif not all(map(self.is_lasting, note.values_now())):
                    self.suspect(f"puts a new object into `{note.name}`", note.site)

    def pin_sizes_left_outside(self) -> None:
        """What the function has stored must be plain numbers."""
        for note in self.notes:
            if note.is_written and expressions_in(list(trees.leaves(value := note.place.get()))):
                note.place.set(trees.map_leaves(pinned, value, trees.is_container))

    def is_lasting(self, value: object) -> bool:
        """Whether a replay may hand on this very `value`, as the plain function would make no other."""
        if isinstance(value, tuple) and not self.has_met(value):
            return all(map(self.is_lasting, value))
        return value is ABSENT or is_plain(value) or isinstance(value, Tensor | Device) or self.has_met(value)

    def close(self) -> None:
        """Let go of all that it has seen. The function's changes can no longer be undone."""
        for table in (self._notes, self._met, self._by_name, self.functions):
            table.clear()

    def undo(self, only_models: bool = False) -> None:
        """Put back what the function has changed.

        After an error, modules and tensors must be as they were. All else stays as plain Python left it.
        """
        for note in reversed(self.notes):
            if not isinstance(note.value, places.Snapshot) and note.has_changed():
                touched = (note.place.owner, *trees.leaves((note.value, note.place.get())))
                if not only_models or any(isinstance(each, Watched | Tensor) for each in touched):
                    note.place.set(note.value)

    def watch_by_name(self, owner: Any, names: set[str]) -> None:
        """Note those of its attributes, which have these `names`, that any line mentions."""
        self._by_name[id(owner)] = owner, names
        for name, use in sorted(self._mentioned):
            if name in names or use in ("probe", "write"):
                self._look_up(owner, name, use)
        if self._is_reflecting:
            self.watch_whole(owner)

    def _look_up(self, owner: Any, name: str, use: Use) -> None:
        """`counter.step` is not what `optimizer.step()` means, if it cannot be called."""
        if self.doubt is None and (use != "call" or _can_be_called(owner, name)):
            self.escape(self.attribute(owner, name, is_read=use != "write"))

    def _class_attribute(self, kind: type, name: str) -> list[Any]:
        """What each class has under `name`. An overridden method counts too, as `super()` reaches it."""
        return [
            self.note(Place(each, places.CLASS_ATTRIBUTE, name))
            for each in kind.__mro__
            if trust.is_python(each) and (name in vars(each) or not trust.is_trusted(each))
        ]


def _definers(kind: type, name: str) -> list[type]:
    return [each for each in kind.__mro__ if name in vars(each)]


def _can_be_called(owner: Any, name: str) -> bool:
    is_class = issubclass(type(owner), type)
    held = [vars(each)[name] for each in _definers(owner if is_class else type(owner), name)]
    if not is_class and type(owner).__dictoffset__:
        held.append(namespace(owner).get(name))
    if held and type(held[0]) is MemberDescriptorType:
        held = [] if is_class else [Place(owner, places.SLOT, name).get()]
    return any(callable(each) or hasattr(type(each), "__get__") for each in held)
