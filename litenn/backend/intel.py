"""What drivers tell through an extension of Intel's. pyopencl refuses to ask, so this calls its loader."""

import ctypes
import functools
import sys

from litenn.backend.opencl import cl

_EXTENSION = "cl_intel_required_subgroup_size"
_SUB_GROUP_SIZES, _SPILL_MEM_SIZE = 0x4108, 0x4109


def narrowest_simd(device: cl.Device) -> int | None:
    """The lanes of an execution unit: 8 up to the Arc A series, and 16 since."""
    if _EXTENSION not in device.extensions:
        return None
    return min(filter(None, asked("clGetDeviceInfo", [device], _SUB_GROUP_SIZES)), default=None)


def spilled_bytes(kernel: cl.Kernel, device: cl.Device) -> int:
    """What one hardware thread keeps in memory for want of registers. 0 if the driver does not say."""
    if _EXTENSION not in device.extensions:
        return 0
    return asked("clGetKernelWorkGroupInfo", [kernel, device], _SPILL_MEM_SIZE)[0]


def asked(function: str, handles: list[cl.Kernel | cl.Device], question: int) -> list[int]:
    """The driver's answer as 64-bit numbers. All that it does not write stays 0."""
    answer, pointers = (ctypes.c_uint64 * 16)(), [ctypes.c_void_p(each.int_ptr) for each in handles]
    _loader()[function](*pointers, question, ctypes.c_size_t(ctypes.sizeof(answer)), answer, None)
    return list(answer)


@functools.cache
def _loader() -> ctypes.CDLL:
    """Outside Windows, pyopencl may have brought its own, whose functions are found through it."""
    return ctypes.CDLL("OpenCL" if sys.platform == "win32" else sys.modules["pyopencl._cl"].__file__)
