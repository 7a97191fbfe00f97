"""What every op is written with."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, cast, get_args

import numpy as np

from litenn import graph
from litenn.backend.device import Device
from litenn.core.cell import Cell, History, clock
from litenn.core.context import context
from litenn.core.hooks import is_inert, unwatched
from litenn.core.interrupts import roll_back
from litenn.core.reuse.descriptions import Description
from litenn.core.reuse.recipes import Recipe
from litenn.core.reuse.tapes import Unrepeatable
from litenn.core.tensor import Tensor, TensorLike, as_tensor, cell_of, device_of, node_of
from litenn.core.torch_names import refuse_keywords
from litenn.core.widening import has_16_bits, in_float32
from litenn.graph import (
    ARGUMENT,
    NO_SCOPE,
    DType,
    Node,
    Scope,
    constant,
    current_scope,
)
from litenn.runtime import eager

P = ParamSpec("P")
R = TypeVar("R")

_CALLS_REMEMBERED = 1 << 14
_calls_seen: set[int] = set()  # their keys' hashes


class Inspector(Protocol):
    """Is shown all that the ops compute."""

    assigned: list[Cell]  # by the op under way

    def run_op(self, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Runs each op that the user calls."""

    def check_gradient(
        self, history: History, arrived: Sequence[Tensor], total: Tensor, leaves: bool
    ) -> None:
        """The rule of `history` has added to `total`, which `leaves` the user's op or lies within it."""


def operation(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function an op. The ops that it calls only add to a graph, which runs fused when it returns.

    It sees 16-bit tensors as float32, unless it is marked `@takes_16_bits`. What it does must follow from its
    arguments alone, or it must call `forbid_reuse`.
    """
    signature = inspect.signature(function).parameters if inspect.isfunction(function) else {}
    parameters, data_places = list(signature), _data_places(signature)
    is_method = function.__name__ in ("__call__", "forward", "step")
    widens = not hasattr(function, "takes_16_bits")
    describe = getattr(function, "describe", _describe_arguments)

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        call = None
        if context.pending is None and context.inspector is None:
            if np.ndarray in map(type, args):
                args = _uploaded(args, data_places, kwargs)  # type: ignore[assignment]
            try:
                describe(call := Description(function), *args, **kwargs)
            except Unrepeatable:
                call = None
            if call is not None and (recipe := eager.find(tuple(call.key))):
                return cast(R, _repeated(recipe, call))
        body: Callable[..., R] = function
        if widens and (has_16_bits(args) or (kwargs and has_16_bits(kwargs.values()))):
            body = functools.partial(in_float32, run)
        if current_scope.get() is not NO_SCOPE and context.pending is not None and not context.interpreter:
            return body(*args, **kwargs)
        owner = type(args[0]) if is_method else function
        scope = Scope(owner.__name__, {}, owner, None, context.precision == "mixed")
        given = (*zip(parameters, args), *kwargs.items())
        scope.roles |= {cell_of(x).node.base.serial: name for name, x in given if type(x) is Tensor}
        token = current_scope.set(scope)
        try:
            if context.inspector is not None and context.interpreter is None:
                body = functools.partial(context.inspector.run_op, body)
            if context.pending is None:
                return _eagerly(functools.partial(body, *args, **kwargs), scope, call)
            if context.interpreter is not None:
                return cast(R, context.interpreter(body, body, args, kwargs))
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


def _eagerly(body: Callable[[], R], scope: Scope, call: Description | None) -> R:
    """A call that comes for the second time leaves a recipe. Most that come once never come again."""
    pending: list[Node] = []
    has_history, since = False, next(clock)
    try:
        context.pending, context.draws = pending, []
        result = body()
        context.pending = None
        for each in result if isinstance(result, (tuple, list)) else (result,):
            if isinstance(each, Tensor):
                cell = cell_of(each)
                if (base := cell.node.base).buffer is None:
                    pending.append(base)
                    scope.roles.setdefault(base.serial, "out")
                has_history |= cell.origin is not None
        runs = eager.compute(pending, keep_all=has_history)  # a backward pass may want what was stored
        if call is not None and _has_come_before(key := tuple(call.key)):
            with contextlib.suppress(Unrepeatable):
                eager.keep(key, Recipe(call, since, runs, result))
        return result
    except BaseException:
        context.pending = None
        roll_back()  # or state would hold a value that is too large to compute, or half of a step
        raise
    finally:
        context.draws = None
        context.changes.clear()


def _repeated(recipe: Recipe, call: Description) -> Any:
    try:
        return recipe.repeat(call)
    except BaseException:
        roll_back()
        raise
    finally:
        context.changes.clear()


def _has_come_before(key: object) -> bool:
    if len(_calls_seen) > _CALLS_REMEMBERED:
        _calls_seen.clear()
    count = len(_calls_seen)
    _calls_seen.add(hash(key))
    return len(_calls_seen) == count


def _describe_arguments(call: Description, /, *args: Any, **kwargs: Any) -> None:
    call.add_arguments(args)
    if kwargs:
        call.key += kwargs
        call.add_arguments(kwargs.values())


def _data_places(parameters: Mapping[str, inspect.Parameter]) -> list[int]:
    """Those of the parameters that become tensors as they are. A `value` takes the type of its target."""
    takes_data = (
        all(kind in get_args(x.annotation) for kind in get_args(TensorLike)) for x in parameters.values()
    )
    return [
        at for at, (name, is_data) in enumerate(zip(parameters, takes_data)) if is_data and name != "value"
    ]


def _uploaded(args: Sequence[Any], places: Sequence[int], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    device = device_of(*args, *kwargs.values())
    return tuple(
        as_tensor(x, device) if at in places and type(x) is np.ndarray and x.ndim else x
        for at, x in enumerate(args)
    )


def described_by(describe: Callable[..., None]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Under `@operation`: `describe(description, *arguments)` says all that a call depends on."""

    def mark(function: Callable[P, R]) -> Callable[P, R]:
        vars(function)["describe"] = describe
        return function

    return mark


def takes_images(function: Callable[P, R]) -> Callable[P, R]:
    """Under `@operation`: its first argument is (N, C, H, W), and its kernels' loops are named so."""
    vars(function)["takes_images"] = True
    return function


def named(x: Tensor, role: str) -> Tensor:
    """Tell the kernels of the op under way what to call `x`."""
    graph.named(node_of(x), role)
    return x


def interpretable(function: Callable[P, R]) -> Callable[P, R]:
    """Let an interpreter see a function that is not an op."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        if context.interpreter is None:
            return function(*args, **kwargs)
        return cast(R, context.interpreter(function, function, args, kwargs))

    return run


def as_constants(values: Sequence[Any], dtypes: Sequence[DType]) -> Callable[[Device], list[Node]]:
    return lambda device: [constant(value, (), dtype, device) for value, dtype in zip(values, dtypes)]


def on_host(
    action: Callable[[], Sequence[Any]], dtypes: Sequence[DType] = ()
) -> Callable[[Device], list[Node]]:
    """Run `action` now or, under `jit`, before each replay. It returns one number for each of `dtypes`.

    The result is a function that gives those numbers as nodes on a device.
    """
    trace = context.trace
    values = action() if trace is None else ()
    first = 0 if trace is None else trace.add_action(action, dtypes)
    made: list[Node] = []
    if trace is None and context.draws is not None:
        context.draws.append((action, made))

    @functools.cache
    def on_device(device: Device) -> list[Node]:
        nodes = [Node(ARGUMENT, (), (), dtype, device) for dtype in dtypes]
        for node, value in zip(nodes, values):
            node.value = value
        if trace is not None:
            trace.numbers.update((node, first + position) for position, node in enumerate(nodes))
        made.extend(nodes)
        return nodes

    return on_device


def renew_on_host(arguments: Sequence[Node], action: Callable[[], Sequence[Any]]) -> None:
    """Like `on_host`, for `ARGUMENT` nodes that exist already, with the values that `action` now gives."""
    if (trace := context.trace) is not None:
        first = trace.add_action(action, [node.dtype for node in arguments])
        trace.numbers.update((node, first + position) for position, node in enumerate(arguments))
    elif context.draws is not None:
        context.draws.append((action, list(arguments)))
