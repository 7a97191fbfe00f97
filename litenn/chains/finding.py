"""Finds the chains in a program or in a scan's step, and makes a kernel of each that is worth one."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

from litenn import graph
from litenn.chains.kernel import Walk, joined
from litenn.chains.links import Run
from litenn.chains.rows import Product, Rows, as_products, as_total, is_inline, keeps_rows, row_counts
from litenn.compiler.build import Replacement
from litenn.compiler.loop import RowProgram
from litenn.compiler.passes.activations import Rounding, rounding
from litenn.compiler.target import Target
from litenn.graph import Check, Node, Pick, Program, Span

_FEWEST_ROWS = 1024  # with fewer, a product is better off sharing its columns among the cores too
_DEEPEST = 12  # ops on outside values, which each reader computes for itself
_SHORTEST_STRIP = 16


class _Finder:
    """Is offered the nodes of a program in their order, and grows a `run` of those that fit its rows."""

    def __init__(self, rows: Rows, carries: Collection[Node] = (), changing: Collection[Node] = ()) -> None:
        self.run = Run(rows, dict.fromkeys(carries), {})
        self.later = set(changing)  # cannot be had before the kernel runs

    def follows(self, node: Node) -> bool:
        return any(x.base in self.run.members or x.base in self.later for x in node.inputs)

    def inline(self, node: Node) -> bool:
        """Note an op that needs only outside values, wherever they lie."""
        run = self.run
        depth = 1 + max((run.inlined.get(x.base, 0) for x in node.inputs), default=0)
        fits = is_inline(node) and not isinstance(node.op, Check) and depth <= _DEEPEST
        if fits := fits and not any(x.base in run.members for x in node.inputs):
            run.inlined[node] = depth
        return fits

    def add(self, node: Node) -> bool:
        """Make it a member, if it keeps the rows apart."""
        rows, members = self.run.rows, self.run.members
        if isinstance(node.op, Pick):
            fits = node.inputs[0] in members
        elif counts := row_counts(node):
            inside = [n for x, n in zip(node.inputs, counts) if x.base in members or not is_inline(node)]
            fits = all(map(rows.divide, inside or [node.size])) and self._can_read(node.inputs)
        else:
            product = next(filter(self._suits, as_products(node)), None)
            members.update({node: product} if product else {})
            return bool(product)
        members.update({node: None} if fits else {})
        return fits

    def add_total(self, node: Node) -> bool:
        total = as_total(node, self.run.rows)
        if total and self._can_read(total.operands):
            self.run.totals[node] = total
        return node in self.run.totals

    def _suits(self, product: Product) -> bool:
        (x, weight), rows = product, self.run.rows
        return (
            weight.shape[0] in (1, rows.members)
            and rows.divide(product.lines)
            and self._can_read([x])
            and graph.dependents([weight], self.later | self.run.members.keys()).isdisjoint([weight])
        )

    def _can_read(self, operands: Sequence[Node]) -> bool:
        return all(keeps_rows(x, self.run.rows) for x in operands if x.base in self.run.members)


def chains_of(program: Program, target: Target, rounded: Rounding) -> list[Replacement]:
    """In the order of the program. No two of them overlap."""
    nodes = [x for x in program.equations if x.base is x and x.op is not graph.CONSTANT]
    found: list[Replacement] = []
    for rows in _batches(nodes):
        for run in _runs(nodes, rows):
            first, *_, last = sorted(x.serial for x in (*run.members, *run.totals))
            if not any(x.first <= last and first <= x.last for x in found):
                read = {x.base for node in nodes if node not in run for x in node.inputs}
                wanted = [x for x in run.members if x in read or x in program.outputs]
                if kernel := joined(run, wanted, {*program.numbers}, target, rounded):
                    found.append(Replacement(first, last, {*run.members, *run.totals}, kernel.results))
    return sorted(found, key=lambda each: each.first)


def _batches(nodes: Sequence[Node]) -> list[Rows]:
    """The rows that products suggest, the coarsest first. Only an ensemble has weights for each member."""
    found: list[Rows] = []
    for product in itertools.chain.from_iterable(map(as_products, nodes)):
        members, _, columns = product.weight.shape
        is_weight = members == 1 or (columns > 1 and product.weight.base.op is graph.STORED)
        if (
            is_weight
            and product.lines >= _FEWEST_ROWS
            and (rows := Rows(product.lines, members)) not in found
        ):
            found.append(rows)
    return sorted(found, key=lambda rows: graph.example((rows.count, -rows.members)))


def _runs(nodes: Sequence[Node], rows: Rows) -> Iterator[Run]:
    """Each starts at a product, and ends before one that needs it by way of some other op."""
    finder = _Finder(rows)
    for node in nodes:
        waits = any(x.base in finder.later for x in node.inputs)
        is_product = bool(as_products(node))
        if not finder.follows(node):
            if not (is_product and finder.add(node)) and finder.run.members and is_inline(node):
                _ = (node.size == 1 or rows.divide(node.size)) and finder.inline(node)
        elif waits or isinstance(node.op, Check) or not finder.add(node):
            if is_product and (fresh := _Finder(rows)).add(node):
                yield from _trimmed(finder)
                finder = fresh
            else:
                _ = waits or finder.add_total(node)
                finder.later.add(node)
    yield from _trimmed(finder)


def _trimmed(finder: _Finder) -> Iterator[Run]:
    """Element-wise ops that are recorded after its results have been used are left to their readers."""
    run = finder.run
    end = min((x.serial for x in finder.later if x not in run and not is_inline(x)), default=math.inf)
    read = {x.base for node in run.totals for x in node.inputs}
    for node in reversed([*run.members]):
        if node.serial > end and is_inline(node) and node not in read:
            del run.members[node]
        else:
            read.update(x.base for x in node.inputs)
    if sum(map(bool, run.members.values())) > 1:
        yield run


def in_one_kernel(step: RowProgram, times: Span, target: Target) -> tuple[RowProgram, int] | None:
    """A step that takes many of this one's at once, and how many. None unless all of it is a chain."""
    changing = graph.dependents(step.outputs, [step.time, *step.carries, *step.sequences, *step.stacks])
    recorded = [x for x in graph.uncomputed(step.outputs, set(step.inputs)) if x.base is x]
    nodes = [x for x in recorded if x in step.outputs or (x in changing and x.inputs)]
    for rows in _rows_of_step(step.outputs[0], nodes, target):
        finder = _Finder(rows, step.carries, changing)
        if all(rows.divide(x.size) for x in step.carries) and all(
            (x not in step.outputs and finder.inline(x)) or finder.add(x) for x in nodes
        ):
            found = joined(finder.run, [], [], target, rounding(recorded, step.outputs), Walk(step, times))
            return found and (step._replace(outputs=[*found.results.values()] or [found.done]), found.steps)
    return None


def _rows_of_step(carry: Node, nodes: Sequence[Node], target: Target) -> Iterator[Rows]:
    """The finest first. A CPU's strips of single elements end with the last axis, to need no division."""
    weights = [each.weight.shape[0] for node in nodes for each in as_products(node)[:1]]
    for axes in range(len(carry.shape), -1, -1):
        count, members = math.prod(carry.shape[:axes]), max(weights, default=1)
        if target.traits.is_cpu and axes == len(carry.shape) > 1 and carry.shape[-1] >= _SHORTEST_STRIP:
            members = count // carry.shape[-1]
        if count % members == 0:
            yield Rows(count, members)
