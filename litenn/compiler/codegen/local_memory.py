"""A kernel's arrays in local memory. Only kernels may declare any, so jobs get theirs from one array."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.graph import ceil_div

HOPPER_BYTES = 226 << 10  # its driver reports 48 KB, yet runs kernels that declare this much

_UNIT = 16  # bytes in an element of the array that jobs share
_COMPILERS_BYTES = 64  # on NVIDIA's consumer cards, the compiler adds up to 12 of its own
_SCALAR_BYTES = {"bool": 1, "uchar": 1, "ushort": 2, "int": 4, "uint": 4, "float": 4}


class LocalArray(NamedTuple):
    type: str
    name: str
    shape: tuple[int, ...]
    alignment: int = 0  # in bytes, if its type's own is not enough

    @property
    def element_bytes(self) -> int:
        scalar = self.type.rstrip("0123456789")
        return _SCALAR_BYTES[scalar] * int(self.type.removeprefix(scalar) or 1)

    @property
    def declaration(self) -> str:
        aligned = f" __attribute__((aligned({self.alignment})))" if self.alignment else ""
        return f"__local {self.type} {self.name}{_brackets(self.shape)}{aligned};"

    def as_pointer(self, first_byte: int) -> str:
        """In the place of its declaration, a pointer into `local_memory`."""
        start = f"(local_memory + {first_byte // _UNIT})" if first_byte else "local_memory"
        if rows := _brackets(self.shape[1:]):
            return f"__local {self.type} (*{self.name}){rows} = (__local {self.type} (*){rows}){start};"
        cast = "" if self.type == "uint4" else f"(__local {self.type}*)"
        return f"__local {self.type}* {self.name} = {cast}{start};"


def usable_bytes(traits: Traits) -> int:
    """The most that a kernel may declare. A Hopper card has far more than it reports, so needs no margin."""
    return traits.local_bytes - (0 if traits.compute_capability == 90 else _COMPILERS_BYTES)


def first_bytes(arrays: Sequence[LocalArray]) -> list[int]:
    """Where each starts if they lie side by side, followed by where the last ends."""
    starts, end = [], 0
    for array in arrays:
        starts.append(ceil_div(end, _alignment(array)) * _alignment(array))
        end = starts[-1] + array.element_bytes * math.prod(array.shape)
    return [*starts, end]


def room_for(jobs: Sequence[Sequence[LocalArray]]) -> list[str]:
    """The line that declares `local_memory`, if any of these jobs has an array. They take turns with it."""
    size = max(first_bytes(arrays)[-1] for arrays in jobs)
    alignment = max((_alignment(array) for arrays in jobs for array in arrays), default=0)
    array = LocalArray("uint4", "local_memory", (ceil_div(size, _UNIT),), alignment * (alignment > _UNIT))
    return [array.declaration] if size else []


def _alignment(array: LocalArray) -> int:
    return max(array.alignment, array.element_bytes, _UNIT)


def _brackets(shape: Sequence[int]) -> str:
    return "".join(f"[{size}]" for size in shape)
