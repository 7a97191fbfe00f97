"""What a chain is made of. A *link* is one loop of its kernel, which goes over the whole tile."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from litenn import graph
from litenn.chains.rows import Rows
from litenn.compiler.codegen import Body, Expression, Index, Variable
from litenn.compiler.codegen.cpu_loops import VECTORIZE
from litenn.compiler.codegen.index import Axis
from litenn.graph import Inline, Kernel, Layout, Looping, Node, Reducer

LONGEST_UNROLLED = 16


@dataclass(frozen=True)
class Outside(Inline):
    """A value that needs no row of the tile. Each link computes it from memory, at whatever place."""

    source: Node
    name = "input"

    def emit(self, body: Body, node: Node, index: Index) -> Expression:
        return body.value(self.source, index)


@dataclass(frozen=True)
class AlongRow(Looping):
    """A reduction within each row, by one work-item."""

    reducer: Reducer
    layout: Layout

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.reducer.name

    @property
    def terms(self) -> int:
        return graph.pinned(math.prod(size for size, is_reduced in self.layout if is_reduced))

    def emit(self, body: Body, node: Node, index: Index) -> Expression:
        kept = iter(body.unravel(index, tuple(size for size, is_reduced in self.layout if not is_reduced)))
        total = body.changing_result(graph.literal(node.dtype.type(self.reducer.identity)))
        with ExitStack() as loops:
            places = []
            for size, is_reduced in self.layout:
                axis = Axis(Variable("term"), size)
                places.append(Index.of([(axis, 1)]) if is_reduced else next(kept))
                if is_reduced:
                    body.note(self._pragma(body, len(places) == len(self.layout)))
                    loops.enter_context(body.loop(axis.variable, "0", str(size)))
            strides = graph.contiguous_view(tuple(size for size, _ in self.layout)).strides
            body.combine(
                total, self.reducer, body.value(node.inputs[0], Index.combine(places, strides)), total.type
            )
        return total

    def _pragma(self, body: Body, is_last: bool) -> str:
        if self.terms <= LONGEST_UNROLLED:
            return "#pragma unroll"
        return VECTORIZE * is_last if body.writer.traits.is_cpu else "#pragma unroll 8"


@dataclass(frozen=True)
class Multiply(Kernel):
    """Its input's lines times a weight."""

    weight: int  # among the chain's. A gradient shares it with its forward product
    is_k_major: bool  # whether K goes along the lines of that weight
    name, has_epilogue = "matmul", True


@dataclass(frozen=True)
class LoadWeight(Kernel):
    """Into local memory: as it lies for matrix units, and else with a line for each K."""

    weight: int
    is_transposed: bool
    name = "weight"


@dataclass(frozen=True)
class AddUp(Kernel):
    """A work-group's part of a `Total`."""

    is_swapped: bool  # whether its operands are, so that it finds the transpose
    name = "sum"


class Extent(NamedTuple):
    """Of a value, in each row."""

    lines: int
    width: int


class Link(NamedTuple):
    """It has no size that may be free, so a search can go through it for any number of rows."""

    caption: str
    values: Mapping[Node, Node]  # what it computes, and from which node: as a rule itself
    reads: Sequence[Node]  # of the other links' values
    extent: Extent
    terms: int = 0  # multiply-adds of its product, for each element
    cost: int = 0  # other instructions, for each element
    loaded: int = 0  # bytes from memory, for each row
    stored: int = 0
    early: Sequence[Node] = ()  # the loads that it needs only at the place of the element at hand

    @property
    def first(self) -> Node:
        return next(iter(self.values))


@dataclass
class Chain:
    """Its nodes start from placeholders, so it keeps no buffer alive."""

    rows: Rows
    before: list[Link] = field(default_factory=list)  # a scan's, for its first carries and its last
    links: list[Link] = field(default_factory=list)
    after: list[Link] = field(default_factory=list)
    extents: dict[Node, Extent] = field(default_factory=dict)
    factors: set[Node] = field(default_factory=set)  # the operands of products
    weight_tiles: dict[Node, Node] = field(default_factory=dict)  # each with the product that needs it

    @property
    def is_elementwise(self) -> bool:
        return all(x.extent == (1, 1) and not isinstance(x.first.op, Kernel) for x in self.links)

    @property
    def totals(self) -> list[Node]:
        return [x.first for x in self.links if isinstance(x.first.op, AddUp)]
