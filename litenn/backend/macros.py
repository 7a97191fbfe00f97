"""Shape-accessor macros: the text through which a kernel turns coordinates into a place in a buffer."""

import math
from collections.abc import Sequence


def define_axes_sizes(letter: str, shape: Sequence[int], axes: str | None = None) -> str:
    """Define the sizes of `shape`: `I0`, `I1`, ... for the `letter` "I" or, with `axes="HW"`, `IH`, `IW`.

    >>> print(nn.macros.define_axes_sizes("I", (2, 3), axes="HW"))
    #define IH 2
    #define IW 3
    """
    names = _axis_names(len(shape) if axes is None else axes)
    if len(names) != len(shape):
        raise ValueError(f"axes {axes!r} name {len(names)} axes, but the shape is {tuple(shape)}")
    return "\n".join(f"#define {letter}{name.upper()} {size}" for name, size in zip(names, shape))


def define_axes_accessor(letter: str, shape: Sequence[int], axes: str | None = None) -> str:
    """Define the sizes, `I_idx(...)` for a contiguous array, and `I_idx_mod(...)`, which wraps around.

    `letter`, `shape` and `axes` are as in `define_axes_sizes`.
    """
    sizes = define_axes_sizes(letter, shape, axes)
    names = _axis_names(len(shape) if axes is None else axes)
    parameters = [f"{letter.lower()}_{name.lower()}" for name in names]
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    wrapped = [
        f"((int)({parameter}) % {max(size, 1)} + {size}) % {max(size, 1)}"
        for parameter, size in zip(parameters, shape)
    ]
    accessor = define_strided_accessor(f"{letter}_idx", parameters, strides)
    wrapping = f"#define {letter}_idx_mod({', '.join(parameters)}) {letter}_idx({', '.join(wrapped)})"
    return "\n".join((sizes, accessor, wrapping)).lstrip()


def define_strided_accessor(name: str, parameters: Sequence[str], strides: Sequence[object]) -> str:
    """Define `name(...)` for any view. A stride is a number, or the name of a kernel argument."""
    terms = [
        _scaled(f"({parameter})", stride)
        for parameter, stride in zip(parameters, strides)
        if str(stride) != "0"
    ]
    return f"#define {name}({', '.join(parameters)}) ({' + '.join(terms) or 0})"


def define_flat_accessor(
    name: str, parameter: str, sizes: Sequence[int | str], strides: Sequence[object]
) -> str:
    """Define `name(i)`: where the i-th element of a view lies, counting in row-major order."""
    coordinates = unravel(f"({parameter})", sizes)
    terms = [
        _scaled(coordinate, stride) for coordinate, stride in zip(coordinates, strides) if str(stride) != "0"
    ]
    return f"#define {name}({parameter}) ({' + '.join(terms) or 0})"


def unravel(index: str, sizes: Sequence[int | str]) -> list[str]:
    """An expression for each coordinate of the flat `index` in an array of these sizes."""
    coordinates = []
    for axis, size in enumerate(sizes):
        inner = [str(each) for each in sizes[axis + 1 :]]
        if inner and all(each.isdecimal() for each in inner):
            inner = [str(math.prod(map(int, inner)))]
        divisor = f"({' * '.join(inner)})" if len(inner) > 1 else "".join(inner)
        coordinates.append(index + (f" / {divisor}" if inner else "") + (f" % {size}" if axis else ""))
    return coordinates


def axes_idxs_from_var(letter: str, rank_or_axes: int | str, var: str) -> str:
    """Declare `o0`, `o1`, ... or `oh`, `ow`: the coordinates of the flat index `var` in the shape `O`.

    `letter` names the shape, here "O". `rank_or_axes` is its rank, or a letter for each axis.
    """
    names = _axis_names(rank_or_axes)
    coordinates = unravel(f"(int)({var})", [f"{letter.upper()}{name.upper()}" for name in names])
    return "\n".join(
        f"int {letter.lower()}{name.lower()} = {coordinate};" for name, coordinate in zip(names, coordinates)
    )


def axes_seq_enum(
    letter: str, rank: int, zero_axes: Sequence[int] = (), new_axis: tuple[str, int] | None = None
) -> str:
    """`o0,o1,o2`, with 0 for each of `zero_axes`; `new_axis=("k", 1)` inserts `k` at position 1.

    That is for the `letter` "o" and a `rank` of 3.
    """
    names = [
        "0" if axis in zero_axes or axis - rank in zero_axes else f"{letter}{axis}" for axis in range(rank)
    ]
    if new_axis is not None:
        name, position = new_axis
        names.insert(position, name)
    return ",".join(names)


def axes_order_enum(letter: str, order: Sequence[int] | str) -> str:
    """With the `letter` "o": `o2,o0,o1` for the `order` (2, 0, 1), and `ow,oh` for "WH"."""
    return ",".join(f"{letter}{str(axis).lower()}" for axis in order)


def include_constants_pi() -> str:
    """Define `PI_F`."""
    return "#define PI_F 3.14159265f"


def include_hash() -> str:
    """Define `hash_float_uint(uint)` and `hash_float2_uint(uint)`, both uniform in [0, 1)."""
    return """\
#ifndef HASH_INCLUDED
#define HASH_INCLUDED
// Each multiplication spreads low bits upwards, and each shift brings high bits back down.
uint hash_uint(uint bits) {
    bits += 0x9e3779b9u;
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bu;
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35u;
    return bits ^ (bits >> 16);
}
float hash_float_uint(uint seed) { return (hash_uint(seed) >> 8) * 0x1p-24f; }
float2 hash_float2_uint(uint seed) {
    return (float2)(hash_float_uint(seed), hash_float_uint(hash_uint(seed)));
}
#endif"""


def _axis_names(rank_or_axes: int | str) -> list[str]:
    return list(rank_or_axes) if isinstance(rank_or_axes, str) else [str(i) for i in range(rank_or_axes)]


def _scaled(term: str, stride: object) -> str:
    return term if str(stride) == "1" else f"{term} * {stride}"
