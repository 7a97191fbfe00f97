"""The histories of a repeated op. They are written out only if a new backward pass needs them."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from litenn import graph
from litenn.core.cell import History, Origin, Output, clock
from litenn.graph import NO_SCOPE, STORED, Node, Scope


class Unrepeatable(Exception):
    """A call depends on more than its description says."""


class Tape:
    """A copy of the histories that one call has made. It starts from empty nodes, and so holds no buffer."""

    def __init__(
        self,
        ends: Iterable[History],
        since: float,
        places: Mapping[Node, int],
        sources: Sequence[Origin | None],
    ) -> None:
        """The call began at the time `since`, with the nodes in `places` and arguments of these `sources`."""
        numbered = {source: at for at, source in enumerate(sources) if source is not None}
        if len(numbered) + sources.count(None) < len(sources):  # no history says which of the two it means
            raise Unrepeatable
        found = list(dict.fromkeys(ends))
        for history in found:  # which grows meanwhile
            if history.serial < since:
                raise Unrepeatable
            inner = [x for _, x in history.inputs if x is not None and x not in numbered]
            if not all(isinstance(x, Output) for x in inner):
                raise Unrepeatable
            found += {x.history for x in inner if isinstance(x, Output)}.difference(found)
        originals = sorted(found, key=lambda history: history.serial)
        self.serials = [history.serial for history in originals]

        steps = graph.uncomputed(values := _values(originals), places)
        reached = (*values, *(x for node in steps for x in node.inputs))
        held = dict.fromkeys(x for x in reached if x in places or x.buffer is not None)
        if not held.keys() <= places.keys():
            raise Unrepeatable
        self.held = [places[x] for x in held]
        self.empties = [Node(STORED, (), x.shape, x.dtype, x.device) for x in held]
        self.histories = [History.__new__(History) for _ in originals]
        _copy(originals, self.histories, dict(zip(held, self.empties)), numbered, next(graph.serials))


class Playback:
    """One repetition of a tape: the values that it holds, and where its arguments' gradients go."""

    __slots__ = ("_ends", "_serial", "held", "sources", "tape", "time")

    def __init__(self, tape: Tape, nodes: Sequence[Node], sources: Sequence[Origin | None]) -> None:
        self.tape, self.held, self.sources = tape, [nodes[at] for at in tape.held], sources
        self.time, self._serial = next(clock), next(graph.serials)
        self._ends: dict[int, weakref.ref[Deferred]] = {}

    def history(self, place: int) -> History:
        """That at this place of the tape."""
        end = self._ends[place]() if place in self._ends else None
        if end is None:
            self._ends[place] = weakref.ref(end := Deferred(self, place))
        return end

    def write_out(self) -> None:
        """All is as if the op had run, down to the order of its nodes among others. So no bit differs."""
        tape = self.tape
        histories = [self.history(place) for place in range(len(tape.histories))]
        _copy(
            tape.histories,
            histories,
            dict(zip(tape.empties, self.held)),
            dict(enumerate(self.sources)),
            self._serial,
        )


class Deferred(History):
    """Gets the fields of a history when one of them is first read."""

    __slots__ = ("__weakref__", "place", "playback")

    def __init__(self, playback: Playback, place: int) -> None:
        self.playback, self.place = playback, place
        self.serial = playback.time + place / len(playback.tape.histories)

    def __getattr__(self, name: str) -> Any:
        self.playback.write_out()
        return object.__getattribute__(self, name)


def _values(histories: Iterable[History]) -> list[Node]:
    return [x for history in histories for x in (*history.outputs, *(node for node, _ in history.inputs))]


def _copy(
    originals: Sequence[History],
    copies: Sequence[History],
    nodes: dict[Node, Node],
    sources: Mapping[Any, Any],
    serial: int,
) -> None:
    """Fill in `copies`, with other `nodes` and `sources`. New serials lie between `serial` and the next."""
    steps = graph.uncomputed(_values(originals), nodes)
    serials = {x.serial: serial + rank / len(steps) for rank, x in enumerate(steps)}
    serials |= {old.serial: new.serial for old, new in nodes.items()}

    @cache
    def renumbered(scope: Scope) -> Scope:
        roles = {serials[at]: role for at, role in scope.roles.items() if at in serials}
        models = {serials[at]: serials.get(model, -1) for at, model in scope.models.items() if at in serials}
        return scope if scope is NO_SCOPE else replace(scope, roles=roles, models=models)

    for x in steps:
        new = nodes[x] = Node(x.op, tuple([nodes[each] for each in x.inputs]), x.shape, x.dtype, x.device)
        new.serial, new.scope, new.value = serials[x.serial], renumbered(x.scope), x.value
    copy_of = dict(zip(originals, copies))

    def source(old: Any) -> Any:
        return (
            old
            if old is None
            else sources[old]
            if old in sources
            else Output(copy_of[old.history], old.position)
        )

    for old, copy in copy_of.items():
        copy.rule, copy.precision, copy.scope = old.rule, old.precision, renumbered(old.scope)
        copy.inputs = [(nodes[x], source(origin)) for x, origin in old.inputs]
        copy.outputs = [nodes[x] for x in old.outputs]
