"""SGD, Adam and RMSprop.

All take the keywords `lr` (a number or a schedule), `lr_decay`, `lr_dropout`, `clipnorm` and `weight_decay`.
For an `Ensemble`, each number may be an array with one for each member.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from litenn.core.operation import named
from litenn.core.tensor import Tensor, tensor
from litenn.ops.arguments import check_rate
from litenn.ops.checks import unchecked
from litenn.ops.elementwise.unary import expm1, sqrt, square
from litenn.ops.shape.creation import zeros_like
from litenn.optim.calls import State
from litenn.optim.groups import Trainables
from litenn.optim.members import Numbers
from litenn.optim.optimizer import Optimizer
from litenn.optim.options import check_not_negative


class SGD(Optimizer):
    """Gradient descent.

    `momentum` is the part of the last change that is kept; with `nesterov`, it looks one step ahead.
    `tensors` are the leaves to train, and `common` the keywords of every `Optimizer`.

    >>> w = nn.tensor(1.0, requires_grad=True)
    >>> (w * w).backward()
    >>> nn.optim.SGD([w], lr=0.25).step()
    >>> w.item()
    0.5
    """

    def __init__(
        self, tensors: Trainables, *, momentum: Numbers = 0.0, nesterov: bool = False, **common: Any
    ) -> None:
        options = {"momentum": momentum, "nesterov": nesterov}
        super().__init__(tensors, options, checks={"momentum": check_rate}, **common)

    def new_state(self, weight: Tensor) -> State:
        return {"a": zeros_like(weight)} if self.momentum else {}

    def change(
        self, weight: Tensor, grad: Tensor, rate: Tensor, state: State, options: Mapping[str, Any]
    ) -> Tensor:
        descent = named(-rate * grad, "descent")
        if not (momentum := options["momentum"]):
            return descent
        velocity = state["a"].assign(momentum * state["a"] + descent)
        return named(momentum * velocity + descent, "update") if options["nesterov"] else velocity


class Adam(Optimizer):
    """Adam (Kingma and Ba 2014): weight -= rate · m / (√v + eps). With `weight_decay` it is AdamW.

    m and v are running means of the gradient and its square, which keep `beta_1` and `beta_2` of their values
    at each step. `tensors` are the leaves to train. `common` are the keywords of every optimizer: `lr`,
    `lr_decay`, `clipnorm`, `lr_dropout` and `weight_decay`.
    """

    def __init__(
        self,
        tensors: Trainables,
        *,
        beta_1: Numbers = 0.9,
        beta_2: Numbers = 0.999,
        eps: Numbers = 1e-7,
        **common: Any,
    ) -> None:
        checks = {"beta_1": check_rate, "beta_2": check_rate, "eps": check_not_negative}
        super().__init__(tensors, {"beta_1": beta_1, "beta_2": beta_2, "eps": eps}, checks=checks, **common)

    def new_state(self, weight: Tensor) -> State:
        return {"m": zeros_like(weight), "v": zeros_like(weight), "steps": tensor(0)}

    def change(
        self, weight: Tensor, grad: Tensor, rate: Tensor, state: State, options: Mapping[str, Any]
    ) -> Tensor:
        with unchecked():
            steps = named(state["steps"].assign(state["steps"] + 1).astype("float32"), "step")
        m_scale = named(_bias_correction(options["beta_1"], steps), "m_correction")
        v_scale = named(_bias_correction(options["beta_2"], steps), "v_correction")
        m = move_mean(state["m"], grad, options["beta_1"])
        v = move_mean(state["v"], named(square(grad), "grad_squared"), options["beta_2"])
        return named(-rate * (m * m_scale) / named(sqrt(v * v_scale) + options["eps"], "rms"), "update")


class RMSprop(Optimizer):
    """Gradient descent, divided by the root of a running mean of squared gradients.

    That mean keeps `rho` of its value at each step, and `eps` is added to its root. `tensors` are the leaves
    to train. `common` are the keywords of every optimizer: `lr`, `lr_decay`, `clipnorm`, `lr_dropout` and
    `weight_decay`.
    """

    def __init__(
        self, tensors: Trainables, *, rho: Numbers = 0.9, eps: Numbers = 1e-7, **common: Any
    ) -> None:
        checks = {"rho": check_rate, "eps": check_not_negative}
        super().__init__(tensors, {"rho": rho, "eps": eps}, checks=checks, **common)

    def new_state(self, weight: Tensor) -> State:
        return {"a": zeros_like(weight)}

    def change(
        self, weight: Tensor, grad: Tensor, rate: Tensor, state: State, options: Mapping[str, Any]
    ) -> Tensor:
        mean = move_mean(state["a"], named(square(grad), "grad_squared"), options["rho"])
        return named(-rate * grad / named(sqrt(mean) + options["eps"], "rms"), "update")


def move_mean(running: Tensor, new: Tensor, kept: float) -> Tensor:
    """Move a running mean towards `new`."""
    return running.assign(kept * running + (1 - kept) * new)


def _bias_correction(beta: float, steps: Tensor) -> Tensor:
    """1 / (1 - βᵏ), through expm1: in float32, 1 - 0.999 has only four good digits."""
    return -1 / expm1(steps * np.log(beta))
