"""Chains: a tile of rows goes through many ops, or through the steps of a scan, in one kernel."""

import re

import numpy as np
import pytest
import row_nets
from checks import assert_close, counting, integers, normal
from emitted import dry_run
from emulated_units import traits_for
from random_chains import KINDS, chains_everywhere, errors, run, to_order

import litenn as nn
from litenn.backend.device import Runtime

slow = pytest.mark.slow
CARDS = {
    "cpu": ("cpu", {"compute_units": 2, "vector_width": 8}),
    "sixteen cores": ("cpu", {"compute_units": 16, "vector_width": 16}),
    "128 cores": ("cpu", {"compute_units": 128, "vector_width": 16}),
    **{family: (family, {}) for family in ("nvidia", "intel", "amd", "apple")},
    "mma": ("nvidia", traits_for("mma") | {"compute_capability": 86}),
    "wgmma": ("nvidia", traits_for("wgmma")),
    "xmx8": ("intel", traits_for("xmx8")),
    "wmma_rdna3": ("amd", traits_for("wmma_rdna3")),
}


def agrees_with_the_plain_path(function, *arguments, tolerance=3e-4, precision="float32", **forcing):
    """Gives the text of its chains."""
    with chains_everywhere(**forcing), nn.precision(precision):
        found, chains = run(function, *arguments)
    expected, none = run(function, *arguments, joins_rows=False)
    assert chains and not none
    assert max(errors(found, expected)) < tolerance
    return chains


def chains_of(function, *shapes, card="cpu"):
    with dry_run(CARDS[card][0], **CARDS[card][1]) as sources:
        nn.jit(function)(*map(nn.zeros, shapes))
    return [x.text for x in sources if x.name.startswith(("chain_of", "scan_of"))]


def small_net():
    first, second = nn.Dense(5, 20), nn.Dense(20, 3)

    def function(x):
        y = second(nn.layer_norm(nn.tanh(first(x))))
        return [
            y.detach(),
            *to_order(1, nn.square(y - 1).mean(), [*first.trainables(), *second.trainables()]),
        ]

    return function


def small_cell():
    layer = nn.Dense(20, 20)

    def function(xs):
        last, ys = nn.scan(lambda h, x: (nn.tanh(layer(h) + x), h), xs[0], xs, reverse=True)
        return [last.detach(), ys.detach(), *to_order(1, (ys * xs).sum(), layer.trainables())]

    return function


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", [3, *(pytest.param(seed, marks=slow) for seed in range(4, 64))])
@pytest.mark.sweep(20)
def test_random_programs_agree_with_the_plain_path_to_second_order(kind, seed):
    function, arguments = KINDS[kind](seed, order=2)
    room, most_cycles = [None, 24 << 10][seed % 2], [None, 3000][seed // 2 % 2]
    agrees_with_the_plain_path(function, *arguments, room=room, most_cycles=most_cycles)


@pytest.mark.many_barriers
@pytest.mark.parametrize("each_style", ["gpu"], indirect=True)
@pytest.mark.parametrize(("kind", "seed"), [(kind, seed) for kind in KINDS for seed in (0, 1)])
def test_random_programs_agree_in_a_gpus_kernels(kind, seed, each_style):
    function, arguments = KINDS[kind](seed, order=1)
    agrees_with_the_plain_path(function, *arguments, room=[None, 8 << 10][seed])


@pytest.mark.many_barriers
@pytest.mark.parametrize(
    ("make", "shape"), [(small_net, (203, 5)), (small_cell, (4, 19, 20))], ids=["net", "cell"]
)
def test_products_run_on_matrix_units(make, shape, matrix_units):
    def suits(tiling):
        return tiling.units and tiling.units.instruction.name in matrix_units

    chains = agrees_with_the_plain_path(
        make(), normal(*shape), tolerance=3e-2, precision="mixed", suits=suits
    )
    assert any("_k_major_by_" in text for text in chains)
    assert not any(re.search(r"(multiply|outer_products)_\d", text) for text in chains)


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize(("net", "most"), [("narrow", 8), ("cell", 20), ("linear", 30)])
def test_a_step_takes_few_launches_at_any_length(net, most, card, monkeypatch):
    """Matrix units need the cell's stacks rounded, which takes launches of its own."""
    style, traits = CARDS[card]
    precision = "mixed" if "matrix_instructions" in traits and net != "cell" else "float32"
    for options in [{}] if net == "narrow" else [{}, {"length": 1000}]:
        launches = []
        with dry_run(style, **traits), nn.precision(precision):
            step = row_nets.step_of(net, style != "cpu", **options)
            step()
            with monkeypatch.context() as patch:
                patch.setattr(Runtime, "run", lambda _, own, __, launches=launches: launches.extend(own))
                step()
        assert 0 < len(launches) <= most


@pytest.mark.parametrize("card", ["cpu", "wgmma"])
@pytest.mark.parametrize(("rows", "width"), [(128, 64), (1 << 16, 512)])
def test_few_rows_and_wide_layers_keep_their_own_kernels(rows, width, card):
    assert not chains_of(row_nets.mlp(32, width, width, width), (rows, 32), card=card)


def test_a_scan_whose_rows_meet_is_no_chain_of_rows():
    def function(xs):
        return nn.scan(lambda h, x: (x + h - h.mean(0),) * 2, xs[0], xs)[1]

    assert not chains_of(function, (5, 4096, 512))
    xs = normal(5, 7, 3)
    expected = [xs[0]]
    for x in xs:
        expected.append(x + expected[-1] - expected[-1].mean(0))
    assert_close(nn.jit(function)(xs), np.stack(expected[1:]))


def test_the_kernel_follows_the_users_layers():
    model = nn.Sequential(
        nn.Dense(8, 32), nn.relu, nn.Dense(32, 16), nn.LayerNorm(16), nn.sigmoid, nn.Dense(16, 2)
    )
    (text,) = chains_of(model, (1 << 16, 8))
    assert re.search(
        r"// dense from 8 to 32 columns, relu\n.*relu_out_tile.*// dense from 32 to 16 columns.*"
        r"// layer_norm, sigmoid\n.*// dense from 16 to 2 columns\n",
        text,
        re.DOTALL,
    )


def test_an_element_wise_scan_needs_no_tile():
    (text,) = chains_of(
        lambda xs: nn.scan(lambda h, x: (h * x + 1,) * 2, xs[0], xs)[1], (9, 5, 300), card="amd"
    )
    assert "barrier" not in text and "__local" not in text


def test_a_long_scan_takes_several_launches_and_gives_the_same_bits():
    function, xs = small_cell(), nn.tensor(normal(11, 3, 20))
    with chains_everywhere(), counting() as whole:
        expected, _ = run(function, xs)
    with chains_everywhere(most_cycles=1), counting() as in_parts:
        found, _ = run(function, xs)
    assert in_parts.launches >= whole.launches + 2 * 9
    assert all(np.array_equal(*pair) for pair in zip(found, expected, strict=True))


def test_the_bits_depend_on_the_seed_alone_and_not_on_earlier_sizes():
    model = nn.Sequential(nn.Dense(5, 20), nn.Dropout(0.5), nn.tanh, nn.Dense(20, 3))

    def function(x):
        return to_order(1, nn.square(model(x)).mean(), model.trainables())

    def results(jitted, rows):
        nn.seed(1)
        with nn.profile() as profile:
            found = [x.numpy() for x in jitted(normal(rows, 5))]
        assert any(x.name.startswith("chain_of") for x in profile.kernels)
        return found

    with chains_everywhere():
        varying = nn.jit(function)
        *_, found = (results(varying, rows) for rows in (300, 301, 389))
        expected = results(nn.jit(function), 389)
    assert all(np.array_equal(*pair) for pair in zip(found, expected, strict=True))
    nn.seed(1)
    assert max(errors(found, [x.numpy() for x in function(nn.tensor(normal(389, 5)))])) < 1e-5


@pytest.mark.many_barriers
def test_a_scans_chain_serves_other_lengths_and_batches(each_style):
    function = small_cell()
    with chains_everywhere(most_cycles=2000):
        jitted = nn.jit(function)
        for length, rows in ((5, 9), (6, 11), (13, 10), (2, 12)):
            xs = nn.tensor(normal(length, rows, 20))
            expected = run(function, xs, joins_rows=False)[0]
            assert max(errors([x.numpy() for x in jitted(xs)], expected)) < 1e-4


def test_a_scan_takes_the_variance_of_a_number():
    ys = nn.scan(lambda h, x: (h + x, (h + x).var() + h), 0.0, nn.tensor([1.0, 2.0, 3.0]))[1]
    assert ys.tolist() == [0, 1, 3]


def test_float16_operands_keep_their_digits():
    def function(x, weight):
        x, weight = x.astype("float16"), weight.astype("float16")
        return x @ weight @ weight

    with chains_everywhere(lambda tiling: tiling.units), nn.precision("mixed"):
        (text,) = chains_of(function, (4096, 32), (32, 32), card="mma")
    assert "bf16" not in text


def test_a_bad_index_in_a_scans_kernel_raises(each_style):
    table, layer = nn.tensor(normal(5, 20)), nn.Dense(20, 20)

    def function(ids):
        return [nn.scan(lambda h, row: (nn.tanh(layer(h)) + table[row], None), table[:3], ids)[0].detach()]

    ids = integers(4, 3)
    with chains_everywhere():
        assert run(function, ids)[1]
        ids[2, 1] = 7
        with pytest.raises(IndexError, match="7 is out of range for size 5"):
            run(function, ids)


@pytest.mark.many_barriers
@pytest.mark.parametrize("each_style", ["gpu"], indirect=True)
def test_rows_and_columns_that_only_fill_a_tile_raise_no_alarm(each_style):
    first, second = nn.ones((3, 5)), nn.ones((5, 7))

    def function(x):
        return [(70 / (x @ first @ second)).astype("int32")]  # the padding's product is 0

    with chains_everywhere():
        (found,), chains = run(function, nn.ones((37, 3)))
    assert chains and (found == 4).all()
