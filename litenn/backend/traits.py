"""The facts about a device that decide how its kernels are written."""

import os
from typing import NamedTuple

from litenn.backend import pocl
from litenn.backend.opencl import cl


class Traits(NamedTuple):
    is_cpu: bool  # long loops in lone work-items, rather than many work-items that share local memory
    group_size: int  # work-items in a work-group; a power of two
    vector_width: int  # floats in a CPU register
    compute_units: int
    local_bytes: int
    max_arguments: int
    compute_capability: int  # of an NVIDIA card, such as 86 for 8.6; otherwise 0
    loses_subtractions: bool  # Intel's CPU compiler turns a loop of `sum -= x` into 0, with AVX-512
    groups_cooperate: bool  # whether the work-groups of one launch can be made to see each other's results
    merges: bool  # whether a kernel is known to give the same bits as a function of a merged one


def traits_of(device: cl.Device, style: str | None = None) -> Traits:
    """`style`, by default $LITENN_KERNELS, forces the "cpu" or the "gpu" kernels onto any device."""
    style = style or os.environ.get("LITENN_KERNELS")
    if not style:
        style = "gpu" if device.type & cl.device_type.GPU else "cpu"
    if style not in ("cpu", "gpu"):
        raise ValueError(f"LITENN_KERNELS must be 'cpu' or 'gpu', not {style!r}")
    width = pocl.safe_vector_width(device) if pocl.is_from_pip(device) else device.native_vector_width_float
    largest_group = 1 << (min(device.max_work_group_size, device.max_work_item_sizes[0]).bit_length() - 1)
    cooperate = style == "gpu" and _compute_capability(device) >= 80
    return Traits(
        is_cpu=style == "cpu",
        group_size=1 if style == "cpu" else min(256, largest_group),
        vector_width=min(max(width, 4), 16),
        compute_units=device.max_compute_units,
        local_bytes=min(device.local_mem_size, 48 * 1024),
        max_arguments=min(device.max_parameter_size, 4096) // 8 - 8,
        compute_capability=_compute_capability(device),
        loses_subtractions="Intel" in device.platform.name and bool(device.type & cl.device_type.CPU),
        groups_cooperate=cooperate,
        # Intel's CPU compiler gives other last bits, and PoCL miscompiles two GPU products in one kernel.
        merges=cooperate or (style == "cpu" and pocl.is_pocl(device)),
    )


def _compute_capability(device: cl.Device) -> int:
    if "cl_nv_device_attribute_query" not in device.extensions:
        return 0
    major, minor = cl.device_info.COMPUTE_CAPABILITY_MAJOR_NV, cl.device_info.COMPUTE_CAPABILITY_MINOR_NV
    return int(f"{device.get_info(major)}{device.get_info(minor)}")
