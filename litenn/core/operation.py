"""What every op is written with."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, cast

from litenn.backend.device import Device
from litenn.compiler import eager, graph
from litenn.compiler.graph import (
    ARGUMENT,
    FLOAT_TYPES,
    NO_SCOPE,
    DType,
    Node,
    Scope,
    constant,
    current_scope,
)
from litenn.core.cell import History, Output, Rule
from litenn.core.context import context
from litenn.core.hooks import is_inert, unwatched
from litenn.core.interrupts import roll_back
from litenn.core.tensor import Tensor, cell_of, node_of, wrap
from litenn.core.torch_names import refuse_keywords
from litenn.core.widening import has_16_bits, in_float32

P = ParamSpec("P")
R = TypeVar("R")


def operation(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function an op. The ops that it calls only add to a graph, which runs fused when it returns.

    It sees 16-bit tensors as float32, unless it is marked `@takes_16_bits`.
    """
    parameters = list(inspect.signature(function).parameters) if inspect.isfunction(function) else []
    is_method = function.__name__ in ("__call__", "forward", "step")
    widens = not hasattr(function, "takes_16_bits")

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        body: Callable[..., R] = function
        if widens and (has_16_bits(args) or (kwargs and has_16_bits(kwargs.values()))):
            body = functools.partial(in_float32, run)
        if current_scope.get() is not NO_SCOPE and context.pending is not None and not context.interceptor:
            return body(*args, **kwargs)
        owner = type(args[0]) if is_method else function
        scope = Scope(owner.__name__, {}, owner, None, context.precision == "mixed")
        for name, argument in (*zip(parameters, args), *kwargs.items()) if kwargs else zip(parameters, args):
            if type(argument) is Tensor:
                scope.roles[cell_of(argument).node.base.serial] = name
        token = current_scope.set(scope)
        try:
            if context.inspector is not None and context.interceptor is None:
                body = functools.partial(context.inspector.run_op, body)
            if context.pending is None:
                return _eagerly(body, args, kwargs, scope)
            if context.interceptor is not None:
                return cast(R, context.interceptor(body, body, args, kwargs))
            given = (*zip(parameters, args), *kwargs.items())
            scope.shapes = {name: x.shape for name, x in given if isinstance(x, Tensor)}
            if is_inert([*args, *kwargs.values()]):
                body = functools.partial(unwatched, body)
            result = body(*args, **kwargs)
            if isinstance(result, Tensor):
                scope.roles.setdefault(result._cell.node.base.serial, "out")
            return result
        except TypeError as error:
            if "unexpected keyword" in str(error):
                refuse_keywords(scope.name, function, kwargs)
            raise
        finally:
            current_scope.reset(token)

    return run


def _eagerly(function: Callable[..., R], args: Any, kwargs: Any, scope: Scope) -> R:
    pending: list[Node] = []
    has_history = False
    try:
        context.pending = pending
        result = function(*args, **kwargs)
        context.pending = None
        for each in result if isinstance(result, (tuple, list)) else (result,):
            if isinstance(each, Tensor):
                cell = cell_of(each)
                if (base := cell.node.base).buffer is None:
                    pending.append(base)
                    scope.roles.setdefault(base.serial, "out")
                has_history |= cell.origin is not None
        if pending:
            # A backward pass may want what was stored on the way.
            eager.compute(pending, keep_all=has_history)
        return result
    except BaseException:
        context.pending = None
        roll_back()  # or state would hold a value that is too large to compute, or half of a step
        raise
    finally:
        context.changes.clear()


def named(x: Tensor, role: str) -> Tensor:
    """Tell the kernels of the op under way what to call `x`."""
    graph.named(node_of(x), role)
    return x


def interceptable(function: Callable[P, R]) -> Callable[P, R]:
    """Let an exporter translate a function that is not an op."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        if context.interceptor is None:
            return function(*args, **kwargs)
        return cast(R, context.interceptor(function, function, args, kwargs))

    return run


def derive(
    node: Node, inputs: Sequence[Tensor], rule: Rule | None, reads: Sequence[int] | None = None
) -> Tensor:
    """The tensor for `node`, which was computed from `inputs` and sends its gradient back by `rule`.

    `reads` lists the only inputs whose values the rule needs. The others, and `out`, then hold no memory
    along a chain of ops.
    """
    if rule is None or node.dtype not in FLOAT_TYPES:
        return wrap(node)
    history, lacks_history = _history(rule, inputs, (node,))
    if history is not None and reads is not None and any(type(each) is Output for _, each in history.inputs):
        history.outputs = (graph.hollow(node),)
        history.inputs = [
            (value if position in reads else graph.hollow(value), source)
            for position, (value, source) in enumerate(history.inputs)
        ]
    result = wrap(node, None if history is None else Output(history, 0))
    result._cell.lacks_history = lacks_history
    return result


def derive_all(nodes: Sequence[Node], inputs: Sequence[Tensor], rule: Rule) -> list[Tensor]:
    """Like `derive` for several results. The rule's `grad` and `out` are lists; an unused grad is None."""
    history, lacks_history = _history(rule, inputs, nodes)
    results = [
        wrap(node, Output(history, position) if history and node.dtype in FLOAT_TYPES else None)
        for position, node in enumerate(nodes)
    ]
    for each in results:
        each._cell.lacks_history = lacks_history and each.dtype in FLOAT_TYPES
    return results


def _history(rule: Rule, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> tuple[History | None, bool]:
    """What to record of an op, and whether some of its results' history is missing."""
    cells = [cell_of(each) for each in inputs]
    requires_grad = lacks_history = False
    for cell in cells:
        requires_grad |= cell.requires_grad
        lacks_history |= cell.lacks_history
    if requires_grad and context.grad_enabled:
        return History(rule, [(cell.node, cell.source) for cell in cells], outputs), lacks_history
    return None, lacks_history or requires_grad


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
