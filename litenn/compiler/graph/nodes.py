"""Immutable values, and the functions that make one from others."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, cast

from litenn.backend.device import Device
from litenn.backend.memory import Buffer
from litenn.compiler.graph.dtypes import FLOAT32, NARROW_TYPES, DType
from litenn.compiler.graph.kinds import CONSTANT, COPY, STORED, Convert, Leaf, Op, Pick, Spec
from litenn.compiler.graph.scope import NO_SCOPE, current_scope
from litenn.compiler.graph.view import Shape, View, contiguous_view

_serials = itertools.count()


class Node:
    """One value. Computing it gives it a `buffer`, and it then forgets its op and inputs."""

    __slots__ = ("buffer", "device", "dtype", "inputs", "op", "scope", "serial", "shape", "size", "value")

    def __init__(
        self,
        op: Op | Leaf | View | Pick,
        inputs: tuple[Node, ...],
        shape: Shape,
        dtype: DType,
        device: Device,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.shape = shape
        self.size = math.prod(shape)
        self.dtype = dtype
        self.device = device
        self.serial = next(_serials)
        self.scope = current_scope.get()
        self.buffer: Buffer | None = None
        self.value: Any = None  # of a constant, as a NumPy scalar

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def base(self) -> Node:
        """The node whose elements this one shows: itself, unless it is a view."""
        return self.inputs[0] if type(self.op) is View else self

    @property
    def view(self) -> View:
        """Where this node's elements lie in its base."""
        return self.op if type(self.op) is View else contiguous_view(self.shape)

    @property
    def role(self) -> str | None:
        """What the op that made it calls it."""
        return self.scope.roles.get(self.serial)

    def settle(self, buffer: Buffer) -> None:
        self.buffer, self.op, self.inputs, self.scope = buffer, STORED, (), NO_SCOPE


def named(node: Node, role: str) -> Node:
    """Tell the kernels of the op under way what to call `node`."""
    if (scope := current_scope.get()) is not NO_SCOPE:
        scope.roles[node.base.serial] = role
    return node


def typed_like(node: Node, model: Node) -> Node:
    """Under "mixed", `node` is an activation if and only if `model` is. The op under way has made it."""
    if (scope := current_scope.get()).is_mixed and node.base.scope is scope:
        scope.models.setdefault(node.base.serial, model.base.serial)
    return node


def pass_on_role(reader: Node, old: Node, new: Node) -> None:
    """The op of `reader` calls `new` what it called `old`."""
    roles = reader.scope.roles
    if (role := roles.get(old.base.serial)) is not None:
        roles[new.base.serial] = role


def stored(buffer: Buffer, shape: Shape, dtype: DType, device: Device) -> Node:
    node = Node(STORED, (), shape, dtype, device)
    node.buffer = buffer
    return node


def hollow(node: Node) -> Node:
    """Its shape, type and role, with no values."""
    twin, base = Node(STORED, (), node.shape, node.dtype, node.device), node.base
    twin.serial, twin.scope = base.serial, base.scope
    return twin


def like(model: Node, op: Any, inputs: Sequence[Node], shape: Shape | None = None) -> Node:
    """A node to take the place of `model`, with its type and roles, and by default its shape."""
    node = Node(op, tuple(inputs), model.shape if shape is None else shape, model.dtype, model.device)
    node.scope, node.value = model.scope, model.value
    for old, new in ((model, node), *zip(model.inputs, inputs)):
        pass_on_role(model, old, new)
    return node


def constant(value: Any, shape: Shape, dtype: DType, device: Device) -> Node:
    node = Node(CONSTANT, (), shape, dtype, device)
    node.value = dtype.type(value)
    return node


def apply(op: Op, *inputs: Node) -> Node:
    """The node for `op` on `inputs`."""
    shape, dtype = op.infer(*inputs)
    return _node(op, inputs, shape, dtype)  # type: ignore[arg-type]


def apply_all(op: Op, *inputs: Node, device: Device | None = None) -> list[Node]:
    """The nodes for the several results of `op`. One that has no inputs needs a `device`."""
    specs = cast(list[Spec], op.infer(*inputs))
    call = Node(op, inputs, (), specs[0][1], device or _common_device(inputs))
    return [_node(Pick(position), (call,), *spec) for position, spec in enumerate(specs)]


def viewed(node: Node, view: View) -> Node:
    """The elements of `node.base` that `view` selects."""
    base = node.base
    if base.op is CONSTANT:
        return constant(base.value, view.shape, base.dtype, base.device)
    return base if view == contiguous_view(base.shape) else _node(view, (base,), view.shape, base.dtype)


def reshaped(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    view = node.view.reshaped(shape) if node.size else None
    return viewed(node, view) if view else viewed(copied(node), contiguous_view(shape))


def broadcast(node: Node, shape: Shape) -> Node:
    if node.op is CONSTANT and node.shape != shape:
        return like(node, CONSTANT, (), shape)
    return node if node.shape == shape else viewed(node, node.view.broadcast(shape))


def permuted(node: Node, order: Iterable[int]) -> Node:
    return viewed(node, node.view.permuted(tuple(order)))


def sliced(node: Node, ranges: Sequence[range]) -> Node:
    return viewed(node, node.view.sliced(ranges))


def copied(node: Node) -> Node:
    return _node(COPY, (node,), node.shape, node.dtype)


def is_packed(node: Node) -> bool:
    """Whether it is all of its base, and in the same order."""
    view = node.op
    return type(view) is not View or (view.is_contiguous and node.size == node.base.size)


def packed(node: Node) -> Node:
    return node if is_packed(node) else copied(node)


def materialized(node: Node) -> Node:
    """Like `packed`, but a constant becomes an array too."""
    return copied(node) if node.op is CONSTANT else packed(node)


def converted(node: Node, dtype: DType) -> Node:
    """The same values in another type. Undoing a widening takes no op."""
    if node.dtype != dtype and (source := unwidened(node)).dtype == dtype:
        return source
    return node if node.dtype == dtype else apply(Convert(dtype), node)


def unwidened(node: Node) -> Node:
    """The 16-bit values that `node` was widened from, or else `node` itself."""
    base = node.base
    if not (isinstance(base.op, Convert) and base.dtype == FLOAT32 and base.inputs[0].dtype in NARROW_TYPES):
        return node
    return base.inputs[0] if node is base else viewed(packed(base.inputs[0]), node.view)


def narrowed(node: Node, dtype: DType) -> Node:
    """Like `converted`, but with the same view: all views of one array share its rounded copy."""
    if (source := unwidened(node)).dtype == dtype:
        return source
    return viewed(converted(node.base, dtype), node.view)


def uncomputed(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """All that `roots` depend on and that is neither computed nor `known`, in the order of recording."""
    found = {root for root in roots if root.buffer is None and root not in known}
    stack = list(found)
    while stack:
        for node in stack.pop().inputs:
            if node.buffer is None and node not in found and node not in known:
                found.add(node)
                stack.append(node)
    return sorted(found, key=by_serial)


def form_of(nodes: Sequence[Node]) -> list[object]:
    """Equal for lists of nodes that compute the same from the same constants."""
    place = {node: at for at, node in enumerate(nodes)}
    form: list[object] = []
    for x in nodes:
        form += (
            type(x.op),
            x.op,
            x.shape,
            x.dtype,
            x.scope.name,
            x.scope.is_mixed,
            *map(place.get, x.inputs),
        )
    return form


def dependents(roots: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The `sources`, and all that follows from them on the way to `roots`."""
    found = set(sources)
    for node in uncomputed(roots, found):
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def substituted(roots: Iterable[Node], given: Mapping[Node, Node]) -> dict[Node, Node]:
    """A copy of each node on the way to `roots`, with packed nodes `given` in the place of some bases."""
    copies = dict(given)
    for node in uncomputed(roots, given):
        inputs = [copies.get(each, each) for each in node.inputs]
        copies[node] = viewed(inputs[0], node.op) if type(node.op) is View else like(node, node.op, inputs)
    return copies


def _node(op: Op | View | Pick, inputs: tuple[Node, ...], shape: Shape, dtype: DType) -> Node:
    """An empty result needs no op at all."""
    device = _common_device(inputs) if len(inputs) > 1 else inputs[0].device
    return Node(op, inputs, shape, dtype, device) if all(shape) else constant(0, shape, dtype, device)


def _common_device(inputs: Sequence[Node]) -> Device:
    device = inputs[0].device
    for other in inputs:
        if other.device is not device:
            raise ValueError(f"tensors are on {device.name} and on {other.device.name}; move one with .to()")
    return device


by_serial = attrgetter("serial")
