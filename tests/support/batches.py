"""Compares `vmap` with a Python loop."""

import itertools

import numpy as np
import pytest
from checks import assert_close, normal

import litenn as nn

EXAMPLES = 3
RUNS = pytest.mark.parametrize("run", [lambda f: f, nn.jit], ids=["eager", "jit"])


def as_list(results):
    return [y for part in results for y in as_list(part)] if isinstance(results, list | tuple) else [results]


def batch_of(x):
    """Examples that differ, and stay within what an op allows for `x`."""
    if x.dtype == np.float32:
        return np.stack([x * np.float32(1 - 0.1 * at) for at in range(EXAMPLES)])
    return np.stack([np.roll(x, at) for at in range(EXAMPLES)])


def choices_of_axes(count):
    """Each way to batch some of so many arguments, from all of them down."""
    return [axes for axes in itertools.product((0, None), repeat=count) if 0 in axes]


def looped(f, in_axes=0):
    """What `nn.vmap(f, in_axes)` has to give, as a flat list."""

    def loop(*xs):
        axes = [in_axes] * len(xs) if isinstance(in_axes, int) else in_axes
        size = next(x.shape[axis] for x, axis in zip(xs, axes) if axis is not None)
        examples = (
            [x if axis is None else x[(*[slice(None)] * axis, at)] for x, axis in zip(xs, axes)]
            for at in range(size)
        )
        return [nn.stack(ys) for ys in zip(*(as_list(f(*each)) for each in examples))]

    return loop


def with_gradients(f, weights=(), order=1):
    """The results of `f`, then the derivatives of a loss for its float arguments and for the `weights`."""

    def passes(*arrays):
        xs = [nn.tensor(x, requires_grad=x.dtype == np.float32) for x in arrays]
        found, leaves = as_list(f(*xs)), [*(x for x in xs if x.requires_grad), *weights]
        last = found
        for level in range(order, 0, -1):
            terms = [((y + 0.25 * y * y) * normal(*y.shape, seed=7)).sum() for y in last if y.requires_grad]
            last = nn.grad(sum(terms), leaves, create_graph=level > 1) if terms else []
            found = found + last
        return found

    return passes


def assert_all_close(found, expected, tolerance=1e-4):
    for result, wanted in zip(as_list(found), as_list(expected), strict=True):
        assert result.dtype == wanted.dtype
        assert_close(
            *(x.astype("float32") if x.dtype.itemsize == 2 else x for x in (result, wanted)), tolerance
        )


def check_vmap(f, arrays, in_axes=0, weights=(), order=1, run=nn.jit, tolerance=1e-4):
    expected = with_gradients(looped(f, in_axes), weights, order)(*arrays)
    found = run(with_gradients(nn.vmap(f, in_axes), weights, order))(*arrays)
    assert_all_close(found, expected, tolerance)
