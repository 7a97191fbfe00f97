"""pyopencl, imported with its disk caches off: they fail on folders that are read-only or shared."""

import functools
from typing import TYPE_CHECKING, Any

from litenn.backend import environment


def _import_without_caches() -> Any:
    with environment.changed({"PYOPENCL_NO_CACHE": "1"}):
        import pyopencl.invoker
    # For each kernel object it would compile some Python, whose text then stays in memory for good.
    generate = pyopencl.invoker._generate_enqueue_and_set_args_module
    pyopencl.invoker._generate_enqueue_and_set_args_module = functools.cache(generate)
    return pyopencl


if TYPE_CHECKING:
    import pyopencl as cl
else:
    cl = _import_without_caches()

__all__ = ["cl"]
