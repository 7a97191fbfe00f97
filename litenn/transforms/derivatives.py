"""Forward derivatives, Jacobians and Hessians. All follow from the ops' gradients."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from litenn.core import autograd, trees
from litenn.core.cell import History, Origin, Output, Value, time_of
from litenn.core.context import context, enable_grad, setting
from litenn.core.operation import operation
from litenn.core.tensor import Tensor, as_tensor, cell_of, device_of, from_value, value_of
from litenn.core.widening import takes_16_bits
from litenn.graph import FLOAT32, FLOAT_TYPES, Rewriting
from litenn.ops.shape.creation import filled, positions
from litenn.ops.shape.views import reshape, with_shape
from litenn.transforms.axes import has_parts, leaves_of
from litenn.transforms.mapping import mapped
from litenn.transforms.tracing import OpenTrace, linked
from litenn.transforms.wrapping import check_function

Function = Callable[..., Any]


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and how fast that changes while the primals move along their `tangents`.

    Both are tuples with an entry for each argument of `f`. One whose tangent is None stays fixed.

    >>> nn.jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (tensor(6., dtype=float32), tensor(3., dtype=float32))
    """
    check_function("jvp", f)
    if not (isinstance(primals, list | tuple) and isinstance(tangents, list | tuple)):
        raise TypeError("jvp: primals and tangents are tuples with an entry for each argument, such as (x,)")
    if len(primals) != len(tangents):
        raise ValueError(f"jvp: there are {len(primals)} primals, but {len(tangents)} tangents")

    def differentiate() -> tuple[Any, Any]:
        moving: list[tuple[Tensor, Tensor]] = []
        arguments = [_moving(f"[{at}]", *pair, moving) for at, pair in enumerate(zip(primals, tangents))]
        results = _tensors(f(*arguments))
        found = _push_forward("jvp", _leaves(results), [x for x, _ in moving], [v for _, v in moving])
        return results, _like(results, found)

    results, derivatives = _traced("jvp", differentiate, primals)
    return results, derivatives


def jacobian(f: Function, x: Any) -> Any:
    """The derivative of each element of `f(x)` by each of `x`, in the shape `f(x).shape + x.shape`.

    If `f` gives a tuple, list or dict, so does this. If `x` is one, so is each of those entries.

    >>> nn.jacobian(lambda x: x * x[0], nn.tensor([2.0, 3.0]))
    tensor([[4., 0.],
            [3., 2.]], dtype=float32)
    """
    check_function("jacobian", f)
    return _traced("jacobian", lambda: _jacobian("jacobian", f, x), x)


def hessian(f: Function, x: Any) -> Any:
    """The second derivatives of an `f` that gives one number, in the shape `x.shape + x.shape`.

    >>> nn.hessian(lambda x: x[0] * x[1] ** 2, nn.tensor([2.0, 3.0]))
    tensor([[0., 6.],
            [6., 4.]], dtype=float32)
    """
    check_function("hessian", f)

    def gradient(x: Any) -> Any:
        variables = _variables("hessian", x)
        y = f(variables)
        if not isinstance(y, Tensor) or y.size != 1:
            given = f"the shape {y.shape}" if isinstance(y, Tensor) else f"a {type(y).__name__}"
            raise ValueError(
                f"hessian: f must give one number, not {given}. Take a sum, or use nn.jacobian twice"
            )
        return _like(variables, _pull_back("hessian", [y], [filled(1, y)], _leaves(variables)))

    return _traced("hessian", lambda: _jacobian("hessian", gradient, x), x)


def _jacobian(op: str, f: Function, x: Any) -> Any:
    """A pass for each element of the smaller side, all in one batch."""
    variables = _variables(op, x)
    results = _tensors(f(variables))
    xs, ys = _leaves(variables), _leaves(results)
    blocks = None
    if sum(x.size for x in xs) < sum(y.size for y in ys):
        # A gradient that cannot be differentiated gives no columns, but it does give rows.
        with contextlib.suppress(NotImplementedError):
            columns = [_for_each_unit(op, x, lambda v, x=x: _push_forward(op, ys, [x], [v]), -1) for x in xs]
            blocks = [*zip(*columns)]
    blocks = blocks or [_for_each_unit(op, y, lambda u, y=y: _pull_back(op, [y], [u], xs), 0) for y in ys]
    shaped = ([reshape(block, y.shape + x.shape) for x, block in zip(xs, row)] for y, row in zip(ys, blocks))
    return _like(results, [_like(variables, row) for row in shaped])


def _for_each_unit(op: str, x: Tensor, f: Function, axis: int) -> Any:
    """`f` of each tensor like `x` that has a single 1."""
    units = positions((x.size, 1), x.device) == positions((x.size,), x.device)
    return mapped(f, (with_shape(units.astype(FLOAT32), (x.size, *x.shape)),), {}, 0, axis, op)


def _push_forward(
    op: str, ys: Sequence[Tensor], xs: Sequence[Tensor], tangents: Sequence[Tensor]
) -> list[Tensor]:
    """A gradient is linear in its seed u: it is Jᵀu. So the gradient of that by u, from the seed v, is Jv.

    Only the ops of the second pass are needed for the result, and those are what forward mode would run.
    """
    seeds = [linked(zeros := filled(0, y, FLOAT32), value_of(zeros)) for y in ys]
    try:
        with setting("is_linearizing", True), setting("inspector", None):
            grads = _pull_back(op, ys, seeds, xs)
        if any(cell_of(each).lacks_history for each in grads):
            raise NotImplementedError("the backward of a custom_gradient records no history")
        found = _pull_back(op, grads, tangents, seeds)
    except NotImplementedError as error:
        raise NotImplementedError(f"{op} needs gradients that can be differentiated, but {error}") from error
    return [x.astype(y.dtype) for x, y in zip(found, ys)]


@operation
@takes_16_bits
def _pull_back(op: str, ys: Sequence[Tensor], seeds: Sequence[Tensor], xs: Sequence[Tensor]) -> list[Tensor]:
    """The gradients of `xs`, which can be differentiated again."""
    starts = [(source, seed.astype(FLOAT32)) for y, seed in zip(ys, seeds) if (source := cell_of(y).source)]
    totals = autograd.propagate(starts, {source for x in xs if (source := cell_of(x).source)})
    found = [totals.get(source) if (source := cell_of(x).source) else None for x in xs]
    if any(each is None for each in found):
        for y in map(cell_of, ys):
            autograd.check_history(f"{op}: a result of f has no history that leads to its argument", y)
    return [filled(0, x) if total is None else total.astype(x.dtype) for x, total in zip(xs, found)]


def _traced(op: str, function: Callable[[], Any], arguments: Any) -> Any:
    """It runs with histories whatever the mode is, and only what its results need is computed."""
    trace = OpenTrace(op)
    with enable_grad():
        outputs, form = trace.run(function)
    if any(isinstance(x, Tensor) and cell_of(x).lacks_history for x in _leaves(arguments)):
        outputs = [each._replace(lacks_history=True) for each in outputs]
    return trees.filled_in(form, _released(trace, outputs))


@operation
def _released(trace: OpenTrace, outputs: Sequence[Value]) -> list[Tensor]:
    """Each keeps its history only if that leads to a tensor outside which requires grad."""
    values = [*outputs, *(each.value for each in trace.changes)]
    needed: set[History] = set()

    def leads_outside(source: Origin | None) -> bool:
        is_needed = isinstance(source, Output) and source.history in needed
        return source is not None and (is_needed or time_of(source) < trace.since)

    for history in autograd.histories_since((x.source for x in values), trace.since):
        if any(leads_outside(source) for _, source in history.inputs):
            needed.add(history)
    kept = [x if leads_outside(x.source) else x._replace(source=None) for x in values]
    if not context.grad_enabled:
        kept = [x.untracked() for x in kept]
    trace.finish(Rewriting({}, trace.outside_nodes), [x.node for x in kept], any(x.source for x in kept))
    results = [*map(from_value, kept)]
    trace.apply_changes(results[len(outputs) :])
    return results[: len(outputs)]


def _moving(place: str, primal: Any, tangent: Any, moving: list[tuple[Tensor, Tensor]]) -> Any:
    """The argument for `f`. Its variables are added to `moving`, each with its tangent."""
    if tangent is None:
        return trees.map_leaves(lambda x: as_tensor(x) if trees.is_array(x) else x, primal)
    if has_parts(primal) or has_parts(tangent):
        parts, own = (dict(trees.items(x)) if has_parts(x) else None for x in (primal, tangent))
        if parts is None or own is None or parts.keys() != own.keys():
            raise ValueError(f"jvp: tangents{place} must have the same structure as primals{place}")
        arguments = iter([_moving(f"{place}[{key!r}]", x, own[key], moving) for key, x in parts.items()])
        return trees.map_leaves(lambda _: next(arguments), primal, lambda tree: tree is primal)
    x = _variable(f"jvp: primals{place}", primal, "Give it the tangent None")
    if (v := as_tensor(tangent, x.device)).shape != x.shape:
        raise ValueError(f"jvp: tangents{place} has the shape {v.shape}, but primals{place} has {x.shape}")
    moving.append((x, v))
    return x


def _variables(op: str, x: Any) -> Any:
    return trees.map_leaves(lambda leaf: _variable(f"{op}: x", leaf, "Convert it with astype"), x, has_parts)


def _variable(subject: str, given: Any, cure: str) -> Tensor:
    """A tensor of its own, so that what `f` takes from outside counts as fixed even if it is the same."""
    x = as_tensor(given, dtype=FLOAT32 if type(given) in (int, list) else None)
    if x.dtype not in FLOAT_TYPES:
        raise TypeError(f"{subject} is {x.dtype}, and only floats have derivatives. {cure}")
    return linked(x, value_of(x)._replace(lacks_history=False))


def _tensors(results: Any) -> Any:
    device = device_of(*leaves_of(results))
    return trees.map_leaves(lambda y: None if y is None else as_tensor(y, device), results)


def _leaves(tree: Any) -> list[Tensor]:
    return [x for x in leaves_of(tree) if x is not None]


def _like(tree: Any, leaves: Sequence[Any]) -> Any:
    waiting = iter(leaves)
    return trees.map_leaves(lambda x: None if x is None else next(waiting), tree)
