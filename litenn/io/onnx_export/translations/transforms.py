"""A file has no backward pass to save memory for, and no nodes for a batch of functions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from litenn.io.onnx_export.graph import Graph, Refusal
from litenn.io.onnx_export.registry import rewrites
from litenn.transforms.mapping import mapped
from litenn.transforms.recomputing import recomputed


@rewrites(recomputed)
def plain_call(graph: Graph, f: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return f(*args, **kwargs)


@rewrites(mapped)
def refuse_batches(graph: Graph, *arguments: Any) -> NoReturn:
    name = arguments[-1]
    cure = (
        "Export one member, as ensemble[0]" if name == "Ensemble" else "Write it with ops on the whole batch"
    )
    raise Refusal(f"ONNX has no counterpart of nn.{name}. {cure}")
