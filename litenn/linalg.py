"""Linear algebra as in NumPy and SciPy, over any leading axes."""

from typing import TYPE_CHECKING

from litenn.core import torch_names
from litenn.ops.linalg.functions import cholesky, eigh, inv, slogdet, solve, solve_triangular

__all__ = ["cholesky", "eigh", "inv", "slogdet", "solve", "solve_triangular"]

if not TYPE_CHECKING:  # or type checkers would accept any name
    __getattr__ = torch_names.missing_in(__name__, torch_names.LINALG)
