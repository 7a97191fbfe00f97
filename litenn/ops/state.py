"""The ops that change a tensor, or move it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

from litenn import graph
from litenn.backend import discovery
from litenn.backend.device import Device
from litenn.backend.discovery import DeviceLike
from litenn.core.cell import Cell
from litenn.core.context import forbid_in_jit, forbid_reuse
from litenn.core.interrupts import indivisible, will_change
from litenn.core.operation import operation
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, TensorLike, as_tensor, cell_of, compute_soon, download, node_of, upload
from litenn.core.widening import takes_16_bits
from litenn.graph import DType, Node, current_scope
from litenn.ops.elementwise.binary import where
from litenn.ops.shape.views import check_broadcasts_to


@operation
@takes_16_bits
def assign(x: Tensor, value: TensorLike) -> Tensor:
    """Give `x` new values, broadcast to its shape, and return it. Views taken earlier keep the old ones."""
    cell = cell_of(x)
    if cell.origin is not None:
        raise ValueError("assign: this tensor has a history for gradients; detach() it first")
    source = _converted(value, x)
    check_broadcasts_to("assign", source.shape, x.shape)
    will_change(cell, "node")
    role = current_scope.get().roles.get(cell.node.base.serial) or cell.role
    cell.node = graph.packed(graph.broadcast(node_of(source), x.shape))
    if role:
        graph.named(cell.node, f"new_{role.removeprefix('new_')}")
    compute_soon(cell.node)
    return x


@operation
@takes_16_bits
def to(x: Tensor, device: DeviceLike) -> Tensor:
    """`x` on `device`, given as itself, its index or a part of its name. Gradients flow back."""
    return _Move(discovery.find(device))(x)


@dataclass
class _Move(Primitive):
    target: Device

    def record(self, x: Node) -> Node:
        if self.target is x.device:
            return x
        forbid_in_jit("move a tensor to another device", "Move it before the call")
        return upload(download(x), self.target)

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [to(grad, x.device)]


@indivisible
@operation
@takes_16_bits
def convert_all(tensors: Sequence[Tensor], dtype: DType) -> None:
    """Change the type of each tensor and of its gradient, in place: of all or, on a failure, of none."""
    forbid_reuse()
    for x in tensors:
        cell = cell_of(x)
        will_change(cell, "node", "grad")
        _forget_history(cell)
        cell.node = node_of(x.detach().astype(dtype))
        compute_soon(cell.node)
        if cell.grad is not None:
            cell.grad = cell.grad.astype(dtype)
            compute_soon(node_of(cell.grad))


training = SimpleNamespace(steps=0)  # that all optimizers have taken


class LiveState(dict[str, Tensor]):
    """A model's own tensors by name. It is easily mistaken for a snapshot of them."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__(tensors)
        self.steps_before = training.steps

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Skipped(NamedTuple):
    """What a load passed over: the model's names that got no value, and names that it does not have."""

    missing: list[str]
    unexpected: list[str]


@indivisible
@operation
def assign_all(
    op: str,
    tensors: Mapping[str, Tensor],
    values: Mapping[str, TensorLike],
    strict: bool = True,
    optional: Collection[str] = (),
) -> Skipped:
    """Assign each tensor the value of its name: all of them or, if any does not fit, none."""
    is_outdated = isinstance(values, LiveState) and values.steps_before < training.steps
    if is_outdated and values and all(x is tensors.get(name) for name, x in values.items()):
        raise ValueError(
            f"{op} would change nothing: state() gives the live tensors, which training has changed since. "
            "For a snapshot, write {name: x.copy() for name, x in model.state().items()}"
        )
    missing = [name for name in tensors if name not in values]
    unknown = [name for name in values if name not in tensors]
    lacking = [name for name in missing if name not in optional]
    if strict and (lacking or unknown):
        problems = [
            f"{what} {names}" for what, names in (("lacks", lacking), ("has the unknown", unknown)) if names
        ]
        raise ValueError(f"{op}: the state {' and '.join(problems)}")
    fitted = [(x, _fitted(op, name, x, values[name])) for name, x in tensors.items() if name in values]
    if missing and not fitted and not strict:
        raise ValueError(
            f"{op} would load nothing: the model has names like {missing[:2]}, and the state {unknown[:2]}. "
            "Rename them so that they match"
        )
    for x, value in fitted:
        _forget_history(cell_of(x))
        assign(x, value)
    return Skipped(missing, unknown)


def _forget_history(cell: Cell) -> None:
    if cell.origin is not None:  # a buffer that was written by index
        will_change(cell, "origin", "requires_grad")
        cell.origin, cell.requires_grad = None, False


def _fitted(op: str, name: str, x: Tensor, value: TensorLike) -> Tensor:
    try:
        source = _converted(value, x)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{op}: {name!r} cannot be loaded: {error}") from error
    if source.shape != x.shape:
        raise ValueError(f"{op}: {name!r} has the shape {source.shape}, but must have {x.shape}")
    return source


def _converted(value: TensorLike, like: Tensor) -> Tensor:
    """`value` as it is now, with the type and on the device of `like`."""
    if isinstance(value, Tensor):
        return value.detach().to(like.device).astype(like.dtype)
    return as_tensor(value, like.device, like.dtype)


def unrounded(x: Tensor, master: Tensor) -> Tensor:
    """The float32 values of a 16-bit `x`, from the `master` copy in which its small updates add up.

    Where `x` is not that copy rounded, it has been assigned or loaded since, and its own value holds.
    """
    return where(master.astype(x.dtype) == x, master, x)
