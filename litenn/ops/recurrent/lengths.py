"""Sequences of several lengths in one batch, each followed by padding."""

import numpy as np

from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.graph import FLOAT_TYPES, INT32
from litenn.ops.checks import check_range
from litenn.ops.shape.creation import positions


def as_lengths(op: str, lengths: TensorLike, x: Tensor, name: str = "lengths", x_name: str = "x") -> Tensor:
    """One int32 for each row of `x` (T, B, ...). If a tensor holds a bad one, the next host read raises."""
    steps, rows = x.shape[:2]
    counts = as_tensor(lengths, x.device)
    if counts.shape != (rows,) or (counts.dtype in FLOAT_TYPES and rows):
        raise ValueError(f"{op}: {name} must be {rows} integers, not {counts.dtype} of shape {counts.shape}")
    counts = counts.astype(INT32)
    if isinstance(lengths, Tensor):
        check_range(f"{op} ({name})", counts, steps + 1)
    elif not all(0 <= length <= steps for length in np.asarray(lengths)):
        raise ValueError(f"{op}: {name} must lie between 0 and the {steps} steps of {x_name}, not {lengths}")
    return counts


def inside(lengths: Tensor, steps: int) -> Tensor:
    """(T, B, 1): whether a row has not yet ended."""
    return positions((steps, 1, 1), lengths.device) < lengths[:, None]
