"""Sequential, and the layers that are one op each."""

from collections.abc import Callable, Iterator
from typing import Any, overload

from litenn.core.tensor import Initializer, Tensor, TensorLike, as_tensor
from litenn.modules.initializers import GlorotUniform, RandomNormal, Scalar
from litenn.modules.module import Module
from litenn.ops.arguments import as_int, check_rate
from litenn.ops.elementwise.activations import leaky_relu
from litenn.ops.elementwise.random import dropout
from litenn.ops.index.lookups import embedding
from litenn.ops.matrix.matmul import dense

Layer = Callable[[Any], Any]


class Sequential(Module):
    """Applies `layers`, which are modules or plain functions, one after another. Each goes by its position.

    >>> list(nn.Sequential(nn.Dense(4, 2), nn.relu).state())
    ['0.weight', '0.bias']
    """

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
    """x @ weight.T + bias on the last axis, with `weight` of shape (out_ch, in_ch).

    `weight_init` and `bias_init` are initializers, by default Glorot's and zeros. Without `use_bias`, `bias`
    is None.

    >>> nn.Dense(4, 2)(nn.ones((5, 4))).shape
    (5, 2)
    """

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


class Embedding(Module):
    """Looks up a row of `weight` (count, features) for each integer id.

    >>> nn.Embedding(10, 4)([[1, 2, 2]]).shape
    (1, 3, 4)
    """

    def __init__(self, count: int, features: int) -> None:
        shape = (
            as_int("Embedding", "count", count, least=0),
            as_int("Embedding", "features", features, least=0),
        )
        self.weight = Tensor(shape, RandomNormal(), requires_grad=True)

    def forward(self, ids: TensorLike) -> Tensor:
        return embedding(ids, self.weight)


class PReLU(Module):
    """`nn.leaky_relu` with a trained slope for each channel on axis 1, or one for all if `in_ch` is 1."""

    def __init__(self, in_ch: int) -> None:
        self.weight = Tensor((as_int("PReLU", "in_ch", in_ch, least=0),), Scalar(0.25), requires_grad=True)

    def forward(self, x: TensorLike) -> Tensor:
        x, channels = as_tensor(x, self.weight.device), len(self.weight)
        if channels == 1:
            return leaky_relu(x, self.weight[0])
        if x.shape[1:2] != (channels,):
            raise ValueError(f"PReLU: x must be (N, {channels}, ...), not {x.shape}")
        return leaky_relu(x, self.weight.reshape((channels, *[1] * (x.ndim - 2))))


class Dropout(Module):
    """`nn.dropout` with this `rate` while training; otherwise nothing."""

    def __init__(self, rate: float) -> None:
        check_rate("Dropout", "rate", rate)
        self.rate = rate

    def forward(self, x: TensorLike) -> Tensor:
        return dropout(x, self.rate) if self.is_training() else as_tensor(x)
