"""`jit`: record a function once, then replay its fused kernels."""

from __future__ import annotations

import contextlib
import copy
import functools
import numbers
import threading
import types
import warnings
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import numpy as np

from litenn.backend import discovery
from litenn.core import trees
from litenn.core.arrays import as_array
from litenn.core.cell import Cell
from litenn.core.context import JitError, context
from litenn.core.recording import Recording
from litenn.core.replay import Replay
from litenn.core.tensor import Tensor, cell_of, upload, wrap

P = ParamSpec("P")
R = TypeVar("R")

_RECORDINGS_KEPT = 64
_RECORDINGS_BEFORE_WARNING = 10
_VALUE_TYPES = (numbers.Number, str, bytes, types.NoneType, slice, range, set, frozenset, np.dtype)


class _Recorded(NamedTuple):
    key: Hashable
    replay: Replay
    results: Any  # a tree, with a `_Slot` for each tensor


class _Slot:
    """Marks where in a function's results a tensor goes."""

    def __init__(self, position: int) -> None:
        self.position = position


class _Identity:
    """A key that matches one object, without keeping it alive if that can be helped."""

    def __init__(self, target: object) -> None:
        self._hash = id(target)
        try:
            self.target: Callable[[], object] = weakref.ref(target)
        except TypeError:
            self.target = lambda: target

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.target() is other.target()


class Jitted(Generic[P, R]):
    """A function whose calls replay a recording, and make one if none fits."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._recorded: list[_Recorded] = []  # the last used first
        self._recordings_made = 0
        self._lock = threading.RLock()

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., R]:
        return self if instance is None else types.MethodType(self, instance)

    def __deepcopy__(self, memo: dict[int, Any]) -> Jitted[P, R]:
        return Jitted(copy.deepcopy(self._function, memo))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if context.recording is not None:
            args, kwargs = trees.map_leaves(_as_input, (args, kwargs))
            return self._function(*args, **kwargs)
        inputs: list[Tensor] = []
        form = trees.describe(functools.partial(_describe, inputs), (args, kwargs))
        key = (form, context.grad_enabled, context.precision, discovery.get_current())
        with self._lock:
            recorded, cells = self._find(key, inputs) or self._record(key, inputs, (args, kwargs))
            tensors = recorded.replay.run(cells, inputs)
        results: R = trees.map_leaves(
            lambda leaf: tensors[leaf.position] if isinstance(leaf, _Slot) else leaf, recorded.results
        )
        return results

    def _find(self, key: Hashable, inputs: list[Tensor]) -> tuple[_Recorded, list[Cell]] | None:
        for position, recorded in enumerate(self._recorded):
            cells = recorded.replay.bind(inputs) if recorded.key == key else None
            if cells is not None and recorded.replay.still_applies(cells):
                self._recorded.insert(0, self._recorded.pop(position))
                return recorded, cells
        return None

    def _record(self, key: Hashable, inputs: list[Tensor], arguments: Any) -> tuple[_Recorded, list[Cell]]:
        recording = Recording()
        try:
            recorded = _Recorded(key, *self._trace(recording, inputs, arguments))
            recording.check_nothing_escaped()
        except BaseException:
            for undo in reversed(recording.undo):
                undo()
            raise
        self._recorded = [recorded, *self._recorded[: _RECORDINGS_KEPT - 1]]
        trees.map_leaves(functools.partial(self._forget_with, recorded.replay), arguments)
        self._recordings_made += 1
        if self._recordings_made == _RECORDINGS_BEFORE_WARNING:
            warnings.warn(
                f"{getattr(self, '__qualname__', 'a jitted function')} keeps recording, which is slow. "
                "Keep shapes fixed, and pass numbers that change as NumPy scalars or tensors",
                stacklevel=3,
            )
        return recorded, [stand_in.outer for stand_in in recording.stand_ins.values()]

    def _trace(self, recording: Recording, inputs: list[Tensor], arguments: Any) -> tuple[Replay, Any]:
        stand_ins = iter([recording.argument(tensor._cell) for tensor in inputs])
        args, kwargs = trees.map_leaves(lambda leaf: next(stand_ins) if _is_input(leaf) else leaf, arguments)
        before = trees.describe(id, (args, kwargs))
        cells: dict[Cell, _Slot] = {}

        def as_slot(leaf: Any) -> Any:
            is_inner = isinstance(leaf, Tensor) and leaf._cell.recording is not None
            return cells.setdefault(cell_of(leaf), _Slot(len(cells))) if is_inner else leaf

        outer_pending = context.pending
        try:
            context.pending, context.recording = [], recording
            results = trees.map_leaves(as_slot, self._function(*args, **kwargs))
        finally:
            context.pending, context.recording = outer_pending, None
        if trees.describe(id, (args, kwargs)) != before:
            raise JitError("a jitted function changed a list or dict among its arguments; return the new one")
        return Replay(recording, list(cells)), results

    def _forget_with(self, replay: Replay, argument: object) -> None:
        """Once an object among the arguments is gone, no call can match again: let go of its tensors."""
        if not _is_input(argument) and not isinstance(argument, (*_VALUE_TYPES, types.MethodType)):
            with contextlib.suppress(TypeError):  # not every type has weak references
                weakref.finalize(argument, _forget, weakref.ref(self), weakref.ref(replay))


def _forget(jitted: weakref.ref[Jitted[Any, Any]], replay: weakref.ref[Replay]) -> None:
    if (owner := jitted()) is not None:
        owner._recorded = [each for each in owner._recorded if each.replay is not replay()]


def jit(function: Callable[P, R]) -> Jitted[P, R]:
    """Record `function` at its first call, and from then on replay its work as a few fused kernels.

    Each call gives what the plain function would give, or raises `JitError`.
    """
    if not callable(function):
        raise TypeError(f"jit takes a function or a module, not {type(function).__name__}")
    return Jitted(function)


def _is_input(leaf: object) -> bool:
    """Tensors, arrays, NumPy scalars, and whatever else can become an array, such as a pandas column."""
    return hasattr(type(leaf), "__array__") and not isinstance(leaf, str | bytes)


def _as_input(leaf: Any) -> Any:
    if isinstance(leaf, Tensor) or not _is_input(leaf):
        return leaf
    return wrap(upload(as_array(leaf), discovery.get_current()))


def _describe(inputs: list[Tensor], leaf: Any) -> Hashable:
    """What a recording depends on in one argument. Tensors and arrays are also added to `inputs`."""
    if _is_input(leaf):
        inputs.append(_as_input(leaf))
        cell = cell_of(inputs[-1])
        return cell.node.shape, cell.node.dtype, cell.node.device, cell.is_state
    if isinstance(leaf, types.MethodType):  # a new object each time that it is looked up
        return leaf.__func__, _Identity(leaf.__self__)
    if isinstance(leaf, _VALUE_TYPES):
        return type(leaf).__name__, repr(leaf)  # unlike ==, this tells 0.0 from -0.0 and matches NaN
    return _Identity(leaf)
