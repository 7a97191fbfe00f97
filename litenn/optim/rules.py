"""SGD, Adam and RMSprop.

All take the keywords `lr` (a number or a schedule), `lr_decay`, `lr_dropout`, `clipnorm` and `weight_decay`.
For an `Ensemble`, each number may be an array with one for each member.
"""

from typing import Any

import numpy as np

from litenn.core.operation import named
from litenn.core.tensor import Tensor, as_tensor
from litenn.ops.arguments import check_rate
from litenn.ops.checks import unchecked
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.unary import expm1, sqrt, square
from litenn.ops.shape.creation import zeros_like
from litenn.optim.groups import Trainables
from litenn.optim.members import Numbers
from litenn.optim.optimizer import Factors, Optimizer, Options, Slots
from litenn.optim.options import Option


class SGD(Optimizer):
    """Gradient descent.

    `momentum` is the part of the last change that is kept; with `nesterov`, it looks one step ahead.
    `tensors` are the leaves to train. `common` are the keywords of every optimizer: `lr`, `lr_decay`,
    `clipnorm`, `lr_dropout` and `weight_decay`. All are attributes too, and `lr` may be a function of the
    number of steps taken. Every optimizer also takes groups for `tensors`: dicts of `"tensors"` and any
    option but `clipnorm`. In `groups`, each has its options as attributes.

    >>> w = nn.tensor(1.0, requires_grad=True)
    >>> (w * w).backward()
    >>> nn.optim.SGD([w], lr=0.25).step()
    >>> w.item()
    0.5
    """

    momentum, nesterov = Option(check_rate), Option(lambda *_: None)

    def __init__(
        self, tensors: Trainables, *, momentum: Numbers = 0.0, nesterov: bool = False, **common: Any
    ) -> None:
        super().__init__(tensors, {"momentum": momentum, "nesterov": nesterov}, **common)

    def _new_slots(self, weight: Tensor, options: Options) -> Slots:
        return {"a": zeros_like(weight)} if np.any(options["momentum"]) else {}

    def _factors(self, options: Options) -> dict[str, Numbers]:
        return {name: options[name] for name in ("momentum", "nesterov") if np.any(options[name])}

    def _change(self, grad: Tensor, rate: Tensor, slots: Slots, factors: Factors) -> Tensor:
        descent = named(-rate * grad, "descent")
        if "momentum" not in factors:
            return descent
        velocity = slots["a"].assign(factors["momentum"] * slots["a"] + descent)
        if "nesterov" not in factors:
            return velocity
        ahead = factors["momentum"] * velocity + descent
        return where(factors["nesterov"], ahead, velocity) if factors["nesterov"].ndim else ahead


class Adam(Optimizer):
    """Adam (Kingma and Ba 2014): weight -= rate · m / (√v + eps). With `weight_decay` it is AdamW.

    m and v are running means of the gradient and its square, which keep `beta_1` and `beta_2` of their values
    at each step. `tensors` are the leaves to train. `common` are the keywords of every optimizer: `lr`,
    `lr_decay`, `clipnorm`, `lr_dropout` and `weight_decay`.
    """

    beta_1, beta_2, eps = Option(check_rate), Option(check_rate), Option()

    def __init__(
        self,
        tensors: Trainables,
        *,
        beta_1: Numbers = 0.9,
        beta_2: Numbers = 0.999,
        eps: Numbers = 1e-7,
        **common: Any,
    ) -> None:
        super().__init__(tensors, {"beta_1": beta_1, "beta_2": beta_2, "eps": eps}, **common)

    def _new_slots(self, weight: Tensor, options: Options) -> Slots:
        return {
            "m": zeros_like(weight),
            "v": zeros_like(weight),
            "steps": zeros_like(as_tensor(0, weight.device)),
        }

    def _factors(self, options: Options) -> dict[str, Numbers]:
        betas = {name: options[name] for name in ("beta_1", "beta_2")}
        with np.errstate(divide="ignore"):
            logarithms = {f"log_{name}": np.log(np.float64(beta)) for name, beta in betas.items()}
        return _with_complements(betas) | logarithms | {"eps": options["eps"]}

    def _change(self, grad: Tensor, rate: Tensor, slots: Slots, factors: Factors) -> Tensor:
        with unchecked():
            steps = named(slots["steps"].assign(slots["steps"] + 1).astype("float32"), "step")
        # 1 / (1 - βᵏ), through expm1: in float32, 1 - 0.999 has only four good digits.
        m_scale = named(-1 / expm1(steps * factors["log_beta_1"]), "m_correction")
        v_scale = named(-1 / expm1(steps * factors["log_beta_2"]), "v_correction")
        m = _average(slots["m"], grad, factors, "beta_1")
        v = _average(slots["v"], named(square(grad), "grad_squared"), factors, "beta_2")
        return named(-rate * (m * m_scale) / named(sqrt(v * v_scale) + factors["eps"], "rms"), "update")


class RMSprop(Optimizer):
    """Gradient descent, divided by the root of a running mean of squared gradients.

    That mean keeps `rho` of its value at each step, and `eps` is added to its root. `tensors` are the leaves
    to train. `common` are the keywords of every optimizer: `lr`, `lr_decay`, `clipnorm`, `lr_dropout` and
    `weight_decay`.
    """

    rho, eps = Option(check_rate), Option()

    def __init__(
        self, tensors: Trainables, *, rho: Numbers = 0.9, eps: Numbers = 1e-7, **common: Any
    ) -> None:
        super().__init__(tensors, {"rho": rho, "eps": eps}, **common)

    def _new_slots(self, weight: Tensor, options: Options) -> Slots:
        return {"a": zeros_like(weight)}

    def _factors(self, options: Options) -> dict[str, Numbers]:
        return _with_complements({"rho": options["rho"]}) | {"eps": options["eps"]}

    def _change(self, grad: Tensor, rate: Tensor, slots: Slots, factors: Factors) -> Tensor:
        rms = named(
            sqrt(_average(slots["a"], named(square(grad), "grad_squared"), factors, "rho")) + factors["eps"],
            "rms",
        )
        return named(-rate * grad / rms, "update")


def _with_complements(rates: dict[str, Numbers]) -> dict[str, Numbers]:
    return rates | {f"one_minus_{name}": 1 - rate for name, rate in rates.items()}


def _average(running: Tensor, new: Tensor, factors: Factors, kept: str) -> Tensor:
    """Move a running mean towards `new`."""
    return running.assign(factors[kept] * running + factors[f"one_minus_{kept}"] * new)
