"""SGD, Adam and RMSprop.

All take the keywords `lr` (a number or a schedule), `lr_decay`, `lr_dropout`, `clipnorm` and `weight_decay`.
"""

import math
from collections.abc import Iterable
from typing import Any

from litenn.core.tensor import Tensor, as_tensor
from litenn.ops.arguments import check_rate
from litenn.ops.creation import zeros_like
from litenn.ops.functions import expm1, sqrt, square
from litenn.optim.optimizer import Optimizer, Slots


class SGD(Optimizer):
    """Gradient descent, with plain or Nesterov momentum."""

    def __init__(
        self, tensors: Iterable[Tensor], *, momentum: float = 0.0, nesterov: bool = False, **common: Any
    ) -> None:
        check_rate("SGD", "momentum", momentum)
        self._momentum, self._nesterov = momentum, nesterov
        super().__init__(tensors, **common)

    def _new_slots(self, weight: Tensor) -> Slots:
        return {"a": zeros_like(weight)} if self._momentum else {}

    def _change(self, grad: Tensor, rate: Tensor, slots: Slots) -> Tensor:
        descent = -rate * grad
        if not self._momentum:
            return descent
        velocity = slots["a"].assign(self._momentum * slots["a"] + descent)
        return self._momentum * velocity + descent if self._nesterov else velocity


class Adam(Optimizer):
    """Adam (Kingma and Ba 2014). With `weight_decay` it is AdamW."""

    def __init__(
        self,
        tensors: Iterable[Tensor],
        *,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        eps: float = 1e-7,
        **common: Any,
    ) -> None:
        check_rate("Adam", "beta_1", beta_1)
        check_rate("Adam", "beta_2", beta_2)
        self._beta_1, self._beta_2, self._eps = beta_1, beta_2, eps
        super().__init__(tensors, **common)
        self._check_not_negative(eps=eps)

    def _new_slots(self, weight: Tensor) -> Slots:
        return {
            "m": zeros_like(weight),
            "v": zeros_like(weight),
            "steps": zeros_like(as_tensor(0, weight.device)),
        }

    def _change(self, grad: Tensor, rate: Tensor, slots: Slots) -> Tensor:
        steps = slots["steps"].assign(slots["steps"] + 1)
        m_scale, v_scale = _unbiasing(self._beta_1, steps), _unbiasing(self._beta_2, steps)
        m = slots["m"].assign(self._beta_1 * slots["m"] + (1 - self._beta_1) * grad)
        v = slots["v"].assign(self._beta_2 * slots["v"] + (1 - self._beta_2) * square(grad))
        return -rate * (m * m_scale) / (sqrt(v * v_scale) + self._eps)


class RMSprop(Optimizer):
    """Gradient descent, divided by the root of a running mean of squared gradients."""

    def __init__(
        self, tensors: Iterable[Tensor], *, rho: float = 0.9, eps: float = 1e-7, **common: Any
    ) -> None:
        check_rate("RMSprop", "rho", rho)
        self._rho, self._eps = rho, eps
        super().__init__(tensors, **common)
        self._check_not_negative(eps=eps)

    def _new_slots(self, weight: Tensor) -> Slots:
        return {"a": zeros_like(weight)}

    def _change(self, grad: Tensor, rate: Tensor, slots: Slots) -> Tensor:
        average = slots["a"].assign(self._rho * slots["a"] + (1 - self._rho) * square(grad))
        return -rate * grad / (sqrt(average) + self._eps)


def _unbiasing(beta: float, steps: Tensor) -> Tensor:
    """1 / (1 - βᵏ), through expm1: in float32, 1 - 0.999 has only four good digits."""
    return -1 / expm1(steps * (math.log(beta) if beta else -math.inf))
