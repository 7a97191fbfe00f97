"""litenn's ops, written with ONNX's operators. `registry.py` says how to read them."""

from litenn.io.onnx_export.translations import (
    elementwise,
    linalg,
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
    "linalg",
    "lstm_and_gru",
    "recurrent",
    "reductions",
    "shapes",
    "signals",
    "sliding",
    "transforms",
]
