"""`vmap`: a function is traced on one example, and each op's batching rule then adds the axis of all."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from litenn import graph
from litenn.core import trees
from litenn.core.arrays import check_size
from litenn.core.cell import History, Origin, Output, Value
from litenn.core.operation import interpretable
from litenn.core.tensor import Tensor, as_tensor, cell_of, value_of, wrap
from litenn.graph import COPY, INT32, STORED, Batching, Node, Op, View
from litenn.ops.elementwise.binary import ADD, where
from litenn.ops.reduce.primitives import Sum, addends
from litenn.ops.shape.creation import Positions, positions
from litenn.ops.shape.views import Broadcast, transpose
from litenn.transforms.axes import Axes, axes_of_results, batches_in, leaves_of, with_leaves
from litenn.transforms.regions import Argument, Region
from litenn.transforms.tracing import OpenTrace, linked
from litenn.transforms.wrapping import transformed


def vmap(f: Callable[..., Any], in_axes: Axes = 0, out_axes: Axes = 0) -> Callable[..., Any]:
    """The function or module `f`, applied to each example of a batch. Its ops run once, on all of them.

    `in_axes` is the axis along which the examples lie, or None for an argument that all share. `out_axes` is
    where that axis goes in the results. Each may also be a tuple, with one for each argument or result.
    Keywords are shared. Each example draws its own random numbers, and `nn.grad` gives its own gradient.

    >>> nn.vmap(lambda x, w: (x * w).sum(), in_axes=(0, None))(nn.ones((3, 2)), nn.tensor([1.0, 2.0]))
    tensor([3., 3., 3.], dtype=float32)
    """
    return transformed("vmap", mapped, f, in_axes, out_axes)


@interpretable
def mapped(
    f: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    in_axes: Axes = 0,
    out_axes: Axes = 0,
    name: str = "vmap",
) -> Any:
    batches = {at: _moved(x, axis, 0) for at, (x, axis) in batches_in(name, args, in_axes).items()}
    first = next(iter(batches.values()))
    size, device = first.shape[0], first.device
    given = (batches.get(at, x) for at, x in enumerate(leaves_of(args)))
    leaves = [as_tensor(x, device) if trees.is_array(x) else x for x in given]
    values = {at: value_of(batch) for at, batch in batches.items()}
    trace, arguments, result_axes = OpenTrace(name), list[Argument](), dict[str, int | None]()
    trace.position = position = Node(STORED, (), (), INT32, device)

    def on_one_example() -> Any:
        for at, batch in batches.items():
            leaves[at] = _example(trace, position, batch, values[at])
            arguments.append(Argument(value_of(leaves[at]), batch))
        results = f(*with_leaves(args, leaves), **kwargs)
        results = trees.map_leaves(lambda x: as_tensor(x, device) if _is_data(x) else x, results)
        result_axes.update(axes_of_results(name, results, out_axes))
        return results

    outputs, form = trace.run(on_one_example)
    same = {at: place for at, (place, axis) in enumerate(result_axes.items()) if axis is None}
    batching = Batching(size, {position: Positions((size,), device).record()}, trace.outside_nodes)
    results = zip(Vmap(trace, batching, same=same)(arguments, outputs), result_axes.values())
    return trees.filled_in(form, [x if axis is None else _moved(x, 0, axis) for x, axis in results])


class Vmap(Region):
    """Its results have a first axis of examples, but for the `totals` and what is the `same` in all."""

    def __init__(
        self, trace: OpenTrace, batching: Batching, same: Mapping[int, str] = {}, totals: Collection[int] = ()
    ) -> None:
        super().__init__(trace)
        self._batching, self._same, self._totals = batching, same, totals

    def rewrite(self, given: Mapping[Node, Node], outputs: Sequence[Value]) -> list[Node]:
        trace, nodes = self.trace, [x.node for x in outputs]
        batching = self._batching = self._batching.extended(given)
        trace.finish(batching, nodes, keeps_values=any(x.source for x in outputs))
        count = len(nodes) - len(trace.changes)
        self._check_are_shared(nodes)
        readers = Counter(nodes)
        if self._totals:
            readers.update(x for node in graph.uncomputed(nodes, trace.outside_nodes) for x in node.inputs)
        for at, node in enumerate(nodes[:count]):
            if at not in self._same:
                nodes[at] = self._total(node, readers) if at in self._totals else batching.stacked(node)
        for node in graph.uncomputed(nodes, trace.outside_nodes) if trace.limits_sizes else ():
            check_size(node.shape)
        return nodes

    def for_gradient(self, trace: OpenTrace, totals: Collection[int]) -> "Vmap":
        return Vmap(trace, self._batching, totals=totals)

    def own_histories(self, histories: list[History], ends: Collection[Origin | None]) -> list[History]:
        """Ops on shared values stay outside, and get their gradients summed over the examples."""
        values = [node for x in histories for node in (*x.outputs, *(node for node, _ in x.inputs))]
        differing = graph.dependents(values, self._batching.new, self.trace.outside_nodes)
        own: dict[History, None] = {}

        def differs(node: Node, source: Origin | None) -> bool:
            is_own = isinstance(source, Output) and source.history in own
            return node in differing or is_own or (source is not None and source in ends)

        for history in histories:
            is_opaque = history.primitive is not None and history.primitive.is_opaque
            if is_opaque or any(differs(*each) for each in history.inputs):
                own[history] = None
        return list(own)

    def seed(self, position: int, grad: Tensor) -> Tensor:
        return Broadcast((self._batching.size, *grad.shape))(grad) if position in self._totals else grad

    def _total(self, node: Node, readers: Counter[Node]) -> Node:
        """Its sum over the examples. A weight's gradient is then one product, and not one for each.

        What has other `readers` too is computed for each example anyway, and only has to be added up.
        """
        op, batching = node.op, self._batching
        if node.size and batching.size and node in batching.new and readers[node] == 1:
            if op is ADD:
                terms = addends(node, lambda part: readers[part] == 1)
                return functools.reduce(ADD.record, [self._total(term, readers) for term in terms])
            if op is COPY:
                return self._total(node.inputs[0], readers)
            if isinstance(op, View):
                return graph.view_into(self._total(node.base, readers), op)
            stacks = [*map(batching.stacked, node.inputs)]
            if isinstance(op, Op) and (total := graph.by_rule(node, op.summed, stacks)):
                return total
        return graph.by_rule(node, lambda: Sum((0,), keepdims=False).record(batching.stacked(node)), [])

    def _check_are_shared(self, nodes: Sequence[Node]) -> None:
        name, differs = self.trace.name, self._batching.new.__contains__
        for at, place in self._same.items():
            if differs(nodes[at]):
                raise ValueError(f"{name}: out_axes has None for {place}, but that differs by example")
        for cell, value, _ in self.trace.changes:
            if differs(value.node):
                raise ValueError(
                    f"{name}: the function assigns a value that differs by example to "
                    f"{cell.role or 'a tensor'} of shape {value.node.shape}, which lies outside it. Return "
                    "the value. If a batch norm does this, call set_training(False), or use nn.Ensemble"
                )


def _example(trace: OpenTrace, position: Node, batch: Tensor, value: Value) -> Tensor:
    """A placeholder for `batch[position]`. A member's weight is a leaf, as it would be alone."""
    cell = batch._cell
    example = trace.placeholder(batch.shape[1:], batch, cell.role or "x")
    if isinstance(value.source, Output) or (value.source and not cell.has_members):
        return linked(example, value, functools.partial(_into_own_row, position))
    example.requires_grad = value.source is not None
    own = cell_of(example)
    own.is_state, own.role, own.lacks_history = cell.is_state, cell.role, value.lacks_history
    return example


def _into_own_row(position: Node, grad: Tensor, out: Tensor, batch: Tensor) -> list[Tensor]:
    """For an `nn.grad` inside that has to go on to whatever made the batch."""
    return [where(positions((len(batch), *[1] * grad.ndim), grad.device) == wrap(position), grad, 0.0)]


def _moved(x: Tensor, axis: int, to: int) -> Tensor:
    order = [each for each in range(x.ndim) if each != axis]
    return x if axis == to else transpose(x, [*order[:to], axis, *order[to:]])


def _is_data(leaf: object) -> bool:
    return trees.is_array(leaf) or isinstance(leaf, int | float)
