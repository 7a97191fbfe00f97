"""An ONNX graph in the making, which knows the name of each of litenn's values.

Runtimes have few operators for 16 bits. So only weights, inputs and outputs have such a type in the file:
all between them is float32, and rounded where litenn rounds it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray

from litenn.backend.device import Device
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, download, node_of
from litenn.graph import (
    CONSTANT,
    FLOAT32,
    INT32,
    NARROW_TYPES,
    STORED,
    DType,
    Node,
    Pick,
    Shape,
    example,
    expressions_in,
    lifted,
    pinned,
)

Array = NDArray[Any]
Operand = Any  # a name, a tensor, a node, NumPy data, Python ints or free sizes (which become int64), or None


class Operation(NamedTuple):
    """One ONNX node. Its attributes are fixed, while its constant inputs may follow the batch size."""

    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


class Constant(NamedTuple):
    """An array that has free sizes among its elements."""

    elements: list[Any]
    shape: Shape
    dtype: DType


class Refusal(ValueError):
    """The model does what ONNX cannot, whatever the batch size."""


def unknown_kernel(name: str) -> Refusal:
    return Refusal(f"ONNX has no counterpart of the kernel {name!r}; for export, write it with built-in ops")


class _Translated(Primitive):
    def gradient(self, *_: object) -> NoReturn:
        raise Refusal(
            "a gradient inside the model cannot pass a pool, a batch norm, a recurrent layer or a scan"
        )


class Graph:
    def __init__(self, name_of_weight: Callable[[Node], str | None]) -> None:
        self.steps: list[Operation] = []
        self.constants: dict[str, Array | Constant] = {}
        self.names: dict[Node, str] = {}
        self.is_recurrent = False
        self.loop_length = 0  # of the first scan
        self._name_of_weight = name_of_weight

    def __call__(self, operator: str, *inputs: Operand, **attributes: Any) -> str:
        """Add a node with one output, and return that output's name."""
        return self.several(operator, 1, *inputs, **attributes)[0]

    def several(self, operator: str, count: int, *inputs: Operand, **attributes: Any) -> tuple[str, ...]:
        names = tuple(map(self.name, inputs))
        outputs = tuple(f"/{operator}_{len(self.steps)}{f'_{i}' * (count > 1)}" for i in range(count))
        self.steps.append(Operation(operator, names, outputs, {k: pinned(x) for k, x in attributes.items()}))
        return outputs

    def cast(self, value: Operand, dtype: DTypeLike) -> str:
        if isinstance(value, Tensor) and value.dtype == dtype:
            return self.name(value)
        if isinstance(value, Tensor) and value.dtype in NARROW_TYPES and dtype == FLOAT32:
            return self.name(value)
        return self.widened(self("Cast", value, to=element_type(dtype)), np.dtype(dtype))

    def widened(self, name: str, dtype: DType) -> str:
        """What later nodes read of a value that is `dtype` in the file."""
        return self.cast(name, FLOAT32) if dtype in NARROW_TYPES else name

    def add_output(self, name: str, x: Tensor) -> None:
        operator, to = (
            ("Cast", {"to": element_type(x.dtype)}) if x.dtype in NARROW_TYPES else ("Identity", {})
        )
        self.steps.append(Operation(operator, (self.name(x),), (name,), to))

    def count(self, shape: Shape) -> str:
        """Each element's own flat index."""
        numbers = self("Range", *(lifted(INT32.type, each) for each in (0, math.prod(shape), 1)))
        return numbers if len(shape) == 1 else self.reshape(numbers, shape)

    def reshape(self, value: Operand, shape: Shape) -> str:
        return self("Reshape", value, shape)

    def node(self, name: str, shape: Shape, dtype: DType, device: Device) -> Node:
        """What later ops see of a value in this graph."""
        node = Node(STORED, (), shape, dtype, device)
        self.names[node] = name
        return node

    def tensor(self, name: str, shape: Shape, like: Tensor) -> Tensor:
        """The result of a node that stands for several ops, and so has no gradient rule of its own."""
        return self.tensors([self.node(name, shape, like.dtype, like.device)], [like])[0]

    def tensors(self, nodes: Sequence[Node], inputs: Sequence[Tensor]) -> list[Tensor]:
        """Likewise for several results, of any types."""
        return _Translated().with_history(nodes, inputs)

    def name(self, value: Operand) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        if not isinstance(value, Tensor | Node):
            name = f"/constant_{len(self.constants)}"
            is_typed = isinstance(value, np.ndarray | np.generic)
            array = np.asarray(example(value), None if is_typed else np.int64)
            self.constants[name] = array.astype(FLOAT32) if array.dtype in NARROW_TYPES else array
            if expressions_in(value):
                self.constants[name] = Constant(
                    list(value) if array.ndim else [value], array.shape, array.dtype
                )
            return name
        node = node_of(value) if isinstance(value, Tensor) else value
        if node not in self.names:
            self.names[node] = self._source(node)
        return self.names[node]

    def _source(self, node: Node) -> str:
        """A value that no translated op gave."""
        if name := self._name_of_weight(node):
            return self.widened(name, node.dtype)
        if node.op is CONSTANT:
            return self("Expand", node.value, node.shape) if node.shape else self.name(node.value)
        if node.buffer is None and node.op is STORED:  # it comes into the step of a scan, which defines it
            return f"/step_input_{len(self.names)}"
        if node.buffer is None:
            maker = node.base.inputs[0] if isinstance(node.base.op, Pick) else node.base
            raise unknown_kernel(getattr(maker.op, "name", "view"))
        return self.name(download(node))


def element_type(dtype: DTypeLike) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
