"""Flat indices as sums of loop variables, so that views cost no division where their axes line up."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Variable(NamedTuple):
    """A C variable that takes the values 0 to `size` - 1."""

    name: str
    size: int


@dataclass(frozen=True)
class Index:
    """`offset` plus the sum of variable × stride over `terms`, the largest stride first."""

    terms: tuple[tuple[Variable, int], ...] = ()
    offset: int = 0

    @staticmethod
    def of(terms: Iterable[tuple[Variable, int]], offset: int = 0) -> Index:
        strides: dict[Variable, int] = {}
        for variable, stride in terms:
            strides[variable] = strides.get(variable, 0) + stride
        kept = [(variable, stride) for variable, stride in strides.items() if stride and variable.size > 1]
        return Index(tuple(sorted(kept, key=lambda term: (-abs(term[1]), term[0]))), offset)

    @staticmethod
    def combine(coordinates: Sequence[Index], strides: Sequence[int], offset: int = 0) -> Index:
        """`offset` plus the sum of coordinate × stride."""
        pairs = list(zip(coordinates, strides))
        return Index.of(
            ((variable, step * stride) for index, stride in pairs for variable, step in index.terms),
            offset + sum(index.offset * stride for index, stride in pairs),
        )

    @staticmethod
    def row_major(variables: Sequence[Variable]) -> Index:
        terms, stride = [], 1
        for variable in reversed(variables):
            terms.append((variable, stride))
            stride *= variable.size
        return Index.of(terms)

    @property
    def lowest(self) -> int:
        return self.offset + sum(
            stride * (variable.size - 1) for variable, stride in self.terms if stride < 0
        )

    @property
    def highest(self) -> int:
        return self.offset + sum(
            stride * (variable.size - 1) for variable, stride in self.terms if stride > 0
        )

    def shifted(self, amount: int) -> Index:
        return Index(self.terms, self.offset + amount)

    def split(self, divisor: int) -> tuple[Index, Index]:
        """(q, r) with self = q × divisor + r and r ≥ 0. A true division only if r stays below divisor."""
        rest = Index(tuple(term for term in self.terms if term[1] % divisor), self.offset)
        carried = rest.lowest // divisor
        whole = ((variable, stride // divisor) for variable, stride in self.terms if stride % divisor == 0)
        return Index.of(whole, carried), rest.shifted(-carried * divisor)
