"""How each op becomes ONNX. The key is a primitive's class, or an op that ONNX has whole.

An op that is not listed here is made of other ops, and those are translated instead.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from litenn.core.context import setting
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor, cell_of, node_of, wrap
from litenn.io.onnx_export.graph import Graph

Function = TypeVar("Function", bound=Callable[..., Any])

_TRANSLATIONS: dict[object, Callable[..., Any]] = {}


def rewrites(*ops: Callable[..., Any]) -> Callable[[Function], Function]:
    """`function(graph, *arguments)` runs in the op's place. If it gives None, the op runs after all."""

    def register(function: Function) -> Function:
        _TRANSLATIONS.update(dict.fromkeys(map(inspect.unwrap, ops), function))
        return function

    return register


def translates(*ops: Callable[..., Any]) -> Callable[[Function], Function]:
    """`function(graph, out, *arguments)` adds the nodes for the op's result `out`, and gives its name.

    A primitive's arguments are itself and its inputs. For several results the function gives several names.
    If it gives None, the op's parts are translated instead.
    """

    def register(function: Function) -> Function:
        @rewrites(*ops)
        def run(graph: Graph, *arguments: Any) -> Any:
            with setting("interpreter", None):
                out: Any = Primitive.__call__(*arguments) if isinstance(ops[0], type) else ops[0](*arguments)
            if not isinstance(out, tuple | list) and not out.size:
                return out  # a constant
            names = function(graph, out, *arguments)
            if isinstance(names, str):
                return _named(graph, out, names)
            return names and type(out)(_named(graph, *pair) for pair in zip(out, names, strict=True))

        return function

    return register


def interpret(
    graph: Graph, key: object, op: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if key in _TRANSLATIONS:
        bound = inspect.signature(op).bind(*args, **kwargs)
        bound.apply_defaults()
        if (result := _TRANSLATIONS[key](graph, *bound.args)) is not None:
            return result
    return op(*args, **kwargs)


def _named(graph: Graph, out: Tensor, name: str) -> Tensor:
    """A node of its own, so that no shortcut for some sizes can make two graphs differ."""
    graph.names.setdefault(node_of(out), name)  # a gradient may read it
    return wrap(graph.node(name, out.shape, out.dtype, out.device), cell_of(out).source)
