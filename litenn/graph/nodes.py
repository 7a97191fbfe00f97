"""Immutable values, and the functions that make one from others."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from enum import Enum
from operator import attrgetter
from typing import Any, NamedTuple, cast

from litenn.backend.device import Device
from litenn.backend.memory import Buffer
from litenn.graph.dtypes import FLOAT32, INT32, DType
from litenn.graph.scope import NO_SCOPE, Scope, current_scope
from litenn.graph.sizes import Symbolic, lifted
from litenn.graph.span import Span
from litenn.graph.view import Shape, View, contiguous_view, same_shape

serials = itertools.count()
Spec = tuple[Shape, DType]


class Leaf(NamedTuple):
    """Has no inputs."""

    name: str


STORED = Leaf("stored")  # a buffer: the node has it now, or gets it when a plan runs
CONSTANT = Leaf("constant")  # `value` in every element
ARGUMENT = Leaf("argument")  # a number in every element, which the host passes when a plan runs


class Pick(NamedTuple):
    """One of the results of an op that has several."""

    position: int


class Flow(Enum):
    """What an op makes of its inputs, which decides whether "mixed" precision may round them."""

    PRODUCT = "sums of products, whose results are activations"
    ELEMENTS = "each result from a few elements"
    WIDENING = "the same, but the results are no activations, as those of exp are not in autocast"
    ANGLE = "the same, from an angle, which needs all its digits however large it is"
    CAST = "the same elements, which the program has asked to have in float32"
    COMPARISON = "whether elements are equal, or which is the larger"
    OTHER = "anything else, such as statistics"


class Op:
    """Computes from its inputs. Ops must be hashable, and equal only if they compute the same.

    It is no `ABC`, as the passes would then spend a tenth of their time in `isinstance`.
    """

    name: str
    flow = Flow.OTHER

    def infer(self, *inputs: Any, **_: Any) -> Spec | list[Spec]:
        """The shape rule: the result's shape and type, or a list of them. By default, the last input's."""
        return inputs[-1].shape, inputs[-1].dtype

    def reordered(self, order: Sequence[int]) -> Op | None:
        """The op that does the same if the axes of its inputs and results are put in this order, if any."""
        return None

    def batched(self, *inputs: Any, **_: Any) -> Node | list[Node]:
        """The batching rule: its result or results for each example. All gain a first axis of examples."""
        raise NotImplementedError(f"vmap: {self.name} has no batched form")

    def summed(self, *inputs: Any, **_: Any) -> Node | None:
        """The sum of `batched` over the examples, if one op can give that without storing the terms."""
        return None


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
        self.serial: float = next(serials)
        self.scope = current_scope.get()
        self.buffer: Buffer | None = None
        self.value: Any = None  # of a constant, as a NumPy scalar; or of an eager op's argument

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


def placeholder(shape: Shape, dtype: DType, device: Device, role: str) -> Node:
    """An input of a traced function. It has no values, and kernels call it by its `role`."""
    node = Node(STORED, (), shape, dtype, device)
    node.scope = Scope("", {node.serial: role})
    return node


def stored(buffer: Buffer, shape: Shape, dtype: DType, device: Device) -> Node:
    node = Node(STORED, (), shape, dtype, device)
    node.buffer = buffer
    return node


def hollow(node: Node) -> Node:
    """Its shape, type and role, with no values."""
    empty, base = Node(STORED, (), node.shape, node.dtype, node.device), node.base
    empty.serial, empty.scope = base.serial, base.scope
    return empty


def like(model: Node, op: Any, inputs: Sequence[Node], shape: Shape | None = None) -> Node:
    """A node to take the place of `model`, with its type and roles, and by default its shape."""
    node = Node(op, tuple(inputs), model.shape if shape is None else shape, model.dtype, model.device)
    node.scope, node.value = model.scope, model.value
    for old, new in ((model, node), *zip(model.inputs, inputs)):
        pass_on_role(model, old, new)
    return node


def constant(value: Any, shape: Shape, dtype: DType, device: Device) -> Node:
    node = Node(CONSTANT, (), shape, dtype, device)
    if type(value) is not Symbolic:
        node.value = dtype.type(value)
    elif dtype == FLOAT32 or (dtype == INT32 and -(2**31) <= cast(int, value) < 2**31):
        node.value = lifted(dtype.type, value)
    else:
        node.value = dtype.type(value.pinned())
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
    whole = contiguous_view(base.shape)
    is_whole = same_shape(view.strides, whole.strides) and view == whole
    return base if is_whole else _node(view, (base,), view.shape, base.dtype)


def broadcast(node: Node, shape: Shape) -> Node:
    if same_shape(node.shape, shape):
        return node
    return (
        like(node, CONSTANT, (), shape) if node.op is CONSTANT else viewed(node, node.view.broadcast(shape))
    )


def permuted(node: Node, order: Iterable[int]) -> Node:
    return viewed(node, node.view.permuted(tuple(order)))


def sliced(node: Node, spans: Sequence[Span]) -> Node:
    return viewed(node, node.view.sliced(spans))


def without_repeats(node: Node, first: int = 0) -> Node:
    """With size 1 on the axes that it only broadcasts along, from the `first` on."""
    shape, strides, offset = node.view
    sizes = [size if axis < first or stride else 1 for axis, (size, stride) in enumerate(zip(shape, strides))]
    return viewed(node, View(tuple(sizes), strides, offset))


def is_packed(node: Node) -> bool:
    """Whether it is all of its base, and in the same order."""
    view = node.op
    return type(view) is not View or (view.is_contiguous and node.size == node.base.size)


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
