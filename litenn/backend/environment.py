"""The environment variables that reach a driver's compiler, and a way to change some for a while."""

import contextlib
import os
from collections.abc import Iterator, Mapping

# Each adds options to every build. One such as -cl-fast-relaxed-math makes kernels wrong.
ADDING_OPTIONS = (
    "PYOPENCL_BUILD_OPTIONS",
    "POCL_EXTRA_BUILD_FLAGS",
    "AMD_OCL_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS_APPEND",
    "AMD_OCL_LINK_OPTIONS",
    "AMD_OCL_LINK_OPTIONS_APPEND",
)
_OF_DRIVERS = ("POCL_", "AMD_OCL_", "IGC_", "CL_CONFIG_", "RUSTICL_", "OCLGRIND_BUILD_")
_NOT_FOR_THE_COMPILER = (
    "POCL_AFFINITY",
    "POCL_CACHE_DIR",
    "POCL_CPU_MAX_CU_COUNT",
    "POCL_MAX_PTHREAD_COUNT",
    "POCL_WORK_GROUP_SPECIALIZATION",
)


def compiler_settings() -> list[str]:
    """The drivers' variables that may change a binary. One that is not known to be harmless counts."""
    ignored = (*ADDING_OPTIONS, *_NOT_FOR_THE_COMPILER)
    names = sorted(name for name in os.environ if name.startswith(_OF_DRIVERS) and name not in ignored)
    return [f"{name}={os.environ[name]}" for name in names]


@contextlib.contextmanager
def changed(values: Mapping[str, str | None]) -> Iterator[None]:
    """Inside, the variables have these values. None stands for unset."""
    before = {name: os.environ.get(name) for name in values}
    _update(values)
    try:
        yield
    finally:
        _update(before)


def _update(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
