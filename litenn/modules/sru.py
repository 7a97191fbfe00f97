"""The Simple Recurrent Unit (Lei et al. 2017, first version): one matmul, then an element-wise recurrence."""

import math
from functools import partial

from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.core.widening import result_type, rounded, takes_16_bits
from litenn.graph import Shape
from litenn.modules.initializers import uniform_with
from litenn.modules.module import Module
from litenn.ops.arguments import as_int, check_rate
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import as_float
from litenn.ops.elementwise.random import uniform
from litenn.ops.recurrent.lengths import as_lengths, inside
from litenn.ops.recurrent.sru import composed_recurrence, sru_recurrence
from litenn.ops.shape.creation import positions
from litenn.ops.shape.joining import stack


class SRUCell(Module):
    """One layer, with D = `n_out` features for each direction.

    `weight` is (n_in, D·k), where k is 3 if n_in = D and otherwise 4. `bias` holds D forget biases, then D
    reset biases. `rnn_dropout` masks the input and `dropout` the activation, the same at each step.
    `bidirectional` adds a direction that runs backwards. The activation is ReLU with `use_relu`, else tanh
    with `use_tanh`, else none. Without `use_kernel`, plain ops compute each step.
    """

    def __init__(
        self,
        n_in: int,
        n_out: int,
        dropout: float = 0.0,
        rnn_dropout: float = 0.0,
        bidirectional: bool = False,
        use_tanh: bool = True,
        use_relu: bool = False,
        use_kernel: bool = True,
    ) -> None:
        check_rate("SRU", "dropout", dropout)
        check_rate("SRU", "rnn_dropout", rnn_dropout)
        self.n_in, self.n_out = as_int("SRU", "n_in", n_in, least=1), as_int("SRU", "n_out", n_out, least=1)
        self.dropout, self.rnn_dropout = dropout, rnn_dropout
        self.bidirectional, self.use_kernel = bool(bidirectional), use_kernel
        self.activation = "relu" if use_relu else "tanh" if use_tanh else "identity"
        self.out_size = self.n_out * (2 if bidirectional else 1)
        self.k = 3 if n_in == self.out_size else 4
        init = partial(uniform_with, 1 / math.sqrt(n_in))
        self.weight = Tensor((self.n_in, self.out_size * self.k), init, requires_grad=True)
        self.bias = Tensor((2 * self.out_size,), requires_grad=True)

    @operation
    def set_bias(self, value: float = 0) -> None:
        """Fill the reset gate's bias with `value`. Below 0, the layer starts out passing its input on."""
        is_forget = positions(self.bias.shape, self.bias.device) < self.out_size
        self.bias.assign(where(is_forget, self.bias.detach(), value))

    @operation
    @takes_16_bits
    def forward(
        self, x: TensorLike, c0: TensorLike | None = None, lengths: TensorLike | None = None
    ) -> tuple[Tensor, Tensor]:
        """The outputs (L, B, D) and the last state (B, D) for `x` (L, B, n_in); or one step, without L.

        `c0` (B, D) is the first state, by default zeros. Past its entry in `lengths` (B,), a sequence gives
        zeros and keeps its state.
        """
        device, width = self.weight.device, self.out_size
        dtype = result_type(x, c0, self.weight, self.bias)
        x = as_float(x, device)
        if x.ndim not in (2, 3) or x.shape[-1] != self.n_in:
            raise ValueError(f"SRU: x must be (L, B, {self.n_in}) or (B, {self.n_in}), not {x.shape}")
        sequence = x if x.ndim == 3 else x[None]
        steps, rows, _ = sequence.shape
        if c0 is not None:
            c0 = as_float(c0, device)
            if c0.shape != (rows, width):
                raise ValueError(f"SRU: for x of shape {x.shape}, c0 must be {(rows, width)}, not {c0.shape}")

        if lengths is not None:
            lengths = as_lengths("SRU", lengths, sequence)
            # Whatever the padding holds, even NaN, must not reach the weight's gradient.
            sequence = where(inside(lengths, steps), sequence, 0.0)
        input_mask = self._mask((rows, self.n_in), self.rnn_dropout)
        u = (sequence if input_mask is None else sequence * input_mask) @ self.weight
        h, c = (sru_recurrence if self.use_kernel else composed_recurrence)(
            u.reshape(steps, rows, width, self.k),
            as_float(self.bias).reshape(2, width),
            sequence if self.k == 3 else None,
            c0,
            self._mask((rows, width), self.dropout),
            lengths,
            self.activation,
            self.bidirectional,
        )
        return rounded((h if x.ndim == 3 else h[0], c), dtype)

    def _mask(self, shape: Shape, rate: float) -> Tensor | None:
        if not (rate and self.is_training()):
            return None
        return where(uniform(shape, self.weight.device) < rate, 0.0, 1 / (1 - rate))


class SRU(Module):
    """A stack of `num_layers` `SRUCell`s, in `cells`, from `input_size` to `hidden_size` features.

    `dropout`, `rnn_dropout`, `bidirectional`, `use_tanh`, `use_relu` and `use_kernel` go to each cell, but
    the last has no `dropout`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 2,
        dropout: float = 0.0,
        rnn_dropout: float = 0.0,
        bidirectional: bool = False,
        use_tanh: bool = True,
        use_relu: bool = False,
        use_kernel: bool = True,
    ) -> None:
        check_rate("SRU", "dropout", dropout)
        self.out_size = as_int("SRU", "hidden_size", hidden_size, least=1) * (2 if bidirectional else 1)
        self.cells = [
            SRUCell(
                self.out_size if layer else input_size,
                hidden_size,
                dropout if layer < num_layers - 1 else 0.0,
                rnn_dropout,
                bidirectional,
                use_tanh,
                use_relu,
                use_kernel,
            )
            for layer in range(as_int("SRU", "num_layers", num_layers, least=1))
        ]

    def set_bias(self, value: float = 0) -> None:
        """Fill the reset gate's bias in each layer with `value`."""
        for cell in self.cells:
            cell.set_bias(value)

    def forward(
        self,
        x: TensorLike,
        c0: TensorLike | None = None,
        return_hidden: bool = True,
        lengths: TensorLike | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """The last layer's outputs and, with `return_hidden`, all last states (num_layers, B, D), as `c0`.

        `lengths` is as in `SRUCell.forward`.
        """
        device = self.cells[0].weight.device
        h = as_tensor(x, device)
        if c0 is not None:
            c0 = as_tensor(c0, device)
            expected = (len(self.cells), *h.shape[-2:-1], self.out_size)
            if c0.shape != expected:
                raise ValueError(f"SRU: for x of shape {h.shape}, c0 must be {expected}, not {c0.shape}")
        states = []
        for layer, cell in enumerate(self.cells):
            h, c = cell(h, None if c0 is None else c0[layer], lengths)
            states.append(c)
        return (h, stack(states)) if return_hidden else h
