"""Takes a watch's trace hook off while litenn's own ops record, as it would make that twice as slow."""

import sys
from collections.abc import Callable
from types import FrameType, NoneType
from typing import Any, TypeVar

from litenn.core.context import context, forbid_reuse, setting
from litenn.core.tensor import Tensor

R = TypeVar("R")
Hook = Callable[[FrameType, Any, Any], Any]

_INERT = (Tensor, bool, int, float, str, NoneType, slice, type(...))


class WatchHook:
    earlier: Hook | None  # the one that it has taken the place of

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Hook | None:
        raise NotImplementedError


def is_inert(value: Any) -> bool:
    """Whether nothing that an op does with `value` can run the user's code."""
    return type(value) in _INERT or (type(value) in (list, tuple) and all(map(is_inert, value)))


def unwatched(function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    """Call litenn's own `function`. If that comes to the user's code, it must do so through `watched`."""
    hook = other = sys.gettrace()
    while isinstance(other, WatchHook):
        other = other.earlier
    if other is hook:
        return function(*args, **kwargs)
    with setting("paused_hook", hook):
        return _under(other, function, args, kwargs)


def watched(function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    """Call the user's `function` from inside an op."""
    forbid_reuse()
    if (hook := context.paused_hook) is None:
        return function(*args, **kwargs)
    with setting("paused_hook", None):
        return _under(hook, function, args, kwargs)


def _under(hook: Hook | None, function: Callable[..., R], args: Any, kwargs: Any) -> R:
    before = sys.gettrace()
    try:
        sys.settrace(hook)
        return function(*args, **kwargs)
    finally:
        sys.settrace(before)
