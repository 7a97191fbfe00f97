"""The modes that ops run in. Each thread has its own."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from litenn.compiler.graph import Node

if TYPE_CHECKING:
    from litenn.core.jit.recording import Recording


class JitError(RuntimeError):
    """A jitted function, or that of a scan, did something that a replay could not repeat."""


class _Context(threading.local):
    grad_enabled = True
    precision = "float32"
    recording: Recording | None = None
    pending: list[Node] | None = None  # inside an op: what to compute, besides its result, when it ends
    # While `pending` is set, an exporter gets `(key, function, args, kwargs)` of each op, and calls it.
    interceptor: Callable[..., Any] | None = None

    def __init__(self) -> None:
        self.changes: list[tuple[object, str, Any]] = []  # the old values of what the op under way has set


context = _Context()


@contextmanager
def grad_mode(enabled: bool) -> Iterator[None]:
    before, context.grad_enabled = context.grad_enabled, enabled
    try:
        yield
    finally:
        context.grad_enabled = before


def no_grad() -> AbstractContextManager[None]:
    """Inside this block, or a function it decorates, ops record no history for gradients."""
    return grad_mode(False)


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


def forbid_in_jit(action: str, cure: str) -> None:
    if context.recording is not None:
        subject = context.recording.subject
        raise JitError(f"{subject} cannot {action}, because a replay runs no Python. {cure}")
