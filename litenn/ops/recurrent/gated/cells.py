"""What tells an LSTM from a GRU, and the definition of their recurrence in plain ops."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from litenn.core.reuse.descriptions import Description
from litenn.core.tensor import Tensor
from litenn.ops.elementwise.activations import sigmoid
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.unary import tanh
from litenn.ops.matrix.matmul import dense
from litenn.ops.recurrent.lengths import inside
from litenn.ops.recurrent.scan import scan
from litenn.ops.shape.creation import filled
from litenn.ops.shape.joining import split, stack


class GatedCell(NamedTuple):
    name: str
    gates: int
    states: tuple[str, ...]
    step: Callable[..., list[Tensor]]  # the next states, from both parts of the gates and the states

    def __reuse_key__(self, call: Description) -> None:
        call.key.append(self.name)


def _lstm_step(from_input: Tensor, from_hidden: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
    admit, forget, candidate, reveal = split(from_input + from_hidden, 4, -1)
    c = sigmoid(forget) * c + sigmoid(admit) * tanh(candidate)
    return [sigmoid(reveal) * tanh(c), c]


def _gru_step(from_input: Tensor, from_hidden: Tensor, h: Tensor) -> list[Tensor]:
    (reset, keep, new), (by_reset, by_keep, recalled) = split(from_input, 3, -1), split(from_hidden, 3, -1)
    candidate = tanh(new + sigmoid(reset + by_reset) * recalled)
    return [candidate + sigmoid(keep + by_keep) * (h - candidate)]


LSTM_CELL = GatedCell("lstm", 4, ("h", "c"), _lstm_step)
GRU_CELL = GatedCell("gru", 3, ("h",), _gru_step)


def composed_recurrence(
    cell: GatedCell,
    from_input: Tensor,
    weight: Tensor,
    bias: Tensor,
    firsts: Sequence[Tensor],
    lengths: Tensor | None,
) -> list[Tensor]:
    """The definition of `recurrence`, as a loop of plain ops."""
    is_inside = None if lengths is None else inside(lengths, len(from_input))
    firsts = firsts or [filled(0, from_input[0, :, :, 0].swapaxes(0, 1))] * len(cell.states)

    def one_way(d: int) -> list[Tensor]:
        own_weight, own_bias = weight[d].reshape(-1, weight.shape[-1]), bias[d].flatten(0)

        def step(states: list[Tensor], given: tuple[Tensor, Tensor | None]) -> tuple[list[Tensor], Tensor]:
            x, goes_on = given
            new = cell.step(x, dense(states[0], own_weight, own_bias), *states)
            if goes_on is None:
                return new, new[0]
            return [where(goes_on, *pair) for pair in zip(new, states)], where(goes_on, new[0], 0.0)

        sequences = from_input[:, :, d].flatten(2), is_inside
        lasts, output = scan(step, [first[d] for first in firsts], sequences, reverse=d == 1)
        return [output, *lasts]

    outputs, *lasts = zip(*map(one_way, range(len(weight))))
    return [stack(outputs, 2), *map(stack, lasts)]
