"""Which sizes a jitted function's next recording leaves free, and which calls a recording fits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from litenn.graph import FreeSizes
from litenn.graph.conditions import SMALLEST_FREE_SIZE
from litenn.graph.evaluation import Sizes, membership_test

_MOST_FREE_SIZES = 16  # more are the items of a list rather than sizes


@dataclass
class SizeClass:
    """Of all the sizes in a call, those that have varied are free. Equal ones are the same free size."""

    example: list[int]
    symbols: dict[int, int]  # by its place in a call, the number of each free size
    taken: list[list[int]] = field(default_factory=list)  # sizes whose own recordings have faster kernels
    holds: Callable[[Sizes], bool] | None = None

    @classmethod
    def after(cls, earlier: Sequence["SizeClass"], sizes: list[int]) -> "SizeClass":
        """For a call that none of the `earlier` ones fits. Sizes that were once recorded stay fixed."""
        taken = [each.example for each in earlier if not each.symbols]
        if sizes in taken:
            return cls(sizes, {})
        varied = {
            at: size
            for at, size in enumerate(sizes)
            if size >= SMALLEST_FREE_SIZE and any(at in x.symbols or x.example[at] != size for x in earlier)
        }
        values = list(dict.fromkeys(varied.values()))
        if not 0 < len(values) <= _MOST_FREE_SIZES:
            return cls(sizes, {})
        return cls(sizes, {at: values.index(size) for at, size in varied.items()}, taken)

    @property
    def free(self) -> Sizes:
        """Their values in the example."""
        return tuple({number: self.example[at] for at, number in self.symbols.items()}.values())

    def with_values(self, free: Sequence[int]) -> list[int]:
        sizes = self.example.copy()
        for at, number in self.symbols.items():
            sizes[at] = free[number]
        return sizes

    def close(self, sizes: FreeSizes) -> None:
        """Call after the first run, as the compiler and the host's part of a run add conditions too."""
        self._firsts = [*{number: at for at, number in self.symbols.items()}.values()]
        self.holds = membership_test(sizes.conditions)

    def match(self, sizes: list[int]) -> Sizes | None:
        """The values of the free sizes, or None if the call lies outside the class."""
        if self.holds is None:
            return () if sizes == self.example else None
        if sizes in self.taken:
            return None
        free = tuple([sizes[at] for at in self._firsts])
        is_inside = min(free) >= SMALLEST_FREE_SIZE and self.with_values(free) == sizes and self.holds(free)
        return free if is_inside else None
