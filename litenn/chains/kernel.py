"""A chain as one op, and the ops that prepare its weights and finish its totals."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from litenn import graph
from litenn.chains.blocks import STEP, Blocks, whole
from litenn.chains.links import AddUp, Chain, Link, Multiply, Run
from litenn.chains.tiling import MOST_CYCLES, Layout, Search
from litenn.chains.writing import Grid, Steps, column_parts, write_chain
from litenn.compiler.codegen import Draft, KernelWriter, naming
from litenn.compiler.loop import RowProgram
from litenn.compiler.passes.activations import Rounding
from litenn.compiler.target import Target
from litenn.graph import BFLOAT16, FLOAT32, Kernel, Node, Scope, Span, Spec, ceil_div
from litenn.ops.matrix.contraction import Contract
from litenn.ops.matrix_units import MatrixUnits, probe
from litenn.ops.reduce.primitives import Sum
from litenn.ops.shape.slicing import padded


class Walk(NamedTuple):
    """A scan."""

    step: RowProgram
    times: Span


class Joined(NamedTuple):
    results: dict[Node, Node]  # for recorded nodes, those that take their places
    done: Node  # has no value. To compute it is to run the kernel
    steps: int  # of a scan, in one launch


@dataclass(frozen=True, eq=False)
class ChainKernel(Kernel):
    """Its last result is room for the arrays that find none on chip."""

    name: str
    chain: Chain
    layout: Layout
    grid: Grid
    steps: Steps | None
    inputs: Sequence[Node]  # the chain's own nodes, for the op's inputs and results
    results: Sequence[Node]
    takes_numbers = is_chain = True

    def infer(self, *inputs: Node) -> list[Spec]:
        groups, size = self.grid.groups * self.chain.rows.members, self.layout.tiling.group_size
        specs = [
            ((groups * column_parts(x, size), *x.shape) if isinstance(x.op, AddUp) else x.shape, x.dtype)
            for x in self.results
        ]
        return [*specs, ((max(groups * self.layout.bytes(is_spilled=True) // 4, 1),), FLOAT32)]

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        outer = dict(zip((*self.inputs, *self.results), (*(x.base for x in node.inputs), *writer.results)))
        return write_chain(writer, self.chain, self.layout, self.grid, self.steps, outer)

    def flops(self, node: Node) -> int:
        each = sum(link.extent.lines * link.extent.width * _flops(link) for link in self.chain.links)
        return (
            each * self.chain.rows.count * (min(self.steps.times.size, self.steps.count) if self.steps else 1)
        )


def joined(
    run: Run,
    wanted: Collection[Node],
    numbers: Collection[Node],
    target: Target,
    rounded: Rounding,
    walk: Walk | None = None,
) -> Joined | None:
    """None if the run is better off as it is. The `wanted` members go to memory, as do totals and carries."""
    carries, outputs = (walk.step.carries, walk.step.outputs) if walk else ((), ())
    forms: dict[MatrixUnits | None, Chain] = {}
    form = functools.cache(lambda rounds: Chain(run, numbers, target, rounded, rounds))
    for units in (None, *_units_for(run, target)):
        if not (chain := form(bool(units))).links:
            chain.build(wanted, dict(zip(carries, outputs)), outputs[len(carries) :])
        forms[units] = chain
    search, members = Search(forms, target, bool(walk)), run.rows.members
    rows = run.rows.count // members
    tiling = graph.decided(search.best, *(graph.lifted(graph.size_class, x) for x in (rows, members)))
    found = tiling and _applied(run, forms[tiling.units], search.layouts[tiling], walk)
    for chain in set(forms.values()):
        chain.forget_program()
    return found


def _units_for(run: Run, target: Target) -> Iterator[MatrixUnits]:
    if any(isinstance(x.op, Contract) and x.op.precision in ("bf16", "mixed") for x in run.members):
        yield from probe.expected_units(target.traits, "bf16")


def _applied(run: Run, chain: Chain, layout: Layout, walk: Walk | None) -> Joined | None:
    rows, members, tile = run.rows.count // run.rows.members, run.rows.members, layout.tiling.rows
    turns = layout.turns(rows, members)
    grid, steps = Grid(ceil_div(rows, turns * tile), turns * tile), None
    if walk:
        cycles = layout.total_cycles(graph.roughly(rows), graph.roughly(members), 1)
        count = 1 << max(int(MOST_CYCLES / cycles).bit_length() - 1, 0)
        steps = Steps(chain.outside(walk.step.time), walk.times, count)
    prepared: dict[object, Node] = {}
    for link in layout.links:
        if isinstance(op := link.first.op, Multiply):
            blocks, weight = layout.blocks[link.first], chain.weights[op.weight]
            key = (op.weight, blocks.units or (op.is_k_major, blocks.width))
            prepared[key] = prepared.get(key) or chain.outside(_in_lines(op, weight, blocks))
            chain.sources[link.first] = prepared[key]
    kept = chain.outputs | chain.totals
    if len(chain.inputs) + len(kept) > layout.traits.max_arguments * 3 // 4:
        return None

    name = "_".join(
        ["scan" if walk else "chain", "of", *[*naming.scopes_of(x for x in run.members if x.inputs)][:2]]
    )
    op = ChainKernel(name, chain, layout, grid, steps, [*chain.inputs.values()], [*kept.values()])
    with graph.in_scope(Scope(name, {})):
        *results, done = graph.apply_all(op, *chain.inputs, device=next(iter(run.members)).device)
        for own, result in zip(kept.values(), results):
            role = naming.Roles(is_one_op=False).of_output(own)
            graph.named(result, f"partial_{role}" if isinstance(own.op, AddUp) else role)
    new = {
        old: _finished(old, result, run) if old in run.totals else graph.reshaped(result, old.shape)
        for old, result in zip(kept, results)
    }
    return Joined(new, done, steps.count if steps else 1)


def _in_lines(op: Multiply, weight: Node, blocks: Blocks) -> Node:
    """Padded to whole blocks. Matrix units take it as it lies, and other products with a line for each K."""
    weight = graph.permuted(weight, (0, 2, 1)) if op.is_k_major and not blocks.units else weight
    members, lines, width = weight.shape
    shape = (
        (members, whole(lines, STEP), whole(width, STEP)) if blocks.units else (members, lines, blocks.width)
    )
    with graph.in_scope(op.scope):
        own = graph.converted(weight, BFLOAT16 if blocks.units else FLOAT32)
        own = graph.materialized(padded(own, [*map(Span, weight.shape)], shape))
        return own if own.base is weight.base else graph.named(own, "weight")


def _finished(node: Node, parts: Node, run: Run) -> Node:
    """The work-groups' parts of a total, added in a fixed order."""
    members, rest = run.totals[node].members, [(node.size // run.totals[node].members, False)]
    if isinstance(node.op, Sum):
        rest = [*graph.layout_of(node.inputs[0].shape, node.op.axes)[1 + (members > 1) :]]
    sizes, axes = [size for size, _ in rest], [2 + at for at, (_, is_summed) in enumerate(rest) if is_summed]
    with graph.in_scope(node.scope):
        count = parts.size // (members * graph.row_count(tuple((size, False) for size in sizes)))
        total = Sum((1, *axes)).record(graph.reshaped(parts, (members, count, *sizes)))
        graph.pass_on_role(node, node, total)
        return graph.reshaped(total, node.shape)


def _flops(link: Link) -> int:
    node = link.first
    if isinstance(node.op, Multiply):
        return 2 * node.inputs[0].shape[-1] + len(link.steps)
    return 2 * node.shape[-1] if isinstance(node.op, AddUp) and len(node.inputs) == 2 else len(link.steps)
