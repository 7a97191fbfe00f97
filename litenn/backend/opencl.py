"""pyopencl, imported with its disk caches off: they fail on folders that are read-only or shared."""

import functools
import os
from typing import TYPE_CHECKING, Any

_SWITCH = "PYOPENCL_NO_CACHE"


def _import_without_caches() -> Any:
    is_ours = _SWITCH not in os.environ
    os.environ.setdefault(_SWITCH, "1")
    try:
        import pyopencl.invoker
    finally:
        if is_ours:
            del os.environ[_SWITCH]
    # For each kernel object it would compile some Python, whose text then stays in memory for good.
    generate = pyopencl.invoker._generate_enqueue_and_set_args_module
    pyopencl.invoker._generate_enqueue_and_set_args_module = functools.cache(generate)
    return pyopencl


if TYPE_CHECKING:
    import pyopencl as cl
else:
    cl = _import_without_caches()

__all__ = ["cl"]
