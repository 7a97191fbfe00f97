"""The rows of matrix instructions, and their probe. A device emulates those that it does not have."""

import itertools
import math

import pytest
from emulated_units import ROWS, TENSOR_CORES, is_real, only
from narrow import wide
from test_attention import arrays, composed, plainly
from test_attention_16_bits import assert_within_rounding
from test_pipelined import options_and_trial

import litenn as nn
from litenn.compiler.target import Target
from litenn.graph import ceil_div
from litenn.ops.matrix_units import INSTRUCTIONS, MatrixUnits, probe, units, working_units
from litenn.ops.matrix_units.probe import expected_units, works

LAYOUTS = tuple(itertools.product(("k_major", "transposed", "registers"), ("k_major", "transposed")))


@pytest.fixture
def probed(matrix_units, device, monkeypatch):
    """A function that gives the units in use. Their probe does run, even if it has done so before."""
    monkeypatch.setattr(probe, "works", works.__wrapped__)
    return lambda operand_type: working_units(Target(device, device.traits), operand_type)


@pytest.mark.parametrize(("operand_type", "columns"), [("bf16", 8), ("f16", 104), ("bf16", 256)])
@pytest.mark.sweep(15)
def test_each_layout_multiplies_exactly(matrix_units, device, operand_type, columns):
    own = next(expected_units(device.traits, operand_type))
    row = own.instruction
    if columns > 104 and not row.is_async:
        pytest.skip("the probe's tiles would not fit into local memory")
    if columns != 8 and not is_real(matrix_units, device):
        pytest.skip("one size is enough for the emulation")
    assert probe.multiplies_exactly(device, own, ceil_div(columns, row.columns) * row.columns, LAYOUTS)


@pytest.mark.parametrize(
    ("matrix_units", "operand_type"),
    [
        pytest.param(
            row, each, marks=() if row in TENSOR_CORES and each == "bf16" else pytest.mark.many_barriers
        )
        for row, (name, *_) in ROWS.items()
        for each in INSTRUCTIONS[name].types
    ],
    indirect=["matrix_units"],
)
@pytest.mark.sweep(5)
def test_the_fastest_units_pass_their_probe(matrix_units, probed, operand_type):
    name, _, capability = ROWS[matrix_units]
    assert probed(operand_type) == MatrixUnits(INSTRUCTIONS[name], operand_type, capability >= 80)


@only(*TENSOR_CORES)
def test_units_that_give_a_wrong_product_are_not_used(probed, monkeypatch):
    multiplier = units._multiplier
    monkeypatch.setattr(units, "_multiplier", lambda *form: multiplier(*form[:-1], "k_major"))
    monkeypatch.setattr(probe, "_layouts", lambda _: (("k_major", "transposed"),))
    assert probed("bf16") is None


def with_fault(row, fault):
    """Neighbouring lanes, or two registers, have each other's places. So all stays within its tile."""
    if fault == "sums":
        return row._replace(lane_row=f"(({row.lane_row}) ^ 1)")
    if fault == "from_sums":
        return row._replace(from_sums=f"({row.from_sums}).s1023{'4567' * (row.a.type == 'uint8')}")
    operand, layout = fault.split("_", 1)
    fragment = getattr(row, operand)
    text = getattr(fragment, layout).replace("lane", "(lane ^ 1)")
    return row._replace(**{operand: fragment._replace(**{layout: text})})


@pytest.fixture
def wrong_row(fault, matrix_units, device, monkeypatch):
    """The device's only row. It has a name of its own, as functions and choices are remembered by name."""
    name = f"{matrix_units}_with_wrong_{fault}"
    row = with_fault(INSTRUCTIONS[ROWS[matrix_units][0]], fault)._replace(name=name)
    monkeypatch.setitem(INSTRUCTIONS, name, row)
    monkeypatch.setattr(device, "traits", device.traits._replace(matrix_instructions=(name,)))


# `wgmma` reads its tiles by itself, and only `mma` loads an a that is transposed.
FAULTS = [
    *itertools.product(
        ("mma", "wmma_rdna3", "wmma_rdna4", "xmx8", "xmx16"),
        ("sums", "a_k_major", "b_k_major", "b_transposed", "from_sums"),
    ),
    ("mma", "a_transposed"),
    ("wgmma", "sums"),
    ("wgmma", "from_sums"),
]


@pytest.mark.many_barriers
@pytest.mark.parametrize(("matrix_units", "fault"), FAULTS, indirect=["matrix_units"])
@pytest.mark.sweep(14)
def test_a_row_with_a_wrong_layout_fails_the_probe_and_is_not_used(wrong_row, probed, device):
    (own,) = expected_units(device.traits, "bf16")
    assert not probe.multiplies_exactly(device, own, probe._COLUMNS, probe._layouts(own))  # yet it builds
    assert probed("bf16") is None
    assert options_and_trial(device, "kk", "bfloat16")[0] == []


@pytest.mark.many_barriers
@pytest.mark.parametrize(
    ("matrix_units", "fault"),
    [("wmma_rdna3", "sums"), ("wmma_rdna4", "a_k_major"), ("xmx8", "b_transposed"), ("mma", "b_k_major")],
    indirect=["matrix_units"],
)
@pytest.mark.sweep(4)
def test_without_the_probe_a_wrong_layout_gives_a_wrong_product(wrong_row, device, monkeypatch):
    monkeypatch.setattr(probe, "works", lambda *_: True)
    (best, *_), trial = options_and_trial(device, "kk", "bfloat16")
    assert trial.seconds(best) == math.inf


@pytest.mark.many_barriers
@pytest.mark.parametrize(("matrix_units", "fault"), [("xmx16", "from_sums")], indirect=["matrix_units"])
def test_without_the_probe_wrong_weights_give_wrong_attention(wrong_row, monkeypatch):
    monkeypatch.setattr(probe, "works", lambda *_: True)
    given = [nn.tensor(x, "bfloat16") for x in arrays(17, 33, 16, 16)[:3]]
    found, expected = nn.attention(*given), plainly(composed, *map(wide, given))
    with pytest.raises(AssertionError):
        assert_within_rounding([found], [expected], "bfloat16")
