"""The table of supported operators. Each is a function, and its signature says all that it supports.

Positional parameters are the inputs, and attributes are passed by name. So what was an attribute in an old
opset and is an input now needs one parameter. Annotations decide the rest:

- `Tensor` is put on the device, and `Value` is left where it is.
- `int`, `float`, `bool`, `Ints`, `Floats` and `Array` are read on the host, as sizes and axes must be.
- A `Literal` lists the values that an attribute may have.

A function may also ask for the file's `opset`, for the node's `output_count`, and for its `output_types`,
which are `TypeProto`s as far as the file gives them or they can be inferred.
"""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from litenn.backend.device import Device
from litenn.core.operation import operation
from litenn.core.tensor import Tensor, as_tensor
from litenn.core.widening import has_16_bits, takes_16_bits, widened
from litenn.graph import UINT32

Array = NDArray[Any]
Ints = list[int]
Floats = list[float]
Value = Any  # a Tensor, an Array on the host, or a sequence of them as a list
Subgraph = Callable[..., list[Value]]
Flag = Literal[0, 1]
Function = TypeVar("Function", bound=Callable[..., Any])

_READERS: dict[object, Callable[[Array], Any]] = {
    **{kind: (lambda array, kind=kind: kind(array.item())) for kind in (int, float, bool)},
    Ints: lambda array: array.ravel().tolist(),
    Floats: lambda array: array.ravel().tolist(),
    Array: lambda array: array,
}


class Operator:
    def __init__(
        self, name: str, function: Callable[..., Any], most_outputs: int | None, folds: bool
    ) -> None:
        self.function = operation(_without_rounding(name, function))
        self.signature = inspect.signature(function)
        self.most_outputs, self.folds = most_outputs, folds
        self._parameters = list(self.signature.parameters.values())
        self._kinds = [_without_none(each.annotation) for each in self._parameters]
        self.checks: list[Callable[[Mapping[str, Any]], Iterator[str]]] = []

    def problems(self, input_count: int, attributes: Mapping[str, Any], output_count: int) -> Iterator[str]:
        """What a node asks for that the function cannot give."""
        for name, value in attributes.items():
            if name not in self.signature.parameters:
                yield f"the attribute {name}"
                continue
            kind = _without_none(self.signature.parameters[name].annotation)
            if typing.get_origin(kind) is Literal and value not in typing.get_args(kind):
                yield f"{name}={value!r}"
        try:
            self.signature.bind_partial(*range(input_count))
        except TypeError:
            yield f"{input_count} inputs"
        if self.most_outputs is not None and output_count > self.most_outputs:
            yield f"{output_count} outputs"
        for check in self.checks:
            yield from check(attributes)

    def reads_on_host(self, position: int) -> bool:
        return self._kind(position) in _READERS

    def converted(self, position: int, value: Value, device: Device) -> Any:
        kind = self._kind(position)
        if value is None or kind is Value:
            return value
        return on_device(value, device) if kind is Tensor else _READERS[kind](np.asarray(value))

    def _kind(self, position: int) -> Any:
        for kind, parameter in zip(self._kinds[: position + 1], self._parameters):
            if parameter.kind is parameter.VAR_POSITIONAL:
                return kind
        return self._kinds[position]


OPERATORS: dict[str, Operator] = {}


def operator(name: str, outputs: int | None = 1, folds: bool = False) -> Callable[[Function], Function]:
    """Support an operator, with at most so many `outputs`.

    One that `folds` turns up in shape arithmetic. If all its inputs are on the host, so is its result.
    """

    def register(function: Function) -> Function:
        OPERATORS[name] = Operator(name, function, outputs, folds)
        return function

    return register


def on_device(value: Value, device: Device | None = None) -> Tensor:
    if isinstance(value, np.ndarray) and value.dtype == object:  # it holds free sizes
        return (
            as_tensor(value.item(), device) if not value.ndim else on_device(value.astype(np.int64), device)
        )
    if is_too_wide(value):
        raise OverflowError("an int64 value does not fit int32, litenn's widest signed type")
    return as_tensor(value, device, UINT32 if getattr(value, "dtype", None) == UINT32 else None)


def is_too_wide(value: Value) -> bool:
    """Whether it is an array on the host with integers that do not fit int32."""
    is_wide = isinstance(value, np.ndarray) and value.dtype == np.int64 and value.size > 0
    return bool(is_wide and not -(2**31) <= value.min() <= value.max() < 2**31)


def on_host(value: Any) -> Array:
    """An array in which, as on the device, 16-bit floats are widened and signed integers have one type."""
    array = np.asarray(value)
    if array.dtype in (np.bool_, np.uint8, np.uint32, np.float64):
        return array
    return array.astype(np.int64 if array.dtype.kind in "iu" else np.float32, copy=False)


def _without_rounding(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """A graph is one op: its weights may have 16 bits, but what lies between its nodes is float32."""

    @takes_16_bits
    @functools.wraps(function)
    def run(*inputs: Value, **attributes: Any) -> Any:
        return function(*(widened(inputs) if has_16_bits(inputs) else inputs), **attributes)

    run.__name__ = name  # which errors and kernels go by
    return run


def _without_none(annotation: Any) -> Any:
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    return typing.get_args(annotation)[0] if is_union else annotation
