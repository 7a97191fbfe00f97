"""LSTM and GRU, with PyTorch's names, shapes and starting values."""

import itertools
from collections.abc import Sequence

from litenn.core.operation import interceptable
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.core.widening import result_type, rounded, widened
from litenn.modules.initializers import RandomUniform
from litenn.modules.module import Module
from litenn.ops.arguments import as_int
from litenn.ops.elementwise.formula import as_float
from litenn.ops.matrix.matmul import dense
from litenn.ops.recurrent.gated import Cell, gru_cell, lstm_cell, through_time
from litenn.ops.shape.joining import concat, stack, unstack
from litenn.ops.shape.views import broadcast_to

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _Recurrent(Module):
    _gates: int
    weight_ih_l0: Tensor

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, bidirectional: bool = False
    ) -> None:
        name = type(self).__name__
        self.input_size = as_int(name, "input_size", input_size, least=1)
        self.hidden_size = as_int(name, "hidden_size", hidden_size, least=1)
        self.num_layers = as_int(name, "num_layers", num_layers, least=1)
        self.bidirectional = bool(bidirectional)
        init, rows = RandomUniform(-(hidden_size**-0.5), hidden_size**-0.5), self._gates * hidden_size
        for layer, direction in itertools.product(range(num_layers), self._directions()):
            inputs = hidden_size * len(self._directions()) if layer else input_size
            for kind, shape in zip(_WEIGHTS, ((rows, inputs), (rows, hidden_size), (rows,), (rows,))):
                setattr(self, f"{kind}_l{layer}{direction}", Tensor(shape, init, requires_grad=True))

    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    @interceptable
    def _run(
        self, cell: Cell, x: TensorLike, starts: Sequence[TensorLike | None]
    ) -> tuple[Tensor, list[Tensor]]:
        """The last layer's outputs, and each kind of state after the last step, in float32."""
        x = as_float(x, self.weight_ih_l0.device)
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not len(x):
            raise ValueError(
                f"{type(self).__name__}: x must be (T, B, {self.input_size}) or (T, {self.input_size}), "
                f"with at least one step, not {x.shape}"
            )
        firsts = zip(*(unstack(self._start(start, x)) for start in starts))
        lasts = []
        for layer in range(self.num_layers):
            outputs = []
            for direction in self._directions():
                w_ih, w_hh, b_ih, b_hh = (getattr(self, f"{kind}_l{layer}{direction}") for kind in _WEIGHTS)
                order = -1 if direction else 1
                from_input = dense(x, w_ih, b_ih)[::order]
                hidden, *state = through_time(cell, from_input, *widened((w_hh, b_hh)), *next(firsts))
                outputs.append(hidden[::order])
                lasts.append(state)
            x = concat(outputs, -1)
        return x, [stack(kind) for kind in zip(*lasts)]

    def _start(self, given: TensorLike | None, x: Tensor) -> Tensor:
        shape = (self.num_layers * len(self._directions()), *x.shape[1:-1], self.hidden_size)
        start = broadcast_to(as_tensor(0.0, x.device), shape) if given is None else as_float(given, x.device)
        if start.shape != shape:
            raise ValueError(f"{type(self).__name__}: for x {x.shape}, a state is {shape}, not {start.shape}")
        return start


class LSTM(_Recurrent):
    """`output, (h, c) = lstm(x, (h0, c0))` on (T, B, input_size). The states start at zero by default.

    It has `num_layers` layers of `hidden_size` features. With `bidirectional`, each also runs backwards, and
    the output has twice the features.

    >>> output, (h, c) = nn.LSTM(3, 8, num_layers=2)(nn.ones((5, 4, 3)))
    >>> output.shape, h.shape
    ((5, 4, 8), (2, 4, 8))
    """

    _gates = 4

    def forward(
        self, x: TensorLike, hx: Sequence[TensorLike] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise TypeError("LSTM: the state is a pair (h, c)")
        output, (h, c) = self._run(lstm_cell, x, hx or (None, None))
        return rounded((output, (h, c)), result_type(x, hx, self.weight_ih_l0))


class GRU(_Recurrent):
    """`output, h = gru(x, h0)` on (T, B, input_size). The state starts at zero by default.

    It has `num_layers` layers of `hidden_size` features. With `bidirectional`, each also runs backwards, and
    the output has twice the features.
    """

    _gates = 3

    def forward(self, x: TensorLike, hx: TensorLike | None = None) -> tuple[Tensor, Tensor]:
        output, (h,) = self._run(gru_cell, x, [hx])
        return rounded((output, h), result_type(x, hx, self.weight_ih_l0))
