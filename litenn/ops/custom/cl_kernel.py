"""A kernel that a user wrote in full, as an op."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from litenn import graph
from litenn.backend.device import Device
from litenn.backend.errors import KernelError
from litenn.backend.source import Source
from litenn.compiler.codegen import KernelWriter
from litenn.compiler.codegen.drafts import Call
from litenn.core.arrays import ShapeLike, as_array, as_shape
from litenn.core.operation import operation
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, as_tensor, device_of
from litenn.core.widening import takes_16_bits
from litenn.graph import FLOAT32, FLOAT_TYPES, NARROW_TYPES, DType, Kernel, Node, Shape, Spec
from litenn.ops.arguments import as_ints
from litenn.ops.custom.signature import Parameter, Signature, signatures, with_numbers_in_buffers


@dataclass(frozen=True)
class _Launch(Primitive, Kernel):
    name: str
    source: Source
    numbers: tuple[tuple[DType, bytes] | None, ...]  # for each argument; None stands for the next input
    global_shape: Shape
    local_shape: Shape | None
    shapes: tuple[Shape, ...]
    device: Device

    def infer(self, *inputs: Node) -> list[Spec]:
        return [(shape, FLOAT32) for shape in self.shapes]

    def record_all(self, *inputs: Node) -> list[Node]:
        if not all(self.global_shape):
            return [graph.constant(0, shape, FLOAT32, self.device) for shape in self.shapes]
        return graph.apply_all(self, *map(graph.packed, inputs), device=None if inputs else self.device)

    def gradient(self, *tensors: object) -> NoReturn:
        raise NotImplementedError(
            f"the CLKernel {self.name} has no gradient; give it one with nn.custom_gradient"
        )

    def batched(self, *inputs: Node) -> NoReturn:
        raise NotImplementedError(
            f"vmap: the CLKernel {self.name} is written for one example. Write it with ops or "
            "nn.elementwise, or give it an axis of examples and call it outside"
        )

    def write(self, writer: KernelWriter, node: Node) -> Call:
        inputs = (each.base for each in node.inputs)
        arguments = [
            next(inputs) if number is None else np.frombuffer(number[1], number[0])[0]
            for number in self.numbers
        ]
        return Call(self.source, (*writer.results, *arguments), self.global_shape, self.local_shape)


class CLKernel:
    """An op from the `source` of one kernel, whose parameters are its float32 `outputs`, then the arguments.

    `outputs` is a list of shapes. By default, one work-item runs for each element of the first.
    `global_shape` counts the work-items instead, and `local_shape` those of one work-group.

    A 16-bit tensor fills a `ushort*` with its bits, or a `half*` if it is float16. A `float*` gets a copy.
    """

    def __init__(
        self,
        source: str,
        outputs: Sequence[ShapeLike],
        global_shape: ShapeLike | None = None,
        local_shape: ShapeLike | None = None,
    ) -> None:
        if not isinstance(source, str):
            raise TypeError(f"CLKernel: source must be text in OpenCL C, not {type(source).__name__}")
        if not isinstance(outputs, list | tuple) or not outputs or not all(map(np.iterable, outputs)):
            raise TypeError(f"CLKernel: outputs must be a list of shapes, such as [x.shape], not {outputs!r}")
        self._source, self._outputs = source, [as_shape(shape) for shape in outputs]
        items = math.prod(self._outputs[0]) if global_shape is None else global_shape
        self._items = as_ints("CLKernel", "global_shape", items, least=0)
        self._group = None if local_shape is None else as_ints("CLKernel", "local_shape", local_shape, 1)
        if not 1 <= len(self._items) <= 3:
            raise ValueError(f"CLKernel: global_shape must have 1 to 3 sizes, not {self._items}")
        if self._group is not None and (
            len(self._group) != len(self._items) or any(np.mod(self._items, self._group))
        ):
            raise ValueError(f"CLKernel: local_shape {self._group} must divide global_shape {self._items}")

    @operation
    @takes_16_bits
    def __call__(self, *given: Any) -> Any:
        """Run it on tensors and numbers. The result is a tensor, or a tuple for several outputs."""
        device = device_of(*given)
        signature = _signature(self._source, device)
        arguments = [_as_argument(each, device) for each in given]
        self._check_parameters(signature, len(arguments))
        parameters = signature.parameters[len(self._outputs) :]
        arguments = [_fitted(f"CLKernel {signature.name}", *pair) for pair in zip(parameters, arguments)]
        source = self._source_for(signature, arguments)
        most = _largest_group(source, device)  # this builds it, so a mistake shows at the user's own line
        if self._group and math.prod(self._group) > most:
            raise ValueError(
                f"CLKernel {signature.name}: local_shape {self._group} has more than the {most} work-items "
                f"that {device.name} allows for this kernel"
            )
        numbers = tuple(None if isinstance(x, Tensor) else (x.dtype, x.tobytes()) for x in arguments)
        launch = _Launch(source.name, source, numbers, self._items, self._group, tuple(self._outputs), device)
        results = launch.all(*(each for each in arguments if isinstance(each, Tensor)))
        return results[0] if len(results) == 1 else tuple(results)

    def _check_parameters(self, signature: Signature, count: int) -> None:
        op, first = f"CLKernel {signature.name}", len(self._outputs)
        if len(signature.parameters) != first + count:
            raise TypeError(
                f"{op} has {len(signature.parameters)} parameters, "
                f"but got {first} for its outputs and {count} from the call"
            )
        for output in signature.parameters[:first]:
            if not output.is_pointer or output.is_local or not output.holds(FLOAT32):
                raise TypeError(f"{op}: outputs come first, as `__global float*`, but there is `{output}`")

    def _source_for(self, signature: Signature, arguments: Sequence[Tensor | np.generic]) -> Source:
        in_buffers = {}  # `jit` turns a NumPy scalar into a tensor, which must still reach its parameter
        for position, argument in enumerate(arguments, len(self._outputs)):
            if isinstance(argument, Tensor) and not signature.parameters[position].is_pointer:
                in_buffers[position] = argument.dtype
        text = with_numbers_in_buffers(self._source, signature, in_buffers)
        return Source(signature.name, text, is_program=True)


def _as_argument(value: Any, device: Device) -> Tensor | np.generic:
    if isinstance(value, np.number | np.bool_):
        return value
    if isinstance(value, int | float):
        number: np.generic = as_array(value if isinstance(value, float) else int(value)).flat[0]
        return number
    return as_tensor(value, device)


def _fitted(op: str, parameter: Parameter, argument: Tensor | np.generic) -> Tensor | np.generic:
    if parameter.is_local:
        raise TypeError(f"{op}: no argument can fill `{parameter}`; declare the array inside the kernel")
    if isinstance(argument, Tensor):
        what = f"a {argument.dtype} tensor of shape {argument.shape}"
        if argument.dtype in NARROW_TYPES:
            if parameter.is_typedef:  # a wrong guess would read past the end
                raise TypeError(f"{op}: for {what}, declare `{parameter}` as float, half or ushort")
            argument = argument.astype(FLOAT32) if parameter.holds(FLOAT32) else argument
        if parameter.is_pointer:
            fits = parameter.holds(argument.dtype)
        else:
            fits = not argument.ndim and (argument.dtype not in FLOAT_TYPES or parameter.holds(FLOAT32))
    else:
        what = f"the {argument.dtype} number {argument}"
        fits = not parameter.is_pointer and parameter.holds(argument.dtype)
    if not fits:
        raise TypeError(f"{op}: the parameter `{parameter}` cannot take {what}")
    return argument


def _signature(text: str, device: Device) -> Signature:
    found = signatures(text)
    if len(found) != 1:
        with device.lock:
            device.runtime.programs.check(text)  # if the text is at fault, the driver explains it best
        raise KernelError(
            "CLKernel: the source must spell out exactly one `__kernel void name(...) {...}`, "
            f"but it has {[signature.name for signature in found] or 'none'}"
        )
    return found[0]


@functools.lru_cache(maxsize=1024)
def _largest_group(source: Source, device: Device) -> int:
    with device.lock:
        return device.runtime.largest_group(*device.runtime.programs.kernels([source]))
