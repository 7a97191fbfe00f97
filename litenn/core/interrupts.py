"""Keeps a failure or a signal from leaving, or seeing, half a change."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in conversions that cost two launches
import contextvars
import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from threading import get_ident, main_thread
from typing import Any, ParamSpec, TypeVar, cast

from litenn.core.cell import Cell
from litenn.core.context import context, unrecorded

P = ParamSpec("P")
R = TypeVar("R")
Handler = Callable[[int, Any], object]

_SIGNALS = sorted(_signal.valid_signals())
_last_seen: tuple[list[object], Mapping[int, Handler]] = [], {}


def will_change(owner: object, *attributes: str) -> None:
    """If the op or replay that is under way fails, the attributes get their present values back."""
    if context.inspector is not None and "node" in attributes:
        context.inspector.assigned.append(cast(Cell, owner))
    if context.trace is None:
        for attribute in attributes:
            context.changes.append((owner, attribute, getattr(owner, attribute)))


def roll_back(since: int = 0) -> None:
    for change in reversed(context.changes[since:]):
        setattr(*change)


def uninterrupted(action: Callable[..., R], *arguments: Any) -> R:
    """Run what must be seen whole or not at all. Signals wait for its end, but a second Ctrl-C does not."""
    receiver = _HoldBack()
    try:
        return receiver.run(action, arguments)
    finally:
        if receiver.caught:
            _call_all([*receiver.caught.values()])


def indivisible(function: Callable[P, R]) -> Callable[P, R]:
    """Make each eager call of a function `uninterrupted`."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        call = functools.partial(function, *args, **kwargs)
        return uninterrupted(call) if context.trace is None else call()

    return run


def hidden_from_signals(action: Callable[..., R], *arguments: Any) -> R:
    """Make a recording, which changes no tensor yet. A signal's handler runs at once, but outside it."""
    return _StepOutside().run(action, arguments)


class _Receiver(ABC):
    """Takes the place of all handlers for a while."""

    _handlers: Mapping[int, Handler] = {}
    _is_over = False

    def run(self, action: Callable[..., R], arguments: Any) -> R:
        if get_ident() != main_thread().ident:
            return action(*arguments)
        handlers = self._handlers = _python_handlers()
        try:
            for number in handlers:
                _signal.signal(number, self)
            return action(*arguments)
        finally:
            self._is_over = True
            for number, handler in handlers.items():
                _signal.signal(number, handler)

    def __call__(self, number: int, frame: Any) -> None:
        # A handler that raises may keep those after it from being put back. Then this stands in for them.
        call = functools.partial(self._handlers[number], number, frame)
        call() if self._is_over else self._receive(number, call)

    @abstractmethod
    def _receive(self, number: int, handle: Callable[[], object]) -> None: ...


class _HoldBack(_Receiver):
    caught: Mapping[int, Callable[[], object]] = {}

    def _receive(self, number: int, handle: Callable[[], object]) -> None:
        if number == _signal.SIGINT and number in self.caught:
            self.caught = {other: each for other, each in self.caught.items() if other != number}
            handle()
        else:
            self.caught = {**self.caught, number: handle}


class _StepOutside(_Receiver):
    def _receive(self, number: int, handle: Callable[[], object]) -> None:
        hook = sys.gettrace()
        try:
            sys.settrace(None)
            with unrecorded():
                contextvars.Context().run(handle)
        finally:
            sys.settrace(hook)


def _python_handlers() -> Mapping[int, Handler]:
    """By their signals. Every replay asks, so the last answer is kept."""
    global _last_seen
    found = [*map(_signal.getsignal, _SIGNALS)]
    if found != _last_seen[0]:
        _last_seen = found, {number: each for number, each in zip(_SIGNALS, found) if callable(each)}
    return _last_seen[1]


def _call_all(calls: list[Callable[[], object]]) -> None:
    """Also those after one that raises."""
    if calls:
        try:
            calls[0]()
        finally:
            _call_all(calls[1:])
