"""Brings data from the host into litenn's element types."""

import decimal
import math
import numbers
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from litenn.graph import (
    ELEMENT_TYPES,
    FLOAT32,
    FLOAT_TYPES,
    INT32,
    NARROW_TYPES,
    UINT32,
    DType,
    Shape,
    as_size,
)

MAX_RANK = 8
MAX_SIZE = 2**31 - 2**20  # kernels index with `int`, and may count a little past the end

_KEPT_TYPES = frozenset(ELEMENT_TYPES) - {*NARROW_TYPES, UINT32}  # the others are only had by name
_CURES = {
    **dict.fromkeys("SUT", "this is text, so parse it or number its categories first"),
    **dict.fromkeys("mM", "turn times into numbers first"),
    "c": "take the real and imaginary parts apart",
    "V": "pick one field, or stack the fields",
}

ShapeLike = int | Iterable[int]


def as_dtype(dtype: DTypeLike | None) -> DType:
    """The type that `dtype` names. Python's `float` is float32.

    int32 serves for the integer types that litenn lacks, as it raises where it would lose a value.
    """
    if isinstance(dtype, int):
        raise TypeError(f"{dtype} is no dtype. Sizes go in one tuple, as in nn.zeros((2, 3))")
    given = np.dtype(dtype)
    if given in ELEMENT_TYPES:
        return given
    nearest, names_a_width = type_for(given), not (dtype is None or dtype is float or str(dtype) == "float")
    if nearest == FLOAT32 and names_a_width and given.newbyteorder() != FLOAT32:
        raise TypeError(f"litenn has no {given.name}. Its float types are float32, float16 and bfloat16")
    return nearest


def type_for(given: DType) -> DType:
    """What data of this type becomes, unless a type is named: floats float32, and wide integers int32."""
    if given in _KEPT_TYPES:
        return given
    if given.kind in "iu":
        return INT32
    if given.kind == "f" or np.can_cast(given, FLOAT32):  # the small floats of ml_dtypes are of no kind
        return FLOAT32
    cure = _CURES.get(given.kind, "")
    raise TypeError(f"tensors hold floats, integers or bools, not {given}{cure and f': {cure}'}")


def as_array(data: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """A contiguous copy of `data`, in native byte order. Only naming a 16-bit type or uint32 gives one."""
    if type(data) is np.ndarray and dtype is None and data.dtype in _KEPT_TYPES:
        if data.ndim <= MAX_RANK and data.size <= MAX_SIZE:
            return data.copy()
    elif np.ma.is_masked(data):
        raise ValueError("a masked array has gaps that a tensor cannot hold; use .filled(value) first")
    array = np.asarray(data)
    check_size(array.shape)
    if array.dtype == object:  # as pandas gives for mixed columns
        array = unboxed(array, dtype)
    if array.ndim > MAX_RANK:
        raise ValueError(f"a tensor has at most {MAX_RANK} axes, and the shape {array.shape} has more")
    own_type = type_for(array.dtype)
    target = own_type if dtype is None else as_dtype(dtype)
    if target.kind in "iu" and array.size and not np.can_cast(array.dtype, target):
        limits = np.iinfo(target)
        for value in (array.min().item(), array.max().item()):
            if not limits.min - 1 < value < limits.max + 1:
                other = "uint32" if 0 <= array.min().item() <= array.max().item() < 2**32 else "float32"
                raise ValueError(f"the value {value} does not fit {target}; pass dtype={other!r} instead")
    if target in FLOAT_TYPES and array.dtype.itemsize > FLOAT32.itemsize:
        array = _as_float32(array)
        if target == FLOAT32:
            return array
    with np.errstate(over="ignore", invalid="ignore"):  # 16 bits round to infinity, as in PyTorch
        if target in NARROW_TYPES and array.dtype != target:
            array = array.astype(FLOAT32, copy=False)  # as in PyTorch, and as `astype` would on the device
        return np.array(array, target, order="C")


def _as_float32(wide: NDArray[Any]) -> NDArray[Any]:
    try:
        with np.errstate(all="ignore", over="raise"):
            return np.array(wide, FLOAT32, order="C")
    except FloatingPointError:
        value = max(wide[np.isfinite(wide)].flat, key=abs)
        raise ValueError(
            f"the value {value} does not fit float32, which ends at 3.4e38. Scale it down, or write inf"
        ) from None


def unboxed(objects: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """The numbers, or the equally long arrays, that an array of Python objects holds."""
    array = np.array(objects.tolist()) if objects.size else np.zeros(objects.shape)
    if array.dtype != object and array.dtype.kind not in "SU":
        return array
    for place, each in np.ndenumerate(array if array.dtype == object else objects):
        if not isinstance(each, numbers.Real | decimal.Decimal | np.bool_):
            raise TypeError(
                f"tensors hold numbers, not the {type(each).__name__} {reprlib.repr(each)}"
                + (f" at {list(place)}. Fill in missing values, and parse text" if place else "")
            )
    if all(isinstance(each, numbers.Integral) for each in array.flat) and (
        dtype is None or as_dtype(dtype) not in FLOAT_TYPES
    ):
        raise ValueError("an integer is too large for int32; pass it as a float")
    return array.astype(np.float64)


def check_size(shape: Shape) -> None:
    if math.prod(shape) > MAX_SIZE:
        raise MemoryError(f"the shape {shape} has more than the {MAX_SIZE:,} elements a tensor can hold")


def as_shape(shape: ShapeLike) -> Shape:
    try:
        sizes = tuple(map(as_size, shape)) if np.iterable(shape) else (as_size(shape),)
    except TypeError:
        raise TypeError(f"a shape is an int or a tuple of ints, not {shape!r}") from None
    if any(size < 0 for size in sizes) or len(sizes) > MAX_RANK:
        raise ValueError(f"a shape has at most {MAX_RANK} sizes, none of them negative; got {sizes}")
    return sizes
