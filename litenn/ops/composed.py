"""What attention and the recurrences share: kernels of their own for both passes, and a definition in ops."""

from collections.abc import Sequence
from dataclasses import dataclass

from litenn.core import autograd
from litenn.core.context import context
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor
from litenn.graph import FLOAT32

Arrays = dict[str, Tensor]
Grads = Sequence[Tensor | None]


@dataclass
class HandFused(Primitive):
    """Its results end with those that only its backward kernels read. Those kernels have no gradient, so
    higher derivatives go through the composed form.
    """

    names: tuple[str, ...]  # of the inputs

    def composed(self, arrays: Arrays) -> Sequence[Tensor]:
        """The first results, from plain ops."""
        raise NotImplementedError

    def backward(self, arrays: Arrays, grads: Grads, outs: Sequence[Tensor]) -> Arrays:
        """The inputs' gradients, from its kernels."""
        raise NotImplementedError

    def gradient(self, grads: Grads, outs: Sequence[Tensor], *inputs: Tensor) -> Grads:
        arrays = dict(zip(self.names, inputs))
        found = (
            self._differentiable(arrays, grads)
            if context.grad_enabled
            else self.backward(arrays, grads, outs)
        )
        return [found.get(name) for name in self.names]

    def _differentiable(self, arrays: Arrays, grads: Grads) -> Arrays:
        # One input may be computed from another. Through these copies, each gets its direct part alone.
        copies = {name: x.astype(FLOAT32) for name, x in arrays.items() if x.requires_grad}
        outs = self.composed(arrays | copies)
        first, *others = [(out * grad).sum() for out, grad in zip(outs, grads) if grad is not None]
        return dict(zip(copies, autograd.grad(sum(others, first), list(copies.values()), create_graph=True)))
