"""Writes the function with which a guard reads its places. A loop over them would take twice as long.

For a step that calls `model.forward`, where `model` is in its closure, that is much like:

    def read(v0):
        v1 = v0.__closure__[0].cell_contents
        attributes1 = attribute_of(v1, "__dict__")
        if k0 in attributes1: raise LookupError  # k0 is "forward", which only the class had
        v2 = attributes1[k1]  # "weight"
        p0 = attributes1[k2]  # "rate", a plain value
        if p0 is not k3 and not is_same(p0, k3): raise LookupError
        return [v0, v1, v2]
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any

from litenn.core.watch.notes import Note
from litenn.core.watch.places import (
    ABSENT,
    ATTRIBUTE,
    CLASS_ATTRIBUTE,
    ENTRY,
    SLOT,
    VARIABLE,
    Snapshot,
    is_plain,
    is_same,
)
from litenn.core.watch.watched import Watched


class Reader:
    """Goes outwards from `roots`, so that each place's owner is read before it."""

    def __init__(self, roots: Sequence[object], notes: Mapping[int, Sequence[Note]]) -> None:
        """`notes` go by the id of their owner."""
        self.values = list(roots)  # what the function is expected to return
        self.names = ["an argument"] * len(roots)  # of each value
        self.position_of: dict[int, int] = {}  # by a value's id
        self._lines: list[tuple[str, str]] = []  # each with the name of what it reads
        self._globals: dict[str, Any] = {
            "ABSENT": ABSENT,
            "attribute_of": object.__getattribute__,
            "is_same": is_same,
        }
        self._root_count = len(roots)
        for at, owner in enumerate(self.values):  # which grows meanwhile
            if self.position_of.setdefault(id(owner), at) == at:
                own = notes.get(id(owner), ())
                if any(note.place.kind in (ATTRIBUTE, CLASS_ATTRIBUTE) for note in own):
                    found = (
                        f'attribute_of(v{at}, "__dict__")'
                        if isinstance(owner, Watched)
                        else f"v{at}.__dict__"
                    )
                    self._lines.append((f"attributes{at} = {found}", ""))
                for note in own:
                    self._lines += [(line, note.name) for line in self._statements(at, note)]

    def function(self) -> tuple[Callable[..., list[Any]], dict[int, str]]:
        """It takes the roots, and raises if a place is gone. With it comes the name that each line reads."""
        variables = [f"v{at}" for at in range(len(self.values))]
        lines = [
            f"def read({', '.join(variables[: self._root_count])}):",
            *(line for line, _ in self._lines),
            f"return [{', '.join(variables)}]",
        ]
        exec(_compiled("\n    ".join(lines)), self._globals)
        return self._globals.pop("read"), {number: name for number, (_, name) in enumerate(self._lines, 2)}

    def _statements(self, at: int, note: Note) -> list[str]:
        owner, kind, key = note.place
        if isinstance(note.value, Snapshot):
            return [f"if not {self._global(note.value)}.matches(v{at}): raise LookupError"]
        if kind is ATTRIBUTE or kind is CLASS_ATTRIBUTE or kind is ENTRY:
            entries = f"v{at}" if kind is ENTRY else f"attributes{at}"
            if note.value is ABSENT:
                return [f"if {self._global(key)} in {entries}: raise LookupError"]
            source = f"{entries}[{self._global(key)}]"
        elif kind is VARIABLE and note.value is not ABSENT:
            source = f"v{at}.__closure__[{key}].cell_contents"
        elif kind is SLOT and type(owner) is FunctionType:
            source = f"v{at}.{key}"
        else:
            source = f"{self._global(kind.read)}(v{at}, {self._global(key)}, ABSENT)"
        targets, checks = [], list[str]()
        for value in note.values:
            if value is ABSENT or is_plain(value):
                targets.append(plain := f"p{len(checks)}")
                old = self._global(value)
                checks.append(f"if {plain} is not {old} and not is_same({plain}, {old}): raise LookupError")
            else:
                targets.append(f"v{len(self.values)}")
                self.values.append(value)
                self.names.append(note.name)
        return [f"{', '.join(targets)}{',' * kind.is_whole} = {source}", *checks]

    def _global(self, value: object) -> str:
        name = f"k{len(self._globals)}"
        self._globals[name] = value
        return name


@functools.lru_cache(maxsize=64)  # the recordings of one function mostly read the same places
def _compiled(text: str) -> CodeType:
    return compile(text, "<guard>", "exec")
