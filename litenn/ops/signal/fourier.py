"""The discrete Fourier transform of any length, in n log n steps. It is reduced to transforms of tiles.

Complex numbers have a last axis of two *parts*, real and imaginary. Real ones have one part.
"""

import math
from dataclasses import dataclass, replace

from litenn import graph
from litenn.compiler.target import Target
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor
from litenn.graph import FLOAT32, INT32, Composite, Node, Shape, Span, Spec, ceil_div
from litenn.ops.elementwise.binary import MULTIPLY
from litenn.ops.elementwise.formula import Elementwise
from litenn.ops.shape.creation import Positions
from litenn.ops.shape.slicing import padded, spans_along
from litenn.ops.signal.tiles import RADICES, TileTransform, longest_line

_TWIDDLE = Elementwise("twiddle", "root_of_unity({0} * {1}, {2}, {3})", cost=24, dtype=FLOAT32)
_CHIRP = Elementwise("chirp", "chirp_at({0}, {1}, {2})", cost=40, dtype=FLOAT32)
_DISTANCE = Elementwise("distance", "{0} < {1} ? {0} : {2} - {0}")
_CONJUGATE = Elementwise("conjugate", "{0} ? -{1} : {1}")
_COMPLEX_PRODUCT = Elementwise("product", "{1} * {2} + ({0} ? {3} : -{3}) * {4}", cost=3)


@dataclass(frozen=True)
class Fourier(Primitive, Composite):
    """y[k] = Σ x[j] · exp(-2πi · sign · jk / length), from (..., terms, parts) to (..., bins, parts).

    Missing terms count as 0, and only the first bins and parts are kept. So the adjoint is of this form too.
    """

    length: int
    bins: int
    parts: int = 2
    sign: int = 1
    gradient_reads = ()

    def infer(self, x: Node) -> Spec:
        return (*x.shape[:-2], self.bins, self.parts), FLOAT32

    def record(self, x: Node) -> Node:
        return graph.apply(self, x) if x.size else graph.constant(0, *self.infer(x), x.device)

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [Fourier(self.length, x.shape[-2], x.shape[-1], -self.sign)(grad)]

    def batched(self, x: Node) -> Node:
        return graph.apply(self, x)

    def lower(self, target: Target, x: Node) -> Node:
        inner = x.shape[-3] if len(x.shape) > 2 else 1
        lines = graph.reshaped(x, (math.prod(x.shape[:-3]), inner, *x.shape[-2:]))
        longest = longest_line(target.traits)
        half = self.length // 2
        halves = self.length % 2 == 0 and half <= longest
        if not _has_small_factors(self.length):
            y = self._as_convolution(lines, longest)
        elif halves and (x.shape[-1], self.parts) == (1, 2) and self.bins <= half + 1:
            y = self._from_real(lines)
        elif halves and (x.shape[-1], self.parts) == (2, 1) and x.shape[-2] <= half + 1:
            y = self._to_real(lines)
        else:
            y = self._in_steps(lines, longest)
        return graph.reshaped(y, self.infer(x)[0])

    def _from_real(self, x: Node) -> Node:
        """Two real samples make one complex term, of a transform that is half as long."""
        lines, pairs = x.shape[:2], ceil_div(x.shape[2], 2)
        x = graph.reshaped(padded(x, [*map(Span, x.shape)], (*lines, 2 * pairs, 1)), (*lines, pairs, 2))
        return TileTransform(self.length // 2, self.bins, 2, self.sign, False, "x").record(x)

    def _to_real(self, x: Node) -> Node:
        """The adjoint of that: each complex bin is two real samples."""
        pairs = ceil_div(self.bins, 2)
        y = TileTransform(self.length // 2, pairs, 2, self.sign, False, "y").record(x)
        return _first(graph.reshaped(y, (*x.shape[:2], 2 * pairs, 1)), self.bins, 1)

    def _in_steps(self, x: Node, longest: int, across: bool = False) -> Node:
        """A line too long for a tile becomes a matrix. Its columns are transformed, and then its rows."""
        if self.length <= longest:
            y = TileTransform(self.length, self.bins, self.parts, self.sign, across).record(x)
            return _swapped(y) if across else y
        outer, inner, _, parts = x.shape
        most = min(math.isqrt(self.length), longest)
        rows = next(size for size in range(most, 1, -1) if self.length % size == 0)
        columns = self.length // rows
        filled_rows = ceil_div(x.shape[2], columns)
        x = padded(x, [*map(Span, x.shape)], (outer, inner, filled_rows * columns, parts))
        matrix = graph.reshaped(x, (outer * inner, filled_rows, columns, parts))
        down = Fourier(rows, rows, 2, self.sign)._in_steps(_swapped(matrix), longest)
        counters = (_counter(shape, x) for shape in ((columns, 1, 1), (rows, 1)))
        twiddles = _signed(_TWIDDLE.record(*counters, _number(self.length, x), _counter((2,), x)), self.sign)
        along = replace(self, length=columns, bins=ceil_div(self.bins, rows))
        y = _swapped(along._in_steps(_swapped(_product(down, twiddles)), longest, across=True))
        return _first(graph.reshaped(y, (outer, inner, along.bins * rows, self.parts)), self.bins, self.parts)

    def _as_convolution(self, x: Node, longest: int) -> Node:
        """Bluestein's way: as 2jk = j² + k² - (k - j)², the sum is a convolution. Its length is free."""
        terms = x.shape[2]
        size = 1 << (terms + self.bins - 2).bit_length()
        forward, back = Fourier(size, size), Fourier(size, self.bins, 2, -1)

        def chirp(steps: Node, sign: int) -> Node:
            return _signed(_CHIRP.record(steps, _number(self.length, x), _counter((2,), x)), sign)

        distances = _DISTANCE.record(_counter((1, 1, size, 1), x), _number(self.bins, x), _number(size, x))
        scale = graph.constant(1 / size, (), FLOAT32, x.device)
        response = forward._in_steps(MULTIPLY.record(chirp(distances, -self.sign), scale), longest)
        spectrum = forward._in_steps(_product(x, chirp(_counter((terms, 1), x), self.sign)), longest)
        sums = back._in_steps(_product(spectrum, response), longest)
        return _first(_product(sums, chirp(_counter((self.bins, 1), x), self.sign)), self.bins, self.parts)


def _has_small_factors(length: int) -> bool:
    return pow(math.prod(RADICES), length.bit_length(), length) == 0


def _product(a: Node, b: Node) -> Node:
    """Of real or complex numbers and complex ones."""
    if a.shape[-1] == 1:
        return MULTIPLY.record(a, b)
    swapped = _parts(a, Span(1, -1, -1))
    return _COMPLEX_PRODUCT.record(_counter((2,), a), a, _parts(b, Span(1)), swapped, _parts(b, Span(1, 2)))


def _signed(x: Node, sign: int) -> Node:
    return x if sign > 0 else _CONJUGATE.record(_counter((2,), x), x)


def _parts(x: Node, parts: Span) -> Node:
    return graph.sliced(x, spans_along(x.shape, len(x.shape) - 1, parts))


def _first(x: Node, bins: int, parts: int) -> Node:
    return graph.sliced(x, [*map(Span, (*x.shape[:2], bins, parts))])


def _swapped(x: Node) -> Node:
    return graph.permuted(x, (0, 2, 1, 3))


def _counter(shape: Shape, like: Node) -> Node:
    return Positions(shape, like.device).record()


def _number(value: int, like: Node) -> Node:
    return graph.constant(value, (), INT32, like.device)
