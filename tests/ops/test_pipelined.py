"""The matrix kernel for matrix units, against the plain one. A CPU emulates their instructions."""

import math
from functools import partial

import numpy as np
import pytest
from checks import assert_close, integers
from emitted import both_passes, dry_run
from emulated_units import ALL_BUT_WGMMA, WGMMA_ONLY, is_real, only, traits_for
from test_attention import plainly

import litenn as nn
from litenn.compiler.target import Target
from litenn.ops.matrix import choice, chunks
from litenn.ops.matrix.pipelined import PipelinedProduct
from litenn.ops.matrix.problem import Axis, Problem
from litenn.tools.trials import Trial

pytestmark = pytest.mark.usefixtures("matrix_units")


@pytest.fixture(autouse=True)
def small_products_count(monkeypatch):
    monkeypatch.setattr(chunks, "_FEWEST_PRODUCTS", 0)


def whole_numbers(*shape, seed=0):
    """Their products and short sums are exact in every type."""
    return integers(*shape, low=-1, high=2, seed=seed).astype(np.float32)


def pipelined(function, *arrays, products, precision="mixed"):
    with nn.precision(precision), nn.profile() as profile:
        results = nn.jit(both_passes)(function, *arrays)
    assert sum(x.launches for x in profile.kernels if "stages[" in x.source) == products
    return results


def options_and_trial(device, layouts, precision, sizes=(264, 328, 200)):
    """`layouts` has a letter for each operand: "k" if K runs along its lines, and "t" if not."""
    rows, k, columns = sizes
    (a_row, a_k), (b_column, b_k) = (
        (k, 1) if layout == "k" else (1, size) for layout, size in zip(layouts, (rows, columns))
    )
    axes = Axis(rows, a_row, 0, columns), Axis(columns, 0, b_column, 1), Axis(k, a_k, b_k, 0)
    problem = Problem((), *((axis,) for axis in axes))
    options = choice.choices("matmul", problem, Target(device, device.traits), precision)
    options = [each for each in options if isinstance(each.product, PipelinedProduct)]
    return options, Trial(problem, device, precision)


@pytest.mark.parametrize("layouts", ["kk", "kt", "tk", "tt"])
@pytest.mark.sweep(4)  # one case for each instruction
def test_tilings_match_the_plain_kernel_at_their_edges(matrix_units, device, layouts):
    """All tilings on a card that has the instruction, and one for each layout where it is emulated."""
    options, trial = options_and_trial(device, layouts, "float16" if "t" in layouts[0] else "bfloat16")
    if not is_real(matrix_units, device):
        options = [options[int(layouts, 36) * 7 % len(options)]]
    assert options and [each.label for each in options if trial.seconds(each) == math.inf] == []


def check_tiling(device, layouts, precision, sizes, is_split, has_slabs):
    options, trial = options_and_trial(device, layouts, precision, sizes)
    option = next(
        each
        for each in options
        if (each.product.splits > 1) == is_split
        and (each.product.tiles.slab_rows < each.product.tiles.rows) == has_slabs
    )
    assert trial.seconds(option) < math.inf, option.label


@pytest.mark.many_barriers
@pytest.mark.parametrize(("layouts", "is_split"), [("kk", True), ("kt", False), ("tk", True), ("tt", True)])
@ALL_BUT_WGMMA  # whose tiles have room for all their results
@pytest.mark.sweep(12)
def test_a_split_k_and_results_in_slabs(device, layouts, is_split):
    check_tiling(device, layouts, "bfloat16", (136, 1032, 200), is_split, has_slabs=True)


@pytest.mark.many_barriers
@WGMMA_ONLY
@pytest.mark.parametrize(("layouts", "is_split"), [("kt", False), ("tk", True)])
def test_a_work_group_goes_from_tile_to_tile(device, monkeypatch, layouts, is_split):
    """Six tiles for four cores; or twelve for seven, with a second part of K that is shorter."""
    monkeypatch.setattr(device, "traits", device.traits._replace(compute_units=7 if is_split else 4))
    options, trial = options_and_trial(device, layouts, "bfloat16", (264, 320 if is_split else 72, 264))
    option = next(
        each
        for each in options
        if each.product.tiles[:2] == (128, 256) and each.product.splits == 1 + is_split
    )
    assert option.product.tiles.persists and trial.seconds(option) < math.inf


# With odd sizes, the loader reads single floats.
ROUNDED = pytest.mark.parametrize(
    ("layouts", "sizes", "is_split", "has_slabs"),
    [
        ("kk", (132, 1028, 68), True, False),
        ("kt", (131, 77, 133), False, True),
        ("tk", (67, 1027, 131), True, True),
        ("tt", (132, 72, 260), False, False),
    ],
)


@pytest.mark.many_barriers
@ROUNDED
@pytest.mark.sweep(14)
def test_operands_that_are_rounded_to_bf16(device, layouts, sizes, is_split, has_slabs):
    check_tiling(device, layouts, "bf16", sizes, is_split, has_slabs)


@pytest.mark.many_barriers
@ROUNDED
@only("wgmma", "mma", "plain_mma")
@pytest.mark.sweep(12)
def test_operands_that_are_rounded_to_tf32(device, layouts, sizes, is_split, has_slabs):
    check_tiling(device, layouts, "tf32", sizes, is_split, has_slabs)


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
    for result, expected in zip(pipelined(function, *arrays, products=3), both_passes(function, *arrays)):
        assert result.dtype == np.float32
        assert_close(result, expected, 0)


CONVOLUTIONS = pytest.mark.parametrize(
    ("op", "x_shape", "weight_shape", "options"),
    [
        (nn.conv2d, (3, 16, 7, 6), (24, 16, 3, 3), {}),
        (nn.conv2d, (2, 18, 9, 8), (6, 9, 3, 2), {"stride": 2, "groups": 2, "padding": [(3, 0), 1]}),
        (nn.conv1d, (2, 3, 70), (9, 3, 5), {"dilation": 3, "stride": 2}),
        (nn.conv2d, (2, 8, 6, 6), (16, 8, 1, 1), {"stride": 2}),
        (nn.conv_transpose2d, (2, 8, 5, 4), (8, 3, 4, 4), {}),
        (nn.conv3d, (2, 8, 5, 4, 6), (16, 8, 3, 3, 3), {"stride": (2, 1, 2)}),
        (nn.conv3d, (2, 2, 7, 6, 9), (8, 2, 2, 3, 2), {"stride": 2}),
        (nn.conv_transpose3d, (2, 16, 3, 2, 4), (16, 8, 2, 2, 2), {}),
    ],
)


def check_convolution(op, x_shape, weight_shape, options, precision="mixed"):
    def function(x, weight):
        y = op(x, weight, **options)
        return nn.relu(y) * 2

    arrays = whole_numbers(*x_shape), whole_numbers(*weight_shape, seed=1)
    found = pipelined(function, *arrays, products=3, precision=precision)
    for result, expected in zip(found, plainly(both_passes, function, *arrays)):
        assert_close(result, expected, 0)


@pytest.mark.many_barriers
@WGMMA_ONLY
@CONVOLUTIONS
def test_all_passes_of_a_convolution(op, x_shape, weight_shape, options):
    check_convolution(op, x_shape, weight_shape, options)


@pytest.mark.many_barriers
@CONVOLUTIONS
@ALL_BUT_WGMMA
@pytest.mark.sweep(5)  # one case for each instruction
def test_every_instruction_convolves(op, x_shape, weight_shape, options):
    check_convolution(op, x_shape, weight_shape, options)


@pytest.mark.many_barriers
@pytest.mark.sweep(7)
def test_a_convolution_whose_operands_are_rounded(monkeypatch):
    choices = choice.choices

    def plain_kernels_last(*arguments):
        return sorted(choices(*arguments), key=lambda each: not isinstance(each.product, PipelinedProduct))

    monkeypatch.setattr(choice, "choices", plain_kernels_last)
    check_convolution(nn.conv2d, (3, 17, 7, 5), (23, 17, 3, 3), {}, "bf16")


def padded_product(x, weight):
    return nn.pad(nn.relu(x), [(3, 2), (8, 16)]) @ weight


@pytest.mark.many_barriers
@only("wgmma", "xmx8")
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (partial(nn.conv2d, padding=[(2, 0), (1, 3)]), [(3, 8, 5, 6), (16, 8, 3, 3)]),
        (partial(nn.conv2d, stride=2), [(2, 16, 7, 9), (8, 16, 3, 3)]),
        (nn.conv2d, [(5, 8, 1, 9), (8, 8, 3, 3)]),
        (partial(nn.conv3d, padding=[(2, 0), 1, (0, 1)]), [(2, 8, 3, 4, 5), (8, 8, 3, 3, 3)]),
        (padded_product, [(30, 16), (40, 24)]),
    ],
    ids=["uneven", "strided", "one row", "volume", "matmul"],
)
@pytest.mark.sweep(3)
def test_the_loads_give_the_zeros_of_the_padding(function, shapes):
    """Around an operand lie other images, or NaN."""
    arrays = [whole_numbers(*shape, seed=at) for at, shape in enumerate(shapes)]
    found = pipelined(function, *arrays, products=3)
    for result, expected in zip(found, plainly(both_passes, function, *arrays)):
        assert_close(result, expected, 0)


@WGMMA_ONLY
@pytest.mark.parametrize(("conv", "rank"), [(nn.conv2d, 2), (nn.conv3d, 3)])
def test_convolutions_make_no_padded_copy(conv, rank):
    def two_layers(x, weight):
        return conv(nn.relu(conv(x, weight)), weight)

    with dry_run("nvidia", **traits_for("wgmma")) as sources, nn.precision("mixed"):
        nn.jit(both_passes)(two_layers, whole_numbers(4, 16, *[9] * rank), whole_numbers(16, 16, *[3] * rank))
    products = [each.text for each in sources if "stages[" in each.text]
    assert products and all("_END_Y" in text and "_END_X" in text for text in products)
    assert not any("padded" in each.text for each in sources)


@WGMMA_ONLY
def test_a_stride_that_skips_the_last_pixels_copies_nothing():
    def two_layers(x, weight):
        return nn.conv2d(nn.relu(nn.conv2d(x, weight)), weight, stride=2, padding=0)

    with dry_run("nvidia", **traits_for("wgmma")) as sources, nn.precision("mixed"):
        nn.jit(two_layers)(whole_numbers(4, 16, 10, 10), whole_numbers(16, 16, 1, 1))
    assert sum("stages[" in each.text for each in sources) == 2
    assert not any("(4, 9, 9, 16)" in each.text for each in sources)


@pytest.mark.many_barriers
@WGMMA_ONLY
def test_padding_that_is_rounded_has_a_source_that_is_not():
    def layers(x, weight):
        hidden = x @ weight
        return hidden, nn.pad(hidden, [(3, 2), (0, 0)]) @ weight

    arrays = whole_numbers(30, 16), whole_numbers(16, 16, seed=1)
    with nn.precision("mixed"):
        found = nn.jit(layers)(*arrays)
    for result, expected in zip(found, plainly(layers, *map(nn.tensor, arrays))):
        assert_close(result, expected, 0)
