"""Compares a function's gradients with finite differences."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenn.core import autograd
from litenn.core.context import forbid_in_jit, grad_mode
from litenn.core.tensor import Tensor, as_tensor, device_of, upload, wrap
from litenn.core.widening import has_16_bits
from litenn.graph import FLOAT32, FLOAT_TYPES
from litenn.ops.arguments import as_int
from litenn.ops.elementwise.random import stream

_Function = Callable[[Sequence[Tensor]], list[Tensor]]

# In float32 no one step suits all functions: a long one meets bends and kinks, and a short one rounding.
_STEPS = [0.01 / 4**turn for turn in range(6)]
_TOLERANCE = 2e-3
_ROUNDING = 4 * float(np.finfo(np.float32).eps)
_NEGLIGIBLE = 1e-5


def gradcheck(f: Callable[..., Any], *inputs: Any, order: int = 1) -> bool:
    """Raise AssertionError unless the derivatives of `f(*inputs)` up to `order` match finite differences.

    It checks the inputs that require grad or, if none does, all float tensors and arrays, as float32. It
    calls `f` twice or more for each element, so keep them small.
    """
    forbid_in_jit("check gradients", "Call gradcheck outside")
    order, device = as_int("gradcheck", "order", order, least=1), device_of(*inputs)
    given = [as_tensor(x, device) if isinstance(x, np.ndarray | list) else x for x in inputs]
    floats = {place: x for place, x in enumerate(given) if isinstance(x, Tensor) and x.dtype in FLOAT_TYPES}
    checked = {place: x for place, x in floats.items() if x.requires_grad} or floats
    if not checked:
        raise ValueError("gradcheck: none of the inputs is a float tensor or array")
    seed, draws = stream.seed, stream.draws

    def function(xs: Sequence[Tensor]) -> list[Tensor]:
        stream.restart(seed, draws)  # so that dropout has one mask
        moved = dict(zip(checked, xs))
        results = f(*(moved.get(place, x) for place, x in enumerate(given)))
        ys = results if isinstance(results, list | tuple) else [results]
        if has_16_bits(ys):
            raise TypeError("gradcheck: f rounds a result to 16 bits, which hides small differences")
        found = [y for y in ys if isinstance(y, Tensor) and y.dtype == FLOAT32]
        if not found:
            raise TypeError("gradcheck: f must return a float tensor, or several")
        return found

    with grad_mode(True):
        _check(function, {f"input {place}": x for place, x in checked.items()}, 1, order)
    return True


def _check(function: _Function, inputs: Mapping[str, Tensor], order: int, highest: int) -> None:
    """Random weights on the results show a wrong gradient that their plain sum would hide."""
    xs, rng = [_leaf(x.numpy(), x) for x in inputs.values()], np.random.default_rng(order)
    ys = function(xs)
    weights = [_leaf(rng.uniform(0.5, 1.5, y.shape) * rng.choice((-1, 1), y.shape), y) for y in ys]

    def gradients(both: Sequence[Tensor], create_graph: bool = True) -> list[Tensor]:
        points, factors = both[: len(xs)], both[len(xs) :]
        terms = [(y * factor).sum() for y, factor in zip(function(points), factors)]
        return autograd.grad(sum(terms[1:], terms[0]), points, create_graph=create_graph)

    for place, (name, grad) in enumerate(zip(inputs, gradients([*xs, *weights], create_graph=False))):

        def results_at(values: NDArray[Any], place: int = place) -> NDArray[Any]:
            return _flat(function([*xs[:place], _leaf(values, xs[place]), *xs[place + 1 :]]))

        what = f"the derivative of order {order} for {name}"
        _compare(what, grad.numpy(), results_at, xs[place].numpy(), _flat(weights))
    if order < highest:
        arriving = {f"the gradient of result {i} at order {order}": each for i, each in enumerate(weights)}
        _check(gradients, {**inputs, **arriving}, order + 1, highest)


def _compare(
    what: str,
    grad: NDArray[Any],
    results_at: Callable[[NDArray[Any]], NDArray[Any]],
    x: NDArray[Any],
    weights: NDArray[Any],
) -> None:
    """An element passes if the slope across it agrees at some step, or that to one side, as near a kink."""
    middle, largest = results_at(x), np.abs(grad[np.isfinite(grad)]).max(initial=0)

    def slope_and_noise(index: tuple[int, ...], step: float) -> tuple[float, float]:
        if np.isinf(x[index]):  # as in a mask: no step changes it
            return 0, 0
        moved = x.copy()
        moved[index] += step * max(abs(x[index]), 1)
        results, distance = results_at(moved), float(moved[index]) - float(x[index])
        changed = results != middle
        after, before, factors = results[changed], middle[changed], weights[changed]
        noise = np.abs(before * factors).sum() * _ROUNDING / abs(distance)
        return ((after - before) * factors).sum() / distance, noise

    for index in np.ndindex(x.shape):
        (up, up_noise), (down, down_noise) = (slope_and_noise(index, _STEPS[0] * sign) for sign in (1, -1))
        claimed, slopes = grad[index], [(up + down) / 2, up, down]
        allowed = _TOLERANCE * (abs(claimed) + 0.1 * largest) + max(up_noise, down_noise) + _NEGLIGIBLE
        shorter = iter(_STEPS[1:])
        while not (np.isfinite(allowed) and any(abs(slope - claimed) <= allowed for slope in slopes)):
            step = next(shorter, None)
            if step is None:
                raise AssertionError(
                    f"gradcheck: {what} is wrong at element {index}: "
                    f"the backward pass gives {claimed:.6g}, and finite differences {slopes[0]:.6g}"
                )
            up, down = (slope_and_noise(index, step * sign)[0] for sign in (1, -1))
            slopes += [slope for slope in ((up + down) / 2, up, down) if slope]  # 0: lost in rounding


def _leaf(values: NDArray[Any], like: Tensor) -> Tensor:
    leaf = wrap(upload(np.array(values, np.float32), like.device))
    leaf.requires_grad = True
    return leaf


def _flat(tensors: Sequence[Tensor]) -> NDArray[Any]:
    return np.concatenate([x.numpy().ravel() for x in tensors], dtype=np.float64)
