"""litenn's ops, written with ONNX's operators. `registry.py` says how to read them."""

from litenn.io.onnx_export.translations import (
    elementwise,
    lstm_and_gru,
    recurrent,
    reductions,
    shapes,
    signals,
    sliding,
    transforms,
)

__all__ = [
    "elementwise",
    "lstm_and_gru",
    "recurrent",
    "reductions",
    "shapes",
    "signals",
    "sliding",
    "transforms",
]
