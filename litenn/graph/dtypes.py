"""The element types, and how OpenCL C stores, computes and writes each."""

import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
UINT32: DType = np.dtype(np.uint32)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)

NARROW_TYPES = frozenset((FLOAT16, BFLOAT16))  # only for storage: kernels compute in float32
FLOAT_TYPES = NARROW_TYPES | {FLOAT32}


class ElementType(NamedTuple):
    rank: int  # mixed operands take the highest
    stored: str  # in buffers
    computed: str  # in variables
    from_integer: str
    from_float: str  # a plain cast of a float that does not fit is undefined


ELEMENT_TYPES = {
    BOOL: ElementType(0, "uchar", "bool", "{0} != 0", "{0} != 0.0f"),
    UINT8: ElementType(1, "uchar", "uchar", "(uchar){0}", "(uchar)convert_int_sat({0})"),
    INT32: ElementType(2, "int", "int", "(int){0}", "convert_int_sat({0})"),
    UINT32: ElementType(3, "uint", "uint", "(uint){0}", "convert_uint_sat({0})"),
    FLOAT16: ElementType(4, "ushort", "float", "(float){0}", "{0}"),
    BFLOAT16: ElementType(4, "ushort", "float", "(float){0}", "{0}"),
    FLOAT32: ElementType(5, "float", "float", "(float){0}", "{0}"),
}


def widened_type(dtype: DType) -> DType:
    return FLOAT32 if dtype in NARROW_TYPES else dtype


def literal(value: Any) -> str:
    """A NumPy scalar as C text that reads back to the same bits."""
    if value.dtype == UINT32:
        return f"{value}u"
    if value.dtype not in FLOAT_TYPES:
        return "INT_MIN" if value == np.int32(-(2**31)) else str(int(value))
    if math.isfinite(value):
        return f"{np.float32(value)!s}f"
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
