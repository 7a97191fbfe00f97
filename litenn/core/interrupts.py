"""Keeps a failure or a signal from leaving, or seeing, half a change."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in conversions that cost two launches
import contextvars
import functools
import sys
from collections.abc import Callable
from threading import get_ident, main_thread
from typing import Any, ParamSpec, TypeVar, cast

from litenn.core.cell import Cell
from litenn.core.context import context, unrecorded

P = ParamSpec("P")
R = TypeVar("R")
Handler = Callable[[int, Any], object]

_SIGNALS = sorted(_signal.valid_signals())


def will_change(owner: object, *attributes: str) -> None:
    """If the op or replay that is under way fails, the attributes get their present values back."""
    if context.inspector is not None and "node" in attributes:
        context.inspector.assigned.append(cast(Cell, owner))
    if context.recording is None:
        for attribute in attributes:
            context.changes.append((owner, attribute, getattr(owner, attribute)))


def roll_back(since: int = 0) -> None:
    for change in reversed(context.changes[since:]):
        setattr(*change)


def uninterrupted(action: Callable[..., R], *arguments: Any) -> R:
    """Run what must be seen whole or not at all. Signals wait for its end, but a second Ctrl-C does not."""
    caught: dict[int, Callable[[], object]] = {}

    def hold_back(handler: Handler, number: int, frame: Any) -> None:
        if number == _signal.SIGINT and caught.pop(number, None):
            handler(number, frame)
        else:
            caught[number] = functools.partial(handler, number, frame)

    try:
        return _with_signals_to(hold_back, action, arguments)
    finally:
        _call_all([*caught.values()])


def indivisible(function: Callable[P, R]) -> Callable[P, R]:
    """Make each eager call of a function `uninterrupted`."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        call = functools.partial(function, *args, **kwargs)
        return uninterrupted(call) if context.recording is None else call()

    return run


def hidden_from_signals(action: Callable[..., R], *arguments: Any) -> R:
    """Make a recording, which changes no tensor yet. A signal's handler runs at once, but outside it."""

    def run_outside(handler: Handler, number: int, frame: Any) -> None:
        hook = sys.gettrace()
        try:
            sys.settrace(None)
            with unrecorded():
                contextvars.Context().run(handler, number, frame)
        finally:
            sys.settrace(hook)

    return _with_signals_to(run_outside, action, arguments)


def _with_signals_to(receiver: Callable[..., None], action: Callable[..., R], arguments: Any) -> R:
    handlers = _handlers() if get_ident() == main_thread().ident else ()
    is_over = False

    def receive(number: int, frame: Any) -> None:
        """A handler that raises may keep those after it from being put back. Then this stands in for them."""
        handler = dict(handlers)[number]
        handler(number, frame) if is_over else receiver(handler, number, frame)

    try:
        for number, _ in handlers:
            _signal.signal(number, receive)
        return action(*arguments)
    finally:
        is_over = True
        for number, handler in handlers:
            _signal.signal(number, handler)


def _handlers() -> tuple[tuple[int, Handler], ...]:
    """The signals that run Python code."""
    global _last_seen
    found = [*map(_signal.getsignal, _SIGNALS)]
    if found != _last_seen[0]:
        _last_seen = found, tuple((number, each) for number, each in zip(_SIGNALS, found) if callable(each))
    return _last_seen[1]


_last_seen: tuple[list[object], tuple[tuple[int, Handler], ...]] = [], ()


def _call_all(calls: list[Callable[[], object]]) -> None:
    """Also those after one that raises."""
    if calls:
        try:
            calls[0]()
        finally:
            _call_all(calls[1:])
