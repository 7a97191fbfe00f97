"""Checks before each replay that Python's state is what the recording saw, and repeats its changes to it."""

import contextlib
import functools
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import contains, itemgetter
from typing import Any, NamedTuple

from litenn.core import trees
from litenn.core.jit.places import (
    ABSENT,
    ATTRIBUTE,
    CONTAINERS,
    ENTRY,
    NAMESPACE,
    Kind,
    is_plain,
    is_summary,
    namespace,
    signature,
)
from litenn.core.jit.watch import Note, Watch, is_progress


class _Step(NamedTuple):
    """Reads further values from some that were read earlier."""

    owners: Callable[[list[Any]], Sequence[Any]]
    read: Callable[[Any, Any], Iterable[Any]]
    keys: Sequence[Any]


class _Read(NamedTuple):
    owner: int  # its position among the values
    key: Any
    values: Sequence[Any]
    name: str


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
        self._steps: list[_Step] = []
        self._position_of: dict[int, int] = {}
        self._strays: list[Callable[[], object]] = []  # owners to which no noted place leads
        values = self._plan([note for note in watch.notes.values() if id(note) not in ignored], roots)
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
        values = roots + [stray() for stray in self._strays] if self._strays else roots.copy()
        try:
            for owners, read, keys in self._steps:
                values += read(owners(values), keys)
        except (AttributeError, LookupError, TypeError):  # an owner is no longer what it was
            return None
        if [*map(id, values)] == self._ids:
            return values
        for value, own_id, own_signature, name in zip(values, self._ids, self._signatures, self._names):
            if id(value) != own_id and (own_signature is None or signature(value) != own_signature):
                self.culprit = name
                return None
        return values if len(values) == len(self._ids) else None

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

    def _plan(self, notes: Sequence[Note], roots: Sequence[object]) -> list[Any]:
        """Order the places so that each one's owner is read before it. Returns the values to expect."""
        waiting: defaultdict[int, list[Note]] = defaultdict(list)
        for note in notes:
            waiting[id(note.place.owner)] += [note] if note.is_read else []
        owners = {id(note.place.owner): note.place.owner for note in notes}
        led_to = {id(value) for note in notes if note.is_read for value in note.values}
        strays = [owner for key, owner in owners.items() if key not in led_to and key not in map(id, roots)]
        while True:
            values, unreached = self._walk([*roots, *strays], waiting)
            if not unreached:
                self._strays = [_reference(each, None) for each in strays]
                return values
            strays.append(owners[unreached[0]])  # in a cycle that nothing else leads to

    def _walk(self, values: list[Any], notes: dict[int, list[Note]]) -> tuple[list[Any], list[int]]:
        """Go outwards from `values`. One step reads all places of a kind that lie equally far out."""
        self._steps, self._position_of, self._names = [], {}, ["an argument"] * len(values)
        start = 0
        while start < len(values):
            reached = range(start, len(values))
            owners = [at for at in reached if self._position_of.setdefault(id(values[at]), at) == at]
            reads = [(at, note) for at in owners for note in notes.get(id(values[at]), ())]
            start = len(values)
            with_attributes = {at: None for at, note in reads if note.place.kind is ATTRIBUTE}
            namespaces = {at: start + number for number, at in enumerate(with_attributes)}
            by_kind: defaultdict[Kind, list[_Read]] = defaultdict(list)
            for at in namespaces:
                by_kind[NAMESPACE].append(_Read(at, None, [namespace(values[at])], "__dict__"))
            for at, note in reads:
                _, kind, key = note.place
                if kind.is_whole and is_summary(note.values):
                    by_kind[_SUMMARY].append(_Read(at, (kind, note.value), [True], note.name))
                elif kind is ATTRIBUTE and note.value is ABSENT:
                    by_kind[_ABSENCE].append(_Read(namespaces[at], key, [], note.name))
                elif kind is ATTRIBUTE:
                    by_kind[ENTRY].append(_Read(namespaces[at], key, note.values, note.name))
                else:
                    by_kind[kind].append(_Read(at, key, note.values, note.name))
            for kind, own in by_kind.items():
                self._steps.append(_Step(_getter([x.owner for x in own]), kind.read, [x.key for x in own]))
                values += [value for each in own for value in each.values]
                self._names += [each.name for each in own for _ in each.values]
        return values, [key for key in notes if key not in self._position_of]


def _getter(positions: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    first, *others = positions
    return itemgetter(*positions) if others else itemgetter(slice(first, first + 1))


def _holds_marks(tree: object) -> bool:
    return trees.is_builtin(tree) or (
        trees.is_container(tree) and any(type(leaf) is Mark for leaf in trees.leaves(tree))
    )


def _are_unchanged(owners: Sequence[object], notes: Sequence[tuple[Kind, Any]]) -> list[bool]:
    return [tuple(kind.read([owner], ())) == summary for owner, (kind, summary) in zip(owners, notes)]


def _are_absent(namespaces: Iterable[Any], names: Iterable[str]) -> tuple[()]:
    """Each method that was called is absent from its instance. This is quicker than comparing them all."""
    if any(map(contains, namespaces, names)):
        raise LookupError
    return ()


_ABSENCE = Kind(_are_absent)
_SUMMARY = Kind(_are_unchanged)  # type: ignore[arg-type]


def _is_container(value: object) -> bool:
    return isinstance(value, CONTAINERS) and not is_plain(value)


def _reference(target: object, on_death: Callable[[Any], object] | None) -> Callable[[], object]:
    """While it lasts, no other object can have the id of `target` unnoticed."""
    if not is_plain(target) and target is not ABSENT:
        with contextlib.suppress(TypeError):  # not every type has weak references
            return weakref.ref(target, on_death)
    return lambda: target
