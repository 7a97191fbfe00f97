"""What Intel's and AMD's compilers make of their families' kernels."""

import math
import re
from functools import partial

import numpy as np
import pytest
import row_nets
from emitted import both_passes, dry_run, kernels_of_net
from portable_jobs import JOBS, results_of
from vendors import CARDS, MATRIX_CARDS, usage_of

import litenn as nn
from litenn.backend.families import FAMILIES, NVIDIA
from litenn.backend.programs import Programs
from litenn.backend.source import Source
from litenn.compiler.target import Target
from litenn.ops.matrix_units import probe

pytestmark = [pytest.mark.portable, pytest.mark.slow]
each_card = pytest.mark.parametrize("card", CARDS.values(), ids=CARDS)
each_matrix_card = pytest.mark.parametrize("card", MATRIX_CARDS.values(), ids=MATRIX_CARDS)

NETS = ["mlp", "cnn", "resnet9", "sru", "lstm", "snake", "gpt", "gpt512"]
ATTENTION = ("attention_forward", "attention_backward")


def kernels_of(function, shapes, card, precisions=("float32", "mixed"), **traits):
    with dry_run(card.family, **card.traits, **traits) as sources:
        for precision in precisions:
            with nn.precision(precision):
                nn.jit(both_passes)(function, *(np.zeros(each, np.float32) for each in shapes))
    return sources


def spilling(sources, card):
    """The names of those that do. All must fit into local memory."""
    usages = usage_of(sources, card)
    assert max(each.local_bytes for each in usages.values()) <= FAMILIES[card.family].local_bytes
    return [source.name for source, usage in usages.items() if usage.scratch_bytes]


def uses_units(source):
    return any("_matrix_mad_" in helper or "_wmma_" in helper for helper in source.helpers)


def on_matrix_units(sources, card):
    """Those whose machine code has matrix instructions. None of all may spill."""
    usages = usage_of(sources, card)
    for source, usage in usages.items():
        # For 16-lane chips, Intel's compiler would rather spill than give up running 32 work-items.
        is_by_choice = card.chip in ("pvc", "bmg") and usage.simd_width == 32 and not uses_units(source)
        assert not usage.scratch_bytes or is_by_choice, source.name
        assert usage.local_bytes <= FAMILIES[card.family].local_bytes, source.name
        assert bool(usage.matrix_products) == uses_units(source), source.name
        if card.family == "intel":
            assert usage.registers == (256 if uses_units(source) else 128), source.name
    return [source for source, usage in usages.items() if usage.matrix_products]


def attend(q, k, v, *, dtype="float32", mask=None, dropout=0):
    mask = mask and np.ones((q.shape[-2], k.shape[-2]), mask)
    return nn.attention(*(x.astype(dtype) for x in (q, k, v)), mask, causal=True, dropout=dropout)


def matmul_in_float16(a, b):
    return a.astype("float16") @ b.astype("float16")


@each_card
@pytest.mark.parametrize("net", NETS)
@pytest.mark.sweep(7)
def test_no_kernel_of_a_benchmark_net_spills(net, card):
    sources = kernels_of_net(net, card.family, **card.traits)
    with nn.precision("mixed"):
        sources += kernels_of_net(net, card.family, **card.traits)
    assert spilling(sources, card) == []


@pytest.mark.parametrize("card", [*CARDS.values(), *MATRIX_CARDS.values()], ids=[*CARDS, *MATRIX_CARDS])
@pytest.mark.parametrize("net", ["narrow", "cell", "linear", "ode"])
@pytest.mark.sweep(5)
def test_no_chain_spills(net, card):
    with dry_run(card.family, **card.traits) as sources, nn.precision("mixed"):
        row_nets.step_of(net, on_gpu=True)()
    chains = [x for x in sources if x.name.startswith(("chain_of", "scan_of"))]
    assert chains
    assert spilling(chains, card) == []


@each_card
@pytest.mark.parametrize(("head_size", "dropout"), [(32, 0), (64, 0.1), (128, 0), (128, 0.1)])
def test_attention_does_not_spill(head_size, dropout, card):
    attention = partial(nn.attention, causal=True, dropout=dropout)
    sources = kernels_of(attention, [(2, 8, 1024, head_size)] * 3, card)
    assert any(source.name.startswith("attention_backward_keys") for source in sources)
    assert spilling(sources, card) == []


@each_card
@pytest.mark.parametrize("size", [2048, 4096, 4099])
def test_a_large_matmul_has_large_tiles_that_do_not_spill(size, card):
    sources = kernels_of(nn.matmul, [(size, size)] * 2, card)
    sums = [x for source in sources for x in re.findall(r"work-item (\d+) × (\d+) of its sums", source.text)]
    assert min(int(rows) * int(columns) for rows, columns in sums) >= (64 if size % 4 == 0 else 32)
    assert spilling(sources, card) == []


@each_matrix_card
@pytest.mark.parametrize("net", NETS)
@pytest.mark.sweep(8)
def test_a_mixed_benchmark_net_runs_on_matrix_units_and_does_not_spill(net, card):
    with nn.precision("mixed"):
        sources = kernels_of_net(net, card.family, **card.traits)
    products = {
        source for source in sources if source.name.startswith(ATTENTION) or re.search(r"_k\d", source.name)
    }
    small = {
        source for source in products if re.search(r"^dense.*[_xk]10(?!\d)", source.name)
    }  # of ten classes
    assert set(on_matrix_units(sources, card)) >= products - small != set()


@each_matrix_card
@pytest.mark.parametrize(
    ("function", "shapes", "precision"),
    [
        (nn.matmul, [(4096, 4096)] * 2, "mixed"),
        (nn.matmul, [(4104, 4104)] * 2, "mixed"),
        (matmul_in_float16, [(2048, 2048)] * 2, "float32"),
        (nn.conv2d, [(64, 128, 30, 30), (128, 128, 3, 3)], "mixed"),
        (nn.matmul, [(4096, 4096)] * 2, "bf16"),
        (nn.matmul, [(4099, 4099)] * 2, "bf16"),
    ],
    ids=["matmul", "ragged", "float16", "convolution", "rounding", "rounding one by one"],
)
@pytest.mark.sweep(4)
def test_each_pass_of_a_large_product_runs_on_matrix_units(function, shapes, precision, card):
    assert len(on_matrix_units(kernels_of(function, shapes, card, [precision]), card)) == 3


@each_matrix_card
@pytest.mark.parametrize("head_size", [32, 64, 128])
@pytest.mark.parametrize(
    ("length", "options"),
    [
        (1024, {}),
        (1001, {"dropout": 0.1}),
        (1024, {"mask": "bool", "dropout": 0.1}),
        (1001, {"mask": "float32", "dtype": "float16"}),
    ],
    ids=["causal", "dropout", "mask and dropout", "bias and float16"],
)
@pytest.mark.sweep(8)
def test_attention_runs_on_matrix_units_if_its_sums_fit(length, options, head_size, card):
    sources = kernels_of(partial(attend, **options), [(2, 8, length, head_size)] * 3, card, ["mixed"])
    assert sum(source.name.startswith(ATTENTION) for source in sources) == 3
    assert len(on_matrix_units(sources, card)) == (0 if card.family == "intel" and head_size > 64 else 3)


@each_matrix_card
@pytest.mark.parametrize("operand_type", ["bf16", "f16"])
def test_the_probe_of_matrix_units_compiles(operand_type, card, device):
    works = probe.works.__wrapped__
    with dry_run(card.family, **card.traits) as sources:
        works(device, probe.working_units(Target(device, device.traits), operand_type))
    assert [bool(each.matrix_products) for each in usage_of(sources, card).values()] == [True]


@each_matrix_card
@pytest.mark.parametrize(
    ("function", "shapes", "precision", "smallest"),
    [
        (nn.matmul, [(4096, 4096)] * 2, "mixed", 64 * 64),
        (nn.matmul, [(16, 4096), (4096, 64)], "mixed", 64 * 64),
        (nn.matmul, [(2048, 2048)] * 2, "bf16", 64 * 32),
        (nn.attention, [(2, 8, 256, 64)] * 3, "mixed", 16),
    ],
    ids=["matmul", "narrow matmul", "rounding", "attention"],
)
def test_tiles_for_matrix_units_shrink_after_a_spill_and_never_run_out(
    function, shapes, precision, smallest, card, monkeypatch
):
    with (
        dry_run(card.family, **card.traits) as sources,
        nn.precision(precision),
        monkeypatch.context() as patch,
    ):
        patch.setattr(Programs, "spills", lambda *_: True)
        function(*(np.zeros(each, np.float32) for each in shapes))
    tiles = [
        re.findall(r"#define (?:TILE_ROWS|TILE_COLUMNS|KEY_TILE) (\d+)", x.text)
        for x in sources
        if uses_units(x)
    ]
    areas = [math.prod(map(int, sides)) for sides in tiles]
    assert areas == sorted(areas, reverse=True) and areas[-1] == smallest


def test_the_tiles_of_nvidias_cards_would_spill_on_intels():
    card = CARDS["Arc A770"]
    assert spilling(kernels_of(nn.matmul, [(4096, 4096)] * 2, card, family=NVIDIA), card)


@each_card
def test_an_array_that_outgrows_the_registers_counts_as_a_spill(card):
    text = """__kernel void hoard(__global float* x) {
        float kept[999];
        for (int i = 0; i < 999; i++) kept[i] = x[i + get_global_id(0)];
        x[get_global_id(0)] = kept[(int)x[get_global_id(0)]];
    }"""
    assert spilling([Source("hoard", text)], card) == ["hoard"]


@pytest.mark.parametrize("name", ["Arc A770", "gfx1030"])
@pytest.mark.parametrize("job", [job for job in JOBS if job != "merged"])  # only NVIDIA's cards merge
@pytest.mark.sweep(6)
def test_every_template_compiles(job, name):
    card = CARDS[name]
    with dry_run(card.family, **card.traits) as sources:
        results_of(job)
    assert all(usage.simd_width for usage in usage_of(sources, card).values())


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (nn.attention, [(2, 8, 1024, 48)] * 3),
        (nn.matmul, [(4096, 4096)] * 2),
        (nn.cyclic_slice, [(4, 64, 31, 31)]),
        (lambda x: nn.LSTM(8, 512)(x)[0], [(16, 8, 8)]),
        (lambda x: [nn.rfft(x), nn.sort(x)], [(4, 4096)]),
    ],
    ids=["attention", "matmul", "cyclic", "LSTM", "FFT and sort"],
)
def test_kernels_leave_the_compiler_some_local_memory(function, shapes):
    """NVIDIA's adds up to 12 bytes on consumer cards. Each limit here is just what the last kernels took."""
    card, limit = CARDS["gfx1030"], NVIDIA.local_bytes
    for _ in range(2):
        sources = kernels_of(function, shapes, card, family=NVIDIA, local_bytes=limit)
        taken = max(each.local_bytes for each in usage_of(sources, card).values())
        assert 0 < taken <= limit - 12
        limit = taken
