"""Copies a run of recorded ops into a `Chain`. The compiler's own fusion then groups them into links."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, cast

from litenn import graph
from litenn.chains.links import AddUp, AlongRow, Chain, Extent, Link, LoadWeight, Multiply, Outside
from litenn.chains.rows import Product, Run, Total
from litenn.compiler.codegen import naming
from litenn.compiler.passes.activations import Rounding
from litenn.compiler.passes.fuse import Group, fuse
from litenn.compiler.target import Target
from litenn.graph import (
    BFLOAT16,
    CONSTANT,
    FLOAT16,
    FLOAT32,
    STORED,
    Check,
    Composite,
    Inline,
    Kernel,
    Node,
    Pick,
    Reduce,
    View,
)
from litenn.ops.matrix.contraction import Contract

_LANES = 4  # of a GPU, that share a long row


class _WholeRows(Target):
    def split(self, *_: Any, **__: Any) -> None:
        return None


def may_round(node: Node, rounded: Rounding) -> bool:
    """Whether it is a product whose operands may be bfloat16."""
    is_allowed = isinstance(node.op, Contract) and node.op.precision in ("bf16", "mixed")
    is_float16 = all(graph.unwidened(x).dtype == FLOAT16 for x in node.inputs)  # which has more digits
    return is_allowed and not is_float16 and node not in rounded.exact_products


class Copier:
    """Knows the program's *outer* nodes that its chain stands for. One that `rounds` suits matrix units."""

    def __init__(
        self, run: Run, numbers: Collection[Node], target: Target, rounded: Rounding, rounds: bool
    ) -> None:
        self.chain = Chain(run.rows)
        self.inputs: dict[Node, Node] = {}  # for each outer node, its placeholder
        self.results: dict[Node, Node] = {}  # for each outer node, the one whose value goes to memory
        self.weights: list[Node] = []  # outer nodes, (members, lines, width) as they lie in memory
        self._run, self._numbers, self._target = run, numbers, _WholeRows(*target)
        self._rounded, self._rounds = rounded, rounds
        self._own: dict[Node, Node] = {}
        self._outside: dict[Node, Node] = {}
        self._decomposed: dict[Node, list[Node]] = {}
        self._factors: dict[object, Node] = {}

    def copy(
        self, wanted: Collection[Node], new_carries: Mapping[Node, Node], effects: Iterable[Node]
    ) -> None:
        chain = self.chain
        self._own |= {carry: graph.like(carry, STORED, ()) for carry in new_carries}
        for node in sorted({*self._run.members, *self._run.totals} - {*new_carries}, key=graph.by_serial):
            self._add(node, may_narrow=self._rounds or node in wanted)
        for node in wanted:
            own = graph.packed(self._own[node]).base
            self.results[node] = graph.copied(own) if own in self.results.values() else own
        roots = [*self.results.values(), *(self._own[x] for x in (*new_carries.values(), *effects))]
        nodes = [x for x in graph.uncomputed(roots) if x.op is not STORED]
        for group in fuse(nodes, dict.fromkeys(roots), (), self._target.traits, is_on_chip=True):
            self._append(self._link(group))
        for old, new in new_carries.items():
            carry, last = self._own[old], graph.like(old, STORED, ())
            self.results[old] = last
            chain.before.append(self._move("The first carry", carry, self._loaded(old, old)))
            chain.links.append(self._move("The carry for the next step", carry, self._own[new]))
            chain.after.append(self._move("The last carry", last, carry))

    def outside(self, x: Node) -> Node:
        """The copy of a value that needs no member."""
        if x not in self._outside:
            if isinstance(x.op, View):
                self._outside[x] = graph.viewed(self.outside(x.base), x.op)
            elif x in self._run.inlined or (x.op is CONSTANT and x not in self._numbers):
                self._outside[x] = graph.like(x, x.op, [*map(self.outside, x.inputs)])
            else:
                self._outside[x] = self.inputs[x] = graph.hollow(x)
        return self._outside[x]

    def _add(self, node: Node, may_narrow: bool = False) -> None:
        op = node.op
        with graph.in_scope(node.scope):
            if total := self._run.totals.get(node):
                self.results[node] = self._added_up(node, total)
            elif product := self._run.members.get(node):
                self._own[node] = graph.reshaped(self._multiplied(node, product), node.shape)
            elif isinstance(op, Composite):
                self._decompose(node, op)
            elif isinstance(op, Pick):
                self._own[node] = self._decomposed[node.inputs[0]][op.position]
            elif isinstance(op, Reduce):
                self._own[node] = self._reduced(node, op)
            else:
                targets = op.targets(node) if isinstance(op, Check) else []
                inputs = [self.outside(x) if x in targets else self._operand(node, x) for x in node.inputs]
                self._own[node] = graph.like(node, op, inputs)
                if may_narrow and node in self._rounded.narrow:
                    self._own[node].dtype = BFLOAT16

    def _decompose(self, node: Node, op: Composite) -> None:
        """A reduction gives the steps that it would on any device, but splits no row."""
        older = graph.Before(next(graph.serials))
        found = op.lower(self._target, *node.inputs)
        results = found if isinstance(found, list) else [found]
        for step in graph.uncomputed(results, older):
            if step.base is step and step.op is not CONSTANT:
                self._add(step)
        self._own[node], *_ = self._decomposed[node] = [self._operand(node, x) for x in results]
        graph.pass_on_role(node, node, self._own[node])

    def _reduced(self, node: Node, op: Reduce) -> Node:
        """On a GPU, a few work-items share a long row. Else most of the group would wait."""
        (x,), layout = node.inputs, graph.layout_of(node.inputs[0].shape, op.axes)
        own, (*outer, (size, is_reduced)) = self._operand(node, x), layout
        if is_reduced and not self._target.traits.is_cpu and size >= 8 * _LANES and size % _LANES == 0:
            parts = AlongRow(op.reducer, (*outer, (size // _LANES, True), (_LANES, False)))
            own = Node(parts, (own,), (node.size, _LANES), node.dtype, node.device)
            graph.named(own, f"partial_{op.name}")
            layout = (node.size, False), (_LANES, True)
        return graph.like(node, AlongRow(op.reducer, layout), [own])

    def _multiplied(self, node: Node, product: Product) -> Node:
        (_, k, columns), (_, *steps) = graph.pinned(product.weight.shape), product.weight.view.strides
        is_k_major = k > 1 and (columns == 1 or abs(steps[0]) < abs(steps[1]))
        weight = graph.permuted(product.weight, (0, 2, 1)) if is_k_major else product.weight
        known = [(x.base, x.shape, x.view.merged()) for x in (*self.weights, weight)]
        if (place := known.index(known[-1])) == len(self.weights):
            self.weights.append(weight)
        factor = self._factor(node, product.x, k)
        return _in_place_of(node, Multiply(place, is_k_major), [factor], (product.lines, columns))

    def _added_up(self, node: Node, total: Total) -> Node:
        if len(total.operands) == 1:
            own = self._operand(node, *total.operands)
            terms = own.base if graph.is_packed(own) and own.op is not CONSTANT else graph.copied(own)
            return _in_place_of(node, AddUp(False), [terms], total.widths)
        factors = [self._factor(node, x, width) for x, width in zip(total.operands, total.widths)]
        # Blocks are high on matrix units, and else have vectors along their rows.
        height, width = total.widths
        swaps = height < width if factors[0].dtype == BFLOAT16 else width < min(height, 8)
        return _in_place_of(node, AddUp(swaps), factors[:: -1 if swaps else 1], total.widths)

    def _factor(self, reader: Node, x: Node, width: int) -> Node:
        """`x` as a node of its own, with lines of this `width`, in the type that `reader` multiplies."""
        dtype = BFLOAT16 if self._rounds and may_round(reader, self._rounded) else FLOAT32
        if (key := (x.base, x.view.merged(), width, dtype)) not in self._factors:
            own = graph.reshaped(self._operand(reader, x), (x.size // width, width))
            factor = graph.converted(own.base if graph.is_packed(own) else own, dtype)
            if factor.base is not factor or factor.op is CONSTANT or factor.shape[-1:] != (width,):
                factor = graph.copied(graph.reshaped(factor, own.shape))
            if factor is not own.base:
                factor.scope = own.base.scope
                graph.pass_on_role(factor, own, factor)
            self._factors[key] = factor
            self.chain.factors.add(factor)
        return self._factors[key]

    def _operand(self, reader: Node, x: Node) -> Node:
        if x.base not in self._own:
            return self._loaded(reader, x)
        return graph.view_into(self._own[x.base], x.op) if isinstance(x.op, View) else self._own[x]

    def _loaded(self, reader: Node, x: Node) -> Node:
        if (source := self.outside(x)).op is CONSTANT:
            return source
        node = Node(Outside(source), (), x.shape, x.dtype, x.device)
        node.scope = reader.scope
        graph.pass_on_role(node, x, node)
        return node

    def _append(self, link: Link) -> None:
        """A total comes as early as it can, which frees its operands."""
        links, place = self.chain.links, len(self.chain.links)
        if isinstance(link.first.op, AddUp):
            place = 1 + max(at for at, x in enumerate(links) if not x.values.keys().isdisjoint(link.reads))
        links.insert(place, link)

    def _link(self, group: Group) -> Link:
        first, steps = next(iter(group.members)), sorted(group.ops, key=graph.by_serial)
        reads = sorted((x for x in group.reads if x not in self.inputs.values()), key=graph.by_serial)
        count = len(reads)
        self.chain.extents |= {x: self._extent(x) for x in reads}
        if isinstance(first.op, AddUp):
            caption = f"{naming.identifier(first.scope.name)}: this tile's part of the sum over all rows"
            terms = self._extent(first.inputs[-1]).width * (len(first.inputs) - 1)
            return Link(caption, {first: first}, reads, self._extent(first.inputs[0]), terms, count)
        names = [*naming.scopes_of(x for x in steps if x.inputs and x.base is x)] or ["The tile's input"]
        terms = 0
        if isinstance(first.op, Multiply):
            terms, reads = self._extent(first.inputs[0]).width, reads + self._tiles_for(first, first.op)
            names[0] += f" from {terms} to {first.shape[-1]} columns"
        # Its loops follow its product or else a factor, whose padding may need zeros.
        leading = sorted(group.members, key=lambda x: not (group.kernel or x in self.chain.factors))
        extent, *_ = map(self._extent, leading)
        cost = sum(x.op.cost for x in steps if isinstance(x.op, Inline)) + 2 * count
        loads = [x for x in steps if isinstance(x.op, Outside) and x.shape and not x.op.source.view.repeats]
        return Link(
            ", ".join(names),
            {x: x for x in group.members},
            reads,
            extent,
            terms,
            cost * (first.op.terms if isinstance(first.op, AlongRow) else 1),
            4 * self.chain.rows.share_of(first) * sum(map(_sprawl, {x.op: x for x in loads}.values())),
            sum(4 * self.chain.rows.share_of(x) for x in group.members if self._leaves(x)),
            loads * all(_keeps_places(x, steps) for x in steps),
        )

    def _leaves(self, node: Node) -> bool:
        return node in self.results.values() or (isinstance(node.op, Check) and bool(node.op.targets(node)))

    def _tiles_for(self, product: Node, op: Multiply) -> list[Node]:
        """A CPU's caches keep a weight by themselves."""
        if self._target.traits.is_cpu:
            return []
        dtype, shape = product.inputs[0].dtype, graph.pinned(self.weights[op.weight].shape[1:])
        load = LoadWeight(op.weight, op.is_k_major and dtype == FLOAT32)
        extent = Extent(*shape[:: -1 if load.is_transposed else 1])
        with graph.in_scope(product.scope):
            tile = graph.named(Node(load, (), extent, dtype, product.device), "weight")
        self.chain.weight_tiles[tile], self.chain.extents[tile] = product, extent
        return [tile]

    def _move(self, caption: str, target: Node, source: Node) -> Link:
        reads = [] if isinstance(source.op, Outside) else [source]
        return Link(caption, {target: source}, reads, self._extent(target), cost=2)

    def _extent(self, node: Node) -> Extent:
        share = self.chain.rows.share_of(node)
        width = node.shape[-1] if node.shape and share > 1 and share % node.shape[-1] == 0 else share
        return self.chain.extents.setdefault(node, Extent(*graph.pinned((share // width, width))))


def _in_place_of(node: Node, op: Kernel, inputs: Iterable[Node], shape: graph.Shape) -> Node:
    new = Node(op, tuple(inputs), shape, FLOAT32, node.device)
    graph.pass_on_role(node, node, new)
    return new


def _sprawl(load: Node) -> int:
    """How many times its own bytes it moves. Elements that lie apart bring their neighbours along."""
    return 1 if cast(Outside, load.op).source.view.merged().strides[-1:] in ((), (1,)) else 4


def _keeps_places(node: Node, steps: Collection[Node]) -> bool:
    """Whether it needs the other `steps` only at the place of its own element."""
    if isinstance(node.op, View):
        return graph.is_packed(node) or node.base not in steps
    return not node.inputs or isinstance(node.op, Kernel) or cast(Inline, node.op).is_elementwise
