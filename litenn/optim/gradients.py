"""How an optimizer gets its gradients, and clips them."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from typing import NamedTuple

from litenn.backend.device import Device
from litenn.core.tensor import Tensor
from litenn.ops.elementwise.binary import add, where
from litenn.ops.elementwise.formula import as_float
from litenn.ops.elementwise.unary import sqrt, square
from litenn.optim.members import along_members

_SHRINK = 2.0**-80  # no sum of squares overflows after this
_NEGLIGIBLE = 2.0**20  # beside a norm that overflows; shrunken, its square would be subnormal, which is slow


class Gradient(NamedTuple):
    value: Tensor  # float32
    exists: Tensor | None = None  # for when only a replay can tell. If False, the tensor is skipped


class Gradients:
    """Where an optimizer gets its gradients. `nn.distributed` puts in one that averages over processes."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = tensors

    def collect(self) -> list[Gradient | None]:
        return [None if each.grad is None else Gradient(as_float(each.grad)) for each in self.tensors]

    def drawing(self) -> AbstractContextManager[None]:
        """Surrounds a step's own random draws."""
        return nullcontext()


def clipped(
    grads: Sequence[Gradient | None], member_counts: Sequence[int], limit_on: Callable[[Device], Tensor]
) -> list[Gradient | None]:
    """Each member of an ensemble has its own norm. The tensors of no ensemble share one."""
    results = list(grads)
    for count in dict.fromkeys(member_counts):
        together = {
            at: grad for at, grad in enumerate(grads) if grad is not None and member_counts[at] == count
        }
        if together:
            values = [grad.value for grad in together.values()]
            scales = _scales(values, limit_on(values[0].device), has_members=count > 0)
            for at, grad in together.items():
                first, second = (along_members(x.to(grad.value.device), grad.value) for x in scales)
                results[at] = grad._replace(value=grad.value * first * second)
    return results


def _scales(values: Sequence[Tensor], limit: Tensor, has_members: bool) -> tuple[Tensor, Tensor]:
    """The squares of huge gradients overflow. So the same pass also adds up those of shrunken ones."""

    def norm(parts: Iterable[Tensor]) -> Tensor:
        sums = (square(part).sum(range(has_members, part.ndim)).to(limit.device) for part in parts)
        return sqrt(reduce(add, sums))

    plain = norm(values)
    shrunken = norm(where(abs(x) > _NEGLIGIBLE, x, 0.0) * _SHRINK for x in values)
    shrink, size = (where(plain == math.inf, *pair) for pair in ((_SHRINK, 1.0), (shrunken, plain)))
    limit = where(limit == 0, math.inf, limit) if limit.ndim else limit  # some members may not be clipped
    is_over = size > limit * shrink
    return where(is_over, shrink, 1.0), where(is_over, limit / size, 1.0)
