"""Writes the function with which a guard reads its places. A loop over them would take twice as long.

For a step that calls `model.forward`, where `model` is in its closure, that is much like:

    def read(v0):
        v1 = v0.__closure__[0].cell_contents
        attributes1 = attribute_of(v1, "__dict__")
        if k0 in attributes1: raise LookupError  # k0 is "forward", which only the class had
        v2 = attributes1[k1]  # "weight"
        return [v0, v1, v2]
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any

from litenn.core.jit.places import ABSENT, ATTRIBUTE, CLASS_ATTRIBUTE, VARIABLE, is_summary
from litenn.core.jit.watch import Note


class Reader:
    """Goes outwards from `roots`, so that each place's owner is read before it."""

    def __init__(self, roots: Sequence[object], notes: Mapping[int, Sequence[Note]]) -> None:
        """`notes` go by the id of their owner."""
        self.values = list(roots)  # what the function is expected to return
        self.names = ["an argument"] * len(roots)  # of each value
        self.position_of: dict[int, int] = {}  # by a value's id
        self._lines: list[tuple[str, str]] = []  # each with the name of what it reads
        self._globals: dict[str, Any] = {"ABSENT": ABSENT, "attribute_of": object.__getattribute__}
        self._root_count = len(roots)
        for at, owner in enumerate(self.values):  # which grows meanwhile
            if self.position_of.setdefault(id(owner), at) == at:
                own = notes.get(id(owner), ())
                if any(note.place.kind is ATTRIBUTE for note in own):
                    self._lines.append((f'attributes{at} = attribute_of(v{at}, "__dict__")', ""))
                self._lines += [(self._statement(at, note), note.name) for note in own]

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

    def _statement(self, at: int, note: Note) -> str:
        _, kind, key = note.place
        if kind is ATTRIBUTE or kind is CLASS_ATTRIBUTE:
            attributes = f"attributes{at}" if kind is ATTRIBUTE else f"v{at}.__dict__"
            if note.value is ABSENT:
                return f"if {self._global(key)} in {attributes}: raise LookupError"
            return f"{self._targets(note)} = {attributes}[{self._global(key)}]"
        if kind is VARIABLE and note.value is not ABSENT:
            return f"{self._targets(note)} = v{at}.__closure__[{key}].cell_contents"
        value = f"{self._global(kind.read)}(v{at}, {self._global(key)}, ABSENT)"
        if kind.is_whole and is_summary(note.value):
            return f"if {value} != {self._global(note.value)}: raise LookupError"
        return f"{self._targets(note)} = {value}"

    def _targets(self, note: Note) -> str:
        first = len(self.values)
        self.values += note.values
        self.names += [note.name] * len(note.values)
        variables = ", ".join(f"v{at}" for at in range(first, len(self.values)))
        return f"[{variables}]" if note.place.kind.is_whole else variables

    def _global(self, value: object) -> str:
        name = f"k{len(self._globals)}"
        self._globals[name] = value
        return name


@functools.lru_cache(maxsize=64)  # the recordings of one function mostly read the same places
def _compiled(text: str) -> CodeType:
    return compile(text, "<guard>", "exec")
