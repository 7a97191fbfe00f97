"""Numbers that differ between the members of an `Ensemble`: checks them, and takes them to the device."""

import itertools
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenn import graph
from litenn.backend.device import Device
from litenn.core.context import forbid_reuse
from litenn.core.tensor import Tensor, upload
from litenn.graph import Node, Span

Numbers = float | NDArray[Any]  # one for all members, or one for each


def member_count(x: Tensor) -> int:
    """0 for a tensor that is no ensemble's."""
    return x.shape[0] if x._cell.has_members else 0


def as_numbers(owner: str, name: str, value: Any) -> Any:
    """A list, an array or a tensor with an axis becomes a new array. All else stays as it is."""
    if callable(value) or isinstance(value, numbers.Number | str) or not np.ndim(value):
        return value
    array = np.array(value)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise TypeError(
            f"{owner}: {name} must be a number, or one for each member of an Ensemble, not {value!r}"
        )
    return array.astype(np.float64)


def check_count(owner: str, name: str, value: Any, tensors: Iterable[Tensor]) -> None:
    """An array needs a number for each member of each of the `tensors` that it holds for."""
    for x in tensors if isinstance(value, np.ndarray) and value.ndim else ():
        if (count := member_count(x)) != np.size(value):
            cause = (
                f"has {count} members" if count else "is no Ensemble's. Give it a group with plain numbers"
            )
            raise ValueError(
                f"{owner}: {name} has {np.size(value)} numbers, one for each member of an Ensemble, but a "
                f"tensor of shape {x.shape} {cause}"
            )


def along_members(numbers: Tensor, x: Tensor) -> Tensor:
    """Shaped so that each member of `x` meets its own number."""
    return numbers.reshape(len(numbers), *[1] * (x.ndim - 1)) if numbers.ndim else numbers


class Feed:
    """A buffer that each replay overwrites with those of a step's factors whose `sizes` are not 0."""

    def __init__(self, sizes: Sequence[int], devices: Iterable[Device]) -> None:
        forbid_reuse()
        self._sizes, self._last = sizes, list[object]()
        self._nodes = {device: upload(np.zeros(sum(sizes), np.float32), device) for device in devices}

    def put(self, factors: Sequence[Any]) -> list[Any]:
        """Returns the others, which kernels take by value."""
        own = [*itertools.compress(factors, self._sizes)]
        if (key := [x.tobytes() if type(x) is np.ndarray else x for x in own]) != self._last:
            joined = np.concatenate([*map(np.full, filter(None, self._sizes), own)], dtype=np.float32)
            for device, node in self._nodes.items():
                assert node.buffer is not None
                with device.lock:
                    device.runtime.overwrite(node.buffer, joined)
            self._last = key
        return [x for x, size in zip(factors, self._sizes) if not size]

    def nodes_on(self, device: Device) -> list[Node]:
        ends = zip(self._sizes, itertools.accumulate(self._sizes))
        return [graph.sliced(self._nodes[device], [Span(end - size, end)]) for size, end in ends if size]
