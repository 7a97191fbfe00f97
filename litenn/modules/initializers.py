"""Starting values for weights. An initializer is any function from a shape to an array."""

import math
from dataclasses import dataclass

from litenn.core.operation import operation
from litenn.core.tensor import Tensor
from litenn.graph import Shape
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.random import rand, randn
from litenn.ops.elementwise.unary import rsqrt, square
from litenn.ops.shape.creation import arange, full
from litenn.ops.shape.views import broadcast_to


def fans(shape: Shape) -> tuple[int, int]:
    """How many inputs feed one output, and how many outputs one input feeds, for (out, in, *taps)."""
    if len(shape) < 2:
        raise ValueError(f"this initializer needs a weight of at least two axes (out, in, ...), not {shape}")
    taps = math.prod(shape[2:])
    return max(shape[1] * taps, 1), max(shape[0] * taps, 1)


def uniform_with(stddev: float, shape: Shape) -> Tensor:
    """Even draws around 0 that have this standard deviation."""
    bound = math.sqrt(3) * stddev
    return RandomUniform(-bound, bound)(shape)


@dataclass(frozen=True)
class Scalar:
    """`value` everywhere."""

    value: float

    def __call__(self, shape: Shape) -> Tensor:
        return full(shape, self.value)


@dataclass(frozen=True)
class RandomUniform:
    """Even draws from `low` up to `high`."""

    low: float = 0
    high: float = 1

    @operation
    def __call__(self, shape: Shape) -> Tensor:
        return self.low + (self.high - self.low) * rand(shape)


@dataclass(frozen=True)
class RandomNormal:
    """Draws from the normal distribution with this `mean` and `stddev`."""

    mean: float = 0
    stddev: float = 1

    @operation
    def __call__(self, shape: Shape) -> Tensor:
        return self.mean + self.stddev * randn(shape)


class GlorotUniform:
    """Even draws with the variance 2 / (fan in + fan out)."""

    def __call__(self, shape: Shape) -> Tensor:
        return uniform_with(math.sqrt(2 / sum(fans(shape))), shape)


class GlorotNormal:
    """Normal draws with the variance 2 / (fan in + fan out)."""

    def __call__(self, shape: Shape) -> Tensor:
        return RandomNormal(0, math.sqrt(2 / sum(fans(shape))))(shape)


class HeUniform:
    """Even draws with the variance 2 / fan in."""

    def __call__(self, shape: Shape) -> Tensor:
        return uniform_with(math.sqrt(2 / fans(shape)[0]), shape)


class HeNormal:
    """Normal draws with the variance 2 / fan in."""

    def __call__(self, shape: Shape) -> Tensor:
        return RandomNormal(0, math.sqrt(2 / fans(shape)[0]))(shape)


class Orthogonal:
    """A random matrix (out, everything else) whose rows or columns, whichever are fewer, are orthonormal."""

    def __call__(self, shape: Shape) -> Tensor:
        fans(shape)
        rows, columns = shape[0], math.prod(shape[1:])
        matrix = randn((min(rows, columns), max(rows, columns)))
        matrix = matrix * rsqrt(square(matrix).sum())
        for _ in range(_ORTHOGONALIZING_STEPS):
            matrix = _towards_orthonormal(matrix)
        return (matrix if rows <= columns else matrix.T).reshape(shape)


_ORTHOGONALIZING_STEPS = 50  # enough to raise a singular value from 1e-8 to 1


@operation
def _towards_orthonormal(matrix: Tensor) -> Tensor:
    """One Newton-Schulz step: each singular value s below 1 becomes s·(3 - s²)/2, which is closer to 1."""
    return 1.5 * matrix - 0.5 * ((matrix @ matrix.T) @ matrix)


@dataclass(frozen=True)
class MeshGrid2D:
    """Fills (C, H, W, 3) with (y, x, 1).

    y runs evenly from `h_start` to `h_stop`, and x from `w_start` to `w_stop`.
    """

    h_start: float
    h_stop: float
    w_start: float
    w_stop: float

    @operation
    def __call__(self, shape: Shape) -> Tensor:
        if len(shape) != 4 or shape[3] != 3:
            raise ValueError(f"MeshGrid2D fills the shape (C, H, W, 3), not {shape}")
        y = _linspace(self.h_start, self.h_stop, shape[1]).reshape(shape[1], 1, 1)
        x = _linspace(self.w_start, self.w_stop, shape[2]).reshape(shape[2], 1)
        part = arange(3)
        return broadcast_to(where(part == 0, y, where(part == 1, x, 1.0)), shape)


def _linspace(start: float, stop: float, count: int) -> Tensor:
    fraction = arange(count) / max(count - 1, 1)
    return start * (1 - fraction) + stop * fraction
