"""`jit`: record a function once, then replay its fused kernels while nothing that it read changes."""

from litenn.core.jit.jitted import Jitted, jit

__all__ = ["Jitted", "jit"]
