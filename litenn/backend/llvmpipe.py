"""llvmpipe, on which Mesa's Rusticl runs on a CPU. It emulates a GPU, and has a GPU driver's compiler."""

import numpy as np

from litenn.backend import driver
from litenn.backend.errors import DeviceError
from litenn.backend.opencl import cl

_STEPS = 100_000
_COUNT = """__kernel void count(volatile __global int* numbers) {
    for (int step = 0; step < numbers[0]; step++) numbers[1]++;
}"""


def is_llvmpipe(device: cl.Device) -> bool:
    return device.name.startswith("llvmpipe")


def refuse_if_loops_are_cut(queue: cl.CommandQueue) -> None:
    """Older releases silently leave all loops after 65,535 steps in total, which any large op can take."""
    numbers = np.array([_STEPS, 0], np.int32)
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=numbers)
    cl.Kernel(driver.compiled(queue.context, _COUNT), "count")(queue, (1,), (1,), buffer)
    cl.enqueue_copy(queue, numbers, buffer)
    if numbers[1] != _STEPS:
        raise DeviceError(
            f"llvmpipe of Mesa {queue.device.driver_version} cuts loops off after {numbers[1]:,} steps, "
            "so results would be wrong. Use Mesa 25 or later, or PoCL"
        )
