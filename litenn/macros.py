"""Shape-accessor macros for writing kernels. Each function returns OpenCL C text."""

from litenn.backend.macros import (
    axes_idxs_from_var,
    axes_order_enum,
    axes_seq_enum,
    define_axes_accessor,
    define_axes_sizes,
    include_constants_pi,
    include_hash,
)

__all__ = [
    "axes_idxs_from_var",
    "axes_order_enum",
    "axes_seq_enum",
    "define_axes_accessor",
    "define_axes_sizes",
    "include_constants_pi",
    "include_hash",
]
