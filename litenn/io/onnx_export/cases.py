"""Finds the axes whose size stays free, and a graph for each class of sizes in which the work differs.

The model is traced with free sizes, and again for any size that no trace so far holds for.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from litenn.core.arrays import MAX_SIZE
from litenn.core.free_sizes import free_sizes
from litenn.graph import example, is_free, is_symbolic, substituted_sizes
from litenn.graph.conditions import SMALLEST_FREE_SIZE, Conditions
from litenn.graph.evaluation import Sizes, membership_test
from litenn.io.onnx_export.graph import Constant, Refusal
from litenn.io.onnx_export.tracing import Port, Translation, Translator

Axes = tuple[int | None, ...]  # one for each input

_MOST_GRAPHS, _MOST_TRACES, _MOST_GUESSES = 8, 48, 32
_UNUSUAL = (7, 11)  # factors that make a size which is unlikely to equal one of the model's own


class Varies(ValueError):
    """The model does other work at each size."""


class Region(NamedTuple):
    """The sizes that one trace holds for."""

    sizes: Sequence[int]  # for each free axis, its symbol, or 1 if that was its size
    conditions: Conditions
    holds: Callable[[Sizes], bool]  # given the symbols' values

    def contains(self, point: Sizes) -> bool:
        is_symbol = [is_symbolic(size) for size in self.sizes]
        return is_symbol == [size > 1 for size in point] and self.holds(
            tuple(itertools.compress(point, is_symbol))
        )


@dataclass
class Case:
    translation: Translation
    regions: list[Region]  # that of the translation comes first


class Cases(NamedTuple):
    free: Sequence[Axes]
    cases: list[Case]
    is_complete: bool  # whether each size surely lies in one of them


def find_cases(translator: Translator, inputs: Sequence[Port], batch_axes: Axes | None) -> Cases:
    translator.run(inputs, translate=False)
    fixed = translator.run(inputs)
    first = next((port for port in inputs if port.shape), None)
    if first is None or (batch_axes is not None and all(axis is None for axis in batch_axes)):
        return Cases([], [Case(fixed, [])], is_complete=True)
    if batch_axes is not None:
        return _explore(translator, inputs, [batch_axes])
    length = fixed.graph.loop_length
    sequences = [port for port in inputs if length and length in port.shape[:2]]
    first = max(sequences, key=lambda x: (x.shape[0] == length, len(x.shape)), default=first)
    found, errors = [], []
    for axis in range(len(first.shape))[: 1 + fixed.graph.is_recurrent]:  # there, time comes before the batch
        for axes in _guesses(inputs, first, axis):
            try:
                found.append(_explore(translator, inputs, [axes]))
                break
            except Varies as error:
                errors.append(error)
    if not found:
        raise errors[0]
    if len(found) == 2:
        with contextlib.suppress(Varies):
            return _explore(translator, inputs, [each.free[0] for each in found])
    return found[-1]


def first_place(axes: Axes) -> tuple[int, int]:
    """The first input that has a free axis, and that axis."""
    return next((place, axis) for place, axis in enumerate(axes) if axis is not None)


def _guesses(inputs: Sequence[Port], first: Port, axis: int) -> Iterator[Axes]:
    """In each other input, the same size may be on any axis that has it now, or on none."""
    size = first.shape[axis]
    choices = [
        [axis]
        if port is first
        else [*sorted((i for i, own in enumerate(port.shape) if own == size), key=lambda i: i != axis), None]
        for port in inputs
    ]
    return itertools.islice(itertools.product(*choices), _MOST_GUESSES)


def _explore(translator: Translator, inputs: Sequence[Port], free: Sequence[Axes]) -> Cases:
    given = [inputs[place].shape[axis] for place, axis in map(first_place, free)]
    cases: list[Case] = []
    regions: list[Region] = []
    errors: list[str] = []

    def is_new(point: Sizes) -> bool:
        if any(region.contains(point) for region in regions):
            return False
        return all(math.prod(port.shape) <= MAX_SIZE for port in _resized(inputs, free, point))

    while point := next(filter(is_new, _points(given, regions)), None):
        if len(cases) > _MOST_GRAPHS or len(regions) == _MOST_TRACES:
            raise Varies(errors[0] if len(errors) > len(cases) else _WORK_DIFFERS)
        with free_sizes([size for size in point if size >= SMALLEST_FREE_SIZE]) as symbols:
            waiting, conditions = iter(symbols.symbols), symbols.conditions
            sizes = [next(waiting) if size >= SMALLEST_FREE_SIZE else size for size in point]
            resized = _resized(inputs, free, sizes)
            try:
                translation = translator.run(resized)
            except Refusal:
                raise
            except Exception as error:  # the model's own code may raise anything
                errors.append(
                    f"for the shapes {', '.join(str(example(x.shape)) for x in resized)} it raises {error!r}"
                )
                # Its message has pinned the sizes. They are of no account, as the file is to fail there.
                regions.append(Region(sizes, conditions, membership_test(conditions, conditions.before_pins)))
                continue
            regions.append(region := Region(sizes, conditions, membership_test(conditions)))
            if (case := next((x for x in cases if _serves(x, translation, sizes)), None)) is None:
                cases.append(case := Case(translation, []))
            case.regions.append(region)
    if not any(_is_general(region) for case in cases for region in case.regions):
        raise Varies(errors[0] if errors else _WORK_DIFFERS)
    if len({tuple(port.dtype for port in case.translation.outputs) for case in cases}) > 1:
        raise Varies("it gives other outputs at other sizes")
    return Cases(free, cases, is_complete=not errors and all(map(_has_plain_borders, regions)))


def _points(given: Sequence[int], regions: Sequence[Region]) -> Iterator[Sizes]:
    """Unusual sizes, which give a general graph. Then small and large ones, and those around each border."""
    yield tuple(max(size, 1) * factor for size, factor in zip(given, _UNUSUAL))
    yield tuple(max(size, 1) for size in given)
    limits = {
        x
        for region in regions
        for _, low, high, excluded in region.conditions
        for x in (low, high, *excluded)
    }
    borders = {int(abs(x)) + step for x in limits if math.isfinite(x) for step in (-1, 0, 1)}
    axes = [
        {*range(1, 33), *borders, *(size << doublings for doublings in range(24))} - {-1, 0} for size in given
    ]
    yield from itertools.product(*(sorted(each, key=lambda size: (size == 1, size)) for each in axes))


def _resized(inputs: Sequence[Port], free: Sequence[Axes], sizes: Sequence[int]) -> list[Port]:
    resized = []
    for place, port in enumerate(inputs):
        own = {axes[place]: size for axes, size in zip(free, sizes)}
        resized.append(
            port._replace(shape=tuple(own.get(axis, size) for axis, size in enumerate(port.shape)))
        )
    return resized


def _serves(case: Case, other: Translation, sizes: Sequence[int]) -> bool:
    """Whether its graph is the `other`, once `sizes` are put in for its own."""
    graph, own = case.translation.graph, case.regions[0].sizes
    if graph.steps != other.graph.steps or graph.constants.keys() != other.graph.constants.keys():
        return False
    values = tuple(size for size, symbol in zip(sizes, own) if is_symbolic(symbol))
    for name, constant in graph.constants.items():
        theirs = other.graph.constants[name]
        if constant.shape != theirs.shape:
            return False
        if isinstance(constant, Constant) or isinstance(theirs, Constant):
            try:
                pairs = list(
                    zip([substituted_sizes(x, values) for x in _elements(constant)], _elements(theirs))
                )
            except ArithmeticError:
                return False
            if not all(
                a is b or not (is_free(a) or is_free(b) or example(a) != example(b)) for a, b in pairs
            ):
                return False
        elif constant.tobytes() != theirs.tobytes():
            return False
    return True


def _elements(constant: Any) -> list[Any]:
    return constant.elements if isinstance(constant, Constant) else list(np.ravel(constant))


def _is_general(region: Region) -> bool:
    intervals = (region.conditions.interval(x.terms) if is_symbolic(x) else (1, 1) for x in region.sizes)
    return all(low < high for low, high in intervals)


def _has_plain_borders(region: Region) -> bool:
    """Whether each condition bounds one size by itself. Then `_points` has met all that lies outside."""
    symbols = {size.terms for size in region.sizes if is_symbolic(size)}
    return not region.conditions.fixed and all(each.polynomial in symbols for each in region.conditions)


_WORK_DIFFERS = (
    "it does other work at each size, as with a Python loop over the batch or a NumPy array of its size"
)
