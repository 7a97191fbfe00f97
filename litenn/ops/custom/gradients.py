"""Gives any function the gradient that its author states."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from litenn.core.cell import Rule
from litenn.core.context import no_grad
from litenn.core.hooks import watched
from litenn.core.operation import operation
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, as_tensor, device_of, node_of
from litenn.core.widening import takes_16_bits
from litenn.core.wrappers import Wrapper
from litenn.ops.elementwise.formula import as_float
from litenn.ops.shape.creation import filled


def custom_gradient(forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    """`forward`, whose gradient is `backward(grad, out, *inputs)`: a list of one tensor or None an input.

    With several results, `grad` and `out` are tuples. Keywords go to both functions, and get no gradient.
    """
    if not callable(forward) or not callable(backward):
        raise TypeError("custom_gradient takes two functions: forward and backward")
    name = getattr(forward, "__name__", type(forward).__name__)

    def function(*given: Any, **options: Any) -> Any:
        device = device_of(*given)
        inputs = [as_tensor(each, device) if isinstance(each, np.ndarray) else each for each in given]
        tensors = [each for each in inputs if isinstance(each, Tensor)]
        others = {place: each for place, each in enumerate(inputs) if not isinstance(each, Tensor)}
        with no_grad():
            result = watched(forward, *inputs, **options)
        is_one = not isinstance(result, list | tuple)
        results = [result] if is_one else result
        if not all(isinstance(each, Tensor) for each in results):
            raise TypeError(f"custom_gradient: {name} must return a tensor or a tuple of tensors")

        op = _UsersRule(name, backward, others, options, is_one)
        found = op.with_history([*map(node_of, results)], tensors)
        return found[0] if is_one else tuple(found)

    op = operation(takes_16_bits(functools.wraps(forward, updated=())(function)))
    return Wrapper(op, custom_gradient, forward, backward)


@dataclass
class _UsersRule(Primitive):
    name: str
    backward: Callable[..., Any]
    others: dict[int, Any]  # the inputs that are no tensors, by their places
    options: dict[str, Any]
    has_one_result: bool
    is_opaque = True

    def gradient(self, grad: Any, out: Any, *saved: Tensor) -> list[Tensor | None]:
        if not self.has_one_result:
            grads, out = ([grad], (out,)) if isinstance(out, Tensor) else (grad, tuple(out))
            grad = tuple(filled(0, y) if each is None else each for each, y in zip(grads, out))
        arguments: list[Any] = list(saved)
        for place, other in self.others.items():
            arguments.insert(place, other)
        return _checked(self.name, watched(self.backward, grad, out, *arguments, **self.options), arguments)


def refusal(message: str) -> Rule:
    """The rule of an op that has no gradient: a backward pass must stop rather than give a wrong one."""

    def refuse(*tensors: object) -> NoReturn:
        raise NotImplementedError(message)

    return refuse


def _checked(name: str, parts: Any, inputs: Sequence[Any]) -> list[Tensor | None]:
    """The gradients of those inputs that are tensors."""
    parts = parts if isinstance(parts, list | tuple) else [parts]
    if len(parts) != len(inputs):
        raise ValueError(
            f"custom_gradient: {name} took {len(inputs)} inputs, but its backward gave {len(parts)} gradients"
        )
    found: list[Tensor | None] = []
    for place, (part, x) in enumerate(zip(parts, inputs)):
        if isinstance(x, Tensor):
            grad = as_float(part, x.device) if part is not None and x.requires_grad else None
            if grad is not None and grad.shape != x.shape:
                raise ValueError(
                    f"custom_gradient: input {place} of {name} has the shape {x.shape}, "
                    f"but its backward gave a gradient of shape {grad.shape}"
                )
            found.append(grad)
    return found
