"""`scan`: a loop whose body is recorded once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from litenn.backend.device import Device
from litenn.core import trees
from litenn.core.cell import Value
from litenn.core.context import JitError
from litenn.core.jit.advice import CURE
from litenn.core.operation import operation
from litenn.core.readouts import Readout
from litenn.core.stepping import StepTrace
from litenn.core.tensor import Tensor, as_tensor, compute_soon, device_of, from_cell, node_of, value_of
from litenn.core.trace import Tracer
from litenn.core.trees import Path
from litenn.core.watch.lines import call_watched
from litenn.core.watch.watch import Doubt
from litenn.core.widening import takes_16_bits
from litenn.graph import ARGUMENT, FLOAT_TYPES, INT32, Node, Program, Scope, Span
from litenn.ops.recurrent.scan_step import Step, run_steps
from litenn.ops.state import assign

Function = Callable[[Any, Any], tuple[Any, Any]]
Run = Callable[[Step, Sequence[Tensor], Span], list[Tensor]]
Leaves = dict[Path, Tensor]


@operation
@takes_16_bits
def scan(f: Function, carry: Any, xs: Any, reverse: bool = False) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each `x` along axis 0 of `xs`: the last carry, and the ys stacked.

    `carry`, `xs` and `y` are tensors, or tuples, lists and dicts of them, in which None may stand too. With
    `reverse`, the steps start at the end, and each y is still in the place of its x. `f` is recorded once,
    as by `jit`. Gradients reach `carry`, `xs` and the tensors that `f` uses.

    >>> nn.scan(lambda total, x: (total + x, total * x), 0, nn.tensor([1, 2, 3]))
    (tensor(6, dtype=int32), tensor([0, 2, 9], dtype=int32))
    """
    return scan_by(run_steps, f, carry, xs, reverse)


def scan_by(run: Run, f: Function, carry: Any, xs: Any, reverse: bool) -> tuple[Any, Any]:
    """`scan`, in which `run` makes a loop of the recorded step."""
    if not callable(f):
        raise TypeError(f"scan takes a function f(carry, x) first, not a {type(f).__name__}")
    device = device_of(*trees.by_path((xs, carry)).values())
    firsts, sequences = _tensors("carry", carry, device), _tensors("xs", xs, device)
    times = Span(_common_length(sequences))[:: -1 if reverse else 1]
    call, tracers = _record_repeatable(f, carry, xs, firsts, sequences)
    if retyped := _numbers_retyped(carry, call):
        firsts |= retyped
        call, tracers = _record_repeatable(f, carry, xs, firsts, sequences)
    _check_carries(call)

    # A carry that is only handed on is shared by all steps. A tensor that is assigned is one more carry.
    moving = [path for path in firsts if call.new_carries[path][:2] != call.carries[path][:2]]
    fixed = [path for path in firsts if path not in moving]
    assigned = [x for x in tracers if x.node is not x.input]
    read = [x for x in tracers if x.node is x.input]
    step = Step(
        carries=[*(call.carries[path] for path in moving), *(Value(x.input, None) for x in assigned)],
        items=call.items,
        shared=[*(call.carries[path] for path in fixed), *(Value(x.input, x.source) for x in read)],
        new_carries=[*(call.new_carries[path] for path in moving), *(Value(x.node, None) for x in assigned)],
        terms=[],
        ys=list(call.ys.values()),
        time=call.time,
        checks=call.checks,
        readouts=call.readouts,
    )
    state = [from_cell(x.outer) for x in assigned]
    inputs = [*(firsts[path] for path in moving), *state, *sequences.values()]
    inputs += [*(firsts[path] for path in fixed), *(from_cell(x.outer) for x in read)]
    results = iter(run(step, inputs, times))
    lasts = {path: next(results) for path in moving} | {path: _own(firsts[path]) for path in fixed}
    for x in state:
        assign(x, next(results))
    ys = dict(zip(call.ys, results))
    compute_soon(*map(node_of, (*lasts.values(), *ys.values())))
    return _filled(carry, lasts), _filled(call.y_form, ys)


class _Traced(NamedTuple):
    """What `f` got and gave. It holds no tensor, so any that is still alive has escaped."""

    time: Node
    carries: dict[Path, Value]
    items: list[Value]
    new_carries: dict[Path, Value]
    ys: dict[Path, Value]
    y_form: Any
    checks: list[Node]
    readouts: list[Readout]

    def form(self) -> list[object]:
        program = Program(
            [], [], [*(x.node for x in (*self.new_carries.values(), *self.ys.values())), *self.checks]
        )
        return [*program.form, *program.literals.values()]


def _record_repeatable(*arguments: Any) -> tuple[_Traced, list[Tracer]]:
    """A doubt may be gone at the second try, as when the first has filled a cache."""
    call, tracers, doubt = _record(*arguments)
    if doubt is not None:
        second, tracers, last_doubt = _record(*arguments)
        if last_doubt is not None or second.form() != call.form():
            cause, site = last_doubt or doubt
            raise JitError(
                f"the function of a scan {cause}{f' at {site.file}:{site.line}' if site else ''}, but its "
                f"steps run no Python. {CURE}. Or write a Python loop"
            )
        call = second
    return call, tracers


def _record(
    f: Function, carry: Any, xs: Any, firsts: Leaves, sequences: Leaves
) -> tuple[_Traced, list[Tracer], Doubt | None]:
    time = Node(ARGUMENT, (), (), INT32, device_of(*sequences.values()))
    time.scope = Scope("", {time.serial: "time"})
    trace = StepTrace(time)
    new = trace.placeholder

    def call() -> _Traced:
        carries = {path: new(x.shape, x.dtype, True, "carry") for path, x in firsts.items()}
        items = {path: new(x.shape[1:], x.dtype, x.requires_grad, "x") for path, x in sequences.items()}
        given = _values(carries), list(_values(items).values())
        for kind in {kind for path in (*firsts, *sequences) for kind, _ in path}:
            trace.watch.watch_class(kind)
        result = call_watched(trace.watch, f, (_filled(carry, carries), _filled(xs, items)), {})
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"scan: f must return a pair (carry, y), not {_outline(result)}. y may be None")
        new_carry, y = result
        if trees.by_path(new_carry).keys() != trees.by_path(carry).keys() or (
            (new_carries := _tensors("carry", new_carry, time.device)).keys() != carries.keys()
        ):
            raise TypeError(
                f"scan: the carry must keep its structure, but f got {_outline(carry)} and returned "
                f"{_outline(new_carry)}"
            )
        ys = _tensors("y", y, time.device)
        y_form = trees.map_leaves(lambda leaf: None if leaf is None else np.empty(0), y)
        return _Traced(time, *given, _values(new_carries), _values(ys), y_form, trace.effects, trace.readouts)

    with trace.inside():
        called = call()
    tracers = trace.finish()
    trace.check_nothing_escaped()
    return called, tracers, trace.watch.doubt


def _tensors(name: str, tree: Any, device: Device) -> Leaves:
    found = {}
    for path, leaf in trees.by_path(tree).items():
        if trees.is_array(leaf) or isinstance(leaf, int | float):
            x = found[path] = as_tensor(leaf, device)
            if x.device is not device:
                raise ValueError(f"scan: {_place(name, path)} is on {x.device.name}, but xs on {device.name}")
        elif leaf is not None:
            raise TypeError(f"scan: {_place(name, path)} must be a tensor, not a {type(leaf).__name__}")
    return found


def _common_length(sequences: Leaves) -> int:
    if not sequences:
        raise ValueError("scan: xs must hold a tensor. For n steps with no input, pass nn.arange(n)")
    for path, x in sequences.items():
        if not x.ndim:
            raise ValueError(
                f"scan: {_place('xs', path)} has no axis to go along. A list holds several sequences, so "
                "make one of numbers an array"
            )
    lengths = {_place("xs", path): len(x) for path, x in sequences.items()}
    first, *others = lengths.values()
    if any(length != first for length in others):
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"scan: all of xs must have the same length along axis 0, but {listed}")
    return first


def _numbers_retyped(carry: Any, call: _Traced) -> Leaves:
    """A Python number has no type of its own, so a sum that starts from 0 may turn out to be a float."""
    retyped = {}
    for path, leaf in trees.by_path(carry).items():
        if type(leaf) in (int, float):
            dtype = call.new_carries[path].node.dtype
            if dtype in FLOAT_TYPES and dtype != call.carries[path].node.dtype:
                retyped[path] = as_tensor(leaf, call.time.device, dtype)
    return retyped


def _check_carries(call: _Traced) -> None:
    for path, (old, *_) in call.carries.items():
        new, name = call.new_carries[path].node, _place("carry", path)
        if new.shape != old.shape:
            raise ValueError(
                f"scan: {name} must keep its shape, but f got {old.shape} and returned {new.shape}"
            )
        if new.dtype != old.dtype:
            raise TypeError(
                f"scan: {name} must keep its type, but f got {old.dtype} and returned {new.dtype}. "
                "Convert one with astype"
            )


def _own(x: Tensor) -> Tensor:
    """The same value and history, in a tensor that is assigned apart from `x`."""
    return x.astype(x.dtype)


def _values(leaves: Leaves) -> dict[Path, Value]:
    return {path: value_of(x) for path, x in leaves.items()}


def _filled(tree: Any, leaves: Leaves) -> Any:
    paths = iter(trees.by_path(tree))
    return trees.map_leaves(lambda _: leaves.get(next(paths)), tree)


def _place(name: str, path: Path) -> str:
    return name + "".join(f"[{key!r}]" for _, key in path)


def _outline(tree: Any) -> str:
    """Such as `(tensor, {'h': tensor})`."""
    return repr(trees.map_leaves(lambda leaf: None if leaf is None else ..., tree)).replace(
        "Ellipsis", "tensor"
    )
