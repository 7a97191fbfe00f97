"""The four element types, and how OpenCL C spells them and their values."""

import math
from typing import Any

import numpy as np

DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
FLOAT32: DType = np.dtype(np.float32)

C_TYPES = {BOOL: "uchar", UINT8: "uchar", INT32: "int", FLOAT32: "float"}


def literal(value: Any) -> str:
    """A NumPy scalar as C text that reads back to the same bits."""
    if value.dtype != FLOAT32:
        text = "INT_MIN" if value == np.int32(-(2**31)) else str(int(value))
    elif math.isnan(value):
        text = "NAN"
    elif math.isinf(value):
        text = "INFINITY" if value > 0 else "-INFINITY"
    else:
        text = f"{value!s}f"
    return f"({text})" if text.startswith("-") else text
