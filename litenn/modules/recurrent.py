"""LSTM and GRU, with PyTorch's names, shapes and starting values."""

import itertools
from collections.abc import Sequence

from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.core.widening import result_type, rounded
from litenn.modules.initializers import RandomUniform
from litenn.modules.module import Module
from litenn.ops.arguments import as_int, check_rate
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import as_float
from litenn.ops.elementwise.random import dropout
from litenn.ops.matrix.matmul import dense
from litenn.ops.recurrent.gated import GRU_CELL, LSTM_CELL, GatedCell, recurrence
from litenn.ops.recurrent.lengths import as_lengths, inside
from litenn.ops.shape.joining import concat, split
from litenn.ops.shape.views import broadcast_to

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _Recurrent(Module):
    _cell: GatedCell
    weight_ih_l0: Tensor

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0.0,
        batch_first: bool = False,
    ) -> None:
        name = type(self).__name__
        check_rate(name, "dropout", dropout)
        self.input_size = as_int(name, "input_size", input_size, least=1)
        self.hidden_size = as_int(name, "hidden_size", hidden_size, least=1)
        self.num_layers = as_int(name, "num_layers", num_layers, least=1)
        # Two are private, as a user's subclass may have its own `dropout`.
        self.bidirectional, self._dropout, self._batch_first = bool(bidirectional), dropout, bool(batch_first)
        init, rows = RandomUniform(-(hidden_size**-0.5), hidden_size**-0.5), self._cell.gates * hidden_size
        for layer, direction in itertools.product(range(num_layers), self._directions()):
            inputs = hidden_size * len(self._directions()) if layer else input_size
            for kind, shape in zip(_WEIGHTS, ((rows, inputs), (rows, hidden_size), (rows,), (rows,))):
                setattr(self, f"{kind}_l{layer}{direction}", Tensor(shape, init, requires_grad=True))

    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def _run(
        self, x: TensorLike, starts: Sequence[TensorLike | None], lengths: TensorLike | None
    ) -> tuple[Tensor, list[Tensor]]:
        """The last layer's outputs, and each kind of state after the last step, in float32."""
        name, x = type(self).__name__, as_float(x, self.weight_ih_l0.device)
        has_batch, time_axis = x.ndim == 3, int(self._batch_first and x.ndim == 3)
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.shape[time_axis]:
            raise ValueError(
                f"{name}: x must be ({'B, T' if self._batch_first else 'T, B'}, {self.input_size}) or "
                f"(T, {self.input_size}), with at least one step, not {x.shape}"
            )
        has_start = any(start is not None for start in starts)
        firsts = [self._by_layer(start, x) for start in starts if has_start]
        x = x.swapaxes(0, time_axis) if has_batch else x[:, None]
        if lengths is not None:
            lengths = as_lengths(name, lengths, x)
            x = where(inside(lengths, len(x)), x, 0.0)  # or NaN there would reach the weights' gradients
        lasts = []
        for layer in range(self.num_layers):
            x = dropout(x, self._dropout) if layer and self._dropout and self.is_training() else x
            w_ih, w_hh, b_ih, b_hh = (self._joined(f"{kind}_l{layer}") for kind in _WEIGHTS)
            own_firsts = [each[layer] for each in firsts]
            x, *states = gated_layer(self._cell, x, w_ih, w_hh, b_ih, b_hh, own_firsts, lengths)
            lasts.append(states)
        states = [concat(kind) for kind in zip(*lasts)]
        return (x.swapaxes(0, time_axis), states) if has_batch else (x[:, 0], [each[:, 0] for each in states])

    def _joined(self, name: str) -> Tensor:
        """A weight's rows for all directions."""
        parts = [as_float(getattr(self, name + direction)) for direction in self._directions()]
        return concat(parts) if self.bidirectional else parts[0]

    def _by_layer(self, given: TensorLike | None, x: Tensor) -> list[Tensor]:
        """A first state, as (D, B, H) for each layer."""
        batch = () if x.ndim == 2 else (x.shape[not self._batch_first],)
        shape = (self.num_layers * len(self._directions()), *batch, self.hidden_size)
        start = broadcast_to(as_tensor(0.0, x.device), shape) if given is None else as_float(given, x.device)
        if start.shape != shape:
            raise ValueError(f"{type(self).__name__}: for x {x.shape}, a state is {shape}, not {start.shape}")
        return split(start if batch else start[:, None], self.num_layers)


class LSTM(_Recurrent):
    """`output, (h, c) = lstm(x, (h0, c0), lengths)` on (T, B, input_size). By default, states start at 0.

    It has `num_layers` layers of `hidden_size` features, with `dropout` between them while it trains. With
    `bidirectional`, each also runs backwards, and the output has twice the features. With `batch_first`, `x`
    and the output are (B, T, features). A row ends at its entry in `lengths` (B,): its output is zero from
    there on, its last states are those at its end, and the backward direction starts there.

    >>> output, (h, c) = nn.LSTM(3, 8, num_layers=2)(nn.ones((5, 4, 3)), lengths=[5, 2, 3, 5])
    >>> output.shape, h.shape
    ((5, 4, 8), (2, 4, 8))
    """

    _cell = LSTM_CELL

    def forward(
        self, x: TensorLike, hx: Sequence[TensorLike] | None = None, lengths: TensorLike | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise TypeError("LSTM: the state is a pair (h, c)")
        output, (h, c) = self._run(x, hx or (), lengths)
        return rounded((output, (h, c)), result_type(x, hx, self.weight_ih_l0))


class GRU(_Recurrent):
    """`output, h = gru(x, h0, lengths)` on (T, B, input_size). The state starts at zero by default.

    `hidden_size`, `num_layers`, `bidirectional`, `dropout`, `batch_first` and `lengths` are as in `LSTM`.
    """

    _cell = GRU_CELL

    def forward(
        self, x: TensorLike, hx: TensorLike | None = None, lengths: TensorLike | None = None
    ) -> tuple[Tensor, Tensor]:
        output, (h,) = self._run(x, [hx], lengths)
        return rounded((output, h), result_type(x, hx, self.weight_ih_l0))


@operation
def gated_layer(
    cell: GatedCell,
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor,
    bias_hh: Tensor,
    firsts: Sequence[Tensor],
    lengths: Tensor | None,
) -> list[Tensor]:
    """The output (T, B, D·H) and the last states. Each weight has the rows of all D directions."""
    steps, rows, _ = x.shape
    width = weight_hh.shape[1]
    gates = (len(weight_hh) // (cell.gates * width), cell.gates, width)
    from_input = dense(x, weight_ih, bias_ih).reshape(steps, rows, *gates)
    weight, bias = weight_hh.reshape(*gates, width), bias_hh.reshape(gates)
    output, *lasts = recurrence(cell, from_input, weight, bias, firsts, lengths)
    return [output.flatten(2), *lasts]
