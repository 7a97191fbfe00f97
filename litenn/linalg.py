"""Linear algebra as in NumPy and SciPy, over any leading axes."""

from litenn.ops.linalg.functions import cholesky, eigh, inv, slogdet, solve, solve_triangular

__all__ = ["cholesky", "eigh", "inv", "slogdet", "solve", "solve_triangular"]
