"""Evenly spaced places along an axis."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from litenn.graph.sizes import as_size


@dataclass(init=False, unsafe_hash=True, slots=True)
class Span:
    """Python's `range`, but its bounds may be free sizes."""

    start: int
    step: int
    size: int

    def __init__(self, start: int, stop: int | None = None, step: int = 1) -> None:
        if stop is None:
            start, stop = 0, start
        distance = stop - start if step > 0 else start - stop
        self.start, self.step = start, step
        self.size = (distance + abs(step) - 1) // abs(step) if distance >= 0 else 0

    @property
    def stop(self) -> int:
        return self.start + self.size * self.step

    @property
    def last(self) -> int:
        return self.stop - self.step

    def covers(self, size: int) -> bool:
        """Whether it is all of an axis of this size, in order."""
        return self.start == 0 and self.size == size and (self.step == 1 or size <= 1)

    def __getitem__(self, part: slice) -> Span:
        step = 1 if part.step is None else as_size(part.step)
        if step == 0:
            raise ValueError("slice step cannot be zero")
        lowest, highest = (0, self.size) if step > 0 else (-1, self.size - 1)

        def place(bound: int | None, default: int) -> int:
            if bound is None:
                return default
            bound = as_size(bound)
            return max(bound + self.size, lowest) if bound < 0 else min(bound, highest)

        first, end = (lowest, highest) if step > 0 else (highest, lowest)
        own = Span(place(part.start, first), place(part.stop, end), step)
        own.start, own.step = self.start + own.start * self.step, step * self.step
        return own

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, self.stop, self.step))


def sizes_of(spans: Iterable[Span]) -> tuple[int, ...]:
    return tuple([each.size for each in spans])
