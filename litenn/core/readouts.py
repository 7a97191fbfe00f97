"""Hands values to the host as soon as they exist, which in a recording is only after each run."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from numpy.typing import NDArray

from litenn.core.context import context
from litenn.core.tensor import download
from litenn.graph import Node
from litenn.runtime import eager


class Readout(NamedTuple):
    action: Callable[..., None]  # gets an array for each node
    nodes: Sequence[Node]


def read_out(action: Callable[..., None], nodes: Sequence[Node]) -> None:
    if context.trace is None:
        eager.compute(
            [*(context.pending or ()), *nodes], keep_all=True
        )  # together, or a loop would run twice
        action(*map(download, nodes))
    else:
        context.trace.readouts.append(Readout(action, nodes))


def joined(readouts: Iterable[Readout]) -> Readout:
    """One that does them all in order. Its action holds no node."""
    actions, nodes = [], list[Node]()
    for action, own in readouts:
        actions.append((action, len(own)))
        nodes += own

    def do_all(*arrays: NDArray[Any]) -> None:
        waiting = iter(arrays)
        for action, count in actions:
            action(*islice(waiting, count))

    return Readout(do_all, nodes)


def for_each_row(
    action: Callable[..., None], direction: int, rows: NDArray[Any], *stacks: NDArray[Any]
) -> None:
    """The action of each step of a loop, or of each example of a batch."""
    for row in rows[::direction]:
        action(*(stack[row, ...] for stack in stacks))
