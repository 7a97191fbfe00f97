"""Keeps a failure or a Ctrl-C from leaving half a change behind."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in conversions that cost two launches
from collections.abc import Callable
from threading import get_ident, main_thread
from typing import Any, TypeVar, cast

from litenn.core.cell import Cell
from litenn.core.context import context

R = TypeVar("R")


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
    """Run what cannot be rolled back. A Ctrl-C waits for its end, but a second one does not."""
    handler = _signal.getsignal(_signal.SIGINT)
    if not callable(handler) or get_ident() != main_thread().ident:
        return action(*arguments)
    caught: list[tuple[Any, ...]] = []

    def hold_back(*details: Any) -> None:
        caught.append(details)
        if len(caught) > 1:
            handler(*details)

    try:
        _signal.signal(_signal.SIGINT, hold_back)
        return action(*arguments)
    finally:
        _signal.signal(_signal.SIGINT, handler)
        if len(caught) == 1:
            handler(*caught[0])
