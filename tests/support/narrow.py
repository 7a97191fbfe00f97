"""For the tests of float16 and bfloat16."""

import numpy as np
import pytest
from checks import assert_close

import litenn as nn

TYPES = ["float16", "bfloat16"]
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7}  # the gap above 1

each_type = pytest.mark.parametrize("dtype", TYPES)


def wide(x):
    return np.asarray(x).astype(np.float32)


def rounded(x, dtype):
    """The nearest values of `dtype`, as float32."""
    return wide(wide(x).astype(dtype))


def assert_near(actual, expected, dtype, steps=4):
    """`actual` is of `dtype`, and a few of that type's steps from `expected` at most."""
    assert actual.dtype == dtype
    assert_close(wide(actual), wide(expected), steps * EPSILON[dtype])


def assert_same_bits(actual, expected):
    """A NaN need only stay one."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    is_nan, bits = np.isnan(wide(expected)), f"u{actual.itemsize}"
    np.testing.assert_array_equal(np.isnan(wide(actual)), is_nan)
    np.testing.assert_array_equal(actual.view(bits)[~is_nan], expected.view(bits)[~is_nan])


def all_values(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


def hard_to_round(dtype):
    """Each value of `dtype`, each tie between two, the float32 on either side of these, and random bits."""
    values = wide(all_values(dtype))
    sizes = np.unique(np.abs(values[np.isfinite(values)])).astype(np.float64)
    sizes = np.append(sizes, 2 * sizes[-1] - sizes[-2])  # where rounding goes to infinity
    ties = wide((sizes[:-1] + sizes[1:]) / 2)
    bits = np.concatenate([values, ties, -ties]).view(np.uint32)
    random = np.random.default_rng(0).integers(2**32, size=10_007, dtype=np.uint32)
    return np.concatenate([bits, bits + 1, bits - 1, random]).view(np.float32)


def as_tensors(arrays, dtype, requires_grad=False):
    """The float32 ones become `dtype`."""
    return [nn.tensor(x, dtype, requires_grad) if x.dtype == np.float32 else nn.tensor(x) for x in arrays]
