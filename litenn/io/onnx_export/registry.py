"""How each op becomes ONNX. One that is not listed here is made of ops, and those are translated instead."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from litenn.compiler.graph import Node
from litenn.core.context import context
from litenn.core.tensor import Tensor, cell_of, node_of, wrap
from litenn.io.onnx_export.graph import Graph

Function = TypeVar("Function", bound=Callable[..., Any])

_TRANSLATIONS: dict[Callable[..., Any], tuple[inspect.Signature, Callable[..., Any]]] = {}


def rewrites(*ops: Callable[..., Any]) -> Callable[[Function], Function]:
    """`function(graph, *arguments)` runs in the op's place. If it gives None, the op runs after all."""

    def register(function: Function) -> Function:
        _TRANSLATIONS.update({inspect.unwrap(op): (inspect.signature(op), function) for op in ops})
        return function

    return register


def translates(op: Callable[..., Any]) -> Callable[[Function], Function]:
    """`function(graph, out, *arguments)` adds the nodes for the op's result `out`, and gives its name.

    For several results it gives several names. If it gives None, the op's parts are translated instead.
    """

    def register(function: Function) -> Function:
        @rewrites(op)
        def run(graph: Graph, *arguments: Any) -> Any:
            interceptor, context.interceptor = context.interceptor, None
            try:
                out = op(*arguments)
            finally:
                context.interceptor = interceptor
            if not isinstance(out, tuple | list) and not out.size:
                return out  # a constant
            names = function(graph, out, *arguments)
            if isinstance(names, str):
                return _named(graph, out, names)
            return names and type(out)(_named(graph, *pair) for pair in zip(out, names, strict=True))

        return function

    return register


def intercept(graph: Graph, op: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if op in _TRANSLATIONS:
        signature, translation = _TRANSLATIONS[op]
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if (result := translation(graph, *bound.args)) is not None:
            return result
    return op(*args, **kwargs)


def _named(graph: Graph, out: Tensor | Node, name: str) -> Tensor | Node:
    """A node of its own, so that no shortcut for some sizes can make two traces differ."""
    node = graph.node(name, out.shape, out.dtype, out.device)
    graph.names.setdefault(out if isinstance(out, Node) else node_of(out), name)  # a gradient may read it
    return node if isinstance(out, Node) else wrap(node, cell_of(out).source)
