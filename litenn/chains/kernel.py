"""A chain as one op, with the ops that prepare its weights and finish its totals."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from litenn import graph
from litenn.chains.blocks import STEP, Blocks
from litenn.chains.copying import Copier, may_round
from litenn.chains.costs import MOST_CYCLES, Search, kernel_cycles
from litenn.chains.layout import Layout
from litenn.chains.links import AddUp, Multiply
from litenn.chains.rows import Run, Total
from litenn.chains.writing import Grid, Steps, write_chain
from litenn.compiler.codegen import Draft, KernelWriter, naming
from litenn.compiler.loop import RowProgram
from litenn.compiler.passes.activations import Rounding
from litenn.compiler.target import Target
from litenn.graph import BFLOAT16, FLOAT32, Kernel, Node, Scope, Span, Spec, ceil_div, round_up
from litenn.ops.matrix.contraction import Contract
from litenn.ops.matrix_units import probe
from litenn.ops.reduce.primitives import Sum
from litenn.ops.shape.slicing import padded

_MOST_MEMBERS, _MOST_PRODUCTS = 512, 64  # with more, a driver takes too long to build the kernel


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
    layout: Layout
    grid: Grid
    steps: Steps | None
    weights: Mapping[Node, Node]  # for each product, as it reads them
    inputs: Sequence[Node]  # the chain's own nodes, for the op's inputs and results
    results: Sequence[Node]
    is_chain = True

    def infer(self, *inputs: Node) -> list[Spec]:
        layout, groups = self.layout, self.grid.groups * self.layout.chain.rows.members
        parts = [(groups * layout.parts(x),) if isinstance(x.op, AddUp) else () for x in self.results]
        spilled = max(groups * layout.bytes(is_spilled=True) // 4, 1)
        specs = [((*count, *x.shape), x.dtype) for count, x in zip(parts, self.results)]
        return [*specs, ((spilled,), FLOAT32)]

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        outer = dict(zip((*self.inputs, *self.results), (*(x.base for x in node.inputs), *writer.results)))
        return write_chain(writer, self.layout, self.grid, self.steps, self.weights, outer)

    def flops(self, node: Node) -> int:
        chain, steps = self.layout.chain, self.steps
        each = sum(math.prod(x.extent) * (2 * x.terms + len(x.values)) for x in chain.links)
        return each * chain.rows.total * (graph.lifted(min, steps.times.size, steps.most) if steps else 1)


def joined(
    run: Run,
    wanted: Collection[Node],
    numbers: Collection[Node],
    target: Target,
    rounded: Rounding,
    walk: Walk | None = None,
) -> Joined | None:
    """None if the run is better off as it is. The `wanted` members go to memory, as do totals and carries."""
    if len(run.members) > _MOST_MEMBERS or run.products + len(run.totals) > _MOST_PRODUCTS:
        return None
    carries, outputs = (walk.step.carries, walk.step.outputs) if walk else ([], [])

    @functools.cache
    def copy(rounds: bool) -> Copier:
        copier = Copier(run, numbers, target, rounded, rounds)
        copier.copy(wanted, dict(zip(carries, outputs)), outputs[len(carries) :])
        return copier

    has_units = any(may_round(x, rounded) for x in run.members)
    kinds = [None, *(probe.expected_units(target.traits, "bf16") if has_units else ())]
    precisions = {x.op.precision for x in run.members if isinstance(x.op, Contract)}
    has_tf32 = "tf32" in precisions and any(probe.expected_units(target.traits, "tf32"))
    search = Search({units: copy(bool(units)).chain for units in kinds}, target, bool(walk), has_tf32)
    classes = (graph.lifted(graph.size_class, x) for x in (run.rows.each, run.rows.members))
    tiling = graph.decided(search.best, *classes)
    return tiling and _applied(run, copy(bool(tiling.units)), search.layouts[tiling], walk)


def _applied(run: Run, copier: Copier, layout: Layout, walk: Walk | None) -> Joined | None:
    rows, members, steps = run.rows.each, run.rows.members, None
    share = layout.turns(rows, members) * layout.tiling.rows
    if walk:
        count = int(MOST_CYCLES / kernel_cycles(layout, graph.roughly(rows), graph.roughly(members), 1))
        steps = Steps(copier.outside(walk.step.time), walk.times, 1 << max(count.bit_length() - 1, 0))
    weights = _weights(copier, layout)
    inputs, results = copier.inputs, copier.results
    if len(inputs) + len(results) > layout.traits.max_arguments * 3 // 4:
        return None

    names = [*naming.scopes_of(x for x in run.members if x.inputs)][:2]
    name, grid = "_".join(["scan_of" if walk else "chain_of", *names]), Grid(ceil_div(rows, share), share)
    op = ChainKernel(name, layout, grid, steps, weights, [*inputs.values()], [*results.values()])
    with graph.in_scope(Scope(name, {})):
        *picks, done = graph.apply_all(op, *inputs, device=next(iter(run.members)).device)
        for own, pick in zip(results.values(), picks):
            role = naming.Roles(is_one_op=False).of_output(own)
            prefix = "partial_" if isinstance(own.op, AddUp) else "last_" if walk else ""
            graph.named(pick, prefix + role)
    new = {
        old: _finished(old, run.totals[old], pick) if old in run.totals else graph.reshaped(pick, old.shape)
        for old, pick in zip(results, picks)
    }
    return Joined(new, done, steps.most if steps else 1)


def _weights(copier: Copier, layout: Layout) -> dict[Node, Node]:
    found: dict[Node, Node] = {}
    prepared: dict[object, Node] = {}
    for node, blocks in layout.blocks.items():
        if isinstance(op := node.op, Multiply):
            if (key := (op.weight, blocks.units or (op.is_k_major, blocks.width))) not in prepared:
                with graph.in_scope(node.scope):
                    prepared[key] = copier.outside(_in_lines(op, copier.weights[op.weight], blocks, layout))
            found[node] = prepared[key]
    return found


def _in_lines(op: Multiply, weight: Node, blocks: Blocks, layout: Layout) -> Node:
    """Padded to whole blocks. Matrix units take it as it lies, and other products with a line for each K."""
    weight = graph.permuted(weight, (0, 2, 1)) if op.is_k_major and not blocks.units else weight
    members, lines, width = weight.shape
    if blocks.units:
        shape, dtype = (members, round_up(lines, STEP), round_up(width, STEP)), BFLOAT16
    else:
        shape, dtype = (members, lines, layout.weight_pitch(blocks.width)), FLOAT32
    own = padded(graph.converted(weight, dtype), [*map(Span, weight.shape)], shape)
    # A weight that a chain would compute for itself needs a buffer, as do constants and other views.
    own = own if graph.is_packed(own) and own.base.op is graph.STORED else graph.copied(own)
    return graph.named(own, "weight")


def _finished(node: Node, total: Total, parts: Node) -> Node:
    """The work-groups' parts of a total, added in a fixed order."""
    rest: Sequence[tuple[int, bool]] = [(node.size // total.members, False)]
    if isinstance(node.op, Sum):  # which may go on within the rows
        rest = graph.layout_of(node.inputs[0].shape, node.op.axes)[1 + (total.members > 1) :]
    sizes, axes = [size for size, _ in rest], [2 + at for at, (_, is_summed) in enumerate(rest) if is_summed]
    with graph.in_scope(node.scope):
        shape = (total.members, parts.size // (total.members * math.prod(sizes)), *sizes)
        result = Sum((1, *axes)).record(graph.reshaped(parts, shape))
        graph.pass_on_role(node, node, result)
        return graph.reshaped(result, node.shape)
