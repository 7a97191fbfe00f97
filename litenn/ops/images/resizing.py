"""Makes images larger or smaller, one axis after the other."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from litenn import graph
from litenn.compiler.codegen import Add, Body, Expression, Index, Variable, code
from litenn.core.operation import operation
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.graph import FLOAT32, INT32, Inline, Looping, Node, Spec, Usage
from litenn.ops.arguments import check_choice, check_images, per_axis
from litenn.ops.checks import unchecked
from litenn.ops.conv.windows import Sizes
from litenn.ops.elementwise.binary import minimum
from litenn.ops.elementwise.formula import as_float
from litenn.ops.reduce.primitives import SUM
from litenn.ops.shape.arranging import repeat
from litenn.ops.shape.creation import positions


class _Ruler(NamedTuple):
    """Sample s lies at (s·step + start) / unit pixels. With whole numbers, both directions agree exactly."""

    axis: int
    pixels: int
    samples: int
    step: int
    start: int
    unit: int

    @staticmethod
    def of(axis: int, pixels: int, samples: int, align_corners: bool) -> "_Ruler":
        if align_corners:
            return _Ruler(axis, pixels, samples, 2 * (pixels - 1), 0, 2 * max(samples - 1, 1))
        return _Ruler(axis, pixels, samples, 2 * pixels, pixels - samples, 2 * samples)

    @property
    def c_type(self) -> str:
        return "int" if 2 * (self.pixels + 2) * (self.samples + 2) < 2**31 else "long"

    def in_kernel(self, body: Body) -> list[Expression]:
        """The step, the start and the unit."""
        return [body.writer.size(getattr(self, name), f"ruler_{name}") for name in ("step", "start", "unit")]

    def place(
        self, body: Body, sample: Expression, step: Expression, start: Expression, unit: Expression
    ) -> Expression:
        """Where a sample lies, in units. One beyond an outer pixel's centre takes that pixel's value."""
        cast, last = f"({self.c_type})", body.writer.size(self.pixels - 1, "last_pixel")
        unbounded = code("{0} + {1}", code("{0} * {1}", code(cast + "{0}", sample), step), start)
        bounded = code(
            f"clamp({{0}}, {cast}0, {{1}})",
            unbounded,
            code("{0} * {1}", code(cast + "{0}", last), unit),
            type=None,
        )
        return body.let("place", bounded, self.c_type)


@dataclass(frozen=True)
class _AlongAxis(Primitive, Inline):
    ruler: _Ruler
    cost = 20

    def infer(self, x: Node) -> Spec:
        axis, size = self.ruler.axis, self.ruler.samples if isinstance(self, _Blend) else self.ruler.pixels
        return (*x.shape[:axis], size, *x.shape[axis + 1 :]), FLOAT32

    def record(self, x: Node) -> Node:
        return x if self.ruler.samples == self.ruler.pixels else graph.apply(self, x)

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [(_Collect if isinstance(self, _Blend) else _Blend)(self.ruler)(grad)]

    def batched(self, x: Node) -> Node:
        return graph.apply(type(self)(self.ruler._replace(axis=self.ruler.axis + 1)), x)

    def reordered(self, order: Sequence[int]) -> "_AlongAxis":
        return type(self)(self.ruler._replace(axis=order.index(self.ruler.axis)))

    def line_of(
        self, body: Body, node: Node, index: Index
    ) -> tuple[Expression, Callable[[Expression], Index]]:
        """Where the element lies along the axis, and a function for the input's index at any such place."""
        (source,), axis = node.inputs, self.ruler.axis
        size, inner = source.shape[axis], math.prod(node.shape[axis + 1 :])
        before, along, after = body.unravel(index, (math.prod(node.shape[:axis]), node.shape[axis], inner))

        def index_at(at: Expression) -> Index:
            return Index.combine((before, body.index(at, size, "pixel"), after), (size * inner, inner, 1))

        return body.let("at", body.integer(along)), index_at


class _Blend(_AlongAxis):
    """A sample mixes the two pixels around it."""

    name = "resize"

    def usage(self, node: Node) -> list[Usage]:
        return [Usage.COSTLY if self.ruler.samples > self.ruler.pixels else Usage.ONCE]

    def emit(self, body: Body, node: Node, index: Index) -> Expression:
        (at, index_at), (step, start, unit) = self.line_of(body, node, index), self.ruler.in_kernel(body)
        place = self.ruler.place(body, at, step, start, unit)
        fraction = body.let("fraction", code("(float)({0} % {1}) / {1}", place, unit, type="float"), "float")
        low = body.value(node.inputs[0], index_at(code("{0} / {1}", place, unit, type=self.ruler.c_type)))
        above = code("({0} + {1} - 1) / {1}", place, unit, type=self.ruler.c_type)
        high = body.value(node.inputs[0], index_at(above))
        return body.result("{0} == 0.0f ? {1} : (1.0f - {0}) * {1} + {0} * {2}", fraction, low, high)


class _Collect(_AlongAxis, Looping):
    """The adjoint: a pixel adds up the samples that lie less than one pixel from it."""

    name, reducer = "resize_gradient", SUM

    def neighbours(self, node: Node) -> int:
        return math.prod(node.shape[self.ruler.axis + 1 :])

    def write_loop(self, body: Body, node: Node, index: Index, add: Add) -> None:
        at, index_at = self.line_of(body, node, index)
        ruler, (step, start, unit) = self.ruler, self.ruler.in_kernel(body)
        centre = body.let(
            "centre", code("{0} * {1}", code(f"({ruler.c_type}){{0}}", at), unit, type=None), ruler.c_type
        )
        first: Expression = "0"
        end: Expression = body.writer.size(ruler.samples, "samples")
        if ruler.step:
            offset = code("{0} - {1}", centre, start)
            first = code("max((int)(({0} - {1}) / {2}), 0)", offset, unit, step)
            end = body.let("end", code("min((int)(({0} + {1}) / {2}) + 1, {3})", offset, unit, step, end))
        with body.loop(sample := Variable("sample"), first, end):
            place = ruler.place(body, sample, step, start, unit)
            weight = body.let(
                "weight",
                code("1.0f - (float)abs({0} - {1}) / {2}", place, centre, unit, type="float"),
                "float",
            )
            with body.branch(code("{0} > 0.0f", weight)):
                add(node.inputs[0], index_at(sample), weight)


@operation
def resize2d_bilinear(x: TensorLike, size: Sizes, align_corners: bool = False) -> Tensor:
    """Images of `size` (H, W), by linear interpolation.

    The old and new images share their outer edges or, with `align_corners`, their outer pixels' centres.
    """
    op, x = "resize2d_bilinear", as_float(x)
    check_images(op, x.shape)
    check_choice(op, "align_corners", align_corners, (False, True))
    if not all(x.shape[2:]):
        raise ValueError(f"{op}: images of shape {x.shape} have no pixels")
    for axis, samples in zip((3, 2), per_axis(op, "size", size, 2)[::-1]):
        x = _Blend(_Ruler.of(axis, x.shape[axis], samples, align_corners))(x)
    return x


@operation
def resize2d_nearest(x: TensorLike, scale: float | Sequence[float]) -> Tensor:
    """Images `scale` times as large, rounded down. Pixel i is a copy of pixel floor(i / scale)."""
    op, x = "resize2d_nearest", as_tensor(x)
    check_images(op, x.shape)
    factors: list[Any] = list(scale) if np.iterable(scale) else [scale] * 2
    if not all(isinstance(factor, numbers.Real) for factor in factors):
        raise TypeError(f"{op}: scale must be a number or one for each axis, not {scale!r}")
    if len(factors) != 2 or not all(0 < factor < math.inf for factor in factors):
        raise ValueError(f"{op}: scale must be one or two numbers above 0, not {scale!r}")
    for axis, factor in enumerate(factors, 2):
        size = x.shape[axis]
        if factor == int(factor):
            x = repeat(x, int(factor), axis)
        else:
            with unchecked():
                sources = (positions((int(size * factor),), x.device) * float(1 / factor)).astype(INT32)
            x = x[(*[slice(None)] * axis, minimum(sources, size - 1))]
    return x
