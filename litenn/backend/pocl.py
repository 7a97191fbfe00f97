"""What litenn has to know about PoCL, the OpenCL runtime for CPUs.

The build that pip installs is PoCL 3.0 on LLVM 14, and it has two faults on newer processors:

- If LLVM has never heard of the CPU (AMD Zen 5, for one), it calls it "generic" and then refuses that
  name, so that nothing builds.
- If LLVM takes the CPU for an older one (Zen 4), kernels are built without AVX-512 but linked to
  built-ins that use it. A built-in on a 16-wide vector then kills the process.
"""

import atexit
import contextlib
import ctypes
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from litenn.backend.opencl import cl

_CACHE_VARIABLE = "POCL_CACHE_DIR"
_PIP_VERSION = "3.0-rc2"
_UNKNOWN_CPU = "x86_64-unknown-linux-gnu-generic"
_CPU_NAME_OFFSET = 640  # of the field `llvm_cpu` in that build's `struct _cl_device_id`
_AVX512_CPUS = ("avx512", "cascadelake", "cooperlake", "icelake", "tigerlake", "sapphirerapids")


def is_pocl(device: cl.Device) -> bool:
    return device.platform.name == "Portable Computing Language"


def is_from_pip(device: cl.Device) -> bool:
    return is_pocl(device) and device.driver_version == _PIP_VERSION


def safe_vector_width(device: cl.Device) -> int:
    """The widest float vector that the pip build runs; it reports 16 on every CPU."""
    if device.version.endswith(_UNKNOWN_CPU):
        return 16 if _has_avx512() else 8
    return 16 if any(name in device.version for name in _AVX512_CPUS) else 8


def name_unknown_cpu(device: cl.Device) -> None:
    """Make the pip build compile for a CPU it knows. It has no setting for that, so set the field itself."""
    if not (is_from_pip(device) and device.version.endswith(_UNKNOWN_CPU)):
        return
    cpu_name = ctypes.c_char_p.from_address(device.int_ptr + _CPU_NAME_OFFSET)
    if cpu_name.value == b"generic":
        # These constants live as long as this module, so the driver's pointer stays valid.
        cpu_name.value = b"skylake-avx512" if _has_avx512() else b"haswell"


@contextlib.contextmanager
def writable_cache() -> Iterator[None]:
    """PoCL lists no device if it cannot write to its cache. Lend it a folder while it starts."""
    chosen = os.environ.get(_CACHE_VARIABLE)
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(chosen or f"{home}/pocl/kcache").absolute()
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        yield
        return
    with contextlib.suppress(OSError):  # other drivers do without
        os.environ[_CACHE_VARIABLE] = tempfile.mkdtemp(prefix="litenn-pocl-")
        atexit.register(_remove, os.environ[_CACHE_VARIABLE], os.getpid())
    try:
        yield
    finally:
        os.environ.pop(_CACHE_VARIABLE, None)
        os.environ.update({_CACHE_VARIABLE: chosen} if chosen else {})


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # not in a forked child
        shutil.rmtree(folder, ignore_errors=True)


def _has_avx512() -> bool:
    return "avx512vl" in Path("/proc/cpuinfo").read_text()
