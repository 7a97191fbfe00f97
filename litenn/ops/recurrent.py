"""One step of an LSTM and of a GRU. The input's share of the gates is computed for all steps beforehand."""

from litenn.core.operation import operation
from litenn.core.tensor import Tensor
from litenn.ops.activations import sigmoid
from litenn.ops.algebra import dense
from litenn.ops.functions import tanh
from litenn.ops.joining import split


@operation
def lstm_step(from_input: Tensor, weight: Tensor, bias: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
    admit, forget, candidate, reveal = split(from_input + dense(h, weight, bias), 4, -1)
    c = sigmoid(forget) * c + sigmoid(admit) * tanh(candidate)
    return [sigmoid(reveal) * tanh(c), c]


@operation
def gru_step(from_input: Tensor, weight: Tensor, bias: Tensor, h: Tensor) -> list[Tensor]:
    x_reset, x_keep, x_candidate = split(from_input, 3, -1)
    h_reset, h_keep, h_candidate = split(dense(h, weight, bias), 3, -1)
    candidate = tanh(x_candidate + sigmoid(x_reset + h_reset) * h_candidate)
    return [candidate + sigmoid(x_keep + h_keep) * (h - candidate)]
