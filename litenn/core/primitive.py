"""The ops that have a gradient rule. All others are made of these."""

from collections.abc import Sequence
from typing import Any, cast

from litenn import graph
from litenn.core.cell import History, Output
from litenn.core.context import context, no_grad
from litenn.core.tensor import Tensor, cell_of, node_of, wrap
from litenn.graph import FLOAT_TYPES, Node, Op


class Primitive:
    """One class holds an op's options, its shape rule, its gradient and its way to a kernel.

    It is also an `Inline`, a `Kernel` or a `Composite`, unless it only makes a view or is `Decomposed`. The
    class is the key by which an interpreter finds its rule, such as its ONNX form.
    """

    # The only inputs whose values `gradient` needs. The others, and `out`, then hold no memory along a chain.
    gradient_reads: Sequence[int] | None = None
    is_opaque = False  # whether `gradient` may read more than its arguments, or not be linear in `grad`

    def record(self, *inputs: Any, **_: Any) -> Node:
        """The node of the result."""
        return graph.apply(cast(Op, self), *inputs)

    def record_all(self, *inputs: Any, **_: Any) -> list[Node]:
        return graph.apply_all(cast(Op, self), *inputs)

    def gradient(self, *grad_out_and_inputs: Any, **_: Any) -> Sequence[Tensor | None]:
        """A gradient or None for each input. It is written with ops, on no tensors but its arguments."""
        return ()

    def __call__(self, *inputs: Tensor) -> Tensor:
        if context.interpreter is None:
            return self.apply(*inputs)
        return cast(Tensor, context.interpreter(type(self), type(self).apply, (self, *inputs), {}))

    def all(self, *inputs: Tensor) -> list[Tensor]:
        """The results of an op that has several. Its `gradient` gets lists, with None for an unused one."""
        if context.interpreter is None:
            return self.apply_all(*inputs)
        return cast(list[Tensor], context.interpreter(type(self), type(self).apply_all, (self, *inputs), {}))

    def apply(self, *inputs: Tensor) -> Tensor:
        """A call, past any interpreter."""
        return self.with_history([self.record(*map(node_of, inputs))], inputs)[0]

    def apply_all(self, *inputs: Tensor) -> list[Tensor]:
        return self.with_history(self.record_all(*map(node_of, inputs)), inputs)

    def with_history(self, nodes: Sequence[Node], inputs: Sequence[Tensor]) -> list[Tensor]:
        """The tensors for its results, whose gradients go back to `inputs`."""
        cells = [cell_of(each) for each in inputs]
        requires_grad = lacks_history = False
        for cell in cells:
            requires_grad |= cell.requires_grad
            lacks_history |= cell.lacks_history
        history = None
        if requires_grad and context.grad_enabled:
            history = History(self.gradient, [(cell.node, cell.source) for cell in cells], nodes)
            if (reads := self.gradient_reads) is not None and any(cell.origin for cell in cells):
                history.outputs = [*map(graph.hollow, nodes)]
                history.inputs = [
                    (value if position in reads else graph.hollow(value), source)
                    for position, (value, source) in enumerate(history.inputs)
                ]
        results = []
        for position, node in enumerate(nodes):
            is_float = node.dtype in FLOAT_TYPES
            results.append(result := wrap(node, Output(history, position) if history and is_float else None))
            result._cell.lacks_history = is_float and (lacks_history or (requires_grad and history is None))
        return results


class Decomposed(Primitive):
    """Is made of other ops, but has a better gradient than theirs would give."""

    def decompose(self, *inputs: Any, **_: Any) -> Tensor:
        raise NotImplementedError

    def decompose_all(self, *inputs: Any, **_: Any) -> Sequence[Tensor]:
        return [self.decompose(*inputs)]

    def apply(self, *inputs: Tensor) -> Tensor:
        return self.apply_all(*inputs)[0]

    def apply_all(self, *inputs: Tensor) -> list[Tensor]:
        with no_grad():
            results = self.decompose_all(*inputs)
        return self.with_history([*map(node_of, results)], inputs)
