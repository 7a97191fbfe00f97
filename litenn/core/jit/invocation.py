"""One call of a jitted function: its arguments taken apart, and the function run on tracers for them."""

import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from litenn.backend import discovery
from litenn.core import trees
from litenn.core.arrays import as_array
from litenn.core.cell import Cell
from litenn.core.context import JitError, context
from litenn.core.tensor import Tensor, cell_of, upload, wrap
from litenn.core.trace import Trace
from litenn.core.watch.guard import Mark
from litenn.core.watch.lines import call_watched
from litenn.core.watch.places import is_plain, signature
from litenn.core.watch.watch import Watch
from litenn.graph import Symbolic


class Invocation:
    """A recording fits only calls with an equal `key`, and with `sizes` in its class."""

    __slots__ = ("arguments", "inputs", "key", "objects", "opens", "sizes")

    def __init__(self, function: object, arguments: tuple[Any, Any], opens: trees.Opens) -> None:
        args, kwargs = self.arguments = arguments
        self.opens = opens  # which containers among them are taken apart
        self.inputs: list[Tensor] = []
        self.sizes: list[int] = []  # of the inputs' axes and the int arguments, in their order
        self.objects: list[Any] = [function]  # then the arguments that are neither data nor plain values
        key: list[object] = [context.grad_enabled, context.precision, discovery.get_current()]
        for x in args:
            is_input = type(x) is Tensor or type(x) is np.ndarray
            key.append(self._describe_input(x) if is_input else trees.describe(self._describe, x, opens))
        key.append(trees.describe(self._describe, kwargs, opens) if kwargs else None)
        self.key = key

    def run(self, trace: Trace, sizes: Sequence[int]) -> tuple[list[Cell | Symbolic], Any]:
        """Trace the function at these `sizes`. Returns the results that a replay has to make anew, and all
        its results with marks for those.
        """
        inputs, waiting = iter(self.inputs), iter(sizes)

        def as_tracer(leaf: Any) -> Any:
            if not trees.is_array(leaf):
                return next(waiting) if type(leaf) is int else leaf
            cell = next(inputs)._cell
            return trace.argument(cell, tuple([next(waiting) for _ in cell.node.shape]))

        args, kwargs = trees.map_leaves(as_tracer, self.arguments, self.opens)
        before, watch = trees.describe(id, (args, kwargs), self.opens), trace.watch
        cells: dict[Cell | Symbolic, Mark] = {}

        def as_mark(leaf: Any) -> Any:
            if not _is_inner(leaf):
                return leaf
            own = leaf if type(leaf) is Symbolic else cell_of(leaf)
            return cells.setdefault(own, Mark(len(cells), is_result=True))

        for each in self.objects:
            watch.meet(each)
        for argument in (*args, *kwargs.values()):
            self._show(watch, argument)
        with trace.inside():
            results = call_watched(watch, self.objects[0], args, kwargs)
            marked = trees.map_leaves(as_mark, results, lambda tree: _holds(_is_inner, tree))
        if trees.describe(id, (args, kwargs), self.opens) != before:
            raise JitError("a jitted function changed a list or dict among its arguments; return the new one")
        _check_lasting(watch, results)
        watch.pin_sizes_left_outside()
        return list(cells), marked

    def _show(self, watch: Watch, part: Any, is_nested: bool = False) -> None:
        """An argument that the function has under no name of its own has escaped from the start."""
        watch.watch_class(type(part))
        if self.opens(part):
            for _, each in trees.items(part):
                self._show(watch, each, is_nested=True)
        elif isinstance(part, types.MethodType):
            watch.escape(part.__func__, part.__self__)
        elif is_nested or not type(part).__dictoffset__ or callable(part):
            watch.escape(part)

    def _describe_input(self, array: Any) -> object:
        x = array if isinstance(array, Tensor) else _uploaded(array)
        self.inputs.append(x)
        cell = cell_of(x)
        node = cell.node
        self.sizes += node.shape
        return len(node.shape), node.dtype, node.device, cell.is_state

    def _describe(self, leaf: Any) -> object:
        if trees.is_array(leaf):
            return self._describe_input(leaf)
        if type(leaf) is int:
            self.sizes.append(leaf)
            return int
        if is_plain(leaf):
            return signature(leaf)
        # A method is a new object each time that it is looked up.
        parts = (leaf.__func__, leaf.__self__) if isinstance(leaf, types.MethodType) else (leaf,)
        self.objects += parts
        return len(parts)


def with_tensors(marked: Any, tensors: Sequence[Any]) -> Any:
    """The results of `Invocation.run`, once their tensors have been computed."""
    return trees.map_leaves(
        lambda leaf: tensors[leaf.position] if _is_mark(leaf) else leaf, marked, lambda x: _holds(_is_mark, x)
    )


def on_device(arguments: Any) -> Any:
    """With a tensor for each array, as when recorded. Containers without any stay the caller's own."""
    return trees.map_leaves(
        lambda leaf: _uploaded(leaf) if _is_on_host(leaf) else leaf,
        arguments,
        lambda tree: trees.is_builtin(tree) and _holds(_is_on_host, tree),
    )


def _check_lasting(watch: Watch, result: Any) -> None:
    """A replay makes containers and arrays anew, but no other objects."""
    if watch.is_lasting(result) or type(result) is np.ndarray:
        return
    if trees.is_container(result):
        for _, each in trees.items(result):
            _check_lasting(watch, each)
    else:
        watch.suspect(f"returns a new {type(result).__name__}")


def _holds(is_wanted: trees.Opens, tree: object) -> bool:
    return trees.is_container(tree) and any(map(is_wanted, trees.leaves(tree)))


def _is_inner(leaf: object) -> bool:
    return type(leaf) is Symbolic or (isinstance(leaf, Tensor) and leaf._cell.trace is not None)


def _is_mark(leaf: object) -> bool:
    return type(leaf) is Mark


def _is_on_host(leaf: object) -> bool:
    return trees.is_array(leaf) and not isinstance(leaf, Tensor)


def _uploaded(array: Any) -> Tensor:
    return wrap(upload(as_array(array), discovery.get_current()))
