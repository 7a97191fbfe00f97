"""Takes the values of an optimizer's formulas to the kernels of one step, and to each repetition of it."""

from __future__ import annotations

import weakref
from typing import Any, Protocol

import numpy as np

from litenn import graph
from litenn.backend.device import Device
from litenn.core.arrays import as_array
from litenn.core.context import forbid_reuse, watches
from litenn.core.operation import renew_on_host
from litenn.core.tensor import upload
from litenn.core.watch.places import Kind, Place
from litenn.graph import ARGUMENT, Node
from litenn.optim.formulas import Formula
from litenn.optim.options import Options


class Holder(Protocol):
    options: Options


class Feed:
    """A buffer with a number for each member of an ensemble, which the host overwrites between replays."""

    def __init__(self, values: Any, device: Device) -> None:
        forbid_reuse()
        self._last = as_array(values, None).copy()
        self.node = upload(self._last, device)

    def put(self, values: Any) -> None:
        array, device = np.full_like(self._last, values), self.node.device
        if array.tobytes() != self._last.tobytes():
            assert self.node.buffer is not None
            with device.lock:
                device.runtime.overwrite(self.node.buffer, array)
            self._last = array


class FixedNumbers:
    """For what is recorded with the very `options` that it will run with."""

    def __init__(self, options: Options) -> None:
        self.options = options

    def node(self, formula: Formula, device: Device) -> Node:
        array = _on_device(formula.value(self.options))
        return upload(array, device) if array.ndim else graph.constant(array, (), array.dtype, device)

    def depend_on(self, formula: Formula) -> None:
        """The ops of the step follow from its value."""

    def finish(self) -> None:
        """Call once the step is recorded."""


class PassedNumbers(FixedNumbers):
    """For a step that is repeated with whatever options the `holder` has by then."""

    def __init__(self, holder: Holder) -> None:
        super().__init__(holder.options)
        self._holder = weakref.ref(holder)  # a recording must not keep it alive
        self._arguments: dict[tuple[Formula, Device], Node] = {}
        self._feeds: dict[tuple[Formula, Device], Feed] = {}

    def node(self, formula: Formula, device: Device) -> Node:
        key = formula, device
        if key not in self._arguments and key not in self._feeds:
            if (array := _on_device(formula.value(self.options))).ndim:
                self._feeds[key] = Feed(array, device)
            else:
                self._arguments[key] = Node(ARGUMENT, (), (), array.dtype, device)
                self._arguments[key].value = array[()]
        return self._feeds[key].node if key in self._feeds else self._arguments[key]

    def depend_on(self, formula: Formula) -> None:
        forbid_reuse()
        guard(self._holder(), formula)

    def finish(self) -> None:
        holder, feeds, formulas = self._holder, self._feeds, [formula for formula, _ in self._arguments]
        seen, values = weakref.ref(self.options), [node.value for node in self._arguments.values()]

        def current_values() -> list[Any]:
            nonlocal seen, values
            if (options := holder().options) is not seen():  # type: ignore[union-attr]
                for (formula, _), feed in feeds.items():
                    feed.put(_on_device(formula.value(options)))
                seen, values = weakref.ref(options), [_on_device(x.value(options))[()] for x in formulas]
            return values

        if formulas or feeds:
            renew_on_host(list(self._arguments.values()), current_values)


def guard(holder: object, formula: Formula) -> None:
    """A jitted function that is being recorded is recorded anew once the formula has another value."""
    for watch in watches():
        watch.escape(watch.note(Place(holder, _VALUE, formula), formula.role))


def _comparable(value: Any) -> object:
    if isinstance(value, np.ndarray):
        return tuple(value.tolist())
    return tuple(map(_comparable, value)) if isinstance(value, tuple) else value


def _on_device(value: Any) -> np.ndarray:
    array = np.asarray(value)
    with np.errstate(over="ignore"):
        return array.astype(np.float32) if array.dtype.kind == "f" else as_array(value, None)


_VALUE = Kind(lambda holder, formula, _: _comparable(formula.value(holder.options)))
