"""Rotary position embeddings (Su et al. 2021), with the features paired as in Llama."""

from litenn.core.operation import named, operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor, device_of, node_of
from litenn.core.widening import result_type, rounded, takes_16_bits
from litenn.graph import Span, inverse_order
from litenn.ops.arguments import as_number
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import as_float, typed_like
from litenn.ops.elementwise.unary import cos, sin
from litenn.ops.shape import creation
from litenn.ops.shape.slicing import take_span
from litenn.ops.shape.views import check_broadcasts_to, transpose, with_shape


@operation
@takes_16_bits
def rotary(x: TensorLike, positions: TensorLike | None = None, base: float = 10000.0) -> Tensor:
    """Turn features i and i + D/2 of `x` (..., T, D) by the angle position · `base` ** (-2i / D).

    The product of a query and a key that were both turned depends on their distance, not on their places.
    `positions` broadcasts to (..., T), and is 0 to T - 1 by default. The angles are float32, whatever the
    type of `x` and the precision.

    >>> nn.rotary([[1.0, 0.0], [1.0, 0.0]]).numpy().astype(float).round(2).tolist()
    [[1.0, 0.0], [0.54, 0.84]]
    """
    dtype, x = result_type(x), as_tensor(x, device_of(x, positions))
    if x.ndim < 2 or x.shape[-1] % 2:
        raise ValueError(f"rotary: x must be (..., T, D) with an even D, not {x.shape}")
    if not as_number("rotary", "base", base) > 0:
        raise ValueError(f"rotary: base must be above 0, not {base}")
    rows = x.shape[:-1]
    places = as_float(creation.positions(rows[-1:], x.device) if positions is None else positions, x.device)
    check_broadcasts_to("rotary (positions and the rows of x)", places.shape, rows)
    places = with_shape(places, (*[1] * (len(rows) - places.ndim), *places.shape, 1))

    # The result lies in memory as x does, so heads that were split off the features join again with no copy.
    order = [*(axis for axis in node_of(x).view.order if axis < len(rows)), len(rows)]
    turned = _turned(as_float(transpose(x, order)), transpose(places, order), base)
    return transpose(rounded(turned, dtype), inverse_order(order))


def _turned(x: Tensor, places: Tensor, base: float) -> Tensor:
    *rows, features = x.shape
    powers = as_float(creation.positions((features // 2,), x.device)) * 2 / features
    angles = named(with_shape(places, (*places.shape, 1)) * named(1 / base**powers, "frequency"), "angle")
    halves = with_shape(x, (*rows, 2, features // 2))
    partners = take_span(halves, len(rows), Span(2)[::-1])
    signs = where(creation.positions((2, 1), x.device) == 0, -1.0, 1.0)
    turned = halves * named(cos(angles), "cosine") + partners * signs * named(sin(angles), "sine")
    return with_shape(typed_like(turned, x), x.shape)
