"""ONNX's operators, written with litenn's ops. `registry.py` says how to read their signatures."""

from litenn.io.onnx_import.operators import (
    control,
    elementwise,
    indexing,
    norms,
    recurrent,
    reductions,
    sampling,
    shapes,
    signals,
    sliding,
    sources,
)

__all__ = [
    "control",
    "elementwise",
    "indexing",
    "norms",
    "recurrent",
    "reductions",
    "sampling",
    "shapes",
    "signals",
    "sliding",
    "sources",
]
