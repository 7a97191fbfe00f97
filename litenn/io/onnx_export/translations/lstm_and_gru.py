"""LSTM and GRU, each layer as a node that takes any number of steps."""

from collections.abc import Sequence

from litenn.core.tensor import Tensor
from litenn.io.onnx_export.graph import Graph
from litenn.io.onnx_export.registry import rewrites
from litenn.modules.recurrent import gated_layer
from litenn.ops.elementwise.binary import where
from litenn.ops.recurrent.gated import LSTM_CELL, GatedCell
from litenn.ops.shape.joining import concat, split

_GATES = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2)}  # ONNX's order, by their places in PyTorch's


@rewrites(gated_layer)
def layer(
    graph: Graph,
    cell: GatedCell,
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor,
    bias_hh: Tensor,
    firsts: Sequence[Tensor],
    lengths: Tensor | None,
) -> list[Tensor]:
    graph.is_recurrent = True
    (steps, rows, _), width = x.shape, weight_hh.shape[1]
    sides = len(weight_hh) // (cell.gates * width)
    options = {"hidden_size": width, "direction": "bidirectional" if sides == 2 else "forward"}
    options |= {} if cell is LSTM_CELL else {"linear_before_reset": 1}

    def reordered(weight: Tensor) -> Tensor:
        gates = split(weight.reshape(sides, -1, *weight.shape[1:]), cell.gates, 1)
        return concat([gates[place] for place in _GATES[cell.name]], 1)

    weights = reordered(weight_ih), reordered(weight_hh), concat([reordered(bias_ih), reordered(bias_hh)], 1)
    hidden, *names = graph.several(
        cell.name.upper(), 1 + len(cell.states), x, *weights, lengths, *firsts, **options
    )
    lasts = [graph.tensor(name, (sides, rows, width), x) for name in names]
    if lengths is not None:  # ONNX does not say what becomes of an empty row's states
        lasts = [
            where(lengths[:, None] > 0, last, firsts[at] if firsts else 0.0) for at, last in enumerate(lasts)
        ]
    return [graph.tensor(hidden, (steps, sides, rows, width), x).swapaxes(1, 2).flatten(2), *lasts]
