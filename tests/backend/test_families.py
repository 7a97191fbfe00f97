"""Which family a device belongs to, and what follows from that."""

from types import SimpleNamespace

import pytest

from litenn.backend import intel
from litenn.backend.opencl import cl
from litenn.backend.traits import traits_of

MESA = "Mesa/X.org"


def gpu(vendor, vendor_id, units, driver=None, local_bytes=65536, extensions="", name="", capability=(9, 0)):
    """As a driver describes it. NVIDIA's is an H100."""
    return SimpleNamespace(
        name=name,
        type=cl.device_type.GPU,
        vendor=vendor,
        vendor_id=vendor_id,
        platform=SimpleNamespace(name="", vendor=driver or vendor, version=""),
        max_compute_units=units,
        local_mem_size=local_bytes,
        extensions=extensions,
        native_vector_width_float=1,
        max_work_group_size=256,
        max_work_item_sizes=[256] * 3,
        max_parameter_size=4352,
        get_info=lambda what: capability[what == cl.device_info.COMPUTE_CAPABILITY_MINOR_NV],
    )


H100 = gpu("NVIDIA Corporation", 0x10DE, 114, None, 49152, "cl_nv_device_attribute_query")


@pytest.fixture(autouse=True)
def nothing_forced(monkeypatch):
    monkeypatch.delenv("LITENN_KERNELS", raising=False)


@pytest.mark.parametrize(
    ("card", "family", "cores"),
    [
        (H100, "nvidia", 114),
        (gpu("Intel(R) Corporation", 0x8086, 512), "intel", 32),
        (gpu("Intel", 0x8086, 32, MESA), "intel", 32),
        (gpu("Intel Inc.", 0x1024500, 48, "Apple"), "intel", 3),
        (gpu("Intel(R) Corporation", 0x8086, 12), "intel", 1),
        (gpu("Advanced Micro Devices, Inc.", 0x1002, 48), "amd", 48),
        (gpu("AMD", 0x1002, 96, MESA), "amd", 48),
        (gpu("AMD", 0x1021E00, 12, "Apple"), "amd", 12),
        (gpu("Microsoft", 0x1002, 1), "amd", 1),
        (gpu("Apple", 0x1027F00, 8, None, 32768), "apple", 8),
        (gpu("Apple", 0x106B, 8, MESA, 32768), "apple", 8),
        (gpu("QUALCOMM", 0xBF4D3C4B, 2), "other", 2),
    ],
)
def test_a_gpu_gets_its_family_and_counts_cores(card, family, cores):
    traits = traits_of(card)
    assert (traits.family.name, traits.compute_units) == (family, cores)
    assert traits == traits_of(card, "gpu") == traits_of(card, family)


def test_wider_execution_units_make_more_cores(monkeypatch):
    monkeypatch.setattr(intel, "asked", lambda *_: [16, 32, 0, 0])
    b580 = gpu("Intel(R) Corporation", 0x8086, 160, extensions="cl_intel_required_subgroup_size")
    assert traits_of(b580).compute_units == 20


@pytest.mark.parametrize(
    ("capability", "instructions"),
    [((7, 5), ()), ((8, 0), ("mma",)), ((8, 9), ("mma",)), ((9, 0), ("wgmma", "mma")), ((12, 0), ("mma",))],
)
def test_nvidias_matrix_instructions_go_by_compute_capability(capability, instructions):
    card = gpu("NVIDIA Corporation", 0x10DE, 46, extensions=H100.extensions, capability=capability)
    assert traits_of(card).matrix_instructions == instructions
    assert traits_of(card, "cpu").matrix_instructions == ()


@pytest.mark.parametrize(
    ("name", "instructions"),
    [
        ("gfx90a:sramecc+:xnack-", ()),
        ("gfx1030", ()),
        ("gfx1100", ("wmma_rdna3",)),
        ("gfx1151", ("wmma_rdna3",)),
        ("gfx1201", ("wmma_rdna4",)),
        ("gfx1250", ()),
        ("AMD Radeon RX 7900 XTX (radeonsi, navi31, gfx1100)", ()),  # Mesa has no such built-ins
    ],
)
def test_amds_matrix_instructions_go_by_the_name_of_the_chip(name, instructions):
    card = gpu("Advanced Micro Devices, Inc.", 0x1002, 48, name=name)
    assert traits_of(card).matrix_instructions == instructions


@pytest.mark.parametrize(
    ("sub_group_sizes", "has_xmx", "instructions"),
    [
        ([8, 16, 32], True, ("xmx8",)),
        ([16, 32], True, ("xmx16",)),
        ([32], True, ()),
        ([8, 16, 32], False, ()),
    ],
)
def test_intels_matrix_instructions_go_by_the_narrowest_sub_group(
    sub_group_sizes, has_xmx, instructions, monkeypatch
):
    monkeypatch.setattr(intel, "asked", lambda *_: [*sub_group_sizes, 0])
    extensions = "cl_intel_required_subgroup_size" + " cl_intel_subgroup_matrix_multiply_accumulate" * has_xmx
    card = gpu("Intel(R) Corporation", 0x8086, 512, extensions=extensions)
    assert traits_of(card).matrix_instructions == instructions


def test_another_familys_kernels_are_those_of_its_typical_card(device, monkeypatch):
    monkeypatch.setenv("LITENN_KERNELS", "apple")
    for traits in map(traits_of, (device.handle, H100)):
        assert (traits.family.name, traits.compute_units, traits.local_bytes) == ("apple", 16, 32768)
        assert not (traits.is_cpu or traits.compute_capability or traits.groups_cooperate or traits.merges)
        assert traits.matrix_instructions == ()


def test_an_unknown_family_is_refused(device):
    with pytest.raises(
        ValueError, match=r"LITENN_KERNELS must be one of 'cpu', 'gpu', .*'amd'.*not 'radeon'"
    ):
        traits_of(device.handle, "radeon")


def test_the_driver_answers_questions_that_bypass_pyopencl(device):
    answer = intel.asked("clGetDeviceInfo", [device.handle], cl.device_info.MAX_WORK_ITEM_SIZES)
    assert answer[:4] == [*device.handle.max_work_item_sizes, 0]
    assert not any(intel.asked("clGetDeviceInfo", [device.handle], 0x7777))
