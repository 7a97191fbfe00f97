"""A loop as one op. Its body has a plan of its own, which the host enqueues once for each step."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from litenn import graph
from litenn.backend.traits import Traits
from litenn.compiler.build import Options, compile_program
from litenn.compiler.codegen import Body, Expression, HostCall, Index, KernelWriter
from litenn.compiler.literals import SizeHistory
from litenn.compiler.passes.activations import rounding
from litenn.compiler.passes.lower import Lowering
from litenn.compiler.plan import Plan, Repeat
from litenn.compiler.target import Target
from litenn.graph import ARGUMENT, CONSTANT, INT32, Check, Inline, Kernel, Node, Pick, Program, Span, Spec

_history = SizeHistory()
# Each may give a step that takes many of the given one's in a launch, and how many. See `litenn.chains`.
step_joiners: list[Callable[["RowProgram", Span, Target], "tuple[RowProgram, int] | None"]] = []


class LoopBody(NamedTuple):
    """The graph of one step. It starts from the nodes of the first four fields, and none is empty."""

    time: Node  # the step's place along axis 0
    carries: Sequence[Node]
    items: Sequence[Node]  # one row of each sequence
    shared: Sequence[Node]  # the same in every step
    new_carries: Sequence[Node]
    rows: Sequence[Node]  # which are stacked
    checks: Sequence[Node]


class Loop(Kernel):
    """Takes the first carries, the sequences and the shared values. Gives the last carries and the stacks.

    One more result has no value. To compute it is to run the loop for the sake of its checks.
    """

    name = "scan"

    def __init__(self, step: "RowProgram", times: Span) -> None:
        self._step, self._times = step, times
        self._specs: list[Spec] = [(x.shape, x.dtype) for x in step.carries]
        self._specs += [((times.size, *x.shape), x.dtype) for x in step.stacks]
        self._form = (times, *step.form())
        self._hash = hash(self._form)

    @staticmethod
    def of(body: LoopBody, times: Span) -> "Loop":
        return Loop(RowProgram.of(body), times)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Loop) and self._form == other._form

    def infer(self, *inputs: Node) -> list[Spec]:
        return [*self._specs, ((), INT32)]

    def batched(self, *inputs: Node) -> list[Node]:
        """One loop, whose step takes all examples. Time stays the first axis of its sequences and stacks."""
        step, size = self._step, inputs[0].shape[0]
        outer = dict(zip((*step.carries, *step.sequences, *step.shared), inputs))
        shared = {x for x in (*step.sequences, *step.shared) if graph.is_shared(outer[x])}
        outer |= {x: _swapped(outer[x]) for x in step.sequences if x not in shared}
        outer |= {x: graph.first_example(outer[x]) for x in shared}
        loop = Loop(step.batched(size, [x for x in step.inputs if x not in shared]), self._times)
        *results, done = graph.apply_all(loop, *map(in_memory, outer.values()))
        count = len(step.carries)
        return [*results[:count], *map(_swapped, results[count:]), graph.broadcast(done, (size,))]

    def write(self, writer: KernelWriter, node: Node) -> HostCall:
        whole, traits = self._step, writer.traits
        results = dict(zip((*whole.carries, *whole.stacks), writer.results))
        operands = dict(zip((*whole.carries, *whole.sequences, *whole.shared), node.inputs))
        needed = whole.only_for([x for x, result in results.items() if result in writer.storage.in_memory])
        target, times = Target(node.device, traits), self._times
        joined = (join(needed, times, target) for join in step_joiners if traits.joins_rows)
        step, count = next(filter(None, joined), (needed, 1))
        step, times = step.lowered(target), Span(times.start, times.stop, times.step * count)
        hoisted = step.invariants()
        before = _plan(Program(step.shared, [], hoisted), traits) if hoisted else None
        each = _plan(Program([*step.inputs, *hoisted], [step.time], step.outputs), traits)
        repeat = Repeat(before, each, times, len(step.carries), len(step.sequences), len(step.shared))
        reads = [operands[x].base for x in (*needed.carries, *needed.sequences, *needed.shared)]
        return HostCall(repeat, (*reads, *(results[x] for x in (*needed.carries, *needed.stacks))))


class RowProgram(NamedTuple):
    """A body that reads and writes its own rows. A sequence or stack has the shape of one, not the length."""

    time: Node
    carries: list[Node]
    sequences: list[Node]
    shared: list[Node]
    stacks: list[Node]
    outputs: list[Node]  # the new carries, then effects

    @staticmethod
    def of(body: LoopBody) -> "RowProgram":
        """A copy, which keeps no buffer alive."""
        time = body.time
        carries, sequences, shared, stacks = (
            [graph.hollow(x) for x in each] for each in (body.carries, body.items, body.shared, body.rows)
        )
        given = dict(zip((time, *body.carries, *body.shared), (time, *carries, *shared)))
        given |= {item: _standing_for(item, _ReadRow(), time, x) for item, x in zip(body.items, sequences)}
        copy = graph.substituted([*body.new_carries, *body.rows, *body.checks], given)
        outputs = [_standing_for(x, _Carry(place), copy[x]) for place, x in enumerate(body.new_carries)]
        outputs += [
            _standing_for(x, _WriteRow(), time, stack, copy[x]) for x, stack in zip(body.rows, stacks)
        ]
        return RowProgram(time, carries, sequences, shared, stacks, outputs + [copy[x] for x in body.checks])

    @property
    def inputs(self) -> list[Node]:
        return [*self.carries, *self.sequences, *self.shared, *self.stacks]

    def form(self) -> list[object]:
        """Equal for steps that compute the same."""
        program = Program(self.inputs, [self.time], self.outputs)
        return [
            len(self.carries),
            len(self.sequences),
            len(self.shared),
            *program.form,
            *program.literals.values(),
        ]

    def batched(self, size: int, inputs: Iterable[Node]) -> "RowProgram":
        """With a first axis of examples in these `inputs`, and in all that follows from them."""
        batching = graph.Batching(
            size, {x: graph.hollow(graph.broadcast(x, (size, *x.shape))) for x in inputs}
        )
        batching.add(self.outputs)
        new_carries, effects = self.outputs[: len(self.carries)], self.outputs[len(self.carries) :]
        outputs = [_standing_for(batching.stacked(x), x.op, batching.stacked(*x.inputs)) for x in new_carries]
        outputs += [batching[x].base for x in effects]
        return RowProgram(self.time, *([batching[x] for x in each] for each in self[1:-1]), outputs)  # type: ignore[call-arg]

    def only_for(self, wanted: Iterable[Node]) -> "RowProgram":
        """Without the carries and stacks that neither the `wanted` ones nor the checks need."""
        writers = dict(zip((*self.carries, *self.stacks), self.outputs))
        checks, kept = self.outputs[len(writers) :], set(wanted)
        while True:
            outputs = [*(output for x, output in writers.items() if x in kept), *checks]
            read = writers.keys() & graph.uncomputed(outputs)
            if read <= kept:
                carries, stacks = ([x for x in each if x in kept] for each in (self.carries, self.stacks))
                return self._replace(carries=carries, stacks=stacks, outputs=outputs)
            kept |= read

    def lowered(self, target: Target) -> "RowProgram":
        """Lowering adds work that no step need repeat, such as rounding or rearranging a weight."""
        recorded = [x for x in graph.uncomputed(self.outputs, set(self.inputs)) if x.base is x]
        lowering = Lowering(target, self.inputs, {self.time}, rounding(recorded, self.outputs))
        lowering.copy([self.time, *self.outputs])
        outputs = list(dict.fromkeys(lowering.as_recorded(x).base for x in self.outputs))
        settled = functools.cache(lambda scope: replace(scope, is_mixed=False))  # the types are final
        for node in graph.uncomputed(outputs):
            node.scope = settled(node.scope)
        copies = ([lowering.lowered[x] for x in each] for each in self[1:-1])
        return RowProgram(lowering.lowered[self.time], *copies, outputs)  # type: ignore[call-arg]

    def invariants(self) -> list[Node]:
        """What the steps read of all that is computed from the shared values alone."""
        changing = graph.dependents(self.outputs, [self.time, *self.carries, *self.sequences, *self.stacks])
        readers = [x for x in (*changing, *self.outputs) if not isinstance(x.op, Pick)]
        read = {x.base for node in readers for x in node.inputs}
        return sorted((x for x in read if x.inputs and x not in changing), key=graph.by_serial)


def in_memory(node: Node) -> Node:
    """A loop's inputs are whole buffers."""
    return graph.copied(node) if node.base.op in (CONSTANT, ARGUMENT) else graph.packed(node)


def _swapped(x: Node) -> Node:
    return graph.permuted(x, [1, 0, *range(2, len(x.shape))])


def _standing_for(model: Node, op: Any, *inputs: Node) -> Node:
    """A node with the shape, the type and the name of `model`."""
    node = Node(op, inputs, model.shape, model.dtype, model.device)
    node.scope = model.base.scope
    graph.pass_on_role(node, model, node)
    return node


def _plan(program: Program, traits: Traits) -> Plan:
    plan = compile_program(program, traits, Options(_history))
    slots = [plan.results[program.places[x]] for x in program.outputs if not isinstance(x.op, Check)]
    assert slots == [*range(plan.input_count, plan.input_count + len(plan.output_bytes))]  # as a loop runs it
    return plan


@dataclass(frozen=True)
class _Carry(Inline):
    """A copy. Equal carries still need a buffer each."""

    place: int
    name, cost, is_elementwise = "carry", 0, True

    def emit(self, body: Body, node: Node, index: Index) -> Expression:
        return body.value(node.inputs[0], index)


class _AtTime(Inline):
    """Its first input is the time, and its second has a row for each."""

    is_elementwise = True

    def reordered(self, order: Sequence[int]) -> None:
        return None

    def batched(self, time: Node, *others: Node) -> Node:
        return graph.apply(self, graph.first_example(time), *others)


@dataclass(frozen=True)
class _ReadRow(_AtTime):
    name = "read_row"

    def emit(self, body: Body, node: Node, index: Index) -> Expression:
        return body.value(node.inputs[1], _in_row(body, node, index))


@dataclass(frozen=True)
class _WriteRow(_AtTime, Check):
    name = "write_row"

    def targets(self, node: Node) -> list[Node]:
        return [node.inputs[1]]

    def emit(self, body: Body, node: Node, index: Index) -> Expression:
        _, stack, row = node.inputs
        value = body.value(row, index)
        body.hold(stack, value)
        body.compute_and_store([stack], _in_row(body, node, index))
        return value


def _in_row(body: Body, node: Node, index: Index) -> Index:
    time = body.index(body.value(node.inputs[0], Index()), size=2**31 // node.size)
    return Index.combine((time, index), (node.size, 1))
