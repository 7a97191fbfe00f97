"""Finds the axes whose size can stay free, and how each constant of the graph follows them.

Python sees sizes as plain ints. So the model is traced at several sizes: the nodes must be the same each
time, and each constant must be a polynomial of the sizes, as in `x.reshape(2 * len(x), -1)`. Sizes below
those are traced one by one, and each that does other work gets a graph of its own.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from litenn.io.onnx_export.graph import Array, Refusal
from litenn.io.onnx_export.tracing import Port, Trace, Tracer

Axes = tuple[int | None, ...]  # one for each input
Powers = tuple[int, ...]  # of each free size

# For one or two free axes: more sizes than a polynomial has terms, and of all small remainders.
_SIZES: dict[int, list[Powers]] = {
    1: [(5,), (6,), (7,), (12,)],
    2: [(5, 7), (6, 11), (7, 4), (12, 6), (9, 13), (11, 9), (4, 5), (13, 12)],
}
# These show a limit, as in x[:100], or a path for round sizes.
_LARGE_SIZES: dict[int, list[Powers]] = {1: [(64,), (4099,)], 2: [(64, 64), (4099, 5), (5, 4099)]}
_SMALL_SIZES = range(1, 5)
_MOST_GUESSES = 32


class FreeAxis(NamedTuple):
    axes: Axes
    unit: int  # the size is a multiple of this, as the cyclic ops need. Polynomials are in size / unit

    @property
    def place(self) -> tuple[int, int]:
        """The first input that has it, and its axis there."""
        return next((place, axis) for place, axis in enumerate(self.axes) if axis is not None)


class Polynomial(NamedTuple):
    terms: dict[Powers, Array]
    is_reciprocal: bool  # as in 1 / len(x)

    def at(self, point: Powers) -> Array:
        total = np.asarray(sum(factor * math.prod(map(pow, point, p)) for p, factor in self.terms.items()))
        return 1 / total if self.is_reciprocal else total


class General(NamedTuple):
    """A graph for all sizes."""

    free: list[FreeAxis]
    traces: list[Trace]
    polynomials: dict[str, Polynomial]  # for the constants that vary
    exceptions: Sequence[tuple[FreeAxis, int, "General"]] = ()  # each for one size of one axis


class Varies(ValueError):
    """The model does other work at other sizes."""


def generalize(tracer: Tracer, inputs: Sequence[Port], batch_axes: Axes | None) -> General:
    return _with_exceptions(tracer, inputs, _for_large_sizes(tracer, inputs, batch_axes))


def _with_exceptions(tracer: Tracer, inputs: Sequence[Port], general: General) -> General:
    exceptions = []
    for axis, count in itertools.product(general.free, _SMALL_SIZES):
        points = {tuple(count if each is axis else other for each in general.free) for other in (count, 7)}
        if not all(_holds_at(tracer, inputs, general, point) for point in points):
            fixed = [_resized(port, place, [axis], (count,)) for place, port in enumerate(inputs)]
            others = [each for each in general.free if each is not axis]
            own = _general(tracer, fixed, others) if others else General([], [tracer.trace(fixed)], {})
            if [x.dtype for x in own.traces[0].outputs] != [x.dtype for x in general.traces[0].outputs]:
                raise Varies(f"for the size {count * axis.unit} it gives other outputs")
            exceptions.append((axis, count * axis.unit, _with_exceptions(tracer, fixed, own)))
    return general._replace(exceptions=exceptions)


def _holds_at(tracer: Tracer, inputs: Sequence[Port], general: General, point: Powers) -> bool:
    """Whether the graph does what the model does at this size, if the model takes it at all."""
    try:
        trace = tracer.trace(
            [_resized(port, place, general.free, point) for place, port in enumerate(inputs)]
        )
    except Refusal:
        raise
    except Exception:
        return True
    with np.errstate(divide="ignore"):
        expected = general.traces[0].constants | {
            name: x.at(point) for name, x in general.polynomials.items()
        }
    return trace.steps == general.traces[0].steps and all(
        value.shape == expected[name].shape
        and np.allclose(value, expected[name], rtol=1e-6 * (value.dtype.kind == "f"), atol=0, equal_nan=True)
        for name, value in trace.constants.items()
    )


def _for_large_sizes(tracer: Tracer, inputs: Sequence[Port], batch_axes: Axes | None) -> General:
    tracer.trace(inputs, translate=False)
    example = tracer.trace(inputs)
    first = next((port for port in inputs if port.shape), None)
    if first is None or (batch_axes is not None and all(axis is None for axis in batch_axes)):
        return General([], [example], {})
    if batch_axes is not None:
        return _first_that_fits(tracer, inputs, [batch_axes])
    sequences = [port for port in inputs if example.loop_length and example.loop_length in port.shape[:2]]
    first = max(sequences, key=lambda x: (x.shape[0] == example.loop_length, len(x.shape)), default=first)
    found, errors = [], []
    for axis in range(len(first.shape))[: 1 + example.is_recurrent]:  # there, time comes before the batch
        try:
            found.append(_first_that_fits(tracer, inputs, _guesses(inputs, first, axis)))
        except Varies as error:
            errors.append(error)
    if not found:
        raise errors[0]
    if len(found) == 2:
        with contextlib.suppress(Varies):
            return _general(tracer, inputs, [each.free[0] for each in found])
    return found[-1]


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


def _first_that_fits(tracer: Tracer, inputs: Sequence[Port], guesses: Iterator[Axes] | list[Axes]) -> General:
    errors = []
    for axes in guesses:
        place, axis = FreeAxis(axes, 1).place
        size = inputs[place].shape[axis]
        for unit in (1, *(each for each in range(2, size + 1) if size % each == 0)):
            try:
                return _general(tracer, inputs, [FreeAxis(axes, unit)])
            except Varies as error:
                errors.append(error)
    raise errors[0]


def _general(tracer: Tracer, inputs: Sequence[Port], free: list[FreeAxis]) -> General:
    points: list[Powers] = []
    traces: list[Trace] = []
    example = tuple(inputs[each.place[0]].shape[each.place[1]] // each.unit for each in free)
    examples = [example] if min(example) > _SMALL_SIZES[-1] else []
    for point in dict.fromkeys((*_SIZES[len(free)], *examples, *_LARGE_SIZES[len(free)])):
        resized = [_resized(port, place, free, point) for place, port in enumerate(inputs)]
        shapes = ", ".join(str(port.shape) for port in resized)
        try:
            trace = tracer.trace(resized)
        except MemoryError:  # no tensor can be that large
            if len(traces) >= len(_SIZES[len(free)]):
                continue
            raise
        except Refusal:
            raise
        except Exception as error:  # the model's own code may raise anything
            raise Varies(f"for the shapes {shapes} it raises {error!r}") from error
        if traces and trace.steps != traces[0].steps:
            raise Varies(f"for the shapes {shapes} it runs other ops, as a Python loop over the batch does")
        points.append(point)
        traces.append(trace)
    polynomials = {}
    for name, first in traces[0].constants.items():
        values = [trace.constants[name] for trace in traces]
        if not all(each.shape == first.shape and each.tobytes() == first.tobytes() for each in values):
            polynomials[name] = _polynomial(points, values)
    return General(free, traces, polynomials)


def _resized(port: Port, place: int, free: Sequence[FreeAxis], point: Powers) -> Port:
    sizes = {each.axes[place]: each.unit * count for each, count in zip(free, point)}
    return port._replace(shape=tuple(sizes.get(axis, size) for axis, size in enumerate(port.shape)))


def _polynomial(points: Sequence[Powers], values: Sequence[Array]) -> Polynomial:
    shape, dtype = values[0].shape, values[0].dtype
    if all(each.shape == shape for each in values) and np.isfinite(values).all() and dtype.kind in "if":
        given = np.array(values, np.float64).reshape(len(values), -1)
        may_invert = dtype.kind == "f" and given.all()
        # First with one size alone: terms of the other would fit rounding errors.
        choices = [*itertools.product((range(1), range(3)), repeat=len(points[0]))][1:]
        for degree, used, is_reciprocal in itertools.product(
            (1, 2), choices, (False, True)[: 1 + may_invert]
        ):
            wanted = 1 / given if is_reciprocal else given
            powers = [p for p in itertools.product(*used) if sum(p) <= degree]
            table = np.array([[math.prod(map(pow, point, p)) for p in powers] for point in points])
            weights = 1 / table.max(1, keepdims=True)  # or the largest size would drown the others
            factors = np.linalg.lstsq(table * weights, wanted * weights)[0]
            factors = factors if dtype.kind == "f" else factors.round()
            if np.allclose(table @ factors, wanted, rtol=3e-7 * (dtype.kind == "f"), atol=0):
                terms = {p: row.reshape(shape).astype(dtype) for p, row in zip(powers, factors) if row.any()}
                return Polynomial(terms, is_reciprocal)
    examples = [np.array2string(each, threshold=6) for each in values[:3]]
    raise Varies(f"a constant is {', then '.join(examples)} as the size grows, which follows no simple rule")
