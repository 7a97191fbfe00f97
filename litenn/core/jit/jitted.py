"""The jitted function: finds the recording that fits a call, or makes one."""

from __future__ import annotations

import copy
import functools
import os
import threading
import types
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from litenn.backend import discovery
from litenn.backend.memory import Buffer
from litenn.compiler.build import collector_paused
from litenn.compiler.sizes import SizeHistory
from litenn.core import trees
from litenn.core.arrays import as_array
from litenn.core.cell import Cell
from litenn.core.context import JitError, context
from litenn.core.jit.guard import Guard, Mark
from litenn.core.jit.places import is_plain, signature
from litenn.core.jit.recording import Recording
from litenn.core.jit.replay import Replay
from litenn.core.pitfalls import warn_of_pitfall
from litenn.core.readouts import joined
from litenn.core.tensor import Tensor, cell_of, upload, wrap

P = ParamSpec("P")
R = TypeVar("R")

_RECORDINGS_KEPT = 256
_RECORDINGS_BEFORE_WARNING = 10


class _Call:
    """The arguments of one call, taken apart. A recording fits only calls with an equal `key`."""

    __slots__ = ("arguments", "inputs", "key", "objects", "opens")

    def __init__(self, function: object, arguments: tuple[Any, Any], opens: trees.Opens) -> None:
        args, kwargs = self.arguments = arguments
        self.opens = opens  # which containers among them are taken apart
        self.inputs: list[Tensor] = []
        self.objects = [function]  # then the arguments that are neither data nor plain values
        key: list[object] = [context.grad_enabled, context.precision, discovery.get_current()]
        for x in args:
            is_input = type(x) is Tensor or type(x) is np.ndarray
            key.append(self._describe_input(x) if is_input else trees.describe(self._describe, x, opens))
        key.append(trees.describe(self._describe, kwargs, opens) if kwargs else None)
        self.key = key

    def _describe_input(self, array: Any) -> object:
        x = array if isinstance(array, Tensor) else _uploaded(array)
        self.inputs.append(x)
        cell = cell_of(x)
        node = cell.node
        return node.shape, node.dtype, node.device, cell.is_state

    def _describe(self, leaf: Any) -> object:
        if trees.is_array(leaf):
            return self._describe_input(leaf)
        if is_plain(leaf):
            return signature(leaf)
        # A method is a new object each time that it is looked up.
        parts = (leaf.__func__, leaf.__self__) if isinstance(leaf, types.MethodType) else (leaf,)
        self.objects += parts
        return len(parts)


@dataclass(slots=True)
class _Recorded:
    key: object
    guard: Guard
    replay: Replay
    results: Any  # a tree with a mark for each tensor and each outside object
    read_out: Callable[[list[Tensor]], None] | None  # given the results of the replay


_Match = tuple[_Recorded, list[Any], list[Cell], list[Buffer]]  # with its guard's values, and its inputs


class _Entry:
    """Holds a recording until something that it needs dies."""

    recorded: _Recorded | object = None


class Jitted(Generic[P, R]):
    """A function whose calls replay a recording, and make one if none fits."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._opens: trees.Opens = trees.holds_data
        self._entries: list[_Entry] = []  # the last used first
        self._sizes = SizeHistory()
        self._repeats = 0  # recordings that a new shape did not cause
        self._last_shapes: object = None
        self._lock = threading.RLock()
        self._is_plain = _is_jit_turned_off()

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., R]:
        return self if instance is None else types.MethodType(self, instance)

    def __deepcopy__(self, memo: dict[int, Any]) -> Jitted[P, R]:
        return Jitted(copy.deepcopy(self._function, memo))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if context.recording is not None or self._is_plain or not context.jit_enabled:
            args, kwargs = trees.map_leaves(_as_input, (args, kwargs), _holds_host_arrays)
            return self._function(*args, **kwargs)
        call = _Call(self._function, (args, kwargs), self._opens)
        with self._lock:
            found = self._find(call)
            if found is None:
                call, found = self._record(call)
            recorded, values, cells, buffers = found
            guard = recorded.guard
            repeat_changes = functools.partial(guard.repeat_changes, values) if guard.writes else None
            tensors = recorded.replay.run(cells, buffers, call.inputs, repeat_changes)
        if recorded.read_out:
            recorded.read_out(tensors)
        filled: R = Mark.fill(recorded.results, values, tensors)
        return filled

    def _find(self, call: _Call) -> _Match | None:
        entries = self._entries
        for entry in entries:
            recorded = entry.recorded
            if (
                type(recorded) is _Recorded
                and recorded.key == call.key
                and (values := recorded.guard.check(call.objects)) is not None
                and (cells := recorded.replay.bind(call.inputs)) is not None
                and (buffers := recorded.replay.inputs(cells)) is not None
            ):
                if entry is not entries[0]:
                    entries.insert(0, entries.pop(entries.index(entry)))
                return recorded, values, cells, buffers
        return None

    def _record(self, call: _Call) -> tuple[_Call, _Match]:
        call, (recorded, cells) = self._record_opened_or_whole(call)
        values, buffers = recorded.guard.take_first_values(), recorded.replay.inputs(cells)
        if buffers is None:
            raise JitError("another thread changed a tensor while a jitted function was recorded with it")
        return call, (recorded, values, cells, buffers)

    def _record_opened_or_whole(self, call: _Call) -> tuple[_Call, tuple[_Recorded, list[Cell]]]:
        try:
            return call, self._record_once(call)
        except Exception:
            whole = _Call(self._function, call.arguments, trees.is_builtin)
            if whole.key == call.key:
                raise
        # The function changes a dataclass among its arguments, or needs its arrays on the host.
        found, self._opens = self._record_once(whole), whole.opens
        return whole, found

    @collector_paused()
    def _record_once(self, call: _Call) -> tuple[_Recorded, list[Cell]]:
        recording, entry = Recording(), _Entry()
        try:
            recording.watch.start(*call.objects)
            replay, results, read_out = self._trace(recording, call)
            recording.check_nothing_escaped()
            # No Python runs in this callback, where a Ctrl-C would be lost.
            guard = Guard(
                recording.watch, call.objects, functools.partial(setattr, weakref.proxy(entry), "recorded")
            )
            recorded = _Recorded(call.key, guard, replay, guard.marked(results), read_out)
        except BaseException:
            recording.watch.undo(only_models=True)
            raise
        recording.watch.undo()  # the first replay makes the changes again
        if recording.is_repeatable():
            entry.recorded = recorded
        self._warn(recording, guard, [x.shape for x in call.inputs])
        live = [each for each in self._entries if type(each.recorded) is _Recorded]
        self._entries = [entry, *live[: _RECORDINGS_KEPT - 1]]
        return recorded, [stand_in.outer for stand_in in recording.stand_ins.values()]

    def _trace(self, recording: Recording, call: _Call) -> tuple[Replay, Any, Any]:
        stand_ins = iter([recording.argument(tensor._cell) for tensor in call.inputs])
        args, kwargs = trees.map_leaves(
            lambda leaf: next(stand_ins) if trees.is_array(leaf) else leaf, call.arguments, call.opens
        )
        before = trees.describe(id, (args, kwargs), call.opens)
        cells: dict[Cell, Mark] = {}

        def as_mark(leaf: Any) -> Any:
            is_inner = isinstance(leaf, Tensor) and leaf._cell.recording is not None
            return cells.setdefault(cell_of(leaf), Mark(len(cells), is_result=True)) if is_inner else leaf

        def opens(tree: object) -> bool:
            return not recording.watch.has_met(tree) and trees.holds_data(tree)

        outer_pending = context.pending
        try:
            context.pending, context.recording = [], recording
            results = trees.map_leaves(as_mark, self._function(*args, **kwargs), opens)
        finally:
            context.pending, context.recording = outer_pending, None
        if trees.describe(id, (args, kwargs), call.opens) != before:
            raise JitError("a jitted function changed a list or dict among its arguments; return the new one")
        action, shown = joined(recording.readouts)
        replay = Replay(recording, [*cells, *(Cell(node, None, recording) for node in shown)], self._sizes)
        return (
            replay,
            results,
            functools.partial(_read_out, action, len(cells)) if recording.readouts else None,
        )

    def _warn(self, recording: Recording, guard: Guard, shapes: object) -> None:
        name = getattr(self, "__qualname__", type(self._function).__name__)
        for counter in guard.ignored:
            warn_of_pitfall(
                f"the jitted {name} changes `{counter}`, but a replay runs no Python, so it is read and "
                "changed only once. Change it outside, or keep it in a tensor and assign() that"
            )
        for source in recording.watch.used_up():
            warn_of_pitfall(
                f"the jitted {name} draws from {source}, but a replay runs no Python, so each call gets the "
                "first draw again. Pass the values in, or draw with nn.rand, nn.randn or nn.randint"
            )
        is_repeat, self._last_shapes = self._last_shapes in (None, shapes), shapes
        self._repeats += is_repeat
        if is_repeat and self._repeats == _RECORDINGS_BEFORE_WARNING:
            last = self._entries[0].recorded
            culprit = last.guard.culprit if type(last) is _Recorded else ""
            warnings.warn(
                f"{name} keeps recording{culprit and f', as `{culprit}` changes'}, which is slow. "
                "Pass numbers that change as NumPy scalars or tensors",
                stacklevel=7,
            )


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


def _read_out(action: Callable[..., None], first: int, results: list[Tensor]) -> None:
    action(*(x.numpy() for x in results[first:]))


def _is_on_host(leaf: object) -> bool:
    return trees.is_array(leaf) and not isinstance(leaf, Tensor)


def _holds_host_arrays(tree: object) -> bool:
    """Other containers stay the caller's own."""
    return trees.is_builtin(tree) and any(map(_is_on_host, trees.leaves(tree)))


def _as_input(leaf: Any) -> Any:
    return _uploaded(leaf) if _is_on_host(leaf) else leaf


def _uploaded(array: Any) -> Tensor:
    return wrap(upload(as_array(array), discovery.get_current()))
