"""The matrix kernel for stored 16-bit operands, against the plain one. A CPU emulates the tensor cores."""

import math

import numpy as np
import pytest
from checks import assert_close, integers
from emitted import both_passes
from emulated_cores import WGMMA_ONLY

import litenn as nn
from litenn.compiler.target import Target
from litenn.ops.matrix import choice, chunks
from litenn.ops.matrix.pipelined import PipelinedProduct
from litenn.ops.matrix.problem import Axis, Problem
from litenn.tools.trials import Trial

pytestmark = pytest.mark.usefixtures("tensor_cores")


@pytest.fixture(autouse=True)
def small_products_count(monkeypatch):
    monkeypatch.setattr(chunks, "_FEWEST_PRODUCTS", 0)


def whole_numbers(*shape, seed=0):
    """Their products and short sums are exact in every type."""
    return integers(*shape, low=-1, high=2, seed=seed).astype(np.float32)


def in_mixed(function, *arrays, products):
    with nn.precision("mixed"), nn.profile() as profile:
        results = nn.jit(both_passes)(function, *arrays)
    assert sum(x.launches for x in profile.kernels if "stages[" in x.source) == products
    return results


@pytest.mark.parametrize("layouts", ["kk", "kt", "tk", "tt"])
def test_tilings_match_the_plain_kernel_at_their_edges(device, layouts):
    """All tilings on a card that has tensor cores, and one for each layout where they are emulated."""
    rows, k, columns = 264, 328, 200
    (a_row, a_k), (b_column, b_k) = (
        (k, 1) if layout == "k" else (1, size) for layout, size in zip(layouts, (rows, columns))
    )
    axes = Axis(rows, a_row, 0, columns), Axis(columns, 0, b_column, 1), Axis(k, a_k, b_k, 0)
    problem, precision = (
        Problem((), *((axis,) for axis in axes)),
        "float16" if "t" in layouts[0] else "bfloat16",
    )
    options = choice.choices("matmul", problem, Target(device, device.traits), precision)
    options = [each for each in options if isinstance(each.product, PipelinedProduct)]
    if "NVIDIA" not in device.name:
        options = [options[int(layouts, 36) * 7 % len(options)]]
    trial = Trial(problem, device, precision)
    assert options and [each.label for each in options if trial.seconds(each) == math.inf] == []


@pytest.mark.many_barriers
@WGMMA_ONLY
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (nn.dense, [(3, 23, 50), (35, 50), (35,)]),
        (lambda a, b: nn.relu(a[:, 8:] @ b.swapaxes(1, 2)), [(2, 75, 16), (2, 66, 16)]),
    ],
    ids=["odd sizes", "batches of views"],
)
def test_both_passes_of_a_product(function, shapes):
    arrays = [whole_numbers(*shape, seed=at) for at, shape in enumerate(shapes)]
    for result, expected in zip(in_mixed(function, *arrays, products=3), both_passes(function, *arrays)):
        assert result.dtype == np.float32
        assert_close(result, expected, 0)


@pytest.mark.many_barriers
@WGMMA_ONLY
@pytest.mark.parametrize(
    ("op", "x_shape", "weight_shape", "options"),
    [
        (nn.conv2d, (3, 16, 7, 6), (24, 16, 3, 3), {}),
        (nn.conv2d, (2, 18, 9, 8), (6, 9, 3, 2), {"stride": 2, "groups": 2, "padding": [(3, 0), 1]}),
        (nn.conv1d, (2, 3, 70), (9, 3, 5), {"dilation": 3, "stride": 2}),
        (nn.conv2d, (2, 8, 6, 6), (16, 8, 1, 1), {"stride": 2}),
        (nn.conv_transpose2d, (2, 8, 5, 4), (8, 3, 4, 4), {}),
    ],
)
def test_all_passes_of_a_convolution(op, x_shape, weight_shape, options):
    def function(x, weight):
        y = op(x, weight, **options)
        return nn.relu(y) * 2

    arrays = whole_numbers(*x_shape), whole_numbers(*weight_shape, seed=1)
    for result, expected in zip(in_mixed(function, *arrays, products=3), both_passes(function, *arrays)):
        assert_close(result, expected, 0)
