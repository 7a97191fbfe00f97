"""Checks before each replay that Python's state is what the recording saw, and repeats its changes to it."""

import contextlib
import functools
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from litenn.core import trees
from litenn.core.watch.notes import Note
from litenn.core.watch.places import ABSENT, CONTAINERS
from litenn.core.watch.reader import Reader


class Mark:
    """Stands in a tree for one of a replay's tensors, or for one of the values that a guard has read."""

    def __init__(self, position: int, is_result: bool) -> None:
        self.position, self.is_result = position, is_result

    @staticmethod
    def fill(tree: Any, values: Sequence[Any], results: Sequence[Any] = ()) -> Any:
        if type(tree) is Mark:
            return (results if tree.is_result else values)[tree.position]
        if not trees.is_container(tree):
            return _own(tree)
        fill = functools.partial(Mark.fill, values=values, results=results)
        return trees.map_leaves(fill, tree, trees.is_container)


class Guard:
    """It finds each place anew, from the function and its arguments. So it keeps none of the user's objects
    alive, and `on_death` is called when one dies that a replay would need.
    """

    def __init__(
        self, notes: Sequence[Note], roots: Sequence[object], on_death: Callable[[Any], object]
    ) -> None:
        changes = [note for note in notes if note.has_changed()]
        # A place that was perhaps written, yet has its old value, must have that before a replay too.
        reads = [x for x in notes if x.is_read or (x.value is not ABSENT and not x.has_changed())]
        self.culprit = ""  # the name of what had changed at the last check that failed
        reader, strays = _reader(reads, changes, roots)
        self._read, self._name_by_line = reader.function()
        self._strays = [_reference(each, None) for each in strays]
        values, self._names, self._position_of = reader.values, reader.names, reader.position_of
        self._ids = [*map(id, values)]
        self._kept = [_reference(value, on_death) for value in values if not _is_container(value)]
        # A container may be replaced by one with the same contents, unless two places shared it.
        holders = Counter(self._ids)
        self._replaceable = [type(x) if _is_container(x) and holders[id(x)] == 1 else None for x in values]
        self.writes = [
            (
                note.place._replace(owner=self._position_of[id(note.place.owner)]),
                self.marked(note.place.get()),
            )
            for note in changes
        ]

    def check(self, roots: list[Any]) -> list[Any] | None:
        """The values of all places, or None if one has changed."""
        if self._strays:
            roots = roots + [stray() for stray in self._strays]
        try:
            values = self._read(*roots)
        except (AttributeError, LookupError, TypeError, ValueError) as error:  # a place has come or gone
            self.culprit = self._name_by_line.get(_failed_line(error), "")
            return None
        if [*map(id, values)] == self._ids:
            return values
        for value, own_id, own_type, name in zip(values, self._ids, self._replaceable, self._names):
            if id(value) != own_id and type(value) is not own_type:
                self.culprit = name
                return None
        return values

    def repeat_changes(self, values: Sequence[Any]) -> None:
        for place, template in self.writes:
            place._replace(owner=values[place.owner]).set(Mark.fill(template, values))

    def marked(self, tree: Any) -> Any:
        """`tree` with a mark in the place of each outside object."""

        def is_outside(value: object) -> bool:
            return id(value) in self._position_of

        def mark(leaf: Any) -> Any:
            return Mark(self._position_of[id(leaf)], is_result=False) if is_outside(leaf) else _own(leaf)

        return trees.map_leaves(
            mark,
            tree,
            lambda branch: not is_outside(branch) and trees.is_container(branch),
        )


def _reader(
    notes: Sequence[Note], changes: Sequence[Note], roots: Sequence[object]
) -> tuple[Reader, list[object]]:
    """One that starts from `roots`, and from the *strays*: owners to which no noted place leads."""
    reads: defaultdict[int, list[Note]] = defaultdict(list)
    for note in notes:
        reads[id(note.place.owner)] += [note]
    owners = {id(note.place.owner): note.place.owner for note in (*notes, *changes)}
    led_to = {id(value) for note in notes for value in note.values}
    strays = [owner for key, owner in owners.items() if key not in led_to and key not in map(id, roots)]
    while True:
        reader = Reader([*roots, *strays], reads)
        unreached = [owner for key, owner in owners.items() if key not in reader.position_of]
        if not unreached:
            return reader, strays
        strays.append(unreached[0])  # in a cycle that nothing else leads to


def _failed_line(error: Exception) -> int:
    """In the function that its catcher called. If the catcher kept a traceback, that would be a cycle."""
    called = error.__traceback__ and error.__traceback__.tb_next
    return called.tb_lineno if called else 0


def _own(leaf: Any) -> Any:
    """The caller may change an array that the function has made."""
    return leaf.copy() if type(leaf) is np.ndarray else leaf


def _is_container(value: object) -> bool:
    return type(value) in CONTAINERS


def _reference(target: object, on_death: Callable[[Any], object] | None) -> Callable[[], object]:
    """While it lasts, no other object can have the id of `target` unnoticed."""
    with contextlib.suppress(TypeError):  # not every type has weak references
        return weakref.ref(target, on_death)
    return lambda: target
