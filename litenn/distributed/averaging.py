"""Keeps an optimizer's steps the same on all ranks."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from litenn.core.operation import on_host
from litenn.core.tensor import wrap
from litenn.distributed.buckets import summed
from litenn.distributed.team import team
from litenn.graph import INT32
from litenn.ops.elementwise.random import stream
from litenn.ops.shape.creation import zeros_like
from litenn.optim.engine import Engine
from litenn.optim.gradients import Gradient, Gradients


class AveragedGradients(Gradients):
    """A rank that has no gradient for a tensor counts as zero, as its rows would in one joined batch."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine.tensors)
        self._engine = engine
        self._has_compared_weights = False
        self._own_random = self._first_random = (0, 0)

    def collect(self) -> list[Gradient | None]:
        grads = [each.grad for each in self.tensors]
        own = [grad is not None for grad in grads]
        lacking = [place for place, has_it in enumerate(own) if not has_it]
        found_on = on_host(lambda: self._meet(own, lacking), [INT32] * len(lacking))
        is_found = {place: wrap(node) > 0 for place, node in zip(lacking, found_on(self.tensors[0].device))}
        filled = [zeros_like(x) if grad is None else grad for x, grad in zip(self.tensors, grads)]
        totals = summed(filled, by_rows=True)
        return [Gradient(total / team.size, is_found.get(place)) for place, total in enumerate(totals)]

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """All ranks must draw the same numbers in a step, so they borrow the random stream of rank 0."""
        on_host(self._borrow_stream)
        yield
        on_host(self._return_stream)

    def _meet(self, own: list[bool], lacking: list[int]) -> list[bool]:
        """Whether any other rank has a gradient for each tensor that this one lacks."""
        task = f"taking step {self._engine.iteration} of {self._engine.name} on {len(own)} tensors"
        notes = team.meet(task, own)
        if not self._has_compared_weights:
            self._compare_weights()
        return [any(has[place] for has in notes) for place in lacking]

    def _compare_weights(self) -> None:
        digests = [hashlib.blake2b(each.numpy().tobytes()).digest() for each in self.tensors]
        first, *others = team.meet("comparing weights", digests)
        for rank, other in enumerate(others, start=1):
            if other != first:
                raise ValueError(
                    f"the models differ: rank {rank} starts from other weights than rank 0. "
                    "Call world.broadcast(model) before the first step"
                )
        self._has_compared_weights = True

    def _borrow_stream(self) -> tuple[()]:
        self._own_random, self._first_random = (stream.seed, stream.draws), team.random_states()[0]
        stream.rank = 0
        return stream.restart(*self._first_random)

    def _return_stream(self) -> tuple[()]:
        (seed, draws), drawn = self._own_random, stream.draws - self._first_random[1]
        stream.rank = team.rank
        return stream.restart(seed, draws + drawn)
