"""A traced function as one primitive. Its gradient is traced too, and rewritten in the same way."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from litenn import graph
from litenn.core import autograd
from litenn.core.cell import Cell, History, Origin, Output, Value
from litenn.core.context import context
from litenn.core.operation import operation
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, cell_of, from_value, node_of, value_of
from litenn.core.widening import takes_16_bits
from litenn.graph import Node
from litenn.ops.elementwise.formula import as_float
from litenn.transforms.tracing import OpenTrace


class Argument(NamedTuple):
    """A placeholder in the trace, and the tensor that it stands for."""

    inner: Value
    outer: Tensor


class Region(Primitive):
    """Its inputs are its arguments, and then the values outside to which its gradients lead."""

    is_opaque = True

    def __init__(self, trace: OpenTrace) -> None:
        self.trace = trace

    def rewrite(self, given: Mapping[Node, Node], outputs: Sequence[Value]) -> list[Node]:
        """The nodes of the results, `given` those of the placeholders. A node may stay as it is."""
        raise NotImplementedError

    def for_gradient(self, trace: OpenTrace, totals: Collection[int]) -> Region:
        """The region of a backward pass. The outputs at `totals` are gradients for values outside."""
        raise NotImplementedError

    def own_histories(self, histories: list[History], ends: Collection[Origin | None]) -> list[History]:
        """Those that belong to it, of all that lead back to the `ends`. The others stay ordinary ops."""
        return histories

    def seed(self, position: int, grad: Tensor) -> Tensor:
        """An argument of the backward pass, for the gradient that arrives at a result."""
        return grad

    @operation
    @takes_16_bits
    def __call__(self, arguments: Sequence[Argument], outputs: Sequence[Value]) -> list[Tensor]:  # type: ignore[override]
        """A tensor for each of the `outputs`. What the function has assigned gets its value too."""
        self._placeholders = [each.inner for each in arguments]
        self._outputs = [*outputs, *(each.value for each in self.trace.changes)]
        nodes = self.rewrite({x.inner.node: node_of(x.outer) for x in arguments}, self._outputs)
        self._histories, self._outside = self._way_back()
        inputs = [*(each.outer for each in arguments), *map(from_value, self._outside)]
        results = [*map(_as_traced, self.with_history(nodes, inputs), self._outputs)]
        self.trace.apply_changes(results[len(outputs) :])
        return results[: len(outputs)]

    def gradient(self, grads: Any, outs: Any, *inputs: Tensor) -> list[Tensor | None]:
        grads = [grads] if isinstance(grads, Tensor) else grads
        arriving = [(self._outputs[at], self.seed(at, x)) for at, x in enumerate(grads) if x is not None]
        arguments = [*map(Argument, self._placeholders, inputs)]
        targets = {at: x.source for at, x in enumerate((*self._placeholders, *self._outside)) if x.source}
        trace, reached = OpenTrace(self.trace.name, self.trace), list[int]()

        def pull_back() -> list[Tensor]:
            seeds = []
            for output, grad in arriving:
                seed = trace.placeholder(output.node.shape, grad, "out_grad")
                seed.requires_grad = grad.requires_grad
                arguments.append(Argument(value_of(seed), grad))
                seeds += [(output.source, seed)] if output.source else []
            found = autograd.propagate(seeds, set(targets.values()), self._histories)
            reached.extend(at for at, source in targets.items() if source in found)
            return [as_float(found[targets[at]]) for at in reached]

        parts, _ = trace.run(pull_back)
        totals = [place for place, at in enumerate(reached) if at >= len(self._placeholders)]
        found = dict(zip(reached, self.for_gradient(trace, totals)(arguments, parts)))
        return [found.get(at) for at in range(len(inputs))]

    def _way_back(self) -> tuple[dict[History, None], list[Value]]:
        """Its own histories, and the values outside at which they end."""
        start, ends = self.trace.since, {x.source for x in self._placeholders}
        outputs = [(x.node, x.source) for x in self._outputs if context.grad_enabled]
        histories = autograd.histories_since((source for _, source in outputs), start)
        own = dict.fromkeys(self.own_histories([x for x in histories if Output(x, 0) not in ends], ends))
        outside: dict[Origin, Value] = {}
        for node, source in (*outputs, *(each for history in own for each in history.inputs)):
            if source is not None and source not in ends:
                is_inside = source.serial > start if isinstance(source, Cell) else source.history in own
                if not is_inside:
                    outside[source] = Value(graph.hollow(node), source)
        return own, list(outside.values())


def _as_traced(result: Tensor, output: Value) -> Tensor:
    """With a history only if the traced value has one. If its node has stayed, that history can stay too."""
    node, source = node_of(result), cell_of(result).source
    if not context.grad_enabled:
        return from_value(output._replace(node=node).untracked())
    if node is output.node:
        return from_value(output)
    return from_value(Value(node, output.source and source, output.lacks_history))
