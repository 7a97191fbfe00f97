"""Turns a run of recorded ops into *links*: the loops of one kernel, each of which goes over the whole tile."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from litenn import graph
from litenn.chains.rows import Product, Rows, Total
from litenn.compiler.codegen import Body, Expression, Index, Variable, code
from litenn.compiler.codegen.cpu_loops import VECTORIZE
from litenn.compiler.codegen.index import Axis
from litenn.compiler.passes.activations import Rounding
from litenn.compiler.passes.fuse import Group, fuse
from litenn.compiler.target import Target
from litenn.graph import (
    BFLOAT16,
    CONSTANT,
    FLOAT32,
    STORED,
    Check,
    Composite,
    Inline,
    Kernel,
    Layout,
    Looping,
    Node,
    Pick,
    Reduce,
    Reducer,
    Scope,
    View,
)
from litenn.ops.matrix.contraction import Contract

LONGEST_UNROLLED = 16
_LANES = 4


@dataclass
class Run:
    """The recorded ops of a chain."""

    rows: Rows
    members: dict[Node, Product | None]  # which have rows
    totals: dict[Node, Total]
    inlined: dict[Node, int] = field(default_factory=dict)  # ops on outside values, and their depths

    def __contains__(self, node: Node) -> bool:
        return node in self.members or node in self.totals


@dataclass(frozen=True)
class Outside(Inline):
    """A value that needs no row of the tile. Each link computes it from memory, at whatever place."""

    source: Node
    name = "load"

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
        return graph.pinned(
            graph.row_count(tuple((size, not is_reduced) for size, is_reduced in self.layout))
        )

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
            term = body.value(node.inputs[0], Index.combine(places, strides))
            if body.writer.traits.loses_subtractions and (self.name, node.dtype) == ("sum", FLOAT32):
                term = code("{0} + 0.0f", term, type="float")
            body.assign(total, code(self.reducer.code, total, term, type=total.type))
        return total

    def _pragma(self, body: Body, is_last: bool) -> str:
        if self.terms > LONGEST_UNROLLED and body.writer.traits.is_cpu:
            return VECTORIZE * is_last
        return "#pragma unroll" + " 8" * (self.terms > LONGEST_UNROLLED)


@dataclass(frozen=True, eq=False)
class Multiply(Kernel):
    """Its input's lines times a weight."""

    weight: int  # among the chain's. A gradient shares it with its forward product
    is_k_major: bool  # whether K goes along the lines of that weight
    scope: Scope
    name, has_epilogue = "matmul", True


@dataclass(frozen=True)
class LoadWeight(Kernel):
    """Into a tile for the matrix units. All other products read their weights through the caches."""

    weight: int
    name = "weight"


@dataclass(frozen=True)
class AddUp(Kernel):
    """A work-group's part of a `Total`."""

    is_swapped: bool = False  # whether its operands are, so that it finds the transpose
    name = "sum"


class Extent(NamedTuple):
    """Of a value, in each row."""

    lines: int
    width: int


class Link(NamedTuple):
    """It needs no size that may be free, so a search can go through it for any number of rows."""

    values: Mapping[Node, Node]  # what it computes, and from which node: as a rule itself
    reads: Collection[Node]  # of the other links' values
    extent: Extent
    steps: Sequence[Node] = ()
    cost: int = 0  # in instructions, for each element
    loaded: int = 0  # bytes from memory, for each row
    early: Sequence[Node] = ()  # the loads that it needs only at the place of the element at hand

    @property
    def first(self) -> Node:
        return next(iter(self.values))


class _WholeRows(Target):
    def split(self, *_: Any) -> None:  # type: ignore[override]
        return None


class Chain:
    """A copy of a run, which starts from placeholders. With `rounds`, products get bfloat16 where they may."""

    def __init__(
        self, run: Run, numbers: Collection[Node], target: Target, rounded: Rounding, rounds: bool
    ) -> None:
        self.rows, self.rounds, self._run, self._numbers = run.rows, rounds, run, numbers
        self._target, self._rounded = _WholeRows(*target), rounded
        self.inputs: dict[Node, Node] = {}  # for each outer node, its placeholder
        self.factors: dict[Node, None] = {}  # the operands of products
        self.extents: dict[Node, Extent] = {}
        self.weights: list[Node] = []  # outer nodes, (members, lines, width) as they lie in memory
        self.weight_bytes = 0  # of those that products read through the caches
        self.weight_tiles: dict[Node, Node] = {}  # each with the product that needs it
        self.sources: dict[Node, Node] = {}  # for each product, its weight as the kernel reads it
        self._own: dict[Node, Node] = {}
        self._free: dict[Node, Node] = {}
        self._results: dict[Node, list[Node]] = {}
        self._factors: dict[tuple[object, ...], Node] = {}
        self.before: list[Link] = []
        self.links: list[Link] = []
        self.after: list[Link] = []
        self.outputs: dict[Node, Node] = {}  # for each outer node, the one whose value goes to memory
        self.totals: dict[Node, Node] = {}

    def build(
        self, wanted: Collection[Node], new_carries: Mapping[Node, Node], effects: Iterable[Node]
    ) -> None:
        for node in sorted([*self._run.members, *self._run.totals], key=graph.by_serial):
            if node in new_carries:
                self._own[node] = graph.like(node, STORED, ())
            else:
                self._add(node, may_round=self.rounds or node in wanted)
        for node in wanted:
            own = graph.packed(self._own[node]).base
            self.outputs[node] = graph.copied(own) if own in self.outputs.values() else own
        handed_on = {self._own[old]: self._own[new] for old, new in new_carries.items()}
        roots = [*self.outputs.values(), *self.totals.values(), *handed_on.values()]
        roots += [self._own[x] for x in effects]
        nodes = [x for x in graph.uncomputed(roots) if x.op is not STORED]
        for group in fuse(nodes, dict.fromkeys(roots), (), self._target.traits):
            self._append(self._link(group))
        for old, carry in zip(new_carries, handed_on):
            self.outputs[old] = last = graph.like(carry, STORED, ())
            self.before.append(self._move(carry, self._operand(old, old, is_outside=True)))
            self.links.append(self._move(carry, handed_on[carry]))
            self.after.append(self._move(last, carry))

    @property
    def is_elementwise(self) -> bool:
        return all(x.extent == (1, 1) and not isinstance(x.first.op, Kernel) for x in self.links)

    def forget_program(self) -> None:
        """A kernel's op outlives the graph, and must keep none of its buffers alive."""
        del self._run, self._numbers, self._rounded, self._own, self._free, self._results, self._factors
        del self.inputs, self.outputs, self.totals, self.weights

    def _append(self, link: Link) -> None:
        """A total comes as early as it can, which frees its operands."""
        place = len(self.links)
        while isinstance(link.first.op, AddUp) and place and self._may_pass(link, self.links[place - 1]):
            place -= 1
        self.links.insert(place, link)

    @staticmethod
    def _may_pass(total: Link, other: Link) -> bool:
        return not isinstance(other.first.op, AddUp) and other.values.keys().isdisjoint(total.reads)

    def _link(self, group: Group) -> Link:
        first, steps = next(iter(group.members)), sorted(group.ops, key=graph.by_serial)
        reads = sorted((x for x in group.reads if x not in self.inputs.values()), key=graph.by_serial)
        if isinstance(first.op, Multiply):
            reads += self._tile_for(first, first.op)
        for node in (*reads, *(() if isinstance(first.op, AddUp) else group.members)):
            self.extents[node] = self.extents.get(node) or self._extent(node)
        cost = sum(x.op.cost for x in steps if isinstance(x.op, Inline)) + 2 * len(reads)
        loads = [x for x in steps if isinstance(x.op, Outside) and x.shape and not x.op.source.view.repeats]
        loaded = 4 * self.rows.share_of(first) * len({x.op for x in loads}) if loads else 0
        is_aligned = all(_keeps_places(x) for x in steps if x is not first or not group.kernel)
        widths = [x for x in group.members if x in self.factors] if group.kernel is None else []
        return Link(
            {x: x for x in group.members},
            reads,
            self.extents[first.inputs[0] if isinstance(first.op, AddUp) else [*widths, first][0]],
            steps,
            cost * (first.op.terms if isinstance(first.op, AlongRow) else 1),
            loaded,
            loads * is_aligned,
        )

    def _tile_for(self, product: Node, op: Multiply) -> list[Node]:
        _, lines, width = graph.pinned(self.weights[op.weight].shape)
        if product.inputs[0].dtype != BFLOAT16:
            self.weight_bytes += 4 * lines * width
            return []
        with graph.in_scope(product.scope):
            tile = graph.named(
                Node(LoadWeight(op.weight), (), (lines, width), BFLOAT16, product.device), "weight"
            )
        self.weight_tiles[tile], self.extents[tile] = product, Extent(lines, width)
        return [tile]

    def _move(self, target: Node, source: Node) -> Link:
        extent = self.extents.setdefault(target, self._extent(target))
        return Link({target: source}, [] if isinstance(source.op, Outside) else [source], extent, cost=2)

    def _extent(self, node: Node) -> Extent:
        share = self.rows.share_of(node)
        width = graph.pinned(node.shape[-1]) if node.shape and share > 1 else 1
        return Extent(share // width, width) if share % width == 0 else Extent(1, share)

    def _add(self, node: Node, may_round: bool = False) -> None:
        op = node.op
        with graph.in_scope(node.scope):
            if total := self._run.totals.get(node):
                pairs = zip(total.operands, total.widths)
                factors = [self._factor(node, x, width, len(total.widths) > 1) for x, width in pairs]
                # Blocks are high on matrix units, and else have vectors along their rows.
                height, width = total.widths[0], total.widths[-1]
                swaps = height < width if factors[0].dtype == BFLOAT16 else width < min(height, 8)
                self.totals[node] = self._new(
                    node, AddUp(swaps), factors[:: -1 if swaps else 1], total.widths
                )
            elif product := self._run.members.get(node):
                self._own[node] = graph.reshaped(self._multiplied(node, product), node.shape)
            elif isinstance(op, Composite):
                self._add_decomposed(node, op)
            elif isinstance(op, Reduce):
                self._own[node] = self._reduced(node, op)
            elif isinstance(op, Pick):
                self._own[node] = self._results[node.inputs[0]][op.position]
            else:
                targets = op.targets(node) if isinstance(op, Check) else []
                inputs = [self.outside(x) if x in targets else self._operand(node, x) for x in node.inputs]
                self._own[node] = graph.like(node, op, inputs)
                if may_round and node in self._rounded.narrow:
                    self._own[node].dtype = BFLOAT16

    def _reduced(self, node: Node, op: Reduce) -> Node:
        """On a GPU, a few work-items share a long row. Else most of the group would wait."""
        (x,), layout = node.inputs, graph.layout_of(node.inputs[0].shape, op.axes)
        own, (*outer, (size, is_reduced)) = self._operand(node, x), layout
        if is_reduced and size >= 8 * _LANES and size % _LANES == 0 and not self._target.traits.is_cpu:
            parts = AlongRow(op.reducer, (*outer, (size // _LANES, True), (_LANES, False)))
            own = Node(parts, (own,), (node.size, _LANES), node.dtype, node.device)
            own, layout = graph.named(own, f"partial_{op.name}"), ((node.size, False), (_LANES, True))
        return graph.like(node, AlongRow(op.reducer, layout), [own])

    def _multiplied(self, node: Node, product: Product) -> Node:
        (_, k, columns), (_, *steps) = graph.pinned(product.weight.shape), product.weight.view.strides
        is_k_major = k > 1 and (columns == 1 or abs(steps[0]) < abs(steps[1]))
        weight = graph.permuted(product.weight, (0, 2, 1)) if is_k_major else product.weight
        known = [(x.base, x.shape, x.view.merged()) for x in (*self.weights, weight)]
        if (place := known.index(known[-1])) == len(self.weights):
            self.weights.append(weight)
        op = Multiply(place, is_k_major, node.scope)
        return self._new(node, op, [self._factor(node, product.x, k)], (product.lines, columns))

    def _add_decomposed(self, node: Node, op: Composite) -> None:
        """A reduction gives the steps that it would on any device, but splits no row."""
        outside = graph.Before(next(graph.serials))
        found = op.lower(self._target, *node.inputs)
        results = found if isinstance(found, list) else [found]
        for step in graph.uncomputed(results, outside):
            if step.base is step and step.op is not CONSTANT:
                self._add(step)
        self._results[node] = [self._operand(node, x) for x in results]
        self._own[node] = self._results[node][0]
        graph.pass_on_role(node, node, self._own[node])

    def _new(self, node: Node, op: Kernel, inputs: Sequence[Node], shape: graph.Shape) -> Node:
        new = Node(op, tuple(inputs), shape, FLOAT32, node.device)
        graph.pass_on_role(node, node, new)
        return new

    def _factor(self, reader: Node, x: Node, width: int, is_product: bool = True) -> Node:
        """An array of the tile, in the type in which `reader` multiplies it."""
        op, own = reader.op, self._operand(reader, x)
        if not is_product:
            return own.base if graph.is_packed(own) and own.op is not CONSTANT else graph.copied(own)
        rounds = (
            cast(Contract, op).precision in ("bf16", "mixed") and reader not in self._rounded.exact_products
        )
        dtype = BFLOAT16 if self.rounds and rounds else FLOAT32
        if (key := (x.base, x.view.merged(), width, dtype)) not in self._factors:
            own = graph.reshaped(own, (x.size // width, width))
            is_whole = graph.is_packed(own) and own.base.shape[-1:] == (width,) and own.op is not CONSTANT
            factor = graph.converted(own.base if is_whole else graph.copied(own), dtype)
            if factor.base is not factor or factor.op is CONSTANT:
                factor = graph.copied(graph.reshaped(factor, own.shape))
            if factor is not own.base:
                factor.scope = own.base.scope
                graph.pass_on_role(factor, own, factor)
            self._factors[key], self.factors[factor] = factor, None
            self.extents[factor] = Extent(self.rows.share_of(factor) // width, width)
        return self._factors[key]

    def _operand(self, reader: Node, x: Node, is_outside: bool = False) -> Node:
        if x.base in self._own and not is_outside:
            return graph.view_into(self._own[x.base], x.op) if isinstance(x.op, View) else self._own[x]
        if (source := self.outside(x)).op is CONSTANT:
            return source
        node = Node(Outside(source), (), x.shape, x.dtype, x.device)
        node.scope = reader.scope
        return node

    def outside(self, x: Node) -> Node:
        """Its copy, which starts from placeholders."""
        if x not in self._free:
            if isinstance(x.op, View):
                self._free[x] = graph.viewed(self.outside(x.base), x.op)
            elif x in self._run.inlined or (x.op is CONSTANT and x not in self._numbers):
                self._free[x] = graph.like(x, x.op, [*map(self.outside, x.inputs)])
            else:
                self._free[x] = self.inputs[x] = graph.hollow(x)
        return self._free[x]


def _keeps_places(node: Node) -> bool:
    if isinstance(node.op, View):
        return graph.is_packed(node) or isinstance(node.base.op, Kernel | AlongRow) or node.base.op is STORED
    return not node.inputs or (isinstance(node.op, Inline) and node.op.is_elementwise)
