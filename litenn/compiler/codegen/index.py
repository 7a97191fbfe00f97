"""Flat indices as sums of loop counters, so that views cost no division where their axes line up."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from litenn.compiler.codegen.expressions import Variable
from litenn.graph import example


class Axis(NamedTuple):
    """An int counter that takes the values 0 to `size` - 1."""

    variable: Variable
    size: int


@dataclass(frozen=True)
class Index:
    """`offset` plus the sum of coordinate × stride over `terms`, the largest stride first."""

    terms: tuple[tuple[Axis, int], ...] = ()
    offset: int = 0

    @staticmethod
    def of(terms: Iterable[tuple[Axis, int]], offset: int = 0) -> Index:
        strides: dict[Axis, int] = {}
        for axis, stride in terms:
            strides[axis] = strides.get(axis, 0) + stride
        kept = [(axis, stride) for axis, stride in strides.items() if stride and axis.size > 1]
        return Index(
            tuple(sorted(kept, key=lambda term: (-abs(example(term[1])), term[0].variable.serial))), offset
        )

    @staticmethod
    def combine(coordinates: Sequence[Index], strides: Sequence[int], offset: int = 0) -> Index:
        """`offset` plus the sum of coordinate × stride."""
        pairs = list(zip(coordinates, strides))
        return Index.of(
            ((axis, step * stride) for index, stride in pairs for axis, step in index.terms),
            offset + sum(index.offset * stride for index, stride in pairs),
        )

    @staticmethod
    def row_major(axes: Sequence[Axis]) -> Index:
        terms, stride = [], 1
        for axis in reversed(axes):
            terms.append((axis, stride))
            stride *= axis.size
        return Index.of(terms)

    @property
    def lowest(self) -> int:
        return self.offset + sum(stride * (axis.size - 1) for axis, stride in self.terms if stride < 0)

    @property
    def highest(self) -> int:
        return self.offset + sum(stride * (axis.size - 1) for axis, stride in self.terms if stride > 0)

    def shifted(self, amount: int) -> Index:
        return Index(self.terms, self.offset + amount)

    def split(self, divisor: int) -> tuple[Index, Index]:
        """(q, r) with self = q × divisor + r and r ≥ 0. A true division only if r stays below divisor."""
        rest = Index(tuple(term for term in self.terms if term[1] % divisor), self.offset)
        carried = rest.lowest // divisor
        whole = ((axis, stride // divisor) for axis, stride in self.terms if stride % divisor == 0)
        return Index.of(whole, carried), rest.shifted(-carried * divisor)
