"""Takes a function's arguments and results apart, and matches them with `in_axes` and `out_axes`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

from litenn.core import trees
from litenn.core.arrays import MAX_RANK
from litenn.core.tensor import Tensor, as_tensor, device_of

Axes = int | Sequence[Any] | Mapping[Any, Any] | None

_TYPES_OF_ARRAYS = ({int}, {float}, {int, float}, {bool})


def has_parts(tree: object) -> bool:
    """Whether a transform takes `tree` apart. A list of numbers is an array, as it is for any op."""
    is_array = type(tree) is list and {*map(type, trees.leaves(tree))} in _TYPES_OF_ARRAYS
    return trees.holds_data(tree) and not is_array


def leaves_of(tree: Any) -> list[Any]:
    found: list[Any] = []
    trees.map_leaves(found.append, tree, has_parts)
    return found


def with_leaves(tree: Any, leaves: Iterable[Any]) -> Any:
    waiting = iter(leaves)
    return trees.map_leaves(lambda _: next(waiting), tree, has_parts)


def batches_in(op: str, args: tuple[Any, ...], in_axes: Axes) -> dict[int, tuple[Tensor, int]]:
    """The leaves that have an axis of examples, by their positions. Each comes with that axis."""
    batches, sizes, device = {}, {}, device_of(*leaves_of(args))
    for at, (place, leaf, axis) in enumerate(_paired(op, "in_axes", in_axes, "args", args)):
        if axis is not None and (trees.is_array(leaf) or type(leaf) in (int, float, list)):
            x = as_tensor(leaf, device)
            if not -x.ndim <= axis < x.ndim:
                raise ValueError(
                    f"{op}: in_axes names axis {axis} of {place}, but its shape is {x.shape}. For what all "
                    "examples share, put None into in_axes"
                )
            batches[at], sizes[f"axis {axis} of {place}"] = (x, axis % x.ndim), x.shape[axis]
    if not sizes:
        raise ValueError(
            f"{op}: no argument has an axis of examples, with in_axes={in_axes}. Keywords are shared"
        )
    first, *others = sizes.values()
    if any(size != first for size in others):
        listed = ", ".join(f"{place} has {size}" for place, size in sizes.items())
        raise ValueError(f"{op}: all must have the same number of examples, but {listed}")
    return batches


def axes_of_results(op: str, results: Any, out_axes: Axes) -> dict[str, int | None]:
    """Where the examples go in each tensor, by its place."""
    if isinstance(results, Tensor) and isinstance(out_axes, list | tuple) and len(out_axes) == 1:
        (out_axes,) = out_axes
    axes = {}
    for place, y, axis in _paired(op, "out_axes", out_axes, "result", results):
        if isinstance(y, Tensor):
            if axis is not None and not -y.ndim - 1 <= axis <= y.ndim:
                raise ValueError(
                    f"{op}: out_axes puts the examples on axis {axis} of {place}, whose shape is {y.shape}"
                )
            if axis is not None and y.ndim >= MAX_RANK:
                raise ValueError(
                    f"{op}: {place} has the shape {y.shape}, and a tensor at most {MAX_RANK} axes"
                )
            axes[place] = None if axis is None else axis % (y.ndim + 1)
    return axes


def _paired(op: str, option: str, axes: Any, place: str, tree: Any) -> Iterator[tuple[str, Any, int | None]]:
    """Each leaf with its place and its axis. One axis holds for all that lies below it."""
    is_one = axes is None or (isinstance(axes, Integral) and not isinstance(axes, bool))
    if not is_one and not trees.is_builtin(axes):
        raise TypeError(f"{op}: {option} takes ints and None, or a tuple of those, not {axes!r}")
    if is_one and not has_parts(tree):
        yield place, tree, None if axes is None else int(axes)
        return
    parts = dict(trees.items(tree)) if has_parts(tree) else {}
    own = dict.fromkeys(parts, axes) if is_one else dict(trees.items(axes))
    if own.keys() != parts.keys() or not has_parts(tree):
        held = f"the keys {list(parts)}" if isinstance(tree, Mapping) else f"{len(parts) or 'no'} parts"
        raise ValueError(f"{op}: {option} has {axes} for {place}, which has {held}. Give one entry for each")
    for key, part in parts.items():
        yield from _paired(op, option, own[key], f"{place}[{key!r}]", part)
