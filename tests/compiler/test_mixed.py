"""`nn.precision("mixed")`: what it rounds, what it must not, and the layouts and packs that come with it."""

import numpy as np
import pytest
from checks import assert_close, integers, normal
from emitted import both_passes, dry_run
from emulated_units import ALL_BUT_WGMMA, WGMMA_ONLY
from hypothesis import given
from hypothesis import strategies as st
from narrow import rounded

import litenn as nn
from litenn.graph import Span, contiguous_view
from litenn.ops.matrix import chunks


def is_rounded(x):
    return np.array_equal(x, rounded(x, "bfloat16"))


def scratch_sizes(jitted):
    return jitted._entries[0].recorded.replay._plan.scratch_sizes


def gradients(model, x, precision):
    """The loss, the weights' gradients and the other state after one jitted pass; and its kernels."""

    def both(x):
        loss = nn.square(model(x)).mean()
        return loss, *nn.grad(loss, model.trainables())

    before = {name: each.numpy() for name, each in model.state().items()}
    with nn.precision(precision), nn.profile() as profile:
        results = [*nn.jit(both)(x), *(x.detach() for x in model.state().values() if not x.requires_grad)]
    model.load_state(before)
    return [each.numpy() for each in results], [kernel.source for kernel in profile.kernels]


def assert_near_float32(model, x):
    (exact, _), (mixed, sources) = gradients(model, x, "float32"), gradients(model, x, "mixed")
    for result, expected in zip(mixed, exact, strict=True):
        assert result.dtype == np.float32 and not is_rounded(result)
        assert np.linalg.norm(result - expected) < 0.1 * np.linalg.norm(expected)
    assert any("ushort* restrict" in source for source in sources)
    return sources


def conv_net(width):
    def block(in_ch, **options):
        return nn.Sequential(
            nn.Conv2D(in_ch, width, 3, use_bias=False, **options), nn.BatchNorm2D(width), nn.swish
        )

    return nn.Sequential(block(3), nn.avg_pool2d, block(width), nn.flatten, nn.Dense(16 * width, 5))


@pytest.mark.many_barriers
def test_a_dense_net_is_near_float32_and_all_that_the_program_gets_is_unrounded(each_style):
    model = nn.Sequential(nn.Dense(24, 64), nn.LayerNorm(64), nn.gelu, nn.Dense(64, 40), nn.softmax)
    assert_near_float32(model, normal(48, 24))


@pytest.mark.many_barriers
def test_a_conv_net_is_near_float32(each_style):
    assert_near_float32(conv_net(8), normal(6, 3, 8, 8))


@pytest.mark.many_barriers
@WGMMA_ONLY
def test_matrix_units_keep_channels_last_and_sum_in_their_stores(matrix_units, monkeypatch):
    monkeypatch.setattr(chunks, "_FEWEST_PRODUCTS", 1 << 17)
    sources = assert_near_float32(conv_net(16), normal(16, 3, 8, 8))
    assert any("stages[" in source and "own_squares" in source for source in sources)
    assert any("load_8_ushorts" in source for source in sources)


def check_sums_in_the_stores(monkeypatch, rows):
    """Small whole numbers are exact in bfloat16."""
    monkeypatch.setattr(chunks, "_FEWEST_PRODUCTS", 0)
    a, b = (integers(3, *shape, low=-2, high=3).astype(np.float32) for shape in ((rows, 16), (16, 64)))
    with nn.precision("mixed"), nn.profile() as profile:
        found = nn.jit(lambda a, b: nn.relu(a @ b).sum(1))(a, b)
    assert_close(found, np.maximum(a @ b, 0).sum(1), 0)
    assert any("stages[" in kernel.source and "own_" in kernel.source for kernel in profile.kernels)


@pytest.mark.many_barriers
@WGMMA_ONLY
@pytest.mark.parametrize("rows", [128, 256])
def test_a_batch_of_products_sums_in_its_stores_too(matrix_units, monkeypatch, rows):
    check_sums_in_the_stores(monkeypatch, rows)


@pytest.mark.many_barriers
@ALL_BUT_WGMMA
@pytest.mark.sweep(6)
def test_every_instruction_sums_in_its_stores(matrix_units, monkeypatch):
    check_sums_in_the_stores(monkeypatch, 256)


@pytest.mark.many_barriers
@WGMMA_ONLY
@pytest.mark.parametrize(("channels", "groups", "stride"), [(1, 1, 2), (3, 1, 2), (2, 2, 1)])
def test_a_first_layer_takes_its_windows_as_channels(matrix_units, monkeypatch, channels, groups, stride):
    def passes(x, weight):
        weight = nn.tensor(weight, requires_grad=True)
        y = nn.conv2d(x, weight, stride=stride, groups=groups)
        return y, *nn.grad(y, [weight], nn.sign(y))

    monkeypatch.setattr(chunks, "_FEWEST_PRODUCTS", 0)
    shapes = (4, channels, 9, 11), (16, channels // groups, 3, 3)
    arrays = [integers(*shape, low=-2, high=3).astype(np.float32) for shape in shapes]
    with nn.precision("mixed"), nn.profile() as profile:
        found = nn.jit(passes)(*arrays)
    for result, expected in zip(found, passes(*arrays)):
        assert_close(result, expected, 0)
    assert any(kernel.name.endswith("_k32" if channels == 3 else "_k16") for kernel in profile.kernels)


@pytest.mark.many_barriers
@WGMMA_ONLY
@pytest.mark.parametrize(
    "function",
    [
        lambda y: nn.max_pool2d(y, 3, 2, 1) + nn.max_pool2d(y)[..., ::-1],
        lambda y: nn.concat([y, y[:, 3:5] * 2], 1).flatten(1)[:, 5:],
        lambda y: (y.max(1), y.sum((0, 3)), nn.cumsum(y, 2)),
        lambda y: nn.depthwise_conv2d(y, nn.ones((8, 1, 3, 3)) * y[:1, :1, :3, :3], stride=2),
    ],
    ids=["pools", "views", "reductions", "depthwise"],
)
@pytest.mark.sweep(2)
def test_the_program_cannot_see_that_channels_are_last(matrix_units, monkeypatch, function):
    """Small whole numbers are exact in bfloat16."""
    monkeypatch.setattr(chunks, "_FEWEST_PRODUCTS", 0)
    arrays = [integers(*shape, low=-1, high=2).astype(np.float32) for shape in ((2, 2, 6, 8), (8, 2, 1, 3))]

    def whole(x, weight):
        return function(nn.conv2d(x, weight))

    with nn.precision("mixed"):
        results = nn.jit(both_passes)(whole, *arrays)
    for result, expected in zip(results, both_passes(whole, *arrays), strict=True):
        assert_close(result, expected, 0.01)


@given(st.permutations(range(3)), st.lists(st.slices(6), min_size=4, max_size=4), st.permutations(range(4)))
def test_a_view_through_another_selects_the_same_elements_or_is_refused(stored_order, slices, order):
    def selected(array, view):
        places = view.offset + sum(
            np.ix_(*(np.arange(n) * step for n, step in zip(view.shape, view.strides)))
        )
        return array.ravel()[places]

    memory = np.arange(6 * 6 * 6)
    whole = contiguous_view((6, 6, 6)).permuted(stored_order)
    for shape in ((6, 6, 2, 3), (6, 1, 6, 6), (1, 4, 9, 6)):
        view = contiguous_view(shape).sliced(
            [Span(n)[x if range(n)[x] else slice(None)] for n, x in zip(shape, slices)]
        )
        if (through := view.permuted(order).through(whole)) is not None:
            expected = selected(selected(memory, whole), view.permuted(order))
            np.testing.assert_array_equal(selected(memory, through), expected)
        assert through is not None or shape == (1, 4, 9, 6)


@pytest.mark.parametrize("pool", [nn.max_pool2d, lambda y: nn.maximum(y, 0.5 * y), lambda y: y.max(1)])
def test_no_gradient_is_lost_where_an_op_looks_for_its_result_among_its_inputs(pool):
    def bias_grad(x, weight, bias):
        pooled = pool(nn.exp(nn.tanh(nn.conv2d(x, weight)) + bias))
        return nn.grad(nn.log(pooled @ nn.eye(pooled.shape[-1])).sum(), [bias])[0], pooled.size

    with nn.precision("mixed"):
        found, count = nn.jit(bias_grad)(
            normal(4, 3, 8, 8), normal(5, 3, 3, 3), nn.tensor(0.3, requires_grad=True)
        )
    assert_close(found, float(count), 0.01)


def test_peaks_are_found_by_comparing_an_activation_with_its_pool():
    def peaks(x, weight):
        heat = 1.1 * nn.conv2d(x, weight)
        pooled = nn.max_pool2d(heat, (2, 1))
        return (heat[:, :, ::2] >= pooled) | (heat[:, :, 1::2] >= pooled), nn.exp(pooled @ nn.eye(8)).sum()

    with nn.precision("mixed"):
        assert nn.jit(peaks)(normal(4, 3, 8, 8), normal(5, 3, 3, 3) / 4)[0].all()


def test_small_updates_within_one_jitted_call_are_not_lost():
    def two_steps(weight, x):
        for _ in range(2):
            weight = weight - 1e-4 * nn.grad(nn.tanh(x @ weight).sum(), [weight])[0]
        return weight.detach()

    weight, x = nn.tensor(normal(16, 16), requires_grad=True), nn.tensor(normal(8, 16) / 4)
    with nn.precision("mixed"):
        change = nn.jit(two_steps)(weight, x) - weight
    assert_close(change, two_steps(weight, x) - weight, 0.05)


def test_a_float32_block_inside_and_a_sum_with_float32_data_are_not_rounded():
    def function(x, grid):
        with nn.precision("float32"):
            exact = nn.exp(x @ x)
        moved = nn.exp(nn.log(grid + 1e-3 * (x @ x)))
        return (exact.sum(0) + exact.sum(1)), (moved.sum(0) + moved.sum(1))

    x, grid = normal(16, 16) / 4, 1000 + normal(16, 16)
    with nn.precision("mixed"):
        results = nn.jit(function)(x, grid)
    for result, expected in zip(results, function(nn.tensor(x), nn.tensor(grid)), strict=True):
        assert_close(result, expected, 1e-5)


# Each takes a product of small whole numbers, which bfloat16 holds exactly, and a float32 row.
STAYING_FLOAT32 = {
    "a sum with a row": lambda product, row: product + row,
    "a product with a row": lambda product, row: product * row,
    "a sum with zeros": lambda product, row: nn.zeros(16) + product + 1 / 3,
    "a cast": lambda product, row: product.astype("float32") + 1 / 3,
    "a cast from 16 bits": lambda product, row: product.astype("bfloat16").astype("float32") + 1 / 3,
    "exp": lambda product, row: nn.exp(product / 64),
}


def stored_totals(y):
    """A costly value that two kernels read is stored."""
    y = nn.erf(nn.erf(y / 32))
    return nn.concat([abs(y).sum(0), y.sum(1)])


def test_what_autocast_keeps_in_float32_is_not_rounded():
    def totals(x, row):
        ways = [*STAYING_FLOAT32.values(), lambda product, row: product + 1 / 3]
        return [stored_totals(way(x @ x, row)) for way in ways]

    x, row = nn.tensor(integers(16, 16, low=-1, high=2), "float32"), nn.tensor(normal(16))
    with nn.precision("mixed"):
        found = nn.jit(totals)(x, row)
    errors = [abs(a - b).max().item() for a, b in zip(found, nn.jit(totals)(x, row))]
    assert [name for name, error in zip(STAYING_FLOAT32, errors) if error > 1e-5] == []
    assert errors[-1] > 1e-4  # a number leaves an activation one


def test_the_gradient_of_a_float32_stream_keeps_small_updates():
    """Each block adds 2⁻¹⁰ of the gradient to it, which bfloat16 would drop."""

    def slope(x, bias):
        stream = x + bias
        for _ in range(4):
            stream = stream + (stream @ nn.eye(16)) * 2**-10
        return nn.grad((stream @ nn.eye(16)).sum(), [bias])[0]

    with nn.precision("mixed"):
        found = nn.jit(slope)(normal(16, 16), nn.tensor(normal(16), requires_grad=True))
    assert_close(found, np.full(16, 16 * (1 + 2**-10) ** 4), 1e-4)


@pytest.mark.many_barriers
@WGMMA_ONLY
def test_not_even_the_factors_of_an_angle_are_rounded(matrix_units, monkeypatch):
    monkeypatch.setattr(chunks, "_FEWEST_PRODUCTS", 0)
    places, rates = normal(64, 16), 20 * normal(16, 16)
    with nn.precision("mixed"):
        found = nn.jit(lambda places, rates: stored_totals(32 * nn.cos(places @ rates + 1)))(places, rates)
    assert_close(found, stored_totals(nn.tensor(32 * np.cos(np.float64(places) @ rates + 1))), 0.01)


@pytest.mark.many_barriers
@pytest.mark.parametrize("each_style", ["gpu"], indirect=True)
def test_the_logits_and_their_gradient_share_one_16_bit_buffer(each_style):
    model, labels = nn.Dense(8, 1024), integers(256, high=1024)

    def gradients(x):
        return nn.grad(nn.cross_entropy(model(x), labels), model.trainables())

    with nn.precision("mixed"):
        found = (jitted := nn.jit(gradients))(normal(256, 8))
    for result, expected in zip(found, gradients(normal(256, 8)), strict=True):
        assert_close(result, expected, 0.01)
    assert [size for size in scratch_sizes(jitted) if size >= 256 * 1024] == [2 * 256 * 1024]


def test_a_loop_writes_over_the_16_bit_temporary_that_it_reads():
    def two_layers(x, first, second):
        hidden = x @ first
        return second @ nn.tanh(hidden * (second @ hidden)[0, 0])

    arrays = [nn.tensor(normal(*shape) / 8, "bfloat16") for shape in ((512, 8), (8, 64), (8, 512))]
    found = (jitted := nn.jit(two_layers))(*arrays)
    assert_close(found.astype("float32"), two_layers(*arrays).astype("float32"), 0.01)
    assert scratch_sizes(jitted).count(2 * 512 * 64) == 1


@pytest.mark.parametrize("each_style", ["gpu"], indirect=True)
@pytest.mark.parametrize("width", [64, 20, 6, 7])
def test_packs_of_each_size_move_the_right_elements(each_style, width):
    def function(x, mask, scale):
        joined = nn.concat([nn.pad(x[1:], [(1, 2), (0, 0)], value=3), x[::-1]])
        return nn.where(mask, joined, 1) * scale.astype(x.dtype), x[:, 1:] + x[:, :-1]

    x, mask = integers(9, width, high=16).astype(np.float32), integers(20, width, high=2) > 0
    scale = integers(width).astype(np.float32)
    found = nn.jit(function)(nn.tensor(x, "float16"), mask, scale)
    joined = np.concatenate([np.pad(x[1:], [(1, 2), (0, 0)], constant_values=3), x[::-1]])
    for result, expected in zip(found, (np.where(mask, joined, 1) * scale, x[:, 1:] + x[:, :-1])):
        assert_close(result, expected, 0)


@pytest.mark.parametrize(("dtype", "precision"), [("float32", "mixed"), ("float16", "float32")])
def test_activations_take_about_half_the_memory(dtype, precision):
    model = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Dense(32, 32), nn.gelu)))

    def scratch_bytes(dtype, precision):
        model.astype(dtype)
        jitted = nn.jit(lambda x: nn.grad(model(x).sum(), model.trainables()))
        with dry_run("gpu", joins_rows=False), nn.precision(precision):  # a chain would store none
            jitted(nn.zeros((4096, 32), dtype))
        return sum(scratch_sizes(jitted))

    assert scratch_bytes(dtype, precision) < 0.6 * scratch_bytes("float32", "float32")
