"""The base class of the ops that are not made of other ops."""

from collections.abc import Sequence
from typing import Any, cast

from litenn.compiler import graph
from litenn.compiler.graph import Node, Op
from litenn.core.context import context
from litenn.core.operation import derive, derive_all
from litenn.core.tensor import Tensor, node_of


class Primitive:
    """One class holds an op's options, its shape rule, its gradient and its way to a kernel.

    It is also an `Inline`, a `Kernel` or a `Composite`, unless it only makes a view. The class is the key of
    its ONNX form.
    """

    gradient_reads: Sequence[int] | None = None  # the only inputs whose values `gradient` needs; see `derive`

    def record(self, *inputs: Any, **_: Any) -> Node:
        """The node of the result."""
        return graph.apply(cast(Op, self), *inputs)

    def gradient(self, *grad_out_and_inputs: Any, **_: Any) -> Sequence[Tensor | None]:
        """A gradient or None for each input. It is written with ops, on no tensors but its arguments."""
        return ()

    def __call__(self, *inputs: Tensor) -> Tensor:
        if context.interceptor is None:
            return self._apply(*inputs)
        return cast(Tensor, context.interceptor(type(self), Primitive._apply, (self, *inputs), {}))

    def record_all(self, *inputs: Any, **_: Any) -> list[Node]:
        return graph.apply_all(cast(Op, self), *inputs)

    def all(self, *inputs: Tensor) -> list[Tensor]:
        """The results of an op that has several. Its `gradient` gets lists."""
        return derive_all(self.record_all(*map(node_of, inputs)), inputs, self.gradient)

    def _apply(self, *inputs: Tensor) -> Tensor:
        return derive(self.record(*map(node_of, inputs)), inputs, self.gradient, self.gradient_reads)
