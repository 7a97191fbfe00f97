"""The parts that 16-bit kernels are made of. Without tensor cores, this tests their emulation."""

import itertools

import pytest

from litenn.ops.tensor_cores import TensorCores, instructions, probe, working_cores

LAYOUTS = tuple(itertools.product(("k_major", "transposed", "registers"), ("k_major", "transposed")))


@pytest.mark.parametrize(("operand_type", "columns"), [("bf16", 8), ("f16", 104), ("bf16", 256)])
def test_each_layout_multiplies_exactly(tensor_cores, device, operand_type, columns):
    cores = TensorCores(operand_type, tensor_cores == "wgmma")
    if columns > 104 and not cores.is_async:
        pytest.skip("the probe's tiles would not fit into local memory")
    if columns != 8 and "NVIDIA" not in device.handle.vendor:
        pytest.skip("one size is enough for the emulation")
    assert probe.multiplies_exactly(device, cores, columns, LAYOUTS)


def test_the_fastest_cores_pass_their_probe(tensor_cores, device):
    assert working_cores(device, "bf16") == TensorCores("bf16", tensor_cores == "wgmma")


def test_cores_that_give_a_wrong_product_are_not_used(tensor_cores, device, monkeypatch):
    multiplier = instructions._multiplier
    monkeypatch.setattr(instructions, "_multiplier", lambda *form: multiplier(*form[:-1], "k_major"))
    monkeypatch.setattr(probe, "works", probe.works.__wrapped__)
    monkeypatch.setattr(probe, "_LAYOUTS", (("k_major", "transposed"),))
    assert working_cores(device, "bf16") is None
