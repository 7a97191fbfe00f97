"""The Snake layer, and initializers for the weights that follow one."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike
from litenn.graph import Shape
from litenn.modules.initializers import RandomNormal, fans, uniform_with
from litenn.modules.module import Module
from litenn.ops.arguments import as_int, check_choice
from litenn.ops.elementwise.random import randn
from litenn.ops.elementwise.unary import square
from litenn.ops.fused.snake import Correction, snake, snake_correction, snake_gain

_MODES = ("fan_in", "fan_out")


class Snake(Module):
    """`nn.snake` with a trainable `alpha` for each channel; `Snake(1)` shares one among all.

    `init` is a number, a function of `num_channels`, or "periodic", which draws many different frequencies.
    `correction` is as in `nn.snake`.
    """

    def __init__(
        self,
        num_channels: int,
        init: float | str | Callable[[int], TensorLike] = 0.5,
        correction: Correction = None,
    ) -> None:
        count = as_int("Snake", "num_channels", num_channels, least=1)
        if isinstance(init, str):
            check_choice("Snake", "an init that is text", init, ("periodic",))
            init = _frequencies
        start = init(count) if callable(init) else init
        self.alpha = Tensor((count,), lambda shape: start, requires_grad=True)
        if isinstance(correction, str):
            snake_correction(correction, 0.0)  # raises now if the name is unknown
        self.correction = correction

    def forward(self, x: TensorLike) -> Tensor:
        return snake(x, self.alpha, self.correction)


@operation
def _frequencies(count: int) -> Tensor:
    """Gamma with shape 1.5 and rate 0.1. Three squared normals add up to one with shape 1.5 and rate 0.5."""
    return 5 * square(randn((3, count))).sum(0)


@dataclass(frozen=True)
class _SnakeKaiming:
    kind: float | str = "approx"
    correction: float | str | None = None
    mode: str = "fan_in"

    def __post_init__(self) -> None:
        check_choice(type(self).__name__, "mode", self.mode, _MODES)
        self._gain()

    def _gain(self) -> float:
        alpha = None if isinstance(self.kind, str) else self.kind
        if alpha is None and self.correction == "std":
            raise ValueError(f"{type(self).__name__}: the correction 'std' needs a number, alpha, as kind")
        return float(snake_correction(self.correction, alpha)) ** 2 * snake_gain(self.kind)

    def _stddev(self, shape: Shape) -> float:
        return self._gain() / math.sqrt(fans(shape)[_MODES.index(self.mode)])


class SnakeKaimingUniform(_SnakeKaiming):
    """Even draws with the standard deviation correction² · snake_gain(kind) / √fan.

    `correction` is that of `nn.snake`. `mode` says whether the fan is "fan_in" or "fan_out".
    """

    def __call__(self, shape: Shape) -> Tensor:
        return uniform_with(self._stddev(shape), shape)


class SnakeKaimingNormal(_SnakeKaiming):
    """Normal draws with the standard deviation correction² · snake_gain(kind) / √fan.

    `correction` is that of `nn.snake`. `mode` says whether the fan is "fan_in" or "fan_out".
    """

    def __call__(self, shape: Shape) -> Tensor:
        return RandomNormal(0, self._stddev(shape))(shape)
