"""Fourier transforms."""

import math

from litenn.core.tensor import Tensor
from litenn.io.onnx_export.graph import Graph
from litenn.io.onnx_export.registry import translates
from litenn.io.onnx_export.translations.shapes import padded
from litenn.ops.shape.views import with_shape
from litenn.ops.signal.fourier import Fourier


@translates(Fourier)
def fourier(graph: Graph, out: Tensor, op: Fourier, x: Tensor) -> str | None:
    """ONNX's inverse divides by the length."""
    if not x.size:
        return None
    *others, terms, parts = x.shape
    lines, is_inverse = with_shape(x, (math.prod(others), terms, parts)), op.sign < 0
    lines = padded(graph, lines, [(0, 0), (0, op.length - terms), (0, 0)], 0)
    name = graph("DFT", lines, axis=1, inverse=int(is_inverse))
    y = graph.tensor(name, (len(lines), op.length, 2), x)[:, : op.bins, : op.parts]
    return graph.reshape(y * float(op.length) if is_inverse else y, out.shape)
