"""Lets an optimizer treat each member of an `Ensemble` as if it were alone."""

import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenn import graph
from litenn.backend.device import Device
from litenn.core.tensor import Tensor, as_tensor, node_of, wrap
from litenn.graph import INT32, STORED, Batching, Node
from litenn.ops.elementwise.binary import where
from litenn.ops.shape.creation import Positions
from litenn.transforms.mapping import Vmap
from litenn.transforms.tracing import OpenTrace

Tensors = dict[str, Tensor]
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
    return array.astype(np.float64) if array.dtype.kind == "f" else array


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


def spread_counters(state: Mapping[str, Tensor], saved: Mapping[str, Any]) -> dict[str, Any]:
    """The `saved` values. Older ones have one count of steps for all members, and the `state` one each."""
    spread = dict(saved)
    for name in state.keys() & saved.keys():
        if name.endswith(".steps") and state[name].ndim == 1 and np.ndim(saved[name]) == 0:
            spread[name] = np.full(state[name].shape, np.asarray(saved[name]))
    return spread


class Member:
    """A `vmap` over the members. Where Python needs a plain number, it gets that of the member `leader`."""

    def __init__(self, owner: str, count: int, leader: int) -> None:
        self._owner, self._count, self._leader = owner, count, leader
        self._stacks: dict[Node, Node] = {}  # by the placeholders for one member's part
        self.alike = np.ones(count, bool)  # the members that would have got the same plain numbers

    def part_of(self, stack: Node) -> Node:
        part = graph.placeholder(stack.shape[1:], stack.dtype, stack.device, "")
        self._stacks[part] = stack
        scope = graph.current_scope.get()
        return graph.named(part, scope.roles.get(stack.base.serial, "x"))

    def own(self, x: Tensor) -> Tensor:
        part = wrap(self.part_of(node_of(x)))
        part._cell.is_state = x._cell.is_state
        return part

    def choose(self, values: NDArray[Any]) -> Any:
        self.alike &= values == values[self._leader]
        self.alike[self._leader] = True  # even if it has NaN
        return values[self._leader].item()

    def run(self, function: Callable[["Member"], Tensors], device: Device) -> Tensors:
        trace, scope, names = OpenTrace(self._owner), graph.current_scope.get(), list[str]()
        trace.position = position = Node(STORED, (), (), INT32, device)

        def on_one_member() -> list[Tensor]:
            with graph.in_scope(scope):  # so that its kernels are named after the optimizer
                results = function(self)
            names.extend(results)
            return list(results.values())

        outputs, _ = trace.run(on_one_member)
        if trace.changes and not self.alike.all():
            raise ValueError(
                f"{self._owner} assigns to a tensor that all members share, but their options lead to "
                "different code. Keep the tensor in the state"
            )
        given = self._stacks | {position: Positions((self._count,), device).record()}
        return dict(zip(names, Vmap(trace, Batching(self._count, given, trace.outside_nodes))([], outputs)))


def for_each_member(owner: str, x: Tensor, function: Callable[[Member], Tensors]) -> Tensors:
    """The results of `function` for each member of `x`, stacked.

    If their options lead it different ways, as through an `if`, it runs once for each way.
    """
    waiting, results = np.ones(len(x), bool), Tensors()
    while waiting.any():
        member = Member(owner, len(x), int(waiting.argmax()))
        for name, new in member.run(function, x.device).items():
            if (old := results.setdefault(name, new)).shape != new.shape:
                raise ValueError(f"{owner}: the state {name!r} must have the same shape for all members")
            if old is not new:
                results[name] = where(along_members(as_tensor(member.alike, x.device), new), new, old)
        waiting &= ~member.alike
    return results
