"""`litenn devices`: the machine's devices in words."""

from litenn.backend import discovery
from litenn.backend.device import Device
from litenn.backend.opencl import cl
from litenn.tools.units import counted, figure

_KINDS = {cl.device_type.GPU: "GPU", cl.device_type.CPU: "CPU"}


def list_devices() -> None:
    default = discovery.get_current()
    for index, device in enumerate(discovery.get_all()):
        print(heading(index, device, is_default=device is default))
        if device.turned_off:
            print(f"  Turned off by `litenn doctor`: {', '.join(device.turned_off)}")


def heading(index: int, device: Device, is_default: bool = False) -> str:
    handle = device.handle
    kind = next((name for flag, name in _KINDS.items() if handle.type & flag), "Accelerator")
    units, gibibytes = counted(handle.max_compute_units, "compute unit"), handle.global_mem_size / 2**30
    return (
        f"{index}: {device.name}{' (default)' * is_default}\n"
        f"  {kind} with {units} and {figure(gibibytes)} GiB\n"
        f"  {handle.platform.name}, driver {handle.driver_version}"
    )
