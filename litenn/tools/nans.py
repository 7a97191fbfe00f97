"""Looks at what each op and each gradient gives, to find the first NaN."""

import functools
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from litenn.core import trees
from litenn.core.cell import Cell, History
from litenn.core.context import context, no_grad
from litenn.core.sites import current_site
from litenn.core.tensor import Tensor, node_of, wrap
from litenn.core.trace import Trace
from litenn.graph import FLOAT_TYPES, Node, Scope, current_scope
from litenn.modules.paths import layer_path, modules_under_way
from litenn.ops.checks import check_never
from litenn.ops.elementwise.binary import maximum, where
from litenn.ops.elementwise.unary import isfinite, isnan
from litenn.runtime import eager

_FINITE, _INFINITE, _NAN = range(3)
_INFINITIES_KEPT = 1024

Describe = Callable[[], str]  # finding a layer's path takes time, and most are never needed


class NanFinder:
    """Eager ops are read at once. In a recording the checks are kernels, and the next host read raises."""

    def __init__(self) -> None:
        self.assigned: list[Cell] = []
        self._infinities: deque[tuple[float, Describe]] = deque(maxlen=_INFINITIES_KEPT)  # by a node's serial
        self._had_nan: weakref.WeakKeyDictionary[Trace, Node] = weakref.WeakKeyDictionary()

    def run_op(self, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        scope = current_scope.get()
        scope.place = _place()
        arguments = [x for x in trees.leaves((args, kwargs)) if trees.is_array(x)]
        given = [node_of(x) if isinstance(x, Tensor) else x for x in arguments]
        outer, self.assigned = self.assigned, []
        try:
            result = body(*args, **kwargs)
        finally:
            assigned, self.assigned = self.assigned, outer
        results = [node_of(x) for x in trees.leaves(result) if isinstance(x, Tensor)]
        if context.trace is None:  # an optimizer's step has no arguments
            given += [node_of(cell.grad) for cell in assigned if cell.grad is not None]
        viewed = {x.base for x in given if isinstance(x, Node)} if not assigned else ()
        made = [x for x in (*results, *(cell.node for cell in assigned)) if x.base not in viewed]
        self._check(functools.partial(_title, scope, scope.name), made, given, blames_arguments=True)
        return result

    def check_gradient(
        self, history: History, arrived: Sequence[Tensor], total: Tensor, leaves: bool
    ) -> None:
        scope, given = history.scope, [*map(node_of, arrived), *(node for node, _ in history.inputs)]
        if leaves:
            name = f"the gradient of {scope.op_name}"
            self._check(functools.partial(_title, scope, name), [node_of(total)], given)
        elif source := self._source_of_infinity(given):
            self._infinities.append((node_of(total).base.serial, source))

    def _check(
        self, title: Describe, results: Iterable[Node], given: Sequence[Any], blames_arguments: bool = False
    ) -> None:
        results = [x for x in dict.fromkeys(results) if x.dtype in FLOAT_TYPES and x.size]
        if not results:
            return
        if context.trace is not None:
            self._record_check(context.trace, title, results)
            return
        assert context.pending is not None
        eager.compute([*context.pending, *results], keep_all=context.grad_enabled)
        context.pending.clear()
        worst = _worst(results).item()
        source = self._source_of_infinity(given) if worst != _FINITE else None
        if worst == _INFINITE:
            self._infinities += [(x.base.serial, source or title) for x in results]
        elif worst == _NAN and blames_arguments and any(_have_nan(given)):
            raise FloatingPointError(
                f"{title()} was given a NaN that no op in this block made. Look at the data and the weights"
            )
        elif worst == _NAN:
            cause = f". It was given an infinity that stems from {source()}" if source else ""
            raise FloatingPointError(f"{title()} gave the first NaN{cause}")

    def _record_check(self, trace: Trace, title: Describe, results: Sequence[Node]) -> None:
        """Kernels may run in another order than their ops, so each check knows of those before it."""
        has_nan = _worst(results) == _NAN
        had_nan = wrap(self._had_nan[trace]) if trace in self._had_nan else np.False_
        check_never(has_nan > had_nan, FloatingPointError, f"{title()} gave the first NaN")
        self._had_nan[trace] = node_of(has_nan | had_nan)

    def _source_of_infinity(self, given: Iterable[Any]) -> Describe | None:
        serials = {x.base.serial for x in given if isinstance(x, Node)}
        return next((source for serial, source in reversed(self._infinities) if serial in serials), None)


def _place() -> Describe:
    site, modules = current_site(), modules_under_way()
    return lambda: f"{site.file}:{site.line}" + (f" (in {path})" if (path := layer_path(modules)) else "")


def _title(scope: Scope, name: str) -> str:
    return f"{name} at {scope.place()}" if scope.place else f"{name} (called before this block)"


def _worst(nodes: Iterable[Node]) -> Tensor:
    with no_grad():
        flat = (wrap(node).reshape(-1) for node in nodes)
        kinds = (where(isnan(x), _NAN, where(isfinite(x), _FINITE, _INFINITE)).max() for x in flat)
        return functools.reduce(maximum, kinds)


def _have_nan(values: Iterable[Any]) -> Iterator[bool]:
    for x in values:
        array = wrap(x).numpy() if isinstance(x, Node) else np.asarray(x)
        yield bool((array != array).any())
