"""Brings data from the host into litenn's four element types."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from litenn.compiler.dtypes import BOOL, FLOAT32, INT32, UINT8, DType
from litenn.compiler.view import Shape

MAX_RANK = 8
MAX_SIZE = 2**31 - 2**20  # kernels index with `int`, and may count a little past the end

ShapeLike = int | Iterable[int]


def as_dtype(dtype: DTypeLike | None) -> DType:
    """Other floats become float32, and other integers int32."""
    given = np.dtype(dtype)
    if given in (BOOL, UINT8):
        return given
    if given.kind in "iu":
        return INT32
    if given.kind == "f":
        return FLOAT32
    raise TypeError(f"tensors hold float32, int32, uint8 or bool, not {given}")


def as_array(data: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """A contiguous copy of `data`, in native byte order."""
    if np.ma.is_masked(data):
        raise ValueError("a masked array has gaps that a tensor cannot hold; use .filled(value) first")
    array = np.asarray(data)
    if array.dtype == object:  # as pandas gives for mixed columns
        array = np.array(array.tolist())
        if array.dtype == object and all(isinstance(each, int) for each in array.flat):
            raise ValueError("an integer is too large for int32; pass it as a float")
    own_type = as_dtype(array.dtype)
    target = own_type if dtype is None else as_dtype(dtype)
    if target.kind in "iu" and array.size and not np.can_cast(array.dtype, target):
        limits = np.iinfo(target)
        for value in (array.min().item(), array.max().item()):
            if not limits.min - 1 < value < limits.max + 1:
                raise ValueError(f"the value {value} does not fit {target}; pass dtype='float32' instead")
    with np.errstate(over="ignore"):
        return np.array(array, target, order="C")


def as_shape(shape: ShapeLike) -> Shape:
    try:
        sizes = tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)
    except TypeError:
        raise TypeError(f"a shape is an int or a tuple of ints, not {shape!r}") from None
    if any(size < 0 for size in sizes) or len(sizes) > MAX_RANK:
        raise ValueError(f"a shape has at most {MAX_RANK} sizes, none of them negative; got {sizes}")
    return sizes
