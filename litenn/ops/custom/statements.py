"""Element-wise ops from statements in OpenCL C. Each becomes a function that a fused kernel can call."""

import functools
import hashlib
import inspect
import re
import textwrap
from collections.abc import Callable, Sequence

from litenn.compiler.codegen import helpers
from litenn.core.cell import Rule
from litenn.core.context import context
from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike
from litenn.core.wrappers import Wrapper
from litenn.ops.custom.gradients import refusal
from litenn.ops.custom.signature import without_comments
from litenn.ops.elementwise.formula import Elementwise, as_floats
from litenn.ops.shape.creation import filled

_COST = 12  # a guess: cheap enough to repeat once, but not in a chain of such ops


def elementwise(forward: str, backward: str | None = None) -> Callable[[TensorLike], Tensor]:
    """An op of one tensor. `forward` sets `O` from `I`, and `backward` sets `dI` from `I`, `O` and `dO`."""
    apply = _from_statements("elementwise", "I", forward, backward)

    def op(x: TensorLike) -> Tensor:
        return apply(*as_floats(x))

    op.__name__ = "elementwise"
    return Wrapper(operation(op), elementwise, forward, backward)


def dualwise(forward: str, backward: str | None = None) -> Callable[[TensorLike, TensorLike], Tensor]:
    """An op of two tensors that broadcast. `forward` sets `O` from `A` and `B`, `backward` `dA` and `dB`."""
    apply = _from_statements("dualwise", "AB", forward, backward)

    def op(a: TensorLike, b: TensorLike) -> Tensor:
        return apply(*as_floats(a, b))

    op.__name__ = "dualwise"
    return Wrapper(operation(op), dualwise, forward, backward)


def _from_statements(op: str, inputs: str, forward: str, backward: str | None) -> Elementwise:
    if not isinstance(forward, str) or not isinstance(backward, str | None):
        raise TypeError(f"{op} takes statements in OpenCL C as text, such as 'O = 2.0f * {inputs[0]};'")
    if not _mentions(forward, "O"):
        raise ValueError(f"{op}: the forward code must set O, but it is {forward!r}")
    return _declared(op, inputs, forward, backward)


@functools.cache  # an op that is defined again, as in a loop, finds its compiled plans again
def _declared(op: str, inputs: str, forward: str, backward: str | None) -> Elementwise:
    twice = refusal(f"{op} ops differentiate only once; for more, give nn.custom_gradient a backward of ops")
    names = tuple(f"d{name}" for name in inputs)
    slopes = {
        name: _formula(f"{op}_{name}", backward, (*inputs, "O", "dO"), names, name, twice)
        for name in names
        if backward and _mentions(backward, name)
    }

    def rule(grad: Tensor, out: Tensor, *xs: Tensor) -> list[Tensor | None]:
        for name, x in zip(names, xs):
            if x.requires_grad and name not in slopes:
                raise NotImplementedError(f"{op}({forward!r}) has no backward code that sets {name}")

        def part(slope: Elementwise) -> Tensor:
            return grad * slope(*xs, out, filled(1, out)) if context.is_linearizing else slope(*xs, out, grad)

        return [part(slopes[name]) if x.requires_grad else None for name, x in zip(names, xs)]

    return _formula(op, forward, inputs, "O", "O", rule)


def _mentions(code: str, name: str) -> bool:
    return name in re.findall(r"\w+", without_comments(code))


def _formula(
    name: str, code: str, inputs: Sequence[str], outputs: Sequence[str], result: str, rule: Rule
) -> Elementwise:
    function = f"{name}_{hashlib.sha256(code.encode()).hexdigest()[:12]}"
    lines = (
        f"float {function}({', '.join(f'float {each}' for each in inputs)}) {{",
        f"    float {', '.join(f'{each} = NAN' for each in outputs)};",
        textwrap.indent(inspect.cleandoc(code), "    "),
        f"    return {result};",
        *(f"#undef {macro}" for macro in re.findall(r"#\s*define\s+(\w+)", code)),
        "}",
    )
    helpers.define("\n".join(lines))
    return Elementwise(
        name, f"{function}({', '.join(f'{{{i}}}' for i in range(len(inputs)))})", _COST, rule=rule
    )
