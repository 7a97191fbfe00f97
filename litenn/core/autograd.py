"""Reverse-mode differentiation. Gradient rules are written with ops, so they can be differentiated too."""

import functools
import math
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from litenn.core.cell import Cell, History, Origin, Output, clock, time_of
from litenn.core.context import context, forbid_reuse, grad_mode, no_grad, precision
from litenn.core.interrupts import will_change
from litenn.core.operation import described_by, operation
from litenn.core.reuse.descriptions import Description
from litenn.core.reuse.tapes import Unrepeatable
from litenn.core.tensor import (
    Tensor,
    TensorLike,
    as_tensor,
    cell_of,
    compute_soon,
    from_value,
    node_of,
    value_of,
    wrap,
)
from litenn.core.widening import takes_16_bits
from litenn.graph import (
    FLOAT32,
    FLOAT_TYPES,
    DType,
    Node,
    Scope,
    constant,
    current_scope,
    typed_like,
)


def _describe_backward(
    call: Description, y: object = None, grad: object = None, *more: Any, **others: Any
) -> None:
    if more or others or type(y) is not Tensor:
        raise Unrepeatable
    _start_pass()
    call.add_arguments([grad])
    call.add_backward_pass(cell_of(y).source)


def _describe_grad(call: Description, *arguments: Any, **options: Any) -> None:
    if len(arguments) < 2 or type(arguments[0]) is not Tensor or type(arguments[1]) not in (list, tuple):
        raise Unrepeatable
    y, xs, *others = arguments
    if not all(type(x) is Tensor and x.requires_grad for x in xs):
        raise Unrepeatable
    _start_pass()
    call.key += (len(xs), *options)
    call.add_arguments([*others, *options.values()])
    call.add_backward_pass(cell_of(y).source, [cell_of(x).source for x in xs])


def _start_pass() -> None:
    context.last_backward, context.has_read_list = next(clock), False


@operation
@described_by(_describe_backward)
@takes_16_bits
def backward(y: Tensor, grad: TensorLike | None = None) -> None:
    """Add the gradient of `y` into `.grad` of each leaf. A `y` of several elements needs their `grad`."""
    if context.trace is not None:
        context.trace.check_backward()
    source = cell_of(y).source
    if source is None:
        raise ValueError(
            "backward: this tensor depends on none that requires grad, or was made under no_grad"
        )
    with no_grad():
        for leaf, total in propagate([(source, _seed(y, grad))], None).items():
            if isinstance(leaf, Cell) and leaf.requires_grad:
                will_change(leaf, "grad")
                leaf.grad = _without_history(_as_type(_added(leaf.grad, total), leaf.node.dtype))
                compute_soon(node_of(leaf.grad))


@operation
@described_by(_describe_grad)
@takes_16_bits
def grad(
    y: Tensor, xs: Sequence[Tensor], grad: TensorLike | None = None, create_graph: bool = False
) -> list[Tensor]:
    """The gradient of `y` for each of `xs`. With `create_graph`, the results can be differentiated again.

    If `y` has several elements, `grad` is the gradient that arrives at it. A tensor that `y` does not depend
    on gets zeros, unless that may be due to missing history, which raises.

    >>> x = nn.tensor(3.0, requires_grad=True)
    >>> nn.grad(x * x, [x])
    [tensor(6., dtype=float32)]
    """
    if not isinstance(xs, list | tuple) or not all(isinstance(x, Tensor) for x in xs):
        raise TypeError("grad: xs must be a list or tuple of tensors, such as [x]")
    if create_graph:
        forbid_reuse()
    targets = [target for x in xs if (target := cell_of(x).source) is not None]
    if len(targets) < len(xs):
        position = [x.requires_grad for x in xs].index(False)
        raise ValueError(f"grad: xs[{position}] does not require grad")
    if isinstance(y, float | np.ndarray | np.generic):  # an int may be the sum of no losses
        raise TypeError(f"grad: y must be a tensor, as a {type(y).__name__} has no history for gradients")
    y = as_tensor(y)
    source = cell_of(y).source
    with grad_mode(create_graph):
        seed = _seed(y, grad)
        totals = {} if source is None else propagate([(source, seed)], set(targets))
        found = [_as_type(totals[at], x.dtype) if at in totals else None for at, x in zip(targets, xs)]
    results = []
    for position, (x, total) in enumerate(zip(xs, found)):
        if total is None:
            forbid_reuse()
            _check_is_unused(f"grad: y has no history that leads to xs[{position}]", cell_of(y), cell_of(x))
            total = wrap(constant(0, x.shape, x.dtype, x.device))
        results.append(from_value(value_of(total)) if create_graph else _without_history(total))
    return results


def check_history(problem: str, y: Cell) -> None:
    if y.lacks_history:
        raise ValueError(
            f"{problem}, and stems from a gradient that was taken without create_graph=True, or from ops "
            "under no_grad, as in a custom_gradient. Pass create_graph=True, use nn.enable_grad(), or "
            "detach() what is meant as a constant"
        )


def _check_is_unused(problem: str, y: Cell, x: Cell) -> None:
    """Zero is the right gradient only if no op on a way from `x` to `y` can have gone unrecorded."""
    check_history(problem, y)
    times = [y.serial, *(history.serial for history in _histories(filter(None, [y.source]), None))]
    if any(x.serial < time < x.tracked_since for time in times):
        raise ValueError(f"{problem}, whose requires_grad was set too late. Set it before computing y")
    if x.origin is not None and x.serial > y.serial:
        raise ValueError(f"{problem}, which was computed after y. Take the gradient first, and then index it")


def _without_history(grad: Tensor) -> Tensor:
    result = grad.detach()
    result._cell.lacks_history = True
    return result


def _seed(y: Tensor, grad: TensorLike | None) -> Tensor:
    if grad is None:
        if y.size != 1:
            raise ValueError(
                f"a tensor of shape {y.shape} needs a `grad` of that shape; or take its sum first"
            )
        return wrap(constant(1, y.shape, FLOAT32, y.device))
    seed = as_tensor(grad, y.device)
    if seed.shape != y.shape:
        raise ValueError(f"`grad` has the shape {seed.shape}, but the tensor has {y.shape}")
    return seed.astype(FLOAT32)


def propagate(
    seeds: Iterable[tuple[Origin, Tensor]],
    targets: Collection[Origin] | None,
    histories: dict[History, None] | None = None,
) -> dict[Origin, Tensor]:
    """The gradients that arrive at `targets`, by default at all leaves. They are not yet rounded.

    They pass through these `histories`, by default through all on their way.
    """
    _start_pass()
    totals: dict[Origin, Tensor] = {}
    for start, seed in seeds:
        totals[start] = _added(totals.get(start), seed)
    scopes = functools.cache(_backward_scope)
    histories = _histories(totals, targets) if histories is None else histories
    for history in reversed(histories):
        origins = [Output(history, position) for position in range(len(history.outputs) or 1)]
        grads = [totals.get(origin) for origin in origins]
        if all(each is None for each in grads):
            continue
        outs = [
            wrap(node, origin if node.dtype in FLOAT_TYPES else None)
            for node, origin in zip(history.outputs, origins)
        ]
        inputs = [wrap(node, source) for node, source in history.inputs]
        current_scope.set(scope := scopes(history.scope))  # until the outermost op returns
        grads = [None if each is None else _as_type(each, out.dtype) for each, out in zip(grads, outs)]
        arguments = (grads[0], outs[0]) if len(outs) == 1 else (grads, outs)
        for node, each in zip(history.outputs, grads):
            _name_gradient(scope, node, each)
        with precision(history.precision):
            parts = history.rule(*arguments, *inputs)
        for (node, source), part in zip(history.inputs, parts):
            if source is not None and part is not None:
                _name_gradient(scope, node, part)
                totals[source] = _added(totals.get(source), part)
                _name_gradient(scope, node, totals[source])
                if context.inspector is not None and _is_wanted(source, targets, histories):
                    leaves = isinstance(source, Cell) or source.history.scope is not history.scope
                    arrived = [each for each in grads if each is not None]
                    context.inspector.check_gradient(history, arrived, totals[source], leaves)
    return totals


def ancestors(start: Origin) -> set[Origin]:
    """All that a gradient at `start` can reach, with `start` itself."""
    found = {source for history in _histories([start], None) for _, source in history.inputs if source}
    return found | {start}


def _is_wanted(source: Origin, targets: Collection[Origin] | None, histories: Container[History]) -> bool:
    """Other gradients are never computed."""
    return (
        targets is None or source in targets or (isinstance(source, Output) and source.history in histories)
    )


def _added(total: Tensor | None, part: Tensor) -> Tensor:
    """The parts of a gradient add up in float32."""
    return part if total is None else _as_type(total, FLOAT32) + part


def _as_type(grad: Tensor, dtype: DType) -> Tensor:
    return grad if grad.dtype == dtype else grad.astype(dtype)


def _backward_scope(forward: Scope) -> Scope:
    return replace(forward, roles=dict(forward.roles), models={}, is_gradient=True)


def _name_gradient(scope: Scope, value: Node, grad: Tensor | None) -> None:
    if grad is not None:
        typed_like(node_of(grad), value)
    role = scope.roles.get(value.base.serial) or value.base.role
    if role and grad is not None:
        scope.roles.setdefault(node_of(grad).base.serial, f"{role.removesuffix('_grad')}_grad")


def histories_since(starts: Iterable[Origin | None], time: float = -1) -> list[History]:
    """The ops that led to `starts` after that `time`, in the order in which they ran."""
    found: set[History] = set()
    stack = list(starts)
    while stack:
        source = stack.pop()
        if isinstance(source, Output) and source.history not in found and source.history.serial >= time:
            found.add(source.history)
            stack += [earlier for _, earlier in source.history.inputs]
    return sorted(found, key=lambda history: history.serial)


def _histories(starts: Iterable[Origin], targets: Collection[Origin] | None) -> dict[History, None]:
    """The ops between the targets and `starts`, in the order in which they ran."""
    if targets is None:
        return dict.fromkeys(histories_since(starts))
    oldest = min(map(time_of, targets), default=math.inf)
    needed: dict[History, None] = {}
    for history in histories_since(starts, oldest):
        is_cut = not history.inputs  # at the edge of a recording
        may_hide_a_target = is_cut and oldest < history.serial
        if may_hide_a_target or any(
            source in targets or (isinstance(source, Output) and source.history in needed)
            for _, source in history.inputs
        ):
            needed[history] = None
    return needed
