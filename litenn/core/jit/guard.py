"""Checks before each replay that Python's state is what the recording saw, and repeats its changes to it."""

import contextlib
import functools
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from litenn.core import trees
from litenn.core.jit.places import ABSENT, CONTAINERS, is_plain, signature
from litenn.core.jit.reader import Reader
from litenn.core.jit.watch import Note, Watch, is_progress


class Mark:
    """Stands in a tree for one of a replay's tensors, or for one of the values that a guard has read."""

    def __init__(self, position: int, is_result: bool) -> None:
        self.position, self.is_result = position, is_result

    @staticmethod
    def fill(tree: Any, values: Sequence[Any], results: Sequence[Any] = ()) -> Any:
        if type(tree) is Mark:
            return (results if tree.is_result else values)[tree.position]
        if not _holds_marks(tree):
            return tree
        return trees.map_leaves(
            functools.partial(Mark.fill, values=values, results=results), tree, _holds_marks
        )


class Guard:
    """It finds each place anew, from the function and its arguments. So it keeps none of the user's objects
    alive, and `on_death` is called when one dies that a replay would need.
    """

    def __init__(self, watch: Watch, roots: Sequence[object], on_death: Callable[[Any], object]) -> None:
        changes = list(watch.changes())
        ignored = {id(note): note.name for note, now in changes if is_progress(note, now)}
        self.ignored = list(dict.fromkeys(ignored.values()))  # the names of counters
        self.culprit = ""  # the name of what had changed at the last check that failed
        reader, strays = _reader([note for note in watch.notes.values() if id(note) not in ignored], roots)
        self._read, self._name_by_line = reader.function()
        self._strays = [_reference(each, None) for each in strays]
        values, self._names, self._position_of = reader.values, reader.names, reader.position_of
        self._first_values, self._ids = values, [*map(id, values)]
        self._kept = [_reference(value, on_death) for value in values if not _is_container(value)]
        # A container or a plain value may be replaced by an equal one, unless two places shared it.
        holders = Counter(self._ids)
        self._signatures = [
            signature(x) if is_plain(x) or (_is_container(x) and holders[id(x)] == 1) else None
            for x in values
        ]
        self.writes = [
            (note.place._replace(owner=self._position_of[id(note.place.owner)]), self.marked(now))
            for note, now in changes
            if id(note) not in ignored
        ]

    def take_first_values(self) -> list[Any]:
        """What `check` would have given when the recording began."""
        values, self._first_values = self._first_values, []
        return values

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
        for value, own_id, own_signature, name in zip(values, self._ids, self._signatures, self._names):
            if id(value) != own_id and (own_signature is None or signature(value) != own_signature):
                self.culprit = name
                return None
        return values

    def repeat_changes(self, values: Sequence[Any]) -> None:
        for place, template in self.writes:
            place._replace(owner=values[place.owner]).set(Mark.fill(template, values))

    def marked(self, tree: Any) -> Any:
        """`tree` with a mark in the place of each outside object."""

        def is_outside(value: object) -> bool:
            return id(value) in self._position_of and not is_plain(value)

        return trees.map_leaves(
            lambda leaf: Mark(self._position_of[id(leaf)], is_result=False) if is_outside(leaf) else leaf,
            tree,
            lambda branch: not is_outside(branch) and (_holds_marks(branch) or trees.holds_data(branch)),
        )


def _reader(notes: Sequence[Note], roots: Sequence[object]) -> tuple[Reader, list[object]]:
    """One that starts from `roots`, and from the *strays*: owners to which no noted place leads."""
    reads: defaultdict[int, list[Note]] = defaultdict(list)
    for note in notes:
        reads[id(note.place.owner)] += [note] if note.is_read else []
    owners = {id(note.place.owner): note.place.owner for note in notes}
    led_to = {id(value) for note in notes if note.is_read for value in note.values}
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


def _holds_marks(tree: object) -> bool:
    return trees.is_builtin(tree) or (
        trees.is_container(tree) and any(type(leaf) is Mark for leaf in trees.leaves(tree))
    )


def _is_container(value: object) -> bool:
    return isinstance(value, CONTAINERS) and not is_plain(value)


def _reference(target: object, on_death: Callable[[Any], object] | None) -> Callable[[], object]:
    """While it lasts, no other object can have the id of `target` unnoticed."""
    if not is_plain(target) and target is not ABSENT:
        with contextlib.suppress(TypeError):  # not every type has weak references
            return weakref.ref(target, on_death)
    return lambda: target
