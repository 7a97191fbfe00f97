"""Linear algebra as a scan over the columns. ONNX has only `Det`, which overflows for `slogdet`."""

from typing import NoReturn

from litenn.core.tensor import Tensor
from litenn.io.onnx_export.graph import Graph, Refusal
from litenn.io.onnx_export.registry import rewrites
from litenn.io.onnx_export.translations.recurrent import scan_within_op
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.unary import sqrt
from litenn.ops.index.lookups import take_along_axis
from litenn.ops.linalg import elimination, spectra
from litenn.ops.shape.creation import positions
from litenn.ops.shape.views import broadcast_to


@rewrites(elimination.lu_factors)
def lu_factors(graph: Graph, a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    places = positions(a.shape[-1:], a.device)

    def step(carry: tuple[Tensor, Tensor], k: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
        rest, order = carry
        best = where(places >= k, abs(rest[:, :, k]), -1.0).argmax(1)
        sources = where(places == k, best[:, None], where(places == best[:, None], k, places))
        swapped = take_along_axis(rest, sources[:, :, None], 1)
        return (_eliminated(swapped, k), take_along_axis(order, sources)), best

    (factors, order), swaps = scan_within_op(graph, step, (a, broadcast_to(places, a.shape[:2])), places)
    return factors, order, swaps.T


@rewrites(elimination.cholesky_factors)
def cholesky_factors(graph: Graph, a: Tensor) -> Tensor:
    places = positions(a.shape[-1:], a.device)
    symmetric, on_diagonal = where(places <= places[:, None], a, a.swapaxes(1, 2)), places == places[:, None]
    factors: Tensor = scan_within_op(graph, lambda rest, k: (_eliminated(rest, k), None), symmetric, places)[
        0
    ]
    return where(on_diagonal, factors, factors * sqrt(where(on_diagonal, factors, 0.0).sum(1, keepdims=True)))


@rewrites(elimination.substituted)
def substituted(graph: Graph, a: Tensor, b: Tensor, lower: bool, is_unit: bool) -> Tensor:
    places = positions(a.shape[-1:], a.device)

    def step(x: Tensor, k: Tensor) -> tuple[Tensor, None]:
        column, rows = a[:, :, k, None], places[:, None]
        solved = (x[:, k] if is_unit else x[:, k] / column[:, k])[:, None]
        return where(rows == k, solved, where(rows > k if lower else rows < k, x - column * solved, x)), None

    solution: Tensor = scan_within_op(graph, step, b, places, reverse=not lower)[0]
    return solution


@rewrites(spectra.spectra)
def eigh(graph: Graph, a: Tensor) -> NoReturn:
    raise Refusal("ONNX has no counterpart of eigh")


def _eliminated(a: Tensor, k: Tensor) -> Tensor:
    """Without their multiples of row k, the rows below it. Column k keeps those multiples."""
    columns, pivot = positions(a.shape[-1:], a.device), a[:, k][:, k, None, None]
    multiples = a[:, :, k, None] / where(pivot == 0, 1.0, pivot)
    reduced = where(columns == k, multiples, a - multiples * a[:, None, k])
    return where((columns[:, None] > k) & (columns >= k), reduced, a)
