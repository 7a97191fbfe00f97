"""How the work-items that share a row combine their results: in local memory, and within sub-groups."""

import functools
from pathlib import Path

import numpy as np

from litenn.backend import events
from litenn.backend.device import Device
from litenn.backend.errors import DeviceError, KernelError
from litenn.backend.source import Source
from litenn.backend.traits import Traits
from litenn.compiler.codegen import helpers, templates
from litenn.graph import Reducer

_SUB_GROUP_SIZES = {"": "1", "ptx": "32", "amdgcn": "32", "khr": "(int)get_max_sub_group_size()"}

helpers.define_file(Path(__file__).with_name("shuffles.cl"))


def combining_function(traits: Traits, reducer: Reducer, scalar: str, width: int = 1) -> str:
    """The name of a function from `combine_lanes.cl`. It adds in the same order with any sub-groups."""
    c_type = f"{scalar}{width}" if width > 1 else scalar
    return helpers.define(
        templates.render(
            "compiler/codegen/combine_lanes.cl",
            name=f"{traits.shuffle}_{c_type}_{reducer.name}_of_lanes".lstrip("_"),
            reducer=reducer,
            type=c_type,
            scalar=scalar,
            parts=[f".s{part:x}" for part in range(width)] if width > 1 else [""],
            shuffle=traits.shuffle,
            sub_group_size=_SUB_GROUP_SIZES[traits.shuffle],
        )
    )


def with_working_shuffle(device: Device) -> Traits:
    """The device's traits, without sub-groups if those are not as the kernels take them to be."""
    traits = device.traits
    if traits.shuffle in ("", "ptx") or _passes_probe(device, traits.shuffle, min(traits.group_size, 64)):
        return traits
    return traits._replace(shuffle="")


@functools.cache
def _passes_probe(device: Device, shuffle: str, group_size: int) -> bool:
    kernel_text = templates.render(
        "compiler/codegen/shuffle_probe.cl", shuffle=shuffle, sub_group_size=_SUB_GROUP_SIZES[shuffle]
    )
    text = "\n\n".join((*helpers.needed_by([f"{shuffle}_shuffle"]), kernel_text))
    runtime, is_wrong = device.runtime, np.ones(group_size, np.int32)
    try:
        with device.lock, events.unobserved():
            (kernel,) = runtime.programs.kernels([Source("probe", text, is_program=True)])
            buffer = runtime.upload(is_wrong.copy())
            kernel.set_arg(0, buffer.block.memory)
            runtime.run([(runtime.queue, kernel, is_wrong.shape, is_wrong.shape)], [None])
            runtime.download(buffer, is_wrong)
    except (KernelError, DeviceError):
        return False
    return not is_wrong.any()
