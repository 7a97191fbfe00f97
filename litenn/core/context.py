"""The modes that ops run in. Each thread has its own."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from litenn.graph import Node


class JitError(RuntimeError):
    """A jitted function, or that of a scan or a transform, did something that a replay could not repeat."""


class _Context(threading.local):
    """The types of some modes stand above this file, so only their comments name them."""

    grad_enabled = jit_enabled = checks_arithmetic = True
    precision = "float32"
    is_linearizing = False  # whether this backward pass will be differentiated by its seed, as in `jvp`
    trace: Any = None  # the innermost `Trace`
    pending: list[Node] | None = None  # inside an op: what to compute, besides its result, when it ends
    # That of a trace gets `(key, function, args, kwargs)` of each op and primitive, and may call it.
    interpreter: Callable[..., Any] | None = None
    inspector: Any = None  # an `Inspector`
    draws: list[Any] | None = None  # what the eager op under way has asked of the host; see `on_host`
    paused_hook: Callable[..., Any] | None = None  # a watch's, while an op runs without it
    last_backward = -1  # when that pass ran, by the clock of histories
    has_read_list = False  # whether NumPy has read a list of tensors with a history since then

    def __init__(self) -> None:
        self.changes: list[tuple[object, str, Any]] = []  # the old values of what the op under way has set


context = _Context()


@contextmanager
def setting(mode: str, value: object) -> Iterator[None]:
    before = getattr(context, mode)
    setattr(context, mode, value)
    try:
        yield
    finally:
        setattr(context, mode, before)


@contextmanager
def unrecorded() -> Iterator[None]:
    """Ops in this block run by themselves, whatever op or recording is under way."""
    with (
        setting("trace", None),
        setting("interpreter", None),
        setting("draws", None),
        setting("pending", None),
        setting("changes", []),
        setting("paused_hook", None),
    ):
        yield


def grad_mode(enabled: bool) -> AbstractContextManager[None]:
    return setting("grad_enabled", enabled)


def no_grad() -> AbstractContextManager[None]:
    """Inside this block, or a function it decorates, ops record no history for gradients."""
    return grad_mode(False)


def enable_grad() -> AbstractContextManager[None]:
    """Undo `no_grad` inside this block, or a function it decorates, as in a `custom_gradient`'s backward."""
    return grad_mode(True)


@contextmanager
def precision(name: str) -> Iterator[None]:
    """Let matrix products and their gradients round their inputs to `name`, "tf32" or "bf16", if faster.

    Storage and sums stay float32. "mixed" is "bf16", and also keeps in bfloat16 the activations and their
    gradients that the program cannot see. The default is "float32".
    """
    if name not in ("float32", "tf32", "bf16", "mixed"):
        raise ValueError(f"precision must be one of 'float32', 'tf32', 'bf16', 'mixed', not {name!r}")
    before, context.precision = context.precision, name
    try:
        yield
    finally:
        context.precision = before


def watches() -> Sequence[Any]:
    """The `Watch` of each trace under way. litenn's code tells them what it reads of Python's state."""
    return () if context.trace is None else context.trace.watches


def forbid_in_jit(action: str, cure: str) -> None:
    if (trace := context.trace) is not None:
        raise JitError(f"{trace.subject} cannot {action}, because {trace.reason}. {cure}")


def forbid_reuse() -> None:
    """The eager op under way depends on more than its arguments' types and shapes, so its Python must run."""
    context.draws = None
