"""`recompute`: the backward pass gets its own copy of a function's graph, so no inner value is kept."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from litenn import graph
from litenn.core import trees
from litenn.core.cell import Value
from litenn.core.context import context
from litenn.core.operation import interpretable
from litenn.graph import CONSTANT, Before, Node, Rewriting, Scope, View
from litenn.transforms.regions import Region
from litenn.transforms.tracing import OpenTrace
from litenn.transforms.wrapping import transformed

Function = TypeVar("Function", bound=Callable[..., Any])


def recompute(f: Function) -> Function:
    """The function or module `f`, whose inner values are computed again for the backward pass.

    That saves their memory, for the time of one more forward pass. Random draws are the same both times, and
    batch norm's statistics move once. A module keeps its weights' names and its mode.

    >>> list(nn.Sequential(nn.recompute(nn.Dense(4, 2))).state())
    ['0.weight', '0.bias']
    """
    return transformed("recompute", recomputed, f)  # type: ignore[return-value]


@interpretable
def recomputed(f: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if not context.grad_enabled:
        return f(*args, **kwargs)
    trace = OpenTrace("recompute")
    outputs, form = trace.run(lambda: f(*args, **kwargs))
    return trees.filled_in(form, Recompute(trace)([], outputs))


class Recompute(Region):
    """The traced nodes are only a pattern, and never get a value. Each pass computes a copy."""

    def rewrite(self, given: Mapping[Node, Node], outputs: Sequence[Value]) -> list[Node]:
        arrays = {placeholder: graph.materialized(node) for placeholder, node in given.items()}
        copy = _Copy(arrays, self.trace.outside_nodes, repeats=len(self.trace.earlier))
        self.trace.finish(copy, [x.node for x in outputs], keeps_values=False)
        return [copy[x.node] for x in outputs]

    def for_gradient(self, trace: OpenTrace, totals: Collection[int]) -> "Recompute":
        return Recompute(trace)


class _Copy(Rewriting):
    """The compiler would merge it with the forward pass, but for the count of `repeats` in its scopes."""

    def __init__(self, given: Mapping[Node, Node], outside: Before, repeats: int) -> None:
        super().__init__(given, outside)
        self._scopes: Callable[[Scope], Scope] = functools.cache(
            lambda old: replace(old, roles={}, models={}, repeats=old.repeats + repeats)
        )

    def _rewritten(self, node: Node) -> Node | None:
        if type(node.op) is View:
            return graph.viewed(self[node.base], node.op)
        if not node.inputs and node.op is not CONSTANT:  # such as the key of a random draw
            return None
        new = Node(node.op, tuple([self[x] for x in node.inputs]), node.shape, node.dtype, node.device)
        new.scope, new.value = self._scope_for(node), node.value
        return new

    def _scope_for(self, node: Node) -> Scope:
        return self._scopes(node.scope)
