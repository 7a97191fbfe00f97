"""Checks on values that live on the device. The kernel goes on, and the next host read raises."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from litenn import graph
from litenn.backend import faults
from litenn.compiler.codegen import Body, Expression, Index, code
from litenn.core.context import context, no_grad, setting
from litenn.core.sites import current_site
from litenn.core.tensor import Tensor, compute_soon, node_of
from litenn.graph import CONSTANT, FLOAT32, INT32, Alarm, Check, Convert, DType, Formula, Node

MakeError = Callable[[str], Exception]
ElementOp = TypeVar("ElementOp", bound=Formula | Convert)

_OVERFLOW = "a result does not fit int32. Compute it in float32, or in uint32 if it is meant to wrap around"


class Hazard(NamedTuple):
    """A way in which an element-wise op can lack a right result. By default, an int32 overflows."""

    condition: str  # as in an `Alarm`
    problem: str = _OVERFLOW
    kind: MakeError = OverflowError
    types: tuple[DType, ...] = (INT32,)  # of the operands
    is_possible: Callable[[Any], bool] = lambda _: True  # given the last operand, if that is a constant


@dataclass(frozen=True)
class _CheckRange(Check):
    lowest: int
    end: int
    fault: int
    name = "check_range"

    def emit(self, body: Body, node: Node, index: Index) -> Expression:
        writer = body.writer
        value, report = body.value(node.inputs[0], index), writer.fault_report()
        lowest, end = writer.size(self.lowest, "lowest"), writer.size(self.end, "limit")
        number = writer.argument(self.fault, "check")
        body.note("// The first work-item to find a bad value reports it, and the next host read raises.")
        is_first = code("atomic_cmpxchg({0}, 0, {1}) == 0", report, number)
        with body.branch(code("({0} < {1} || {0} >= {2}) && {3}", value, lowest, end, is_first)):
            body.effect(code("{0}[1] = {1}", report, value))
            body.effect(code("{0}[2] = {1}", report, end))
        return value


def unchecked() -> AbstractContextManager[None]:
    """In this block, int32 arithmetic and casts are not checked. It is for litenn's own indices."""
    return setting("checks_arithmetic", False)


def checks_arithmetic() -> bool:
    return context.checks_arithmetic


def guarded(op: ElementOp, hazards: Sequence[Hazard], last_operand: Tensor) -> ElementOp:
    """`op` with an alarm for each hazard that it may meet.

    Alarms are part of the op's own code. So they cost no launch, and nothing if its result is never needed.
    """
    last = node_of(last_operand)
    met = [
        x for x in hazards if last.dtype in x.types and (last.op is not CONSTANT or x.is_possible(last.value))
    ]
    if not (met and checks_arithmetic()):
        return op
    guard: ElementOp = _with_alarms(op, tuple(met), _at_site(graph.current_scope.get().name))
    return guard


def check_range(op: str, indices: Tensor, size: int, lowest: int = 0) -> None:
    """Have the next host read raise IndexError unless all `indices` lie in [lowest, size)."""
    _record(_CheckRange(lowest, size, _index_fault(_at_site(op))), indices)


def check_fits(op: str, result: Tensor, estimate: Tensor) -> None:
    """Have the next host read raise OverflowError if the int32 `result` has wrapped around.

    `estimate` is the same computed in floats. A result that has wrapped is 2³² or more away from it.
    """
    with no_grad():
        report_overflow(op, abs(estimate - result.astype(FLOAT32)) >= 2.0**31)


def checked_total(op: str, combine: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`combine(x)`, a sum or product of elements. If an int32 overflows, the next host read raises."""
    result = combine(x)
    if result.dtype == INT32 and checks_arithmetic():
        check_fits(op, result, combine(x.astype(FLOAT32)))
    return result


def report_overflow(op: str, overflows: Tensor) -> None:
    report_any(op, overflows, _OVERFLOW, OverflowError)


def report_any(op: str, is_bad: Tensor, problem: str, kind: MakeError = ValueError) -> None:
    """`check_never`, with a message that names the op and the user's line."""
    check_never(is_bad, kind, f"{_at_site(op)}: {problem}")


def check_never(happens: Tensor, kind: MakeError, message: str) -> None:
    """Have the next host read raise if any element of `happens` is true."""
    _record(_CheckRange(0, 1, _fault(kind, message)), happens.astype(INT32))


def _at_site(op: str) -> str:
    site = current_site()
    return f"{op} at {site.file}:{site.line}"


@functools.cache
def _with_alarms(op: Any, hazards: Sequence[Hazard], title: str) -> Any:
    alarms = (Alarm(x.condition, _fault(x.kind, f"{title}: {x.problem}")) for x in hazards)
    return replace(op, alarms=tuple(alarms))


@functools.cache
def _fault(kind: MakeError, message: str) -> int:
    return faults.number_of(lambda *_: kind(message))


@functools.cache
def _index_fault(title: str) -> int:
    def explain(value: int, end: int) -> Exception:
        shown = f"{value} or more" if value == 2**31 - 1 else value  # as `as_indices` cuts larger ones down
        return IndexError(f"{title}: the index or label {shown} is out of range for size {end}")

    return faults.number_of(explain)


def _record(op: _CheckRange, values: Tensor) -> None:
    if values.size:
        run_check(graph.apply(op, node_of(values)))


def run_check(check: Node) -> None:
    """Have it computed, though nothing reads it."""
    if context.trace is None:
        compute_soon(check)
    else:
        context.trace.effects.append(check)
