"""The element types, and how OpenCL C stores, loads, computes and writes each."""

import math
from typing import Any, NamedTuple

import numpy as np

DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
FLOAT32: DType = np.dtype(np.float32)


class ElementType(NamedTuple):
    rank: int  # mixed operands take the highest
    stored: str  # in buffers and arguments
    computed: str  # in variables
    from_integer: str
    from_float: str  # a plain cast of a float that does not fit is undefined
    suffix: str = ""  # of a literal
    load: str = "{0}[{1}]"
    store: str = "{0}[{1}] = {2}"


ELEMENT_TYPES = {
    BOOL: ElementType(0, "uchar", "bool", "{0} != 0", "{0} != 0.0f"),
    UINT8: ElementType(1, "uchar", "uchar", "(uchar){0}", "(uchar)convert_int_sat({0})"),
    INT32: ElementType(2, "int", "int", "(int){0}", "convert_int_sat({0})"),
    FLOAT32: ElementType(3, "float", "float", "(float){0}", "{0}", suffix="f"),
}


def literal(value: Any) -> str:
    """A NumPy scalar as C text that reads back to the same bits."""
    if value.dtype.kind != "f":
        return "INT_MIN" if value == np.int32(-(2**31)) else str(int(value))
    if math.isfinite(value):
        return f"{value!s}{ELEMENT_TYPES[value.dtype].suffix}"
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
