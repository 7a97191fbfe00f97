"""A max pool's gradient: each window's goes to the first of its taps that holds the largest value."""

import functools
import itertools
import math
from collections.abc import Sequence

from litenn import graph
from litenn.core.operation import named
from litenn.core.tensor import Tensor, wrap
from litenn.graph import BOOL, UINT8, Flow, Span, ceil_div
from litenn.ops.conv.windows import Slide, fold, windows
from litenn.ops.elementwise.binary import add, where
from litenn.ops.elementwise.formula import Elementwise
from litenn.ops.reduce.primitives import is_extreme
from litenn.ops.shape.creation import filled, positions
from litenn.ops.shape.slicing import Pad, take_spans
from litenn.ops.shape.views import transpose, with_shape

TAP_AXES = (2, 3)
MOST_TAPS_UNROLLED = 16

_IF_LARGEST = Elementwise("first", "{0} == {1} || {0} != {0} ? {2} : {3}", cost=4, flow=Flow.COMPARISON)
_SAME = Elementwise("equal", "{0} == {1}", dtype=BOOL)  # `==` would widen bytes, and they would be stored so


def unpooled(grad: Tensor, maxima: Tensor, x: Tensor, slides: Sequence[Slide]) -> Tensor:
    """`grad` and `maxima` are (N, C, 1, 1, windows down, windows across)."""
    first = named(_first_taps(x.detach(), maxima.detach(), slides), "first_tap")
    taps = positions((*(slide.taps for slide in slides), 1, 1), x.device).astype(first.dtype)
    if math.prod(ceil_div(slide.taps, slide.stride) for slide in slides) <= MOST_TAPS_UNROLLED:
        return _from_covering_windows(grad, first, taps, slides)
    return fold(named(where(_SAME(taps, first), grad, 0.0), "tap_grad"), slides)


def real_taps(x: Tensor, slides: Sequence[Slide]) -> Tensor:
    """(taps, windows): True for the taps that fall on `x`, and False for those on padding."""
    return windows(wrap(graph.constant(True, x.shape[2:], BOOL, x.device)), slides)


def _first_taps(x: Tensor, maxima: Tensor, slides: Sequence[Slide]) -> Tensor:
    """The number of each window's tap, or the count of taps if it has only padding."""
    values, sizes = windows(x, slides, -math.inf), tuple(slide.taps for slide in slides)
    is_real = real_taps(x, slides) if any(slide.is_padded for slide in slides) else None
    if math.prod(sizes) > MOST_TAPS_UNROLLED:
        is_chosen = is_extreme(values, maxima) if is_real is None else is_extreme(values, maxima) & is_real
        candidates = where(is_chosen, positions((*sizes, 1, 1), x.device), math.prod(sizes))
        return named(candidates, "candidate").min(TAP_AXES, keepdims=True)
    first = filled(math.prod(sizes), maxima, UINT8)
    for number, (j, i) in reversed(list(enumerate(itertools.product(*map(range, sizes))))):
        place = (..., slice(j, j + 1), slice(i, i + 1), slice(None), slice(None))
        own = filled(number, first) if is_real is None else where(is_real[place], number, first)
        first = named(_IF_LARGEST(values[place], maxima, own, first), "earliest")
    return first


def _from_covering_windows(grad: Tensor, first: Tensor, taps: Tensor, slides: Sequence[Slide]) -> Tensor:
    """Pixel q · stride + r of the padded image lies under tap m · stride + r of window q - m, for a few m."""
    planes, (down, across) = grad.shape[:2], slides
    reaches = [ceil_div(slide.taps, slide.stride) for slide in slides]
    rows, columns = (slide.windows + reach - 1 for slide, reach in zip(slides, reaches))
    shape = (reaches[0] * down.stride, reaches[1] * across.stride, 1, 1)
    numbers = Pad(tuple(map(Span, taps.shape)), shape, fill=taps.size + 1)(taps)

    def shifted(x: Tensor, m: int, n: int) -> Tensor:
        places = (*map(Span, x.shape[:4]), Span(m, m + down.windows), Span(n, n + across.windows))
        return with_shape(Pad(places, (*x.shape[:4], rows, columns))(x), (*planes, rows, 1, columns, 1))

    def part(m: int, n: int) -> Tensor:
        own = [Span(at * slide.stride, (at + 1) * slide.stride) for at, slide in zip((m, n), slides)]
        number = with_shape(take_spans(numbers, [*own, Span(1), Span(1)]), (down.stride, 1, across.stride))
        return named(where(_SAME(number, shifted(first, m, n)), shifted(grad, m, n), 0.0), "tap_grad")

    sums = (functools.reduce(add, [part(m, n) for m in range(reaches[0])]) for n in range(reaches[1]))
    side_by_side = [x._replace(taps=x.stride, windows=count) for x, count in zip(slides, (rows, columns))]
    return fold(transpose(functools.reduce(add, sums), (0, 1, 3, 5, 2, 4)), side_by_side)
