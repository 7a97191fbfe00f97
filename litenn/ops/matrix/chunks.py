"""Lays out 16-bit operands for the matrix units, whose copies move aligned *chunks* of eight values."""

from collections.abc import Sequence

from litenn import graph
from litenn.compiler.target import Target
from litenn.graph import BFLOAT16, FLOAT16, DType, Node, Shape, Span, round_up
from litenn.ops.matrix_units import CHUNK, OPERAND_TYPES, working_units
from litenn.ops.shape.slicing import padded

_LINE = 64  # values
_FEWEST_PRODUCTS = 1 << 22  # fewer take less time than the launches that might prepare their operands


def pipelined_type(target: Target, precision: str, a: Node, b: Node, products: int) -> DType | None:
    """The type in which the matrix units should get these operands from memory, if they should."""
    types = {graph.unwidened(x).dtype for x in (a, b)}
    may_round = precision == "mixed" or (precision == "bf16" and BFLOAT16 in types)
    is_float = types <= graph.FLOAT_TYPES
    dtype = FLOAT16 if types == {FLOAT16} else BFLOAT16
    is_wanted = is_float and (may_round or types == {dtype}) and products >= _FEWEST_PRODUCTS
    return dtype if is_wanted and working_units(target, OPERAND_TYPES[dtype.name]) else None


def whole_chunks(size: int) -> int:
    return round_up(size, CHUNK)


def padded_length(size: int) -> int:
    """Whole chunks. A long row that needs padding anyway gets whole lines of the cache, which move sooner."""
    return round_up(size, _LINE) if size > _LINE**2 and size % CHUNK else whole_chunks(size)


def is_aligned(x: Node, axis: int) -> bool:
    """Whether the elements along `axis` lie in whole chunks."""
    shape, strides, offset = x.view
    others = [stride for each, stride in enumerate(strides) if each != axis and shape[each] > 1]
    return strides[axis] == 1 and all(each % CHUNK == 0 for each in (shape[axis], offset, *others))


def laid_out(
    x: Node, dtype: DType, order: Sequence[int], shape: Shape, places: Sequence[Span] | None = None
) -> Node:
    """`x` as `dtype` among zeros of this `shape`, at `places`. Its axes lie in memory in this `order`."""
    places = places or [*map(Span, x.shape)]
    moved = graph.converted(graph.packed(graph.permuted(graph.unwidened(x), order)), dtype)
    places, shape = [places[axis] for axis in order], tuple(shape[axis] for axis in order)
    return graph.permuted(padded(graph.materialized(moved), places, shape), graph.inverse_order(order))
