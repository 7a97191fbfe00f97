"""The errors that a device or its compiler can cause."""


class DeviceError(RuntimeError):
    """There is no usable OpenCL device, or the one in use failed."""


class KernelError(RuntimeError):
    """The driver refused to build a kernel."""


class KernelTooLarge(KernelError):
    """A kernel needs more registers than it can have. One with smaller tiles may do."""
