"""The recorded graph: immutable values, and the kinds of op that compute them."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from litenn.backend.device import Device
from litenn.backend.memory import Buffer
from litenn.compiler.graph.dtypes import DType
from litenn.compiler.graph.view import Shape, View, contiguous_view

if TYPE_CHECKING:
    from litenn.compiler.codegen.body import Body
    from litenn.compiler.codegen.index import Index
    from litenn.compiler.codegen.writer import Call, KernelWriter

_serials = itertools.count()
purpose = ContextVar("purpose", default="")  # the op that the user called, after which kernels are named


class Node:
    """One value. Computing it gives it a `buffer`, and it then forgets its op and inputs."""

    __slots__ = ("buffer", "device", "dtype", "inputs", "op", "purpose", "serial", "shape", "size", "value")

    def __init__(self, op: Op, inputs: tuple[Node, ...], shape: Shape, dtype: DType, device: Device) -> None:
        self.op = op
        self.inputs = inputs
        self.shape = shape
        self.size = math.prod(shape)
        self.dtype = dtype
        self.device = device
        self.serial = next(_serials)
        self.purpose = purpose.get()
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

    def settle(self, buffer: Buffer) -> None:
        self.buffer, self.op, self.inputs = buffer, STORED, ()


class Leaf(NamedTuple):
    """An op with no inputs."""

    name: str


STORED = Leaf("stored")  # a buffer: the node has it now, or gets it when a plan runs
CONSTANT = Leaf("constant")  # `value` in every element
ARGUMENT = Leaf("argument")  # a number in every element, which the host passes when a plan runs


class Inline(ABC):
    """An op whose every element is an expression, so that it fuses into whatever reads it.

    Ops must be hashable, and equal only if they compute the same.
    """

    name: str
    cost: int = 1  # roughly, instructions for one element
    is_elementwise = False  # element i reads only element i of each input

    @abstractmethod
    def emit(self, body: Body, node: Node, index: Index) -> str:
        """Write the code for the element of `node` at the flat `index`, and return its name."""


@dataclass(frozen=True, eq=False)
class Formula(Inline):
    """An element-wise op: a C expression over its operands `{0}`, `{1}`, ..."""

    name: str
    code: str
    cost: int = 1
    cpu_code: str | None = None  # for where a CPU's built-in would not be vectorised
    is_elementwise = True

    def emit(self, body: Body, node: Node, index: Index) -> str:
        code = self.cpu_code if self.cpu_code and body.writer.traits.is_cpu else self.code
        operands = [body.value(operand, index) for operand in node.inputs]
        return body.let(node.dtype, code.format(*operands), self.name)


COPY = Formula("copy", "{0}", cost=0)
SEAL = Formula("store", "{0}", cost=0)  # a copy that ends a kernel: nothing after it fuses with it


class Check(Inline):
    """An op that runs for its side effect alone, and stores nothing."""

    is_elementwise = True


class Reduce(NamedTuple):
    """Combines elements along `axes`, which the result keeps with size 1."""

    name: str
    combine: str  # a C expression over two partial results `{0}` and `{1}`
    identity: str
    axes: tuple[int, ...]


class Kernel(ABC):
    """An op with a kernel of its own, which finds its inputs in buffers. Hashable, like `Inline`."""

    name: str
    fuses_stores = False  # whether it writes its result through `KernelWriter.store`
    by_value: frozenset[int] = frozenset()  # positions of inputs that are single numbers from the host
    results: tuple[tuple[Shape, DType], ...] = ()  # if there are several; each is then read with a `Pick`

    @abstractmethod
    def write(self, writer: KernelWriter, node: Node) -> Call:
        """The kernel's text, arguments and work sizes."""

    def flops(self, node: Node) -> int:
        """Its floating-point operations, for profiles."""
        return 0


class Pick(NamedTuple):
    """One of the results of a `Kernel` that has several."""

    position: int


Op = Leaf | View | Inline | Reduce | Kernel | Pick


def stored(buffer: Buffer, shape: Shape, dtype: DType, device: Device) -> Node:
    node = Node(STORED, (), shape, dtype, device)
    node.buffer = buffer
    return node


def constant(value: Any, shape: Shape, dtype: DType, device: Device) -> Node:
    node = Node(CONSTANT, (), shape, dtype, device)
    node.value = dtype.type(value)
    return node


def apply(op: Op, inputs: tuple[Node, ...], shape: Shape, dtype: DType) -> Node:
    """The node for `op` on `inputs`. An empty result needs no op at all."""
    device = inputs[0].device
    for other in inputs:
        if other.device is not device:
            raise ValueError(f"tensors are on {device.name} and on {other.device.name}; move one with .to()")
    return Node(op, inputs, shape, dtype, device) if all(shape) else constant(0, shape, dtype, device)


def apply_all(op: Kernel, inputs: tuple[Node, ...]) -> list[Node]:
    """The nodes for the several results of `op`."""
    launch = apply(op, inputs, (), op.results[0][1])
    return [apply(Pick(position), (launch,), *result) for position, result in enumerate(op.results)]


def viewed(node: Node, view: View) -> Node:
    """The elements of `node.base` that `view` selects."""
    base = node.base
    if base.op is CONSTANT:
        return constant(base.value, view.shape, base.dtype, base.device)
    return base if view == contiguous_view(base.shape) else apply(view, (base,), view.shape, base.dtype)


def reshaped(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    view = node.view.reshaped(shape) if node.size else None
    return viewed(node, view) if view else viewed(copied(node), contiguous_view(shape))


def broadcast(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else viewed(node, node.view.broadcast(shape))


def permuted(node: Node, order: Iterable[int]) -> Node:
    return viewed(node, node.view.permuted(tuple(order)))


def copied(node: Node, op: Formula = COPY) -> Node:
    return apply(op, (node,), node.shape, node.dtype)


def packed(node: Node) -> Node:
    """The same value, as all of its base and in the same order: a copy only if need be."""
    view = node.op
    is_packed = type(view) is not View or (view.is_contiguous and node.size == node.base.size)
    return node if is_packed else copied(node)


def uncomputed(roots: Iterable[Node]) -> list[Node]:
    """All that `roots` depend on and that has no buffer yet, in the order in which it was recorded."""
    found = {root for root in roots if root.buffer is None}
    stack = list(found)
    while stack:
        for node in stack.pop().inputs:
            if node.buffer is None and node not in found:
                found.add(node)
                stack.append(node)
    return sorted(found, key=_by_serial)


_by_serial = attrgetter("serial")
