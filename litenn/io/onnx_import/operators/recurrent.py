"""RNN, GRU and LSTM, with a few ops for each time step."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from litenn.core.tensor import Tensor
from litenn.io.onnx_import.registry import OPERATORS, Flag, Floats, operator
from litenn.ops.elementwise.activations import elu, leaky_relu, relu, sigmoid, softplus
from litenn.ops.elementwise.binary import clip as clipped
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.unary import abs, tanh
from litenn.ops.matrix.matmul import dense
from litenn.ops.shape.creation import filled
from litenn.ops.shape.joining import split, stack, unstack

Direction = Literal["forward", "reverse", "bidirectional"]
Activation = Callable[[Tensor], Tensor]

# Each function, with the defaults of as many of alpha and beta as it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "elu": (elu, (1.0,)),
    "hardsigmoid": (lambda x, alpha, beta: clipped(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "leakyrelu": (leaky_relu, (0.01,)),
    "relu": (relu, ()),
    "scaledtanh": (lambda x, alpha, beta: alpha * tanh(beta * x), (1.0, 1.0)),
    "sigmoid": (sigmoid, ()),
    "softplus": (softplus, ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "tanh": (tanh, ()),
    "thresholdedrelu": (lambda x, alpha: where(x > alpha, x, 0.0), (1.0,)),
}


class _Gates(NamedTuple):
    """What the steps of one direction share."""

    side: int
    weight: Tensor  # on the hidden state
    bias: Tensor
    activations: Sequence[Activation]
    bound: Activation  # the attribute `clip`


def _recurrent(
    name: str, usual_activations: Sequence[str], state_count: int, step: Callable[..., list[Tensor]]
) -> None:
    """Support an operator whose `step(cell, from_input, *states, **options)` gives the next states."""

    @operator(name, outputs=1 + state_count)
    def run(
        x: Tensor,
        input_weights: Tensor,
        hidden_weights: Tensor,
        biases: Tensor | None = None,
        lengths: Tensor | None = None,
        first_h: Tensor | None = None,
        first_c: Tensor | None = None,
        peepholes: Tensor | None = None,
        *,
        activation_alpha: Floats | None = None,
        activation_beta: Floats | None = None,
        activations: list[str] | None = None,
        clip: float | None = None,
        direction: Direction = "forward",
        hidden_size: int | None = None,
        input_forget: Flag = 0,
        layout: Flag = 0,
        linear_before_reset: int = 0,
    ) -> tuple[Tensor, ...]:
        sides, rows, width = hidden_weights.shape
        if sides != 1 + (direction == "bidirectional") or hidden_size not in (None, width):
            raise ValueError(f"the weight {hidden_weights.shape} does not fit {direction} and {hidden_size=}")
        functions = _activations(
            activations or [*usual_activations] * sides, activation_alpha, activation_beta
        )
        options = {
            "peepholes": peepholes,
            "input_forget": input_forget,
            "linear_before_reset": linear_before_reset,
        }
        bound = functools.partial(clipped, min=-clip, max=clip) if clip else lambda gate: gate
        x = x.swapaxes(0, layout)
        outputs, lasts = [], []
        for side in range(sides):
            own = functions[side * len(usual_activations) :]
            bias = filled(0, hidden_weights[0, :, 0]) if biases is None else biases[side, rows:]
            cell = _Gates(side, hidden_weights[side], bias, own, bound)
            from_inputs = dense(x, input_weights[side], None if biases is None else biases[side, :rows])
            states = [
                filled(0, from_inputs[0, :, :width]) if first is None else first.swapaxes(0, layout)[side]
                for first in (first_h, first_c)[:state_count]
            ]
            order, hidden = -1 if side or direction == "reverse" else 1, []
            for time, from_input in list(enumerate(unstack(from_inputs)))[::order]:
                new = step(cell, from_input, *states, **options)
                if lengths is None:
                    states = new
                    hidden.append(new[0])
                else:
                    is_inside = time < lengths[:, None]
                    states = [where(is_inside, *pair) for pair in zip(new, states)]
                    hidden.append(where(is_inside, new[0], 0.0))
            outputs.append(stack(hidden[::order], layout))
            lasts.append(states)
        return stack(outputs, 1 + layout), *(stack(kind, layout) for kind in zip(*lasts))

    OPERATORS[name].checks.append(_unknown_activations)


def _unknown_activations(attributes: Mapping[str, Any]) -> Iterator[str]:
    return (
        f"the activation {name}"
        for name in attributes.get("activations", ())
        if name.lower() not in _ACTIVATIONS
    )


def _activations(names: Sequence[str], alphas: Floats | None, betas: Floats | None) -> list[Activation]:
    supplies = iter(alphas or ()), iter(betas or ())

    def with_parameters(function: Callable[..., Tensor], defaults: Sequence[float]) -> Activation:
        parameters = [next(supply, default) for supply, default in zip(supplies, defaults)]
        return lambda x: function(x, *parameters)

    return [with_parameters(*_ACTIVATIONS[name.lower()]) for name in names]


def _rnn_step(cell: _Gates, from_input: Tensor, h: Tensor, **_: Any) -> list[Tensor]:
    return [cell.activations[0](cell.bound(from_input + dense(h, cell.weight, cell.bias)))]


def _gru_step(
    cell: _Gates, from_input: Tensor, h: Tensor, linear_before_reset: int, **_: Any
) -> list[Tensor]:
    gate, squash, *_others = cell.activations
    x_keep, x_reset, x_candidate = split(from_input, 3, -1)
    h_keep, h_reset, h_candidate = split(dense(h, cell.weight, cell.bias), 3, -1)
    keep, reset = gate(cell.bound(x_keep + h_keep)), gate(cell.bound(x_reset + h_reset))
    last = slice(2 * h.shape[-1], None)
    recalled = (
        reset * h_candidate if linear_before_reset else dense(reset * h, cell.weight[last], cell.bias[last])
    )
    return [(1 - keep) * squash(cell.bound(x_candidate + recalled)) + keep * h]


def _lstm_step(
    cell: _Gates,
    from_input: Tensor,
    h: Tensor,
    c: Tensor,
    peepholes: Tensor | None,
    input_forget: int,
    **_: Any,
) -> list[Tensor]:
    gate, squash, squash_state, *_others = cell.activations
    admit, reveal, forget, candidate = split(from_input + dense(h, cell.weight, cell.bias), 4, -1)

    def opened(signal: Tensor, place: int, state: Tensor) -> Tensor:
        if peepholes is not None:
            signal = signal + split(peepholes[cell.side], 3)[place] * state
        return gate(cell.bound(signal))

    admit = opened(admit, 0, c)
    c = (1 - admit if input_forget else opened(forget, 2, c)) * c + admit * squash(cell.bound(candidate))
    return [opened(reveal, 1, c) * squash_state(c), c]


_recurrent("RNN", ["tanh"], 1, _rnn_step)
_recurrent("GRU", ["sigmoid", "tanh"], 1, _gru_step)
_recurrent("LSTM", ["sigmoid", "tanh", "tanh"], 2, _lstm_step)
