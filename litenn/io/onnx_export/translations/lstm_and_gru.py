"""LSTM and GRU, each layer as a node that takes any number of steps."""

from collections.abc import Sequence
from typing import Any

from litenn.core.tensor import Tensor, TensorLike
from litenn.io.onnx_export.graph import Graph
from litenn.io.onnx_export.registry import rewrites
from litenn.modules.recurrent import LSTM, _Recurrent
from litenn.ops.elementwise.formula import as_float
from litenn.ops.shape.joining import concat, split, stack

_LSTM_GATES = (0, 3, 1, 2)  # ONNX's order, by their places in PyTorch's
_GRU_GATES = (1, 0, 2)


@rewrites(_Recurrent._run)
def run(
    graph: Graph, module: _Recurrent, step: Any, x: TensorLike, starts: Sequence[TensorLike | None]
) -> tuple[Tensor, list[Tensor]]:
    graph.is_recurrent = True
    x, is_lstm = as_float(x, module.weight_ih_l0.device), isinstance(module, LSTM)
    if x.shape[-1] != module.input_size:
        raise ValueError(
            f"{type(module).__name__}: x must end in {module.input_size} features, not {x.shape}"
        )
    sides, width, outer = len(module._directions()), module.hidden_size, x.shape[1:-1]
    firsts = [module._start(start, x).reshape(module.num_layers, sides, -1, width) for start in starts]
    x = x.reshape(len(x), -1, x.shape[-1])
    steps, rows, _ = x.shape
    options = {"hidden_size": width, "direction": "bidirectional" if sides == 2 else "forward"}
    options |= {} if is_lstm else {"linear_before_reset": 1}

    def weights(name: str) -> Tensor:
        order = _LSTM_GATES if is_lstm else _GRU_GATES
        gates = [split(getattr(module, name + side), len(order)) for side in module._directions()]
        return stack([concat([each[place] for place in order]) for each in gates])

    lasts = []
    for layer in range(module.num_layers):
        biases = concat([weights(f"bias_ih_l{layer}"), weights(f"bias_hh_l{layer}")], 1)
        inputs = x, weights(f"weight_ih_l{layer}"), weights(f"weight_hh_l{layer}"), biases, None
        states = [first[layer] for first in firsts]
        hidden, *names = graph.several(
            "LSTM" if is_lstm else "GRU", 1 + len(states), *inputs, *states, **options
        )
        lasts.append([graph.tensor(name, (sides, rows, width), x) for name in names])
        x = graph.tensor(hidden, (steps, sides, rows, width), x).swapaxes(1, 2).flatten(2)
    return x.reshape(steps, *outer, -1), [concat(kind).reshape(-1, *outer, width) for kind in zip(*lasts)]
