"""Which ops keep the rows of a batch apart, and which add them up."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from litenn import graph
from litenn.graph import FLOAT32, Inline, Looping, Node, View, layout_of
from litenn.ops.index.gathering import Gather
from litenn.ops.matrix.contraction import Contract
from litenn.ops.reduce.primitives import Moments, Reduction, Sum
from litenn.ops.shape.joining import Concat
from litenn.ops.shape.slicing import Pad

_WIDEST = 1024  # columns of a weight, on either side
_LARGEST_WEIGHT = 1 << 18


class Rows(NamedTuple):
    """Each value of a chain is so many equal runs of elements. The `members` of an ensemble divide those."""

    total: int
    members: int = 1

    @property
    def each(self) -> int:
        """Those of one member."""
        return self.total // self.members

    def divide(self, size: int) -> bool:
        return size % self.total == 0

    def share_of(self, x: Node) -> int:
        """Its elements in each row."""
        return graph.pinned(x.size // self.total)


class Product(NamedTuple):
    x: Node  # (lines, K), on any axes
    weight: Node  # (members or 1, K, columns)

    @property
    def lines(self) -> int:
        return self.x.size // self.weight.shape[1]


class Total(NamedTuple):
    """The sum over all lines of one operand, or of the outer products of two."""

    operands: tuple[Node, ...]
    widths: tuple[int, ...]
    members: int  # whose sums stay apart


@dataclass
class Run:
    """The recorded ops of a chain."""

    rows: Rows
    members: dict[Node, Product | None]  # which have rows
    totals: dict[Node, Total]
    inlined: dict[Node, int]  # ops on outside values, and how many such lie on their longest way

    @property
    def products(self) -> int:
        return sum(map(bool, self.members.values()))

    def __contains__(self, node: Node) -> bool:
        return node in self.members or node in self.totals


def is_inline(node: Node) -> bool:
    return isinstance(node.op, Inline | View) and not isinstance(node.op, Looping)


def row_counts(node: Node) -> list[int] | None:
    """For each input, into how many rows it can be cut with the result. None if no chain can hold the op."""
    op, shape = node.op, node.shape
    if isinstance(op, Reduction | Moments):
        return [math.prod(node.inputs[0].shape[: min(op.axes, default=None)])]
    if not (isinstance(op, Inline) and is_inline(node)):
        return None
    if isinstance(op, Gather):
        return [shape[0], shape[0] * shape[1]]
    axes = len(shape) if op.is_elementwise else op.axis if isinstance(op, Concat) else 0
    if isinstance(op, Pad):
        axes = next(at for at, place in enumerate(op.places) if not place.covers(shape[at]))
    return [math.prod(shape[:axes])] * len(node.inputs)


def keeps_rows(x: Node, rows: Rows) -> bool:
    """Whether each row of this view shows only the same row of its base."""
    if graph.is_packed(x) or rows.total == 1:
        return True
    shape, strides, offset = x.view.merged()
    if not (shape and rows.divide(shape[0])):
        return False
    own, length = View((shape[0] // rows.total, *shape[1:]), strides, offset), x.base.size // rows.total
    return own.shape[0] * strides[0] == length and own.bounds[0] >= 0 and own.bounds[1] < length


def as_products(node: Node) -> list[Product]:
    """The ways to see it as lines times a small weight."""
    found = []
    for x, weight in _orders(node):
        result, summed = _letters(node, x)
        kinds = "".join(
            "x" if each not in weight.strides else "b" if each in x.strides else "w" for each in result
        )
        if parts := re.fullmatch("([bw]*?)(x*)(w*)", kinds):
            members, columns = result[: parts.end(1)], result[parts.start(3) :]
            shape = tuple(_size(x, weight, each) for each in (members, summed, columns))
            if max(shape[1:]) <= _WIDEST and shape[1] * shape[2] <= _LARGEST_WEIGHT:
                lines = _along(x, weight, [*result[: parts.end(2)], *summed])
                found.append(
                    Product(lines, graph.reshaped(_along(weight, x, members + summed + columns), shape))
                )
    return found


def as_total(node: Node, rows: Rows) -> Total | None:
    """A sum over the rows, such as a weight's gradient or a loss."""
    if isinstance(node.op, Sum) and node.dtype == FLOAT32:
        (x,), kinds = node.inputs, layout_of(node.inputs[0].shape, node.op.axes)
        count, lines = (1, kinds[0][0]) if kinds[0][1] else (kinds[0][0], kinds[1][0])
        fits = count in (1, rows.members) and rows.divide(count * lines) and x.size <= _WIDEST * rows.total
        return Total((x,), (rows.share_of(x),), count) if fits else None
    for a, b in _orders(node):
        result, summed = _letters(node, a)
        for first, second in itertools.combinations_with_replacement(range(len(result) + 1), 2):
            members, *own = result[:first], result[first:second], result[second:]
            count, *widths = (_size(a, b, each) for each in (members, *own))
            if (
                b.strides.keys().isdisjoint(own[0])
                and a.strides.keys().isdisjoint(own[1])
                and count in (1, rows.members)
                and rows.divide(count * _size(a, b, summed))
                and max(widths) <= _WIDEST
                and math.prod(widths) <= _LARGEST_WEIGHT
            ):
                operands = _along(a, b, members + summed + own[0]), _along(b, a, members + summed + own[1])
                return Total(operands, graph.pinned(tuple(widths)), count)
    return None


class _Operand(NamedTuple):
    node: Node
    sizes: dict[str, int]
    strides: dict[str, int]


def _orders(node: Node) -> list[tuple[_Operand, ...]]:
    """The operands of a product of floats, either way round."""
    if not (isinstance(node.op, Contract) and node.dtype == FLOAT32):
        return []
    pairs = zip(node.inputs, (node.op.a_axes, node.op.b_axes))
    operands = [_Operand(x, dict(zip(axes, x.shape)), dict(zip(axes, x.view.strides))) for x, axes in pairs]
    return [*itertools.permutations(operands)]


def _letters(node: Node, first: _Operand) -> tuple[list[str], list[str]]:
    """Those of the result that count, and those that are summed over."""
    axes = cast(Contract, node.op).result_axes
    return [x for x, size in zip(axes, node.shape) if size > 1], [x for x in first.sizes if x not in axes]


def _size(a: _Operand, b: _Operand, letters: Sequence[str]) -> int:
    return math.prod((a.sizes | b.sizes)[each] for each in letters)


def _along(x: _Operand, other: _Operand, letters: Sequence[str]) -> Node:
    """With these axes. It is broadcast along those that only the `other` operand has."""
    shape, strides = [_size(x, other, each) for each in letters], [x.strides.get(each, 0) for each in letters]
    return graph.viewed(x.node, View(tuple(shape), tuple(strides), x.node.view.offset))
