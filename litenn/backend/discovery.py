"""Finds the machine's devices, and keeps the choice of which one new tensors go to."""

import contextlib
import os
import sys
import threading
from collections.abc import Sequence

from litenn.backend import llvmpipe, pocl
from litenn.backend.device import Device
from litenn.backend.errors import DeviceError
from litenn.backend.memory import MemoryStats
from litenn.backend.opencl import cl

DeviceLike = Device | int | str

_INSTALL_ADVICE = {
    "win32": "Install your GPU's current driver, or Intel's CPU Runtime for OpenCL.",
    "darwin": "macOS has OpenCL built in, but most virtual machines do not offer it.",
    "linux": "Install your GPU's driver with its OpenCL part. To run on the CPU, install the package "
    "pocl-opencl-icd, or without root: pip install 'pyopencl[pocl]' (litenn's extra `cpu`).",
}

_SECOND_DRIVERS = ("OpenCLOn12", "rusticl", "Clover")  # Windows' layer over Direct3D, and Mesa's two
_MICROSOFT = 0x1414  # the maker of the "Basic Render Driver"

_devices: list[Device] = []
_current: Device | None = None
_searching = threading.Lock()


def get_all() -> list[Device]:
    """Every OpenCL device, the best first: discrete GPUs, integrated GPUs, then CPUs."""
    with _searching:
        if not _devices:
            found = _search()
            _devices.extend(map(Device, sorted(found, key=lambda x: (_is_surplus(x, found), _rank(x)))))
    return list(_devices)


def get_distinct() -> list[Device]:
    """Those over which to spread work: each piece of hardware once, under the best driver that lists it."""
    handles = [device.handle for device in get_all()]
    return [
        device
        for place, device in enumerate(get_all())
        if not _is_surplus(device.handle, handles)
        and not any(_is_same_hardware(device.handle, better) for better in handles[:place])
    ] or get_all()


def get_current() -> Device:
    """The device that new tensors go to: the best one, unless `set_current` or $LITENN_DEVICE chose."""
    global _current
    if _current is None:
        choice = os.environ.get("LITENN_DEVICE", "").strip() or "0"
        _current = find(int(choice) if choice.isdecimal() and len(choice) < 3 else choice)
    return _current


def set_current(device: DeviceLike) -> None:
    """Choose a device: one from `get_all()`, its index there, or a part of its name."""
    global _current
    _current = find(device)


def is_chosen() -> bool:
    """Whether the user has picked a device, or has started to use the default one."""
    return _current is not None or bool(os.environ.get("LITENN_DEVICE", "").strip())


def wait() -> None:
    """Return once every device has finished its queued work."""
    for device in _devices:
        device.wait()


def memory_stats() -> MemoryStats:
    """The current device's memory in bytes: `.in_use`, `.peak` and `.reserved`."""
    device = get_current()
    with device.lock:
        return device.runtime.pool.stats()


def find(choice: DeviceLike) -> Device:
    if isinstance(choice, Device):
        return choice
    if not isinstance(choice, int | str):
        raise TypeError(f"a device is chosen by itself, its index or a part of its name, not by {choice!r}")
    devices = get_all()
    if not devices:
        advice = _INSTALL_ADVICE.get(sys.platform, _INSTALL_ADVICE["linux"])
        raise DeviceError(f"found no OpenCL device. {advice}")
    for index, device in enumerate(devices):
        if choice == index or (isinstance(choice, str) and choice.lower() in device.name.lower()):
            return device
    listing = ", ".join(f"{index}: {device.name}" for index, device in enumerate(devices))
    raise ValueError(f"no device matches {choice!r}. The devices are {listing}")


def _search() -> list[cl.Device]:
    if os.environ.get("OCL_ICD_FILENAMES") == "":  # pyopencl's loader would write past its list of drivers
        del os.environ["OCL_ICD_FILENAMES"]
    handles: list[cl.Device] = []
    with pocl.scratch_cache(), contextlib.suppress(cl.Error):  # the loader raises if there is no driver
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):  # one broken driver must not hide the others
                handles += [
                    each for each in platform.get_devices() if each.available and each.compiler_available
                ]
    return list(dict.fromkeys(handles))  # a driver that is registered twice lists its devices twice


def _is_surplus(handle: cl.Device, others: Sequence[cl.Device]) -> bool:
    """Whether it is a GPU that its maker's own driver lists too, or one that Windows emulates."""
    if handle.platform.name not in _SECOND_DRIVERS:
        return False
    native = (x for x in others if x.platform.name not in _SECOND_DRIVERS and x.type & cl.device_type.GPU)
    return handle.vendor_id in (_MICROSOFT, *(each.vendor_id for each in native))


def _is_same_hardware(one: cl.Device, other: cl.Device) -> bool:
    """Each runtime for CPUs takes the whole host. Like cards are all listed by one driver."""
    if one.type & other.type & cl.device_type.CPU:
        return True
    return one.platform != other.platform and (one.vendor_id, one.name) == (other.vendor_id, other.name)


def _rank(handle: cl.Device) -> tuple[bool, ...]:
    is_gpu = bool(handle.type & cl.device_type.GPU)
    return (
        llvmpipe.is_llvmpipe(handle),
        not is_gpu,
        is_gpu and _is_integrated(handle),
        pocl.is_from_pip(handle),
    )


def _is_integrated(handle: cl.Device) -> bool:
    try:
        return bool(handle.host_unified_memory)
    except cl.Error:  # optional since OpenCL 2.0
        return False


def _disable_devices() -> None:
    for device in _devices:
        device.disable_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disable_devices)
