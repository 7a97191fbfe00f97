"""Sequential, Dense and Dropout."""

from collections.abc import Callable, Iterator
from typing import Any, overload

from litenn.core.tensor import Initializer, Tensor, TensorLike, as_tensor
from litenn.modules.initializers import GlorotUniform
from litenn.modules.module import Module
from litenn.ops.algebra import dense
from litenn.ops.arguments import as_int, check_rate
from litenn.ops.random import dropout

Layer = Callable[[Any], Any]


class Sequential(Module):
    """Applies modules or plain functions one after another. Each is named by its position."""

    def __init__(self, *layers: Layer) -> None:
        self._length = len(layers)
        for position, layer in enumerate(layers):
            self[position] = layer

    def forward(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Layer]:
        return (getattr(self, str(position)) for position in range(self._length))

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequential": ...
    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*list(self)[index]) if isinstance(index, slice) else list(self)[index]

    def __setitem__(self, index: int, layer: Layer) -> None:
        if not callable(layer) or isinstance(layer, type):
            raise TypeError(
                f"Sequential takes modules and functions, one to an argument; layer {index} is {layer!r}"
            )
        setattr(self, str(range(self._length)[index]), layer)


class Dense(Module):
    """x @ weight.T + bias on the last axis, with `weight` of shape (out_ch, in_ch)."""

    def __init__(
        self,
        in_ch: int,
        out_ch: int,
        use_bias: bool = True,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
    ) -> None:
        shape = (as_int("Dense", "out_ch", out_ch, least=0), as_int("Dense", "in_ch", in_ch, least=0))
        self.weight = Tensor(shape, weight_init or GlorotUniform(), requires_grad=True)
        self.bias = Tensor((out_ch,), bias_init, requires_grad=True) if use_bias else None

    def forward(self, x: TensorLike) -> Tensor:
        return dense(x, self.weight, self.bias)


class Dropout(Module):
    """`nn.dropout` while training; otherwise nothing."""

    def __init__(self, rate: float) -> None:
        check_rate("Dropout", "rate", rate)
        self.rate = rate

    def forward(self, x: TensorLike) -> Tensor:
        return dropout(x, self.rate) if self.is_training() else as_tensor(x)
