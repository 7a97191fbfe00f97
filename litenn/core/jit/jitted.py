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

from litenn.core import trees
from litenn.core.cell import Cell
from litenn.core.context import JitError, context
from litenn.core.free_sizes import free_sizes
from litenn.core.interrupts import hidden_from_signals
from litenn.core.jit.advice import Advice
from litenn.core.jit.invocation import Invocation, on_device, with_tensors
from litenn.core.jit.replay import Replay
from litenn.core.jit.size_classes import SizeClass
from litenn.core.trace import Trace
from litenn.core.watch.guard import Guard, Mark
from litenn.core.wrappers import Wrapper
from litenn.graph import FreeSizes, Symbolic, is_free
from litenn.runtime.binding import collector_paused
from litenn.runtime.reuse import Executables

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
    sizes: SizeClass
    recorded: _Recorded | object = None  # until something that it needs dies
    slow_calls: int = 0  # that were in doubt, and so left no recording


class Jitted(Wrapper[P, R]):
    """A function whose calls replay a recording, and make one if none fits."""

    def __init__(self, function: Callable[P, R]) -> None:
        super().__init__(function, jit, function)
        self._transformed = function
        self._opens: trees.Opens = trees.holds_data
        self._entries: list[_Entry] = []  # the last used first
        self._executables = Executables()
        self._pinned_in_a_row = 0  # recordings whose free sizes were all pinned
        self._advice = Advice(getattr(self, "__qualname__", type(function).__name__))
        self._lock = threading.RLock()
        self._is_plain = _is_jit_turned_off()

    def __deepcopy__(self, memo: dict[int, Any]) -> Jitted[P, R]:
        return Jitted(copy.deepcopy(self._function, memo))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if context.trace is not None or self._is_plain or not context.jit_enabled:
            args, kwargs = on_device((args, kwargs))
            return self._function(*args, **kwargs)
        call = Invocation(self._function, (args, kwargs), self._opens)
        with self._lock:
            results: R = self._replay(call)
            if results is _NO_FIT:
                with collector_paused():
                    results = self._record(call)
        return results

    def _replay(self, call: Invocation) -> Any:
        entries = self._entries
        for entry in entries:
            recorded = entry.recorded
            if (
                type(recorded) is _Recorded
                and entry.key == call.key
                and (sizes := entry.sizes.match(call.sizes)) is not None
                and (values := recorded.guard.check(call.objects)) is not None
                and (cells := recorded.replay.bind(call.inputs)) is not None
            ):
                guard = recorded.guard
                finish = functools.partial(guard.repeat_changes, values) if guard.writes else None
                if (tensors := recorded.replay.run(cells, call.inputs, sizes, finish)) is not None:
                    if entry is not entries[0]:
                        self._keep(entry)
                    return Mark.fill(recorded.results, values, tensors)
        return _NO_FIT

    def _record(self, call: Invocation, may_free_sizes: bool = True) -> Any:
        entry = self._entry_for(call, may_free_sizes)
        with free_sizes(entry.sizes.free) as sizes:
            trace, retry = Trace(), call
            watch = trace.watch
            if not _is_due(entry.slow_calls):  # watching takes time
                watch.suspect("was in doubt before")
            try:
                try:
                    outputs, results = hidden_from_signals(
                        call.run, trace, entry.sizes.with_values(sizes.symbols)
                    )
                except Exception:
                    # It may need plain ints or its arrays on the host, or change a dataclass argument.
                    if not sizes.symbols:
                        retry = Invocation(self._function, call.arguments, trees.is_builtin)
                    if watch.doubt or not (sizes.symbols or retry.key != call.key):
                        raise
                else:
                    if watch.doubt or not (sizes.symbols and watch.asks_for_types):
                        return self._run_first(trace, sizes, call, entry, outputs, results)
            except BaseException:
                watch.undo(only_models=True)
                raise
        watch.undo()
        self._pinned_in_a_row += bool(sizes.symbols)
        results, self._opens = self._record(retry, may_free_sizes=False), retry.opens
        return results

    def _entry_for(self, call: Invocation, may_free_sizes: bool) -> _Entry:
        alike = [x for x in self._entries if x.key == call.key]
        if slow := [x for x in alike if x.slow_calls]:
            fixed = _Entry(call.key, SizeClass(call.sizes, {}))
            return next((x for x in slow if x.sizes == fixed.sizes), fixed)
        sizes = SizeClass.after([x.sizes for x in alike if may_free_sizes], call.sizes)
        if sizes.symbols and not _is_due(self._pinned_in_a_row):  # expressions take time too
            self._pinned_in_a_row += 1
            sizes = SizeClass(call.sizes, {})
        return _Entry(call.key, sizes)

    def _run_first(
        self,
        trace: Trace,
        sizes: FreeSizes,
        call: Invocation,
        entry: _Entry,
        outputs: list[Cell | Symbolic],
        results: Any,
    ) -> Any:
        """Compile and run a trace, and keep it for later calls unless it is in doubt."""
        watch, free = trace.watch, entry.sizes.free
        replay = Replay(trace, outputs, functools.partial(self._executables.get, is_free=bool(free)))
        outputs.clear()
        trace.check_nothing_escaped()
        shapes = [x.shape for x in call.inputs]
        if watch.doubt is None:
            # No Python runs in this callback, where a Ctrl-C would be lost.
            guard = Guard(
                watch.notes, call.objects, functools.partial(setattr, weakref.proxy(entry), "recorded")
            )
            entry.recorded, entry.slow_calls = _Recorded(guard, replay, guard.marked(results)), 0
            self._advice.on_recording(watch.notes, shapes, self._culprit())
        else:
            entry.sizes = SizeClass(call.sizes, {})
            entry.slow_calls += 1
            # A call that has changed something may have filled a cache, and be the last one in doubt.
            if entry.slow_calls > 1 or not any(note.has_changed() for note in watch.notes):
                self._advice.on_doubt(watch.doubt)
            self._advice.on_recording((), shapes, "")
        self._keep(entry)
        try:
            tensors = replay.run(
                [each.outer for each in trace.tracers.values()], call.inputs, free, watch.close
            )
        finally:
            if entry.sizes.symbols:
                entry.sizes.close(sizes)
                self._pinned_in_a_row = 0 if any(map(is_free, sizes.symbols)) else self._pinned_in_a_row + 1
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


def _is_due(failures: int) -> bool:
    """What keeps failing is tried ever more seldom."""
    return not failures & (failures - 1)


def _is_jit_turned_off() -> bool:
    value = os.environ.get("LITENN_JIT") or "1"
    if value not in ("0", "1"):
        raise ValueError(f"LITENN_JIT must be 0 or 1, not {value!r}")
    return value == "0"
