"""Finds the chains in a program or in a scan's step, and makes a kernel of each that is worth one."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

from litenn import graph
from litenn.chains.kernel import Walk, joined
from litenn.chains.rows import Product, Rows, Run, as_products, as_total, is_inline, keeps_rows, row_counts
from litenn.compiler.build import Replacement
from litenn.compiler.loop import RowProgram
from litenn.compiler.passes.activations import Rounding, rounding
from litenn.compiler.target import Target
from litenn.graph import Check, Node, Pick, Program, Span
from litenn.ops.matrix.contraction import Contract

FEWEST_ROWS = 1024  # with fewer, a product is better off sharing its columns among the cores too
_LARGEST_WEIGHT = 128 * 128  # but in a scan. With a larger one, a product does not wait for memory anyway
_DEEPEST = 12  # ops on outside values, which each reader computes for itself
_SHORTEST_STRIP = 16


class _Finder:
    """Is offered the nodes of a program in their order, and grows a `run` of those that fit its rows."""

    def __init__(self, rows: Rows, carries: Collection[Node] = (), changing: Collection[Node] = ()) -> None:
        self.run = Run(rows, dict.fromkeys(carries), {}, {})
        self._largest = math.inf if changing else _LARGEST_WEIGHT
        self.later = set(changing)  # other nodes that cannot be had before the kernel runs

    def follows(self, node: Node) -> bool:
        return any(x.base in self.run.members or x.base in self.later for x in node.inputs)

    def inline(self, node: Node) -> bool:
        """Take an op that needs only outside values, wherever they lie."""
        run = self.run
        depth = 1 + max((run.inlined.get(x.base, 0) for x in node.inputs), default=0)
        is_free = is_inline(node) and not any(x.base in run.members for x in node.inputs)
        if is_free and depth <= _DEEPEST and not isinstance(node.op, Check):
            run.inlined[node] = depth
        return node in run.inlined

    def add(self, node: Node) -> bool:
        """Make it a member, if it keeps the rows apart."""
        members = self.run.members
        if product := next(filter(self._suits, as_products(node)), None):
            members[node] = product
        elif (isinstance(node.op, Pick) and node.inputs[0] in members) or self._keeps_rows(node):
            members[node] = None
        return node in members

    def add_total(self, node: Node) -> None:
        total = as_total(node, self.run.rows)
        if total and self._can_read(total.operands) and math.prod(total.widths) <= self._largest:
            self.run.totals[node] = total

    def finished(self) -> Run:
        """Element-wise ops that come after its results have been used are left to their readers."""
        run = self.run
        end = min((x.serial for x in self.later if x not in run and not is_inline(x)), default=math.inf)
        read = {x.base for node in run.totals for x in node.inputs}
        for node in reversed([*run.members]):
            if node.serial > end and is_inline(node) and node not in read:
                del run.members[node]
            else:
                read.update(x.base for x in node.inputs)
        return run

    def _keeps_rows(self, node: Node) -> bool:
        if (counts := row_counts(node)) is None:
            return False
        needed = [n for x, n in zip(node.inputs, counts) if x.base in self.run.members or not is_inline(node)]
        return all(map(self.run.rows.divide, needed or [node.size])) and self._can_read(node.inputs)

    def _suits(self, product: Product) -> bool:
        (x, weight), rows = product, self.run.rows
        return (
            weight.shape[0] in (1, rows.members)
            and weight.shape[1] * weight.shape[2] <= self._largest
            and rows.divide(product.lines)
            and self._can_read([x])
            and not any(each in self.run or each in self.later for each in graph.uncomputed([weight]))
        )

    def _can_read(self, operands: Sequence[Node]) -> bool:
        return all(keeps_rows(x, self.run.rows) for x in operands if x.base in self.run.members)


def chains_of(program: Program, target: Target, rounded: Rounding) -> list[Replacement]:
    """In the order of the program. No two of them overlap."""
    nodes = [x for x in program.equations if x.base is x and x.op is not graph.CONSTANT]
    found: list[Replacement] = []
    for run in (run for rows in _batches(nodes) for run in _runs(nodes, rows)):
        inside = sorted([*run.members, *run.totals], key=graph.by_serial)
        if run.products > 1 and not any(x.overlaps(inside) for x in found):
            read = {*program.outputs, *(x.base for node in nodes if node not in run for x in node.inputs)}
            if kernel := joined(
                run, [x for x in run.members if x in read], {*program.numbers}, target, rounded
            ):
                found.append(Replacement(inside, kernel.results))
    return sorted(found, key=lambda each: each.nodes[0].serial)


def _batches(nodes: Sequence[Node]) -> list[Rows]:
    """The rows that products suggest, the coarsest first. Only an ensemble has weights for each member."""
    found: list[Rows] = []
    for product in itertools.chain.from_iterable(map(as_products, nodes)):
        members, _, columns = product.weight.shape
        is_weight = members == 1 or (columns > 1 and product.weight.base.op is graph.STORED)
        if is_weight and product.lines >= FEWEST_ROWS and (rows := Rows(product.lines, members)) not in found:
            found.append(rows)
    return sorted(found, key=lambda rows: graph.example((rows.total, -rows.members)))


def _runs(nodes: Sequence[Node], rows: Rows) -> Iterator[Run]:
    """Each starts at a product, and ends before one that needs it by way of some other op."""
    finder = _Finder(rows)
    for node in nodes:
        waits = any(x.base in finder.later for x in node.inputs)
        is_product = isinstance(node.op, Contract)
        if not finder.follows(node):
            if is_product:
                finder.add(node)
            elif finder.run.members and (node.size == 1 or rows.divide(node.size)):
                finder.inline(node)
        elif waits or isinstance(node.op, Check) or not finder.add(node):
            if is_product and (fresh := _Finder(rows)).add(node):
                yield finder.finished()
                finder = fresh
                continue
            if not waits:
                finder.add_total(node)
            finder.later.add(node)
    yield finder.finished()


def in_one_kernel(step: RowProgram, times: Span, target: Target) -> tuple[RowProgram, int] | None:
    """A step that takes many of this one's at once, and how many. None unless all of it is a chain."""
    changing = graph.dependents(step.outputs, [step.time, *step.carries, *step.sequences, *step.stacks])
    recorded = [x for x in graph.uncomputed(step.outputs, set(step.inputs)) if x.base is x]
    nodes = [x for x in recorded if x in step.outputs or (x in changing and x.inputs)]
    for rows in _rows_of_step(max(step.outputs, key=lambda x: len(x.shape)), nodes, target):
        finder = _Finder(rows, step.carries, changing)
        fits = ((x not in step.outputs and finder.inline(x)) or finder.add(x) for x in nodes)
        if all(rows.divide(x.size) for x in step.carries) and all(fits):
            found = joined(finder.run, [], [], target, rounding(recorded, step.outputs), Walk(step, times))
            return found and (step._replace(outputs=[*found.results.values()] or [found.done]), found.steps)
    return None


def _rows_of_step(carry: Node, nodes: Sequence[Node], target: Target) -> Iterator[Rows]:
    """The finest first, down to a batch's examples. A CPU's strips of elements end with the last axis."""
    weights = [min(x.weight.shape[0] for x in each) for node in nodes if (each := as_products(node))]
    for axes in range(len(carry.shape), -1 if len(carry.shape) < 2 else 0, -1):
        count, members = math.prod(carry.shape[:axes]), max(weights, default=1)
        is_single = axes == len(carry.shape) > 1 and not weights
        if target.traits.is_cpu and is_single and carry.shape[-1] >= _SHORTEST_STRIP:
            members = count // carry.shape[-1]
        if count % members == 0:
            yield Rows(count, members)
