"""The ops that change a tensor, or move it."""

from collections.abc import Mapping

from litenn.backend import discovery
from litenn.backend.discovery import DeviceLike
from litenn.compiler import graph
from litenn.core.arrays import as_array
from litenn.core.context import forbid_in_jit
from litenn.core.interrupts import will_change
from litenn.core.operation import derive, operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor, cell_of, compute_soon, node_of, upload
from litenn.ops.shapes import check_broadcasts_to


@operation
def assign(x: Tensor, value: TensorLike) -> Tensor:
    """Give `x` new values, broadcast to its shape, and return it. Views taken earlier keep the old ones."""
    cell = cell_of(x)
    if cell.origin is not None:
        raise ValueError("assign: this tensor has a history for gradients; detach() it first")
    source = _converted(value, x)
    check_broadcasts_to("assign", source.shape, x.shape)
    will_change(cell, "node")
    cell.node = graph.packed(graph.broadcast(node_of(source), x.shape))
    compute_soon(cell.node)
    return x


@operation
def to(x: Tensor, device: DeviceLike) -> Tensor:
    """`x` on a device, given as itself, its index or a part of its name. Gradients flow back."""
    node, target = node_of(x), discovery.find(device)
    if target is not x.device:
        forbid_in_jit("move a tensor to another device", "Move it before the call")
        node = upload(x.numpy(), target)
    return derive(node, [x], lambda grad, out, x: [to(grad, x.device)])


@operation
def assign_all(
    op: str, tensors: Mapping[str, Tensor], values: Mapping[str, TensorLike], strict: bool = True
) -> None:
    """Assign each tensor the value of its name: all of them or, if any does not fit, none."""
    missing = [name for name in tensors if name not in values]
    unknown = [name for name in values if name not in tensors]
    if strict and (missing or unknown):
        problems = [
            f"{what} {names}" for what, names in (("lacks", missing), ("has the unknown", unknown)) if names
        ]
        raise ValueError(f"{op}: the state {' and '.join(problems)}")
    fitted = [(x, _fitted(op, name, x, values[name])) for name, x in tensors.items() if name in values]
    for x, value in fitted:
        assign(x, value)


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
    return as_tensor(as_array(value, like.dtype), like.device)
