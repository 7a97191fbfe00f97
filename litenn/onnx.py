"""Models out to ONNX files, and in from them."""

import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import Any

from litenn.core.context import forbid_in_jit
from litenn.core.tensor import TensorLike
from litenn.io.atomic import PathLike
from litenn.modules.module import Module

__all__ = ["export", "load"]


def export(
    model: Callable[..., Any],
    example_inputs: Sequence[TensorLike],
    path: PathLike,
    batch_axes: Sequence[int | None] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> None:
    """Write to `path` what `model(*example_inputs)` computes in inference mode, for any batch size.

    The batch is on axis 0 of the first input. In a model with an LSTM, GRU or SRU, axis 1 stays free too. To
    choose, give `batch_axes`: for each input its batch axis, or None if it has none. `input_names` and
    `output_names` list a name for each input and output, in place of `input_0`, ... and `output_0`, ...
    """
    _check_ready("export a model")
    from litenn.io.onnx_export.writing import write_model

    write_model(model, example_inputs, path, batch_axes, input_names, output_names)


def load(path: PathLike) -> Module:
    """The ONNX file at `path` as a Module that takes its inputs in order. Float weights are trainable."""
    _check_ready("load a model")
    from litenn.io.onnx_import.module import OnnxModule

    return OnnxModule(os.fspath(path))


def _check_ready(action: str) -> None:
    forbid_in_jit(action, "Do it outside")
    if importlib.util.find_spec("onnx") is None:
        raise ImportError(f'to {action}, litenn needs its extra `onnx`. In a clone: pip install ".[onnx]"')
