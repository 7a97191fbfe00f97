"""The modes that ops run in. Each thread has its own."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Protocol

from litenn.compiler.graph import Node

if TYPE_CHECKING:
    from litenn.core.cell import Cell, History
    from litenn.core.jit.recording import Recording
    from litenn.core.jit.watch import Watch
    from litenn.core.tensor import Tensor


class JitError(RuntimeError):
    """A jitted function, or that of a scan, did something that a replay could not repeat."""


class Inspector(Protocol):
    """Is shown all that the ops compute."""

    assigned: list[Cell]  # by the op under way

    def run_op(self, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Runs each op that the user calls."""

    def check_gradient(
        self, history: History, arrived: Sequence[Tensor], total: Tensor, leaves: bool
    ) -> None:
        """The rule of `history` has added to `total`, which `leaves` the user's op or lies within it."""


class _Context(threading.local):
    grad_enabled = jit_enabled = True
    precision = "float32"
    recording: Recording | None = None
    pending: list[Node] | None = None  # inside an op: what to compute, besides its result, when it ends
    # While `pending` is set, an exporter gets `(key, function, args, kwargs)` of each op, and calls it.
    interceptor: Callable[..., Any] | None = None
    inspector: Inspector | None = None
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
        setting("recording", None),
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


def watches() -> Sequence[Watch]:
    """Those of the recordings under way. litenn's code tells them what it reads of Python's state."""
    return () if context.recording is None else context.recording.watches


def forbid_in_jit(action: str, cure: str) -> None:
    if context.recording is not None:
        subject = context.recording.subject
        raise JitError(f"{subject} cannot {action}, because a replay runs no Python. {cure}")
