"""Compares ops with float64 NumPy references, whose derivatives come from finite differences."""

import contextlib
import os
import sys
import types
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import litenn as nn
from litenn.backend.device import COUNTERS
from litenn.backend.opencl import cl


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def positive(*shape, seed=0):
    return np.abs(normal(*shape, seed=seed)) + np.float32(0.5)


def integers(*shape, high=5, low=0, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(np.int32)


def assert_close(actual, expected, tolerance=2e-5):
    """Equal shapes and kinds, and values within `tolerance` of the largest expected one."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if expected.dtype.kind != "f" and actual.dtype.kind != "f":
        assert (actual.dtype == bool) == (expected.dtype == bool)
        np.testing.assert_array_equal(actual, expected)
        return
    assert actual.dtype.kind == "f"
    scale = max(np.abs(expected[np.isfinite(expected)]).max(initial=0), 0.01)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


@contextlib.contextmanager
def counting():
    """Counts the launches and program builds inside the block."""
    runtime = nn.devices.get_current().runtime
    counts = types.SimpleNamespace(launches=-runtime.launch_count, builds=-runtime.programs.builds)
    yield counts
    counts.launches += runtime.launch_count
    counts.builds += runtime.programs.builds


@contextlib.contextmanager
def replaced(module, name, value):
    """Unlike `mock.patch`, it is simple enough for jit to watch."""
    before = vars(module)[name]
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)


def counters_are_zero(device):
    """As each kernel whose work-groups wait for each other must leave them."""
    counters = np.empty(COUNTERS, np.int32)
    cl.enqueue_copy(device.runtime.queue, counters, device.runtime.counters)
    return not counters.any()


def child_environment(**variables):
    """For a child process that must import what this one does."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables


class Case(NamedTuple):
    """A row of the op table. `reference` is NumPy code; both may return one array or several."""

    name: str  # the public names of its ops, joined by commas, then any detail after a space
    function: Callable
    reference: Callable
    inputs: tuple


def case(name, function, reference, *inputs):
    return Case(name, function, reference, inputs)


def together(*rows):
    """One row for several on the same inputs. They share kernels, and building those is the slow part."""
    names = ",".join(dict.fromkeys(row.name.split()[0] for row in rows))
    assert all(row.inputs[0] is rows[0].inputs[0] for row in rows)

    def all_of(part):
        return lambda *xs: [y for row in rows for y in _as_list(getattr(row, part)(*xs))]

    return Case(names, all_of("function"), all_of("reference"), rows[0].inputs)


def check(row):
    """Values and gradients in eager mode; those and second derivatives on views, in a replay of jit."""
    floats = [position for position, x in enumerate(row.inputs) if x.dtype == np.float32]
    wide = [x.astype(np.float64) if x.dtype == np.float32 else x for x in row.inputs]
    expected = _as_list(row.reference(*wide))
    weights = [normal(*y.shape, seed=7) if y.dtype.kind == "f" else None for y in map(np.asarray, expected)]
    if all(weight is None for weight in weights):
        floats = []
    directions = [normal(*row.inputs[position].shape, seed=8 + position) for position in floats]

    def objective(outputs):
        """Not linear, so that a linear op's gradient must be differentiable too."""
        return sum(((y + 0.25 * y * y) * w).sum() for y, w in zip(outputs, weights) if w is not None)

    def derivatives(order, *arrays):
        xs = [nn.tensor(x, requires_grad=position in floats) for position, x in enumerate(arrays)]
        outputs, leaves = _as_list(row.function(*xs)), [xs[position] for position in floats]
        first = nn.grad(objective(outputs), leaves, create_graph=order == 2) if floats else []
        along = sum((grad * direction).sum() for grad, direction in zip(first, directions) if order == 2)
        return [*outputs, *first, *(nn.grad(along, leaves) if floats and order == 2 else [])]

    def slopes(shift):
        moved = list(wide)
        for position, direction in zip(floats, directions):
            moved[position] = np.array(wide[position] + shift * direction.astype(np.float64))
        return [
            _slope(lambda: objective(_as_list(row.reference(*moved))), moved[position]) for position in floats
        ]

    first = slopes(0)
    second = [(up - down) / 2e-4 for up, down in zip(slopes(1e-4), slopes(-1e-4))]
    tolerances = [2e-5] * len(expected) + [1e-4] * len(first) + [2e-3] * len(second)
    jitted = nn.jit(lambda *turned: derivatives(2, *(nn.flip(x).T for x in turned)))
    turned = [np.flip(x).T for x in row.inputs]
    jitted(*(x * np.float32(0.5) if x.dtype == np.float32 else x for x in turned))
    for results, wanted in (
        (derivatives(1, *row.inputs), [*expected, *first]),
        (jitted(*turned), [*expected, *first, *second]),
    ):
        for (result, value), tolerance in zip(zip(results, wanted, strict=True), tolerances):
            assert_close(result, value, tolerance)


def emptied(row):
    """The row on an empty batch, or None if its reference refuses one."""
    first = row.inputs[0]
    inputs = tuple(
        x[:0] if x.ndim and x.shape[:1] == first.shape[:1] and x.ndim >= first.ndim - 1 else x
        for x in row.inputs
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            expected = row.reference(*inputs)
    except (ValueError, IndexError, ZeroDivisionError):
        return None
    return row._replace(reference=lambda *inputs: expected, inputs=inputs)


def check_empty(row):
    xs = [nn.tensor(x, requires_grad=x.dtype == np.float32) for x in row.inputs]
    outputs, leaves = _as_list(row.function(*xs)), [x for x in xs if x.requires_grad]
    for result, wanted in zip(outputs, _as_list(row.reference()), strict=True):
        assert_close(result, wanted)
        if result.requires_grad and not result.size:
            for x, grad in zip(leaves, nn.grad(result, leaves, np.ones(result.shape))):
                assert_close(grad, np.zeros(x.shape))


def _as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def _slope(evaluate, x, step=1e-5):
    slope = np.zeros(x.shape)
    for index in np.ndindex(x.shape):
        middle = x[index]
        x[index] = middle + step
        up = evaluate()
        x[index] = middle - step
        slope[index] = (up - evaluate()) / (2 * step)
        x[index] = middle
    return slope
