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
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from litenn.backend import environment
from litenn.backend.cache import cache_folder
from litenn.backend.errors import DeviceError
from litenn.backend.opencl import cl
from litenn.backend.scratch import Scratch
from litenn.backend.source import Source, joined

DECLARATIONS = Path(__file__).with_name("pocl_builtins.cl").read_text(encoding="utf-8")
WITHOUT_HEADER = "-D_OPENCL_H_"  # its include guard
BYTES_TO_COMPILE = 4 << 20  # more than the files of one build take

_PIP_VERSION = "3.0-rc2"
_UNKNOWN_CPU = "x86_64-unknown-linux-gnu-generic"
_CPU_NAME_OFFSET = 640  # of the field `llvm_cpu` in that build's `struct _cl_device_id`
_LONE_ITEM = re.compile(
    r"__kernel __attribute__\(\(reqd_work_group_size\(1, 1, 1\)\)\)\nvoid \w+\(([^)]+)\) \{"
)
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


def program_text(sources: Sequence[Source]) -> str:
    """What `joined` gives, in a form that PoCL compiles several times sooner."""
    return joined(sources) if sources[0].is_program else DECLARATIONS + joined(sources, _adapted)


def _adapted(source: Source) -> Source:
    """PoCL 3.0 crashes on a static function that gets an array of vectors in local memory."""
    if "__local" in source.text:
        return source._replace(text=source.text.replace("static void", "void"))
    return _outlined(source)


def _outlined(source: Source) -> Source:
    """A CPU's kernel as a function, and a kernel that only calls it. That halves the time to compile.

    PoCL makes several copies of a kernel, and wraps each in loops over the work-items of a group.
    """
    head = _LONE_ITEM.search(source.text)
    if head is None:
        return source
    arguments = ", ".join(parameter.split()[-1] for parameter in head[1].split(","))
    ids = {"get_group_id": "own_group", "get_global_id": "own_group", "get_local_id": "0"}
    body = re.sub(rf"({'|'.join(ids)})\(0\)", lambda call: ids[call[1]], source.text[head.end() :])
    # Unless it is told otherwise, LLVM splits a float16 over two registers, of which it then has too few.
    hints = "noinline, min_vector_width(512)" if "float16 " in body else "noinline"
    function = f"__attribute__(({hints})) static void outlined(const size_t own_group,{head[1]}) {{{body}"
    text = f"{source.text[: head.start()]}{function}\n{head[0]} outlined(get_group_id(0), {arguments}); }}"
    return source._replace(text=text, functions=(*source.functions, "outlined"))


def prepare(device: cl.Device) -> None:
    """Call this before anything is built for `device`."""
    if is_pocl(device):
        # Or it would pass over a binary's code, and compile each kernel again at its first launch.
        os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
        _name_unknown_cpu(device)


def finish_at_exit(queue: cl.CommandQueue) -> None:
    """PoCL's threads would go on with their kernels while the process ends, and could crash it."""
    owner = os.getpid()  # a forked child has no such threads
    if is_pocl(queue.device):
        atexit.register(lambda: queue.finish() if os.getpid() == owner else None)


def _name_unknown_cpu(device: cl.Device) -> None:
    """Make the pip build compile for a CPU it knows. It has no setting for that, so set the field itself."""
    if not (is_from_pip(device) and device.version.endswith(_UNKNOWN_CPU)):
        return
    cpu_name = ctypes.c_char_p.from_address(device.int_ptr + _CPU_NAME_OFFSET)
    if cpu_name.value == b"generic":
        # These constants live as long as this module, so the driver's pointer stays valid.
        cpu_name.value = b"skylake-avx512" if _has_avx512() else b"haswell"


def scratch_cache() -> contextlib.AbstractContextManager[None]:
    """Give PoCL an empty folder for its own cache while it starts.

    One damaged file in there would abort the process, and if PoCL cannot write there it lists no device.
    """
    scratch = _scratch()
    return environment.changed({"POCL_CACHE_DIR": str(scratch.path) if scratch else None})


def check_room(device: cl.Device, byte_count: int) -> None:
    """PoCL runs even a cached kernel from a file, and aborts the process if it cannot write one."""
    if is_pocl(device) and (scratch := _scratch()):
        try:
            scratch.check_room(byte_count)
        except OSError as error:
            raise DeviceError(
                f"PoCL cannot write its kernels to {scratch.path.parent}: {error}. "
                "Make room there, or set TMPDIR to another folder"
            ) from error


def refuse_extra_flags(program: Any) -> None:
    """Hiding the variable is too late if other code in this process has built something: PoCL keeps it."""
    if flags := os.environ.get("POCL_EXTRA_BUILD_FLAGS", "").strip():
        (device,) = program.get_info(cl.program_info.DEVICES)
        if program.get_build_info(device, cl.program_build_info.OPTIONS).rstrip().endswith(flags):
            raise DeviceError(
                f"PoCL adds {flags} to every kernel, which can make it wrong. Unset POCL_EXTRA_BUILD_FLAGS"
            )


@functools.cache
def _scratch() -> Scratch | None:
    with contextlib.suppress(OSError):  # other drivers do without
        return Scratch("pocl", _folder_for_code())
    return None


def _folder_for_code() -> Path:
    """The temporary folder, unless it is full or the system lets no code run from it."""
    temporary = Path(tempfile.gettempdir())
    forbids_code = hasattr(os, "ST_NOEXEC") and os.statvfs(temporary).f_flag & os.ST_NOEXEC
    is_full = shutil.disk_usage(temporary).free < BYTES_TO_COMPILE
    return cache_folder().absolute() if forbids_code or is_full else temporary


def _has_avx512() -> bool:
    return "avx512vl" in Path("/proc/cpuinfo").read_text()
