"""What Intel's and AMD's compilers make of their families' kernels."""

import re
from functools import partial

import numpy as np
import pytest
from emitted import both_passes, dry_run, kernels_of_net
from portable_jobs import JOBS, results_of
from vendors import CARDS, usage_of

import litenn as nn
from litenn.backend.families import FAMILIES, NVIDIA
from litenn.backend.source import Source

pytestmark = [pytest.mark.portable, pytest.mark.slow]
each_card = pytest.mark.parametrize("card", CARDS.values(), ids=CARDS)

NETS = ["mlp", "cnn", "resnet9", "sru", "lstm", "snake", "gpt", "gpt512"]


def kernels_of(function, shapes, card, **traits):
    with dry_run(card.family, **card.traits, **traits) as sources:
        for precision in ("float32", "mixed"):
            with nn.precision(precision):
                nn.jit(both_passes)(function, *(np.zeros(each, np.float32) for each in shapes))
    return sources


def spilling(sources, card):
    """The names of those that do. All must fit into local memory."""
    usages = usage_of(sources, card)
    assert max(each.local_bytes for each in usages.values()) <= FAMILIES[card.family].local_bytes
    return [source.name for source, usage in usages.items() if usage.scratch_bytes]


@each_card
@pytest.mark.parametrize("net", NETS)
@pytest.mark.sweep(7)
def test_no_kernel_of_a_benchmark_net_spills(net, card):
    sources = kernels_of_net(net, card.family, **card.traits)
    with nn.precision("mixed"):
        sources += kernels_of_net(net, card.family, **card.traits)
    assert spilling(sources, card) == []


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
