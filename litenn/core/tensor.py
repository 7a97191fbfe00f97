"""The Tensor: a handle on a value in device memory."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from litenn import graph
from litenn.backend import discovery
from litenn.backend.device import Device
from litenn.core.arrays import MAX_SIZE, as_array, as_dtype, as_shape, check_size
from litenn.core.cell import Cell, Origin, Value, clock
from litenn.core.context import JitError, context, forbid_in_jit, forbid_reuse
from litenn.core.methods import Methods
from litenn.core.numpy_results import NumpyOperand, lost_history, note_read
from litenn.core.torch_names import advise_for_tensor
from litenn.graph import BFLOAT16, FLOAT32, FLOAT_TYPES, DType, Node, Shape, Symbolic
from litenn.runtime import eager

_SEQUENCES = (list, tuple, deque)


class Tensor(Methods["Tensor"], NumpyOperand):
    """An array of `shape` and `dtype` on a device: zeros, or the values of the initializer `init`.

    Tensors are values. Only `assign` and `x[index] = value` change one, and they change no other. With
    `requires_grad`, it is a leaf that gets gradients. For data, use `nn.tensor`.
    """

    __slots__ = ("__weakref__", "_cell")
    __array_priority__ = 100  # so that `array * tensor` comes to us
    __pandas_priority__ = 5000  # and `column * tensor`

    def __init__(
        self,
        shape: Shape | int,
        init: Initializer | None = None,
        dtype: DTypeLike = "float32",
        requires_grad: bool = False,
    ) -> None:
        if isinstance(shape, list | float | np.ndarray | Tensor):
            raise TypeError("nn.Tensor takes a shape as a tuple. To make a tensor from data, use nn.tensor")
        if init is not None and not callable(init):
            raise TypeError(
                f"init is a function from a shape to an array, not {init!r}. Sizes go in one tuple"
            )
        sizes = as_shape(shape)
        self._start(graph.constant(0, sizes, as_dtype(dtype), discovery.get_current()), None)
        if init is None:
            compute_soon(self._cell.node)
        else:
            self.assign(init(sizes))
        self.requires_grad = requires_grad

    def _start(self, node: Node, origin: Origin | None) -> None:
        trace = context.trace
        self._cell = Cell(node, origin, trace)
        if trace is not None:
            trace.track(self)
        elif node.size > MAX_SIZE:
            check_size(node.shape)

    @property
    def shape(self) -> Shape:
        return self._cell.node.shape

    @property
    def ndim(self) -> int:
        return len(self._cell.node.shape)

    @property
    def size(self) -> int:
        return self._cell.node.size

    @property
    def dtype(self) -> DType:
        cell = self._cell
        if context.trace is not None and cell.trace is None:
            context.trace.capture(cell)  # `Module.astype` may change it before a replay
        return cell.node.dtype

    @property
    def device(self) -> Device:
        return self._cell.node.device

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def requires_grad(self) -> bool:
        return cell_of(self).requires_grad

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        cell = cell_of(self)
        if cell.origin is not None and not flag:
            raise ValueError("requires_grad can only be set on a leaf; detach() this tensor first")
        if flag and self.dtype not in FLOAT_TYPES:
            raise TypeError(f"only float32 and 16-bit tensors have gradients, and this one is {self.dtype}")
        if flag and not cell.requires_grad:
            cell.tracked_since, cell.lacks_history = next(clock), False
        cell.requires_grad = bool(flag)
        if not flag:
            cell.grad = None

    @property
    def grad(self) -> Tensor | None:
        """What `backward` has added up for this leaf; None until then."""
        return cell_of(self).grad

    @grad.setter
    def grad(self, value: TensorLike | None) -> None:
        if value is None:
            cell_of(self).grad = None
            return
        grad = as_tensor(value, self.device).detach()
        if grad.shape != self.shape or grad.device is not self.device:
            raise ValueError(
                f"a gradient of shape {grad.shape} on {grad.device.name} does not fit a tensor of shape "
                f"{self.shape} on {self.device.name}"
            )
        cell_of(self).grad = grad.astype(self.dtype if self.dtype in FLOAT_TYPES else FLOAT32)

    def detach(self) -> Tensor:
        """The same values, with no history."""
        return wrap(node_of(self))

    def copy(self) -> Tensor:
        """The same values, which stay whatever is assigned to this tensor. Gradients flow through it."""
        return self.astype(self.dtype)

    def numpy(self) -> NDArray[Any]:
        """A copy of the values on the host. It waits for the device."""
        forbid_in_jit(
            "read a tensor's values on the host", "Return the tensor and read it outside, or use nn.where"
        )
        return download(node_of(self))

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(
                f"only a tensor of one element is a number or a truth value, not shape {self.shape}"
            )
        return self.numpy().item()

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers, or as one number if it has no axes."""
        array = self.numpy()
        return (array.astype(FLOAT32) if array.dtype == BFLOAT16 else array).tolist()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            try:
                return object.__getattribute__(self, name)
            except AttributeError as error:
                advise_for_tensor(error)
                raise

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a tensor lives on its device, so NumPy cannot have it without a copy")
        note_read(self._cell, sys._getframe(1))
        return np.asarray(self.numpy(), dtype)

    def _loses_gradient(self) -> bool:
        return self.requires_grad

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        if context.trace is not None or self._cell.trace is not None:
            return f"tensor(shape={self.shape}, dtype={self.dtype}, recorded by jit)"
        array = self.numpy().astype(FLOAT32) if self.dtype == BFLOAT16 else self.numpy()
        values = np.array2string(array, separator=", ", prefix="tensor(")
        return f"tensor({values}, dtype={self.dtype}{', requires_grad=True' if self.requires_grad else ''})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __copy__(self) -> Tensor:
        same = self.detach()
        same.requires_grad = self._is_copied_as_trainable()
        same._cell.is_state, same._cell.role = self._cell.is_state, self._cell.role
        return same

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.__copy__()  # values never change, so the two can share one

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor, (self.numpy(), self.dtype.name, self._is_copied_as_trainable())

    def _is_copied_as_trainable(self) -> bool:
        """A buffer that has gained a history by being written to must not turn into a weight."""
        return self.requires_grad and not (self._cell.is_state and self._cell.origin)


TensorLike: TypeAlias = Tensor | ArrayLike
Initializer: TypeAlias = Callable[[Shape], TensorLike]


def tensor(data: TensorLike, dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """A new leaf with a copy of `data`: a number, a list, an array or a tensor.

    `dtype` is by default a tensor's own, and otherwise the nearest of float32, int32, uint8 and bool. It may
    also be float16 or bfloat16. With `requires_grad`, it gets gradients. Without, a list of tensors is
    stacked, and keeps their history.

    >>> nn.tensor([1, 2], dtype="float32")
    tensor([1., 2.], dtype=float32)
    """
    if isinstance(data, Tensor):
        result = data.detach() if dtype is None else data.detach().astype(dtype)
    elif type(data) is Symbolic or _holds_tensors(data):
        result = as_tensor(data, dtype=dtype)
    else:
        result = _from_host(data, upload(as_array(data, dtype), discovery.get_current()))
    if requires_grad:
        result = result.detach()
        result.requires_grad = True
    return result


def as_tensor(value: TensorLike, device: Device | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """`value` itself if it is a tensor, and otherwise its data on `device`; as `dtype`, if that is given."""
    if isinstance(value, Tensor):
        return value if dtype is None else value.astype(dtype)
    if _holds_tensors(value):
        return as_tensor(Tensor._stacked(value), dtype=dtype)
    if type(value) is Symbolic and isinstance(value, int | float):
        own = as_array(graph.example(value), dtype).dtype
        return wrap(graph.constant(value, (), own, device or discovery.get_current()))
    array, device = as_array(value, dtype), device or discovery.get_current()
    return _from_host(
        value, upload(array, device) if array.ndim else graph.constant(array, (), array.dtype, device)
    )


def _holds_tensors(value: object) -> bool:
    """Or what NumPy has computed from some."""
    if not isinstance(value, _SEQUENCES):
        return False
    kinds = set(map(type, value))
    if any(issubclass(kind, NumpyOperand) for kind in kinds):
        return True
    return any(issubclass(kind, _SEQUENCES) for kind in kinds) and any(map(_holds_tensors, value))


def _from_host(data: object, node: Node) -> Tensor:
    return wrap(node, lost_history(data) if node.dtype in FLOAT_TYPES else None)


def device_of(*operands: object) -> Device:
    """Where an op runs, and so where its data from the host goes: with its first tensor."""
    for operand in operands:
        if isinstance(operand, Tensor):
            return operand.device
    return discovery.get_current()


def upload(array: NDArray[Any], device: Device) -> Node:
    with device.lock:
        return graph.stored(device.runtime.upload(array), array.shape, array.dtype, device)


def download(node: Node) -> NDArray[Any]:
    forbid_reuse()
    first_byte = 0
    if node.buffer is None:
        if node.base is not node and not node.view.is_contiguous:
            node = graph.copied(node)
        eager.compute([node])
        first_byte = node.view.offset * node.dtype.itemsize
    array, buffer, device = np.empty(node.shape, node.dtype), node.base.buffer, node.device
    assert buffer is not None
    with device.lock:
        device.runtime.download(buffer, array, first_byte)
    return array


def wrap(node: Node, origin: Origin | None = None) -> Tensor:
    result = Tensor.__new__(Tensor)
    result._start(node, origin)
    return result


def from_cell(cell: Cell) -> Tensor:
    """A second handle on an existing cell."""
    result = Tensor.__new__(Tensor)
    result._cell = cell
    return result


def cell_of(x: Tensor) -> Cell:
    """The cell that ops read and write. While `jit` records, a tracer shields each cell from outside."""
    cell, trace = x._cell, context.trace
    if cell.trace is trace:
        return cell
    if trace is not None and (cell.trace is None or cell.trace in trace.enclosing):
        tracer: Cell = trace.capture(cell)
        return tracer
    raise JitError(
        f"this tensor was computed inside {cell.trace.subject} and has no value outside; return it"
    )


def node_of(x: Tensor) -> Node:
    return cell_of(x).node


def value_of(x: Tensor) -> Value:
    cell = cell_of(x)
    return Value(cell.node, cell.source, cell.lacks_history)


def from_value(value: Value) -> Tensor:
    result = wrap(value.node, value.source)
    result._cell.lacks_history = value.lacks_history
    return result


def mark_as_state(x: Tensor, name: str = "") -> None:
    """Kernels call it by the last word of `name`, less any number: equal layers must get equal text."""
    x._cell.is_state = True
    words = [word for part in name.split(".") if (word := part.rstrip("_0123456789"))]
    x._cell.role = words[-1] if words else x._cell.role


def compute_soon(*nodes: Node) -> None:
    """Compute nodes that are not an op's result: now, or with the op that is under way."""
    if context.pending is None:
        eager.compute(nodes)
    else:
        context.pending += nodes
