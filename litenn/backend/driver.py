"""The driver's compiler: from text to a program, and from a program to its binary and back."""

import contextlib
import re
import threading
import warnings
from collections.abc import Sequence
from typing import cast

from litenn.backend import environment, pocl
from litenn.backend.errors import KernelError
from litenn.backend.opencl import cl
from litenn.backend.source import Source, digest

# NVIDIA's driver builds for sm_90, and refuses the instructions of sm_90a. So kernels hide those behind
# this comment. A program's binary is PTX text, which is built again without it, for the other target.
SM_90A = "// sm_90a: "
# OpenCL C has no words for this either, so it too goes into the PTX.
TWO_GROUPS_A_UNIT = "// The compiler is told to leave registers for two work-groups in each compute unit."
# An attribute for Intel's GPUs: half as many threads on an execution unit get twice the registers. Some
# compilers use those without saying so in the binary, unless the whole program is also built with an option.
TWICE_THE_REGISTERS = 'annotate("num-thread-per-eu 4")'

_OPTIONS = ["-cl-std=CL1.2", "-w"]
_building = threading.Lock()  # a build changes the environment, which threads share


def identity(device: cl.Device) -> str:
    """The same for devices that can run each other's binaries."""
    return digest(device.platform.version, device.name, device.version, device.driver_version, *_OPTIONS)


def compiled(context: cl.Context, text: str) -> cl.Program:
    pocl.check_room(context.devices[0], pocl.BYTES_TO_COMPILE)
    options = options_for(text, context.devices[0].version)
    if text.startswith(pocl.DECLARATIONS) and options == _OPTIONS:
        with contextlib.suppress(cl.Error):  # some other release of PoCL may need its header
            return _built(cl.Program(context, text), [*options, pocl.WITHOUT_HEADER])
    try:
        program = _built(cl.Program(context, text), options)
        if SM_90A in text or TWO_GROUPS_A_UNIT in text:
            program = loaded(context, _edited(binary_of(program), text))
        return program
    except (cl.RuntimeError, cl.LogicError) as error:
        raise KernelError(_explain(str(error), text)) from None


def loaded(context: cl.Context, binary: bytes) -> cl.Program:
    pocl.check_room(context.devices[0], 2 * len(binary))
    return _built(cl.Program(context, context.devices, [binary]))


def binary_of(program: cl.Program) -> bytes:
    return bytes(cast(list[bytes], program.get_info(cl.program_info.BINARIES))[0])


def options_for(text: str, device_version: str) -> list[str]:
    options = _OPTIONS
    if "sub_group_shuffle" in text:  # drivers hide these built-ins from OpenCL C 1.2
        standard = "CL3.0" if device_version.startswith("OpenCL 3") else "CL2.0"
        options = [f"-cl-std={standard}", "-cl-uniform-work-group-size", "-w"]
    return [*options, "-cl-intel-256-GRF-per-thread"] if TWICE_THE_REGISTERS in text else options


def builds_alone(source: Source) -> bool:
    """Whether it is a user's program, or asks for something that would change a whole program."""
    return source.is_program or TWO_GROUPS_A_UNIT in source.text or TWICE_THE_REGISTERS in source.text


def _edited(ptx: bytes, text: str) -> bytes:
    if SM_90A in text:
        ptx = re.sub(rb"\.target sm_90\b", b".target sm_90a", ptx).replace(SM_90A.encode(), b"")
    return re.sub(rb"\.reqntid .*", rb"\g<0>\n.minnctapersm 2", ptx) if TWO_GROUPS_A_UNIT in text else ptx


def _built(program: cl.Program, options: Sequence[str] = _OPTIONS) -> cl.Program:
    with _building, environment.changed(dict.fromkeys(environment.ADDING_OPTIONS)), warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        program.build(list(options))
    pocl.refuse_extra_flags(program)
    return program


def _explain(log: str, text: str) -> str:
    """The driver's log, followed by the lines that it complains about."""
    lines = text.splitlines()
    numbers = sorted({int(number) for number in re.findall(r":(\d+):\d+", log)})
    quoted = [f"line {number}: {lines[number - 1].strip()}" for number in numbers if 0 < number <= len(lines)]
    return "\n".join(("the driver could not build a kernel.", log, *quoted))
