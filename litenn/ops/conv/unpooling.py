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

MOST_TAPS_UNROLLED = 16

_IF_LARGEST = Elementwise("first", "{0} == {1} || {0} != {0} ? {2} : {3}", cost=4, flow=Flow.COMPARISON)
_SAME = Elementwise("equal", "{0} == {1}", dtype=BOOL)  # `==` would widen bytes, and they would be stored so


def unpooled(grad: Tensor, maxima: Tensor, x: Tensor, slides: Sequence[Slide]) -> Tensor:
    """`grad` and `maxima` are (N, C, taps, windows), with one tap along each axis."""
    first = named(_first_taps(x.detach(), maxima.detach(), slides), "first_tap")
    taps = _tap_numbers(x, slides).astype(first.dtype)
    if math.prod(ceil_div(slide.taps, slide.stride) for slide in slides) <= MOST_TAPS_UNROLLED:
        return _from_covering_windows(grad, first, taps, slides)
    return fold(named(where(_SAME(taps, first), grad, 0.0), "tap_grad"), slides)


def tap_axes(slides: Sequence[Slide]) -> range:
    """Of (N, C, taps, windows)."""
    return range(2, 2 + len(slides))


def real_taps(x: Tensor, slides: Sequence[Slide]) -> Tensor:
    """(taps, windows): True for the taps that fall on `x`, and False for those on padding."""
    return windows(wrap(graph.constant(True, x.shape[2:], BOOL, x.device)), slides)


def _tap_numbers(x: Tensor, slides: Sequence[Slide]) -> Tensor:
    """(taps, windows), with one window along each axis."""
    return positions((*(slide.taps for slide in slides), *[1] * len(slides)), x.device)


def _first_taps(x: Tensor, maxima: Tensor, slides: Sequence[Slide]) -> Tensor:
    """The number of each window's tap, or the count of taps if it has only padding."""
    values, sizes = windows(x, slides, -math.inf), tuple(slide.taps for slide in slides)
    is_real = real_taps(x, slides) if any(slide.is_padded for slide in slides) else None
    if math.prod(sizes) > MOST_TAPS_UNROLLED:
        is_chosen = is_extreme(values, maxima) if is_real is None else is_extreme(values, maxima) & is_real
        candidates = where(is_chosen, _tap_numbers(x, slides), math.prod(sizes))
        return named(candidates, "candidate").min(tap_axes(slides), keepdims=True)
    first = filled(math.prod(sizes), maxima, UINT8)
    for number, tap in reversed(list(enumerate(itertools.product(*map(range, sizes))))):
        place = (..., *(slice(at, at + 1) for at in tap), *[slice(None)] * len(slides))
        own = filled(number, first) if is_real is None else where(is_real[place], number, first)
        first = named(_IF_LARGEST(values[place], maxima, own, first), "earliest")
    return first


def _from_covering_windows(grad: Tensor, first: Tensor, taps: Tensor, slides: Sequence[Slide]) -> Tensor:
    """Pixel q · stride + r of the padded image lies under tap m · stride + r of window q - m, for a few m."""
    planes, rank = grad.shape[:2], len(slides)
    reaches = [ceil_div(slide.taps, slide.stride) for slide in slides]
    periods = [slide.windows + reach - 1 for slide, reach in zip(slides, reaches)]
    shape = (*(reach * slide.stride for slide, reach in zip(slides, reaches)), *[1] * rank)
    numbers = Pad(tuple(map(Span, taps.shape)), shape, fill=taps.size + 1)(taps)

    # The parts are (N, C, q, r, q, r, ...), as the pixels lie in memory.
    def shifted(x: Tensor, shifts: Sequence[int]) -> Tensor:
        outer, places = x.shape[:-rank], [Span(m, m + slide.windows) for m, slide in zip(shifts, slides)]
        moved = Pad((*map(Span, outer), *places), (*outer, *periods))(x)
        return with_shape(moved, (*planes, *(size for count in periods for size in (count, 1))))

    def part(shifts: Sequence[int]) -> Tensor:
        own = [Span(m * slide.stride, (m + 1) * slide.stride) for m, slide in zip(shifts, slides)]
        number = take_spans(numbers, [*own, *[Span(1)] * rank])
        number = with_shape(number, tuple(size for slide in slides for size in (1, slide.stride)))
        return named(where(_SAME(number, shifted(first, shifts)), shifted(grad, shifts), 0.0), "tap_grad")

    def total(*inner: int) -> Tensor:
        """Of the parts with these shifts along the last axes."""
        if len(inner) == rank:
            return part(inner)
        return functools.reduce(add, [total(m, *inner) for m in range(reaches[-1 - len(inner)])])

    side_by_side = [x._replace(taps=x.stride, windows=count) for x, count in zip(slides, periods)]
    order = (0, 1, *range(3, 2 + 2 * rank, 2), *range(2, 2 + 2 * rank, 2))
    return fold(transpose(total(), order), side_by_side)
