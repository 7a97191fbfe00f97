"""What every op is written with."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, cast

from litenn.backend.device import Device
from litenn.compiler import eager
from litenn.compiler.graph import ARGUMENT, FLOAT32, STORED, DType, Node, constant, purpose
from litenn.core.cell import History, Output, Rule
from litenn.core.context import context
from litenn.core.interrupts import roll_back
from litenn.core.tensor import Tensor, cell_of, wrap

P = ParamSpec("P")
R = TypeVar("R")


def operation(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function an op. The ops that it calls only add to a graph, which runs fused when it returns."""
    name = function.__name__
    goes_by_class = name in ("__call__", "forward", "step")

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        if not purpose.get():
            token = purpose.set(type(args[0]).__name__ if goes_by_class else name)
            try:
                return run(*args, **kwargs)
            finally:
                purpose.reset(token)
        if context.pending is not None:
            if context.interceptor is not None:
                return cast(R, context.interceptor(function, args, kwargs))
            return function(*args, **kwargs)
        pending: list[Node] = []
        try:
            context.pending = pending
            result = function(*args, **kwargs)
            context.pending = None
            _finish(result, pending)
        except BaseException:
            context.pending = None
            roll_back()  # or state would hold a value that is too large to compute, or half of a step
            raise
        finally:
            context.changes.clear()
        return result

    return run


def _finish(result: object, pending: list[Node]) -> None:
    has_history = False
    for each in result if isinstance(result, tuple | list) else (result,):
        if isinstance(each, Tensor):
            cell = cell_of(each)
            pending.append(cell.node)
            has_history |= cell.origin is not None
    eager.compute(pending, keep_all=has_history)  # a backward pass may want what was stored on the way


def interceptable(function: Callable[P, R]) -> Callable[P, R]:
    """Let an exporter translate a function that is not an op. One that builds nodes by hand needs this."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        if context.interceptor is None:
            return function(*args, **kwargs)
        return cast(R, context.interceptor(function, args, kwargs))

    return run


def derive(
    node: Node, inputs: Sequence[Tensor], rule: Rule | None, reads: Sequence[int] | None = None
) -> Tensor:
    """The tensor for `node`, which was computed from `inputs` and sends its gradient back by `rule`.

    `reads` lists the only inputs whose values the rule needs. The others, and `out`, then hold no memory.
    """
    history = _history(rule, inputs, (node,)) if rule and node.dtype == FLOAT32 else None
    if history is not None and reads is not None:
        history.outputs = (_hollow(node),)
        history.inputs = [
            (value if position in reads else _hollow(value), source)
            for position, (value, source) in enumerate(history.inputs)
        ]
    return wrap(node, None if history is None else Output(history, 0))


def derive_all(nodes: Sequence[Node], inputs: Sequence[Tensor], rule: Rule) -> list[Tensor]:
    """Like `derive` for several results. The rule's `grad` and `out` are lists; an unused grad is None."""
    history = _history(rule, inputs, nodes)
    return [
        wrap(node, Output(history, position) if history and node.dtype == FLOAT32 else None)
        for position, node in enumerate(nodes)
    ]


def _history(rule: Rule, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> History | None:
    if context.grad_enabled:
        cells = [cell_of(each) for each in inputs]
        for cell in cells:
            if cell.requires_grad:
                return History(rule, [(cell.node, cell.source) for cell in cells], outputs)
    return None


def _hollow(node: Node) -> Node:
    """Its shape and type, with no values."""
    return Node(STORED, (), node.shape, node.dtype, node.device)


def as_constants(values: Sequence[Any], dtypes: Sequence[DType]) -> Callable[[Device], list[Node]]:
    return lambda device: [constant(value, (), dtype, device) for value, dtype in zip(values, dtypes)]


def on_host(
    action: Callable[[], Sequence[Any]], dtypes: Sequence[DType] = ()
) -> Callable[[Device], list[Node]]:
    """Run `action` now or, under `jit`, before each replay. It returns one number for each of `dtypes`.

    The result is a function that gives those numbers as nodes on a device.
    """
    recording = context.recording
    if recording is None:
        return as_constants(action(), dtypes)
    first = recording.add_action(action, dtypes)

    @functools.cache
    def on_device(device: Device) -> list[Node]:
        nodes = [Node(ARGUMENT, (), (), dtype, device) for dtype in dtypes]
        recording.numbers.update((node, first + position) for position, node in enumerate(nodes))
        return nodes

    return on_device
