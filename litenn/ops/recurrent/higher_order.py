"""A recurrence's own backward kernel has no gradient, so higher derivatives go through its composed form."""

from collections.abc import Callable, Sequence

from litenn.compiler.graph import FLOAT32
from litenn.core import autograd
from litenn.core.tensor import Tensor

Arrays = dict[str, Tensor]


def composed_gradients(
    composed: Callable[[Arrays], Sequence[Tensor]], arrays: Arrays, grads: Sequence[Tensor | None]
) -> Arrays:
    """Of those `arrays` that require grad, when `grads` arrive at the results of `composed`."""
    # One input may be computed from another. Through these twins, each gets its direct part alone.
    twins = {name: x.astype(FLOAT32) for name, x in arrays.items() if x.requires_grad}
    outs = composed(arrays | twins)
    first, *others = [(out * grad).sum() for out, grad in zip(outs, grads) if grad is not None]
    return dict(zip(twins, autograd.grad(sum(others, first), list(twins.values()), create_graph=True)))
