"""The facts about a device that decide how its kernels are written."""

import os
from typing import NamedTuple

from litenn.backend import intel, llvmpipe, pocl
from litenn.backend.families import FAMILIES, NVIDIA, Family, family_of
from litenn.backend.opencl import cl

_STYLES = ("cpu", "gpu", *FAMILIES)
_AMD_INSTRUCTIONS = {"gfx11": "wmma_rdna3", "gfx120": "wmma_rdna4"}


class Traits(NamedTuple):
    is_cpu: bool  # long loops in lone work-items, rather than many work-items that share local memory
    group_size: int  # work-items in a work-group; a power of two
    vector_width: int  # floats in a CPU register
    compute_units: int  # a CPU's threads, or a GPU's cores
    local_bytes: int
    max_arguments: int
    compute_capability: int  # of an NVIDIA card, such as 86 for 8.6; otherwise 0
    loses_subtractions: bool  # Intel's CPU compiler gets `sum -= x` in a loop wrong, and `-x` at a barrier
    groups_cooperate: bool  # whether the work-groups of one launch can be made to see each other's results
    merges: bool  # whether a kernel is known to give the same bits as a function of a merged one
    family: Family  # that GPU kernels are written for
    shuffle: str  # how a sub-group swaps values: "ptx", "khr", "amdgcn", or "" if it cannot
    matrix_instructions: tuple[str, ...] = ()  # that it should have, the fastest first (ops/matrix_units)
    # Only `litenn doctor` turns these off (fast_paths.py). Their ops then take a plainer form.
    tiles_products: bool = True
    tiles_attention: bool = True
    has_depthwise: bool = True
    walks_sequences: bool = True  # whether an LSTM's or a GRU's steps are one kernel
    joins_rows: bool = True  # whether a tile of rows goes through many ops, or many steps, in one kernel
    forms_teams: bool = True  # of work-groups in that kernel, on the cards that allow it

    @property
    def resident_items(self) -> int:
        """The work-items that fill a GPU."""
        return self.compute_units * self.family.core_items


def traits_of(device: cl.Device, style: str | None = None) -> Traits:
    """`style`, by default $LITENN_KERNELS, forces "cpu" or "gpu" kernels, or a family's, onto any device.

    The "gpu" kernels are those of the device's own family, and on a CPU those of NVIDIA's that need no PTX.
    """
    is_gpu = bool(device.type & cl.device_type.GPU) or llvmpipe.is_llvmpipe(device)
    style = style or os.environ.get("LITENN_KERNELS") or ("gpu" if is_gpu else "cpu")
    if style not in _STYLES:
        raise ValueError(f"LITENN_KERNELS must be one of {', '.join(map(repr, _STYLES))}, not {style!r}")
    family = family_of(device) if is_gpu else NVIDIA
    cores = _cores(device, family) if is_gpu else device.max_compute_units
    capability = _compute_capability(device)
    if style in FAMILIES and not (is_gpu and style == family.name):
        family, cores, capability = FAMILIES[style], FAMILIES[style].typical_cores, 0
    width = pocl.safe_vector_width(device) if pocl.is_from_pip(device) else device.native_vector_width_float
    largest_group = 1 << (min(device.max_work_group_size, device.max_work_item_sizes[0]).bit_length() - 1)
    cooperate = style != "cpu" and capability >= 80
    is_intel_cpu = "Intel" in device.platform.name and bool(device.type & cl.device_type.CPU)
    return Traits(
        is_cpu=style == "cpu",
        group_size=1 if style == "cpu" else min(256, largest_group),
        vector_width=min(max(width, 4), 16),
        compute_units=cores,
        local_bytes=min(device.local_mem_size, family.local_bytes),
        max_arguments=min(device.max_parameter_size, 4096) // 8 - 8,
        compute_capability=capability,
        loses_subtractions=is_intel_cpu,
        groups_cooperate=cooperate,
        # Intel's CPU compiler gives other last bits, and PoCL miscompiles two GPU products in one kernel.
        merges=cooperate or (style == "cpu" and pocl.is_pocl(device)),
        family=family,
        # Intel's CPU compiler gets shuffles wrong after a barrier that a job of a launch skips.
        shuffle="" if style == "cpu" or is_intel_cpu else _shuffle(device, capability),
        matrix_instructions=() if style == "cpu" else _matrix_instructions(device, capability),
    )


def _cores(gpu: cl.Device, family: Family) -> int:
    units_a_core = family.units_a_core
    if "Mesa" in gpu.platform.vendor:
        units_a_core = family.mesa_units_a_core
    elif lanes := intel.narrowest_simd(gpu):
        units_a_core = max(units_a_core * family.simd_width // lanes, 1)
    return max(gpu.max_compute_units // units_a_core, 1)


def _shuffle(device: cl.Device, compute_capability: int) -> str:
    if compute_capability >= 70:
        return "ptx"
    if "cl_khr_subgroup_shuffle" in device.extensions.split():
        return "khr"
    return "amdgcn" if device.name.startswith("gfx") else ""  # AMD's driver has it only as a Clang built-in


def _matrix_instructions(device: cl.Device, compute_capability: int) -> tuple[str, ...]:
    if compute_capability >= 80:
        return ("wgmma", "mma") if compute_capability == 90 else ("mma",)
    if "cl_intel_subgroup_matrix_multiply_accumulate" in device.extensions.split():
        return tuple(f"xmx{lanes}" for lanes in (8, 16) if lanes == intel.narrowest_simd(device))
    return tuple(name for chip, name in _AMD_INSTRUCTIONS.items() if device.name.startswith(chip))


def _compute_capability(device: cl.Device) -> int:
    if "cl_nv_device_attribute_query" not in device.extensions:
        return 0
    major, minor = cl.device_info.COMPUTE_CAPABILITY_MAJOR_NV, cl.device_info.COMPUTE_CAPABILITY_MINOR_NV
    return int(f"{device.get_info(major)}{device.get_info(minor)}")
