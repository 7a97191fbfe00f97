"""Named arrays in safetensors files."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from litenn.core.arrays import type_for, unboxed
from litenn.core.context import forbid_in_jit
from litenn.core.tensor import Tensor, TensorLike
from litenn.graph import BFLOAT16, FLOAT32, NARROW_TYPES
from litenn.io.atomic import PathLike, write_atomically

Arrays = dict[str, NDArray[Any]]

FORMAT_VERSION = 3  # the newest. A file gets the oldest that can hold it, so that older releases read it too
_VERSION_KEY = "litenn_format"
_METADATA = "__metadata__"
_TYPES = {
    "BOOL": "?",
    **{f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    "BF16": "bfloat16",
}


def save(path: PathLike, mapping: Mapping[str, TensorLike]) -> None:
    """Write a `mapping` of tensors or arrays to `path`, as safetensors. On failure, an older file stays."""
    write(path, mapping, {})


def load(path: PathLike, widen: bool = True) -> Arrays:
    """The arrays of any safetensors file at `path`. With `widen`, float16 and bfloat16 become float32."""
    arrays, _ = read(path)
    return {name: x.astype(FLOAT32) if widen and x.dtype in NARROW_TYPES else x for name, x in arrays.items()}


def write(
    path: PathLike, mapping: Mapping[str, TensorLike], metadata: Mapping[str, str], version: int = 1
) -> None:
    forbid_in_jit("save a file", "Save it outside")
    if not isinstance(mapping, Mapping):
        raise TypeError(
            f"save takes a path and then a mapping such as model.state(), not a {type(mapping).__name__}"
        )
    arrays = {name: _storable(name, value) for name, value in mapping.items()}
    write_atomically(path, safetensors.numpy.save(arrays, {_VERSION_KEY: str(version), **metadata}))


def read(path: PathLike) -> tuple[Arrays, dict[str, str]]:
    """A file's arrays and its metadata."""
    content, name = Path(path).read_bytes(), os.fspath(path)
    try:
        entries = dict(safetensors.deserialize(content))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise ValueError(f"{name} {_diagnosis(content)} ({error})") from None
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get(_METADATA) or {}
    version = metadata.get(_VERSION_KEY, "1")
    if not version.isdecimal() or int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{name} has the format version {version}, which is newer than the {FORMAT_VERSION} "
            "that this litenn reads. Upgrade litenn"
        )
    return {key: _array(name, key, entries[key]) for key in sorted(entries)}, metadata


def _storable(name: object, value: TensorLike) -> NDArray[Any]:
    if not isinstance(name, str) or name == _METADATA:
        raise TypeError(f"save: a name must be a string other than {_METADATA!r}, not {name!r}")
    if np.ma.is_masked(value):
        raise ValueError(f"save: {name!r} is a masked array with gaps; use .filled(value) first")
    if isinstance(value, Tensor):
        return value.numpy()
    array = np.asarray(value)
    try:
        array = unboxed(array) if array.dtype == object else array
        stored_type = array.dtype.newbyteorder("<")
        if array.dtype == BFLOAT16:  # only a tensor is of this type by name
            stored_type = FLOAT32
        elif stored_type not in map(np.dtype, _TYPES.values()):  # other floats can be converted
            stored_type = np.dtype("<f8") if array.dtype == np.longdouble else type_for(array.dtype)
    except TypeError as error:
        raise TypeError(f"save: {name!r} must be a tensor or an array of real numbers: {error}") from None
    return np.asarray(array, stored_type, order="C")  # the library writes memory as it lies


def _array(path: str, key: str, entry: Mapping[str, Any]) -> NDArray[Any]:
    if entry["dtype"] not in _TYPES:
        raise ValueError(f"{path}: {key!r} has the element type {entry['dtype']}, which litenn cannot read")
    return np.frombuffer(entry["data"], _TYPES[entry["dtype"]]).reshape(entry["shape"])


def _diagnosis(content: bytes) -> str:
    if not content:
        return "is empty"
    if content[8:9] == b"{":
        return "is truncated or damaged"
    if content.startswith((b"PK\3\4", b"\x80")):
        return (
            "is not a safetensors file but an archive or a pickle, as torch.save writes. litenn never "
            "unpickles; convert it with safetensors.torch.save_file"
        )
    if content.startswith(b"version https://git-lfs"):
        return "is not a safetensors file but a Git LFS pointer to one; run `git lfs pull`"
    return "is not a safetensors file"
