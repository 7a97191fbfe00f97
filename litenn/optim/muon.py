"""Muon, which steps along the orthogonal matrix that is nearest to the momentum."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from litenn.core.operation import named
from litenn.core.tensor import Tensor
from litenn.ops.arguments import as_int, check_rate
from litenn.ops.elementwise.binary import maximum
from litenn.ops.reduce.reductions import norm
from litenn.ops.shape.creation import zeros_like
from litenn.optim.calls import State
from litenn.optim.groups import Trainables
from litenn.optim.members import Numbers
from litenn.optim.optimizer import Optimizer
from litenn.optim.options import Check
from litenn.optim.rules import move_mean

# A round maps each singular value s to a·s + b·s³ + c·s⁵. With these, a few take all but the tiniest near 1.
_A, _B, _C = 3.4445, -4.7750, 2.0315
_SMALLEST_NORM = 1e-7


class Muon(Optimizer):
    """Muon (Jordan and others 2024): a step along the momentum, with its singular values brought near 1.

    The running mean of gradients keeps `momentum` of its value; with `nesterov`, it looks one step ahead.
    `steps` counts the rounds of the Newton-Schulz iteration. The rate is scaled by √max(1, rows / columns).
    `tensors` are matrices, or filters, which count as (out, everything else). `common` are the keywords of
    every `Optimizer`.
    """

    def __init__(
        self,
        tensors: Trainables,
        *,
        momentum: Numbers = 0.95,
        nesterov: bool = True,
        steps: int = 5,
        **common: Any,
    ) -> None:
        options = {"momentum": momentum, "nesterov": nesterov, "steps": steps}
        checks: dict[str, Check] = {"momentum": check_rate, "steps": partial(as_int, least=0)}
        super().__init__(tensors, options, checks=checks, **common)

    def new_state(self, weight: Tensor) -> State:
        if weight.ndim < 2:
            raise ValueError(
                f"Muon trains matrices and filters, not a tensor of shape {weight.shape}. Give biases and "
                "gains to another optimizer, such as Adam"
            )
        return {"m": zeros_like(weight)}

    def change(
        self, weight: Tensor, grad: Tensor, rate: Tensor, state: State, options: Mapping[str, Any]
    ) -> Tensor:
        momentum = options["momentum"]
        mean = move_mean(state["m"], grad, momentum)
        direction = momentum * mean + (1 - momentum) * grad if options["nesterov"] else mean
        rows, columns = len(weight), math.prod(weight.shape[1:])
        matrix = _orthogonalized(direction.reshape(rows, columns), options["steps"])
        return -rate * math.sqrt(max(1, rows / max(columns, 1))) * matrix.reshape(weight.shape)


def _orthogonalized(x: Tensor, steps: int) -> Tensor:
    if x.shape[0] > x.shape[1]:  # the other way round, the Gram matrix is smaller
        return _orthogonalized(x.T, steps).T
    x = named(x / maximum(norm(x), _SMALLEST_NORM), "direction")  # no singular value exceeds the norm
    for _ in range(steps):
        gram = named(x @ x.T, "gram")
        polynomial = named(_B * gram + _C * (gram @ gram), "polynomial")
        x = named(_A * x + polynomial @ x, "direction")
    return x
