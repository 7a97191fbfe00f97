"""A recorded step, run over sequences. Its gradient is another such step, run the other way."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

from litenn import graph
from litenn.core import autograd
from litenn.core.cell import Origin, Value
from litenn.core.context import context
from litenn.core.primitive import Primitive
from litenn.core.readouts import Readout, for_each_row, joined, read_out
from litenn.core.stepping import StepTrace
from litenn.core.tensor import Tensor, compute_soon, from_cell, node_of, value_of
from litenn.graph import ARGUMENT, FLOAT32, Node, Span
from litenn.ops.elementwise.formula import as_float
from litenn.ops.recurrent.scan_graph import Carried, LoopBuilder
from litenn.ops.shape.creation import filled, positions
from litenn.ops.shape.slicing import Pad, spans_along, take_span


class Stretch(NamedTuple):
    """Some steps of a backward pass that are all alike."""

    times: Span
    seeded: set[int]  # the places of the outputs that get a gradient
    reached: set[int]  # those of the carries that hand one on

    @property
    def rows(self) -> Span:
        return self.times[:: self.times.step]


@dataclass(frozen=True)
class Step:
    """Its inputs are the first three lists, and its outputs the next three. A loop adds up the `terms`."""

    carries: list[Value]
    items: list[Value]
    shared: list[Value]
    new_carries: list[Value]
    terms: list[Value]
    ys: list[Value]
    time: Node
    checks: Sequence[Node] = ()
    readouts: Sequence[Readout] = ()
    saved: Mapping[Node, Node] = field(default_factory=dict)  # stacks of values that it need not compute

    @property
    def inputs(self) -> list[Value]:
        return [*self.carries, *self.items, *self.shared]

    @property
    def outputs(self) -> list[Value]:
        return [*self.new_carries, *self.terms, *self.ys]

    @cached_property
    def _ancestors(self) -> list[set[Origin]]:
        """For each output, all that its gradient passes through."""
        return [autograd.ancestors(y.source) if y.source else set() for y in self.outputs]

    @cached_property
    def _reaches(self) -> list[set[int]]:
        """For each output, the places of the inputs that get a gradient from it."""
        return [{at for at, x in enumerate(self.inputs) if x.source in each} for each in self._ancestors]

    def tracked(self, inputs: Iterable[int]) -> tuple[set[int], set[int]]:
        """If these inputs require grad: the inputs that do so in some step, and the outputs."""
        found = set(inputs)
        while True:
            outputs = {at for at, reached in enumerate(self._reaches) if reached & found}
            if not (more := outputs.intersection(range(len(self.carries))) - found):
                return found, outputs
            found |= more

    def stretches(
        self, arriving: Collection[int], tracked: Collection[int], times: Span
    ) -> Iterator[Stretch]:
        """Cuts the backward pass, which goes through `times`, where other ops begin to get a gradient.

        A carry without one cannot just be given zeros, as 0 times an infinite slope is NaN. Zeros do no harm
        only in ops that real gradients pass through too. As a rule that holds at once, or after one step.
        """
        carries = set(tracked).intersection(range(len(self.carries)))
        seeded, each_step = set(arriving), {at for at in arriving if at >= len(self.carries)}
        while times.size and seeded:
            reached = {x for at in seeded for x in self._reaches[at]} & carries
            if self._passed(seeded) == self._passed(reached | each_step):
                yield Stretch(times, seeded | reached, reached)
                return
            yield Stretch(times[:1], seeded, reached)
            times, seeded = times[1:], reached | each_step

    def _passed(self, outputs: Iterable[int]) -> set[Origin]:
        return {origin for at in outputs for origin in self._ancestors[at]}


def run_steps(step: Step, inputs: Sequence[Tensor], times: Span) -> list[Tensor]:
    """A result for each output of `step`, given a tensor for each input. Call it inside an op."""
    count, wanted = len(step.carries), len(step.outputs)
    tracked, with_history = step.tracked(
        at for at, x in enumerate(inputs) if x.requires_grad and context.grad_enabled
    )
    if not times.size:
        with_history |= tracked.intersection(range(count))
    if with_history:  # the backward pass starts each step from its carries
        step = replace(step, ys=[*step.ys, *step.carries])
    action, shown = joined(step.readouts)
    outside = iter(map(node_of, inputs))
    loop = LoopBuilder(
        step.time,
        times,
        {x.node: Carried(next(outside), new.node) for x, new in zip(step.carries, step.new_carries)},
        {x.node: next(outside) for x in step.items} | dict(step.saved),
        {x.node: next(outside) for x in step.shared},
        [*(y.node for y in step.outputs), *shown],
    )
    results = [loop.last(x.node) for x in step.carries]
    results += [*(loop.total(x.node) for x in step.terms), *(loop.stacked(y.node) for y in step.ys)]
    saved = loop.worth_saving() if with_history else {}
    stacks_shown = [*map(loop.stacked, shown)]
    loop.build(step.checks)

    step = replace(step, saved={**step.saved, **{node: stack() for node, stack in saved.items()}})
    compute_soon(*step.saved.values())
    if step.readouts:
        counter = node_of(positions((times.size,), step.time.device))
        read_out(partial(for_each_row, action, times.step), [counter, *(stack() for stack in stacks_shown)])
    outs = _Scan(step, tracked, times).with_history([each() for each in results], inputs)[:wanted]
    return [out if at in with_history else out.detach() for at, out in enumerate(outs)]


@dataclass
class _Scan(Primitive):
    step: Step
    tracked: Collection[int]
    times: Span

    def gradient(
        self, grads: Sequence[Tensor | None] | Tensor, outs: Sequence[Tensor] | Tensor, *inputs: Tensor
    ) -> list[Tensor | None]:
        step, tracked, times = self.step, self.tracked, self.times
        if isinstance(grads, Tensor) or isinstance(outs, Tensor):
            grads, outs = [grads], [outs]  # type: ignore[list-item]
        count, first_shared = len(step.carries), len(step.carries) + len(step.items)
        arriving = {at: grad for at, grad in enumerate(grads) if grad is not None}
        if not times.size:
            return [arriving.get(at) if at < count else None for at in range(len(inputs))]
        of_carries = {at: arriving[at] for at in arriving if at < count}
        in_each_step = {at: arriving[at] for at in arriving if at >= count}
        totals: dict[int, Tensor] = {}
        for stretch in step.stretches(arriving, tracked, times[::-1]):
            found = _walk_back(step, tracked, stretch, of_carries | in_each_step, outs, inputs)
            of_carries = {at: found[at] for at in stretch.reached}
            for at, part in found.items():
                if count <= at < first_shared and part.shape != inputs[at].shape:
                    part = Pad(tuple(spans_along(part.shape, 0, stretch.rows)), inputs[at].shape)(part)
                if at >= count:
                    totals[at] = totals[at] + part if at in totals else part
        totals |= of_carries
        return [totals.get(at) for at in range(len(inputs))]


def _walk_back(
    step: Step,
    tracked: Collection[int],
    stretch: Stretch,
    arriving: Mapping[int, Tensor],
    outs: Sequence[Tensor],
    inputs: Sequence[Tensor],
) -> dict[int, Tensor]:
    """The gradients by the inputs' places. Those of sequences have only the rows of this stretch."""
    count, first_y = len(step.carries), len(step.carries) + len(step.terms)
    carried = sorted(at for at in stretch.seeded | stretch.reached if at < count)
    stacks = {at: grad for at, grad in arriving.items() if at >= first_y}

    trace = StepTrace(step.time)
    with trace.inside():
        seeds = {at: trace.placeholder(outs[at].shape, FLOAT32, True, "carry_grad") for at in carried}
        seeds |= {at: trace.placeholder(x.shape[1:], x.dtype, True, "y_grad") for at, x in stacks.items()}
        seeds |= {at: grad for at, grad in arriving.items() if count <= at < first_y}
        starts = [(source, seeds[at]) for at in sorted(stretch.seeded) if (source := step.outputs[at].source)]
        targets = {at: source for at, x in enumerate(step.inputs) if at in tracked and (source := x.source)}
        totals = autograd.propagate(starts, set(targets.values()))
        found = {at: value_of(as_float(totals[source])) for at, source in targets.items() if source in totals}
        new_carries = [found.get(at) or value_of(filled(0, seeds[at])) for at in carried]
        carries, items = ([value_of(seeds[at]) for at in places] for places in (carried, stacks))
    tracers = trace.finish()

    of_items = [at for at in found if count <= at < count + len(step.items)]
    of_shared = [at for at in found if at >= count + len(step.items)]
    backward = Step(
        carries,
        [*items, *step.carries, *step.items],
        [*step.shared, *(Value(x.input, x.source) for x in tracers)],
        new_carries,
        [found[at] for at in of_shared],
        [found[at] for at in of_items],
        step.time,
        trace.effects,
        trace.readouts,
        step.saved,
    )
    firsts = [as_float(arriving[at]) if at in arriving else filled(0, outs[at], FLOAT32) for at in carried]
    sequences = [*stacks.values()]
    sequences += [x if at in tracked else x.detach() for at, x in enumerate(outs[len(outs) - count :])]
    sequences += inputs[count : count + len(step.items)]
    shared = [*inputs[count + len(step.items) :], *(from_cell(x.outer) for x in tracers)]
    times = Span(stretch.times.size)[:: stretch.times.step]
    if times.size < len(sequences[0]):
        backward, sequences = _for_some_rows(backward, sequences, stretch.rows)
    results = run_steps(backward, [*firsts, *sequences, *shared], times)
    return dict(zip([*carried, *of_shared, *of_items], results))


def _for_some_rows(step: Step, sequences: Sequence[Tensor], rows: Span) -> tuple[Step, list[Tensor]]:
    """A loop counts its rows from 0. The step's own time, which its draws go by, becomes one more item."""
    sequences = [*sequences, positions(sequences[0].shape[:1], step.time.device)]
    step = replace(
        step,
        items=[*step.items, Value(step.time, None)],
        time=graph.like(step.time, ARGUMENT, ()),
        saved={x: graph.sliced(stack, spans_along(stack.shape, 0, rows)) for x, stack in step.saved.items()},
    )
    return step, [take_span(x, 0, rows) for x in sequences]
