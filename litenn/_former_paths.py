"""Keeps importable the modules in which earlier releases defined public names. Pickles refer to them."""

import functools
import sys
from types import ModuleType

_MODULES_IN_OPS = """
    activations algebra arranging bias_act convolution creation custom.kernels cyclic cyclic.symmetry einsum
    functions gradcheck joining lookups losses norms operators pooling random reductions scans shapes snake
"""


def restore() -> None:
    """Each of them looks its names up in `litenn` itself."""
    for path in _MODULES_IN_OPS.split():
        parent, _, name = f"litenn.ops.{path}".rpartition(".")
        module = sys.modules[f"{parent}.{name}"] = ModuleType(f"{parent}.{name}")
        vars(module)["__getattr__"] = functools.partial(getattr, sys.modules["litenn"])
        setattr(sys.modules[parent], name, module)
