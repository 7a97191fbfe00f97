"""Makes images larger or smaller, one axis after the other."""

import math
import numbers
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from litenn.compiler import graph
from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.index import Index
from litenn.compiler.graph import FLOAT32, INT32, Inline, Node
from litenn.core.operation import derive, operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor, node_of
from litenn.ops.arguments import check_choice, check_images, per_axis
from litenn.ops.conv.windows import Sizes
from litenn.ops.elementwise.binary import minimum
from litenn.ops.elementwise.formula import as_float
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
            return _Ruler(axis, pixels, samples, pixels - 1, 0, max(samples - 1, 1))
        return _Ruler(axis, pixels, samples, 2 * pixels, pixels - samples, 2 * samples)

    @property
    def c_type(self) -> str:
        return "int" if 2 * (self.pixels + 2) * (self.samples + 2) < 2**31 else "long"

    def names(self, body: Body) -> list[str]:
        """The step, the start and the unit in the kernel."""
        return [body.writer.size(getattr(self, name), f"ruler_{name}") for name in ("step", "start", "unit")]

    def place(self, body: Body, sample: str, step: str, start: str, unit: str) -> str:
        """Where a sample lies, in units. One beyond an outer pixel's centre takes that pixel's value."""
        name, kind, last = body.name("place"), self.c_type, body.writer.size(self.pixels - 1, "last_pixel")
        unbounded = f"({kind}){sample} * {step} + {start}"
        body.line(f"const {kind} {name} = clamp({unbounded}, ({kind})0, ({kind}){last} * {unit});")
        return name


@dataclass(frozen=True)
class _AlongAxis(Inline):
    ruler: _Ruler
    cost = 20

    def emit(self, body: Body, node: Node, index: Index) -> str:
        (source,), axis = node.inputs, self.ruler.axis
        size, inner = source.shape[axis], math.prod(node.shape[axis + 1 :])
        before, along, after = body.unravel(index, (math.prod(node.shape[:axis]), node.shape[axis], inner))

        def read(at: str) -> str:
            coordinates = (before, body.variable(at, size), after)
            return body.value(source, Index.combine(coordinates, (size * inner, inner, 1)))

        return self.combine(body, body.let(INT32, body.integer(along), "at"), read)

    @abstractmethod
    def combine(self, body: Body, at: str, read: Callable[[str], str]) -> str:
        """The element at `at` along the axis, from those of the input that `read` gives."""


class _Blend(_AlongAxis):
    """A sample mixes the two pixels around it."""

    name = "resize"

    def combine(self, body: Body, at: str, read: Callable[[str], str]) -> str:
        step, start, unit = self.ruler.names(body)
        place = self.ruler.place(body, at, step, start, unit)
        share = body.let(FLOAT32, f"(float)({place} % {unit}) / {unit}", "share")
        low, high = read(f"{place} / {unit}"), read(f"({place} + {unit} - 1) / {unit}")
        mixed = f"{share} == 0.0f ? {low} : (1.0f - {share}) * {low} + {share} * {high}"
        return body.let(FLOAT32, mixed, self.name)


class _Collect(_AlongAxis):
    """The adjoint: a pixel adds up the samples that lie less than one pixel from it."""

    name = "resize_gradient"

    def combine(self, body: Body, at: str, read: Callable[[str], str]) -> str:
        ruler, (step, start, unit) = self.ruler, self.ruler.names(body)
        centre, total, sample = body.name("centre"), body.name("total"), body.name("sample")
        body.line(f"const {ruler.c_type} {centre} = ({ruler.c_type}){at} * {unit};")
        first, end = "0", body.writer.size(ruler.samples, "samples")
        if ruler.step:
            first = f"max((int)(({centre} - {unit} - {start}) / {step}), 0)"
            end = body.let(INT32, f"min((int)(({centre} + {unit} - {start}) / {step}) + 1, {end})", "end")
        body.line(f"float {total} = 0.0f;")
        with body.block(f"for (int {sample} = {first}; {sample} < {end}; {sample}++)"):
            place = ruler.place(body, sample, step, start, unit)
            share = body.let(FLOAT32, f"1.0f - (float)abs({place} - {centre}) / {unit}", "share")
            body.line(f"{total} += {share} > 0.0f ? {share} * {read(sample)} : 0.0f;")
        return total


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
        x = _blend(x, _Ruler.of(axis, x.shape[axis], samples, align_corners))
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
            sources = (positions((int(size * factor),), x.device) * float(1 / factor)).astype(INT32)
            x = x[(*[slice(None)] * axis, minimum(sources, size - 1))]
    return x


def _blend(x: Tensor, ruler: _Ruler) -> Tensor:
    node = _resampled(_Blend(ruler), node_of(x), ruler.samples)
    return derive(node, [x], lambda grad, out, x: [_collect(grad, ruler)])


def _collect(x: Tensor, ruler: _Ruler) -> Tensor:
    node = _resampled(_Collect(ruler), node_of(x), ruler.pixels)
    return derive(node, [x], lambda grad, out, x: [_blend(grad, ruler)])


def _resampled(op: _AlongAxis, node: Node, size: int) -> Node:
    axis = op.ruler.axis
    if size == node.shape[axis]:
        return node
    return graph.apply(op, (node,), (*node.shape[:axis], size, *node.shape[axis + 1 :]), FLOAT32)
