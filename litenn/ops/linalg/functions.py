"""The functions of `nn.linalg`, and their gradients."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

import numpy as np

from litenn.core.context import precision
from litenn.core.operation import operation
from litenn.core.primitive import Decomposed
from litenn.core.tensor import Tensor, TensorLike
from litenn.graph import example
from litenn.ops.checks import report_any
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import as_float, as_floats, common_shape, unbroadcast
from litenn.ops.elementwise.unary import log, sign, sqrt
from litenn.ops.index.lookups import take_along_axis
from litenn.ops.linalg.elimination import cholesky_factors, lu_factors, substituted
from litenn.ops.linalg.panels import as_stack
from litenn.ops.linalg.spectra import spectra
from litenn.ops.shape.arranging import tril, triu
from litenn.ops.shape.creation import positions
from litenn.ops.shape.diagonals import Diagonal
from litenn.ops.shape.views import with_shape

P = ParamSpec("P")
R = TypeVar("R")

_diagonal = Diagonal()


def _unrounded_operation(function: Callable[P, R]) -> Callable[P, R]:
    """An op that computes in float32, whatever the precision is. So do its gradients."""
    op = operation(function)

    @functools.wraps(op)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        with precision("float32"):
            return op(*args, **kwargs)

    return run


@_unrounded_operation
def solve(a: TensorLike, b: TensorLike) -> Tensor:
    """The x for which a @ x = b. `a` is (..., N, N), and `b` is (..., N, K) or one vector (N,).

    >>> nn.linalg.solve([[0, 2], [4, 1]], [6, 7]).tolist()
    [1.0, 3.0]
    """
    return _solution(_Solve("solve"), *as_floats(a, b))


@_unrounded_operation
def solve_triangular(a: TensorLike, b: TensorLike, lower: bool = True) -> Tensor:
    """`solve` for `b` and the `lower` triangle of `a`, or else its upper one. The rest of `a` is not read."""
    return _solution(_Solve("solve_triangular", bool(lower)), *as_floats(a, b))


@_unrounded_operation
def inv(a: TensorLike) -> Tensor:
    """The inverse of each matrix in `a`. To multiply by it, `solve` is quicker and more exact."""
    return _inverse("inv", _square("inv", a))


@_unrounded_operation
def slogdet(a: TensorLike) -> tuple[Tensor, Tensor]:
    """The sign of the determinant of `a`, and the log of its size. A singular matrix gives 0 and -inf.

    >>> sign, log_size = nn.linalg.slogdet([[0, 1], [1, 0]])
    >>> sign.item(), log_size.item()
    (-1.0, 0.0)
    """
    a = _square("slogdet", a)
    factors, _, swaps = lu_factors(as_stack(a.detach(), a.shape[:-2]))
    pivots = with_shape(_diagonal(factors), a.shape[:-1])
    is_swapped = with_shape(swaps, pivots.shape) != positions(a.shape[-1:], a.device)
    return sign(where(is_swapped, -pivots, pivots)).prod(-1), _LogDeterminant()(a, pivots)


@_unrounded_operation
def cholesky(a: TensorLike) -> Tensor:
    """The lower triangular L for which L @ L.T is the symmetric, positive definite `a`.

    As in NumPy, only the lower triangle of `a` is read. So only that gets a gradient.

    >>> nn.linalg.cholesky([[4, 2], [2, 10]]).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    return _Cholesky()(_square("cholesky", a))


@_unrounded_operation
def eigh(a: TensorLike) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues of the symmetric `a`, and unit eigenvectors as the columns of a matrix.

    As in NumPy, only the lower triangle of `a` is read. So only that gets a gradient. The eigenvalues' is
    always finite. A vector whose eigenvalue is repeated is not unique, and has no finite gradient.

    >>> nn.round(nn.linalg.eigh([[2, 1], [1, 2]])[0]).tolist()
    [1.0, 3.0]
    """
    values, vectors = _Eigh().all(_square("eigh", a))
    return values, vectors


@dataclass
class _Solve(Decomposed):
    op: str
    lower: bool | None = None  # which triangle is read, unless the whole matrix is

    def decompose(self, a: Tensor, b: Tensor) -> Tensor:
        batch = common_shape(self.op, a.shape[:-2], b.shape[:-2])
        x = as_stack(b, batch)
        if self.lower is None:  # take out the lower factor, which leaves a system with the upper one
            factors, order, _ = lu_factors(as_stack(a, a.shape[:-2]))
            a, order = with_shape(factors, a.shape), with_shape(order, (*a.shape[:-1], 1))
            x = take_along_axis(x, as_stack(order, batch), 1)
            x = substituted(as_stack(a, batch), x, lower=True, is_unit=True)
        report_any(self.op, _diagonal(a) == 0, "a matrix is singular", np.linalg.LinAlgError)
        return with_shape(substituted(as_stack(a, batch), x, bool(self.lower)), (*batch, *b.shape[-2:]))

    def gradient(self, grad: Tensor, x: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
        b_grad = _Solve(self.op, None if self.lower is None else not self.lower)(_transposed(a), grad)
        a_grad = -_outer(b_grad, x, a)
        if self.lower is not None:
            a_grad = tril(a_grad) if self.lower else triu(a_grad)
        return [a_grad, unbroadcast(b_grad, b.shape)]


class _LogDeterminant(Decomposed):
    def decompose(self, a: Tensor, pivots: Tensor) -> Tensor:
        return log(abs(pivots)).sum(-1)

    def gradient(self, grad: Tensor, out: Tensor, a: Tensor, pivots: Tensor) -> list[Tensor | None]:
        inverse = _inverse("the gradient of slogdet", a)
        return [grad[..., None, None] * _transposed(inverse), None]


class _Cholesky(Decomposed):
    def decompose(self, a: Tensor) -> Tensor:
        factor = with_shape(cholesky_factors(as_stack(a, a.shape[:-2])), a.shape)
        is_indefinite = _diagonal(factor) <= 0
        report_any("cholesky", is_indefinite, "a matrix is not positive definite", np.linalg.LinAlgError)
        return where(_on_diagonal(a), sqrt(_diagonal(factor))[..., None], tril(factor))

    def gradient(self, grad: Tensor, factor: Tensor, a: Tensor) -> list[Tensor]:
        """L⁻ᵀ Φ(Lᵀ grad) L⁻¹, where Φ keeps the lower triangle and half the diagonal (Murray 2016)."""
        upper, solved = _transposed(factor), _Solve("cholesky", lower=False)
        from_left = solved(upper, _lower_half(upper @ tril(grad)))
        return [_onto_lower_triangle(solved(upper, _transposed(from_left)))]


class _Eigh(Decomposed):
    def decompose_all(self, a: Tensor) -> list[Tensor]:
        values, vectors = spectra(as_stack(a, a.shape[:-2])) if a.size else (_diagonal(a), a)
        return [with_shape(values, a.shape[:-1]), with_shape(vectors, a.shape)]

    def gradient(self, grads: list[Tensor | None], outs: list[Tensor], a: Tensor) -> list[Tensor]:
        (values_grad, vectors_grad), (values, vectors) = grads, outs
        parts = [] if values_grad is None else [vectors * values_grad[..., None, :]]
        if vectors_grad is not None:
            turns, gaps = _transposed(vectors) @ vectors_grad, values[..., None, :] - values[..., None]
            # Vectors that nothing depends on may share their eigenvalue.
            is_idle = _on_diagonal(a) | ((gaps == 0) & (turns == 0))
            parts.append(vectors @ where(is_idle, 0.0, turns / where(is_idle, 1.0, gaps)))
        return [_onto_lower_triangle(sum(parts[1:], parts[0]) @ _transposed(vectors))]


def _square(op: str, a: TensorLike) -> Tensor:
    a = as_float(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"{op}: a must hold square matrices (..., N, N), not {a.shape}")
    return a


def _solution(solver: _Solve, a: Tensor, b: Tensor) -> Tensor:
    size = _square(solver.op, a).shape[-1]
    op = f"{solver.op} of a {example(a.shape)} and b {example(b.shape)}"
    if not b.ndim or b.shape[-min(b.ndim, 2)] != size:
        raise ValueError(
            f"{op}: b must be (..., {size}, K) or ({size},). For many vectors, pass b[..., None]"
        )
    common_shape(op, a.shape[:-2], b.shape[:-2])
    return solver(a, b[:, None])[..., 0] if b.ndim == 1 else solver(a, b)


def _inverse(op: str, a: Tensor) -> Tensor:
    return _Solve(op)(a, _on_diagonal(a).astype(a.dtype))


def _outer(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
    """left @ right.T, summed down to the shape of `like`. Where that is one matrix, no term is stored."""
    if like.ndim == 2:
        shape = (len(like), left.size // max(len(like), 1))
        left, right = (with_shape(x.swapaxes(0, -2), shape) for x in (left, right))
    return unbroadcast(left @ _transposed(right), like.shape)


def _transposed(a: Tensor) -> Tensor:
    return a.swapaxes(-1, -2)


def _on_diagonal(a: Tensor) -> Tensor:
    size = a.shape[-1]
    return positions((size, 1), a.device) == positions((size,), a.device)


def _lower_half(a: Tensor) -> Tensor:
    return where(_on_diagonal(a), 0.5 * a, tril(a))


def _onto_lower_triangle(grad: Tensor) -> Tensor:
    """An element there also stands for its mirror image."""
    return _lower_half(grad + _transposed(grad))
