"""The jitted function: finds the recording that fits a call, or makes one."""

from __future__ import annotations

import copy
import functools
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from litenn.compiler.build import collector_paused
from litenn.compiler.reuse import Plans
from litenn.core import trees
from litenn.core.cell import Cell
from litenn.core.context import JitError, context
from litenn.core.interrupts import hidden_from_signals
from litenn.core.jit.advice import Advice
from litenn.core.jit.call import Call, on_device, with_tensors
from litenn.core.jit.guard import Guard, Mark
from litenn.core.jit.recording import Recording
from litenn.core.jit.replay import Replay
from litenn.core.wrappers import Wrapper

P = ParamSpec("P")
R = TypeVar("R")

_RECORDINGS_KEPT = 256
_NO_FIT: Any = object()


@dataclass(slots=True)
class _Recorded:
    guard: Guard
    replay: Replay
    results: Any  # a tree with a mark for each tensor and each outside object


@dataclass
class _Entry:
    key: object
    recorded: _Recorded | object = None  # until something that it needs dies
    slow_calls: int = 0  # that were in doubt, and so left no recording


class Jitted(Wrapper[P, R]):
    """A function whose calls replay a recording, and make one if none fits."""

    def __init__(self, function: Callable[P, R]) -> None:
        super().__init__(function, jit, function)
        self._opens: trees.Opens = trees.holds_data
        self._entries: list[_Entry] = []  # the last used first
        self._plans = Plans()
        self._advice = Advice(getattr(self, "__qualname__", type(function).__name__))
        self._lock = threading.RLock()
        self._is_plain = _is_jit_turned_off()

    def __deepcopy__(self, memo: dict[int, Any]) -> Jitted[P, R]:
        return Jitted(copy.deepcopy(self._function, memo))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if context.recording is not None or self._is_plain or not context.jit_enabled:
            args, kwargs = on_device((args, kwargs))
            return self._function(*args, **kwargs)
        call = Call(self._function, (args, kwargs), self._opens)
        with self._lock:
            results: R = self._replay(call)
            if results is _NO_FIT:
                with collector_paused():
                    results = self._record(call)
        return results

    def _replay(self, call: Call) -> Any:
        entries = self._entries
        for entry in entries:
            recorded = entry.recorded
            if (
                type(recorded) is _Recorded
                and entry.key == call.key
                and (values := recorded.guard.check(call.objects)) is not None
                and (cells := recorded.replay.bind(call.inputs)) is not None
            ):
                guard = recorded.guard
                finish = functools.partial(guard.repeat_changes, values) if guard.writes else None
                if (tensors := recorded.replay.run(cells, call.inputs, finish)) is not None:
                    if entry is not entries[0]:
                        self._keep(entry)
                    return Mark.fill(recorded.results, values, tensors)
        return _NO_FIT

    def _record(self, call: Call) -> Any:
        recording = Recording()
        entry = next((x for x in self._entries if x.slow_calls and x.key == call.key), _Entry(call.key))
        if entry.slow_calls & (entry.slow_calls - 1):  # watching takes time, so it is tried ever more seldom
            recording.watch.suspect("was in doubt before")
        try:
            try:
                outputs, results = hidden_from_signals(call.trace, recording)
            except Exception:
                whole = Call(self._function, call.arguments, trees.is_builtin)
                if whole.key == call.key or recording.watch.doubt:
                    raise
            else:
                return self._run_first(recording, call, entry, outputs, results)
        except BaseException:
            recording.watch.undo(only_models=True)
            raise
        # The function changes a dataclass among its arguments, or needs its arrays on the host.
        recording.watch.undo()
        results, self._opens = self._record(whole), whole.opens
        return results

    def _run_first(
        self, recording: Recording, call: Call, entry: _Entry, outputs: list[Cell], results: Any
    ) -> Any:
        """Compile and run a recording, and keep it for later calls unless it is in doubt."""
        watch, replay = recording.watch, Replay(recording, outputs, self._plans)
        outputs.clear()
        recording.check_nothing_escaped()
        shapes = [x.shape for x in call.inputs]
        if watch.doubt is None:
            # No Python runs in this callback, where a Ctrl-C would be lost.
            guard = Guard(
                watch.notes, call.objects, functools.partial(setattr, weakref.proxy(entry), "recorded")
            )
            entry.recorded, entry.slow_calls = _Recorded(guard, replay, guard.marked(results)), 0
            self._advice.on_recording(watch.notes, shapes, self._culprit())
        else:
            entry.slow_calls += 1
            # A call that has changed something may have filled a cache, and be the last one in doubt.
            if entry.slow_calls > 1 or not any(note.has_changed() for note in watch.notes):
                self._advice.on_doubt(watch.doubt)
            self._advice.on_recording((), shapes, "")
        self._keep(entry)
        tensors = replay.run([each.outer for each in recording.stand_ins.values()], call.inputs, watch.close)
        if tensors is None:
            raise JitError("another thread changed a tensor while a jitted function was recorded with it")
        return with_tensors(results, tensors)

    def _culprit(self) -> str:
        """What kept the last recording from fitting."""
        last = self._entries[0].recorded if self._entries else None
        return last.guard.culprit if type(last) is _Recorded else ""

    def _keep(self, entry: _Entry) -> None:
        live = [
            x for x in self._entries if x is not entry and (x.slow_calls or type(x.recorded) is _Recorded)
        ]
        self._entries = [entry, *live[: _RECORDINGS_KEPT - 1]]


def jit(function: Callable[P, R]) -> Jitted[P, R]:
    """Record `function` at its first call, and from then on replay its work as a few fused kernels.

    Each call gives what the plain function would give, or raises `JitError`.

    >>> double = nn.jit(lambda x: x + x)
    >>> double(np.float32([1, 2]))
    tensor([2., 4.], dtype=float32)
    """
    if not callable(function):
        raise TypeError(f"jit takes a function or a module, not {type(function).__name__}")
    return Jitted(function)


def _is_jit_turned_off() -> bool:
    value = os.environ.get("LITENN_JIT") or "1"
    if value not in ("0", "1"):
        raise ValueError(f"LITENN_JIT must be 0 or 1, not {value!r}")
    return value == "0"
