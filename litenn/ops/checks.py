"""Checks on values that live on the device. The kernel goes on, and the next host read raises."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from litenn.backend import faults
from litenn.compiler import graph
from litenn.compiler.codegen import Body, Expression, Index, code
from litenn.compiler.graph import FLOAT32, INT32, Check, Node
from litenn.core.context import context, no_grad
from litenn.core.sites import current_site
from litenn.core.tensor import Tensor, compute_soon, node_of

MakeError = Callable[[str], Exception]


@dataclass(frozen=True, eq=False)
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
        return value


def check_range(op: str, indices: Tensor, size: int, lowest: int = 0) -> None:
    """Have the next host read raise IndexError unless all `indices` lie in [lowest, size)."""
    _record(_index_check(_at_site(op), lowest, size), indices)


def check_fits(op: str, result: Tensor, estimate: Tensor) -> None:
    """Have the next host read raise OverflowError if the int32 `result` has wrapped around.

    `estimate` is the same computed in floats. A result that has wrapped is 2³² or more away from it.
    """
    with no_grad():
        check_none(op, abs(estimate - result.astype(FLOAT32)) >= 2.0**31)


def check_none(op: str, overflows: Tensor) -> None:
    problem = "a result does not fit int32, litenn's widest integer type. Compute it in float32"
    report_any(op, overflows, problem, OverflowError)


def report_any(op: str, is_bad: Tensor, problem: str, kind: MakeError = ValueError) -> None:
    """`check_never`, with a message that names the op and the user's line."""
    check_never(is_bad, kind, f"{_at_site(op)}: {problem}")


def check_never(happens: Tensor, kind: MakeError, message: str) -> None:
    """Have the next host read raise if any element of `happens` is true."""
    _record(_zero_check(kind, message), happens.astype(INT32))


def _at_site(op: str) -> str:
    site = current_site()
    return f"{op} at {site.file}:{site.line}"


@functools.cache
def _index_check(title: str, lowest: int, end: int) -> _CheckRange:
    def explain(value: int) -> Exception:
        return IndexError(f"{title}: the index or label {value} is out of range for size {end}")

    return _CheckRange(lowest, end, faults.number_of(explain))


@functools.cache
def _zero_check(kind: MakeError, message: str) -> _CheckRange:
    return _CheckRange(0, 1, faults.number_of(lambda _: kind(message)))


def _record(op: _CheckRange, values: Tensor) -> None:
    if values.size:
        run_check(graph.apply(op, node_of(values)))


def run_check(check: Node) -> None:
    """Have it computed, though nothing reads it."""
    if context.recording is None:
        compute_soon(check)
    else:
        context.recording.effects.append(check)
