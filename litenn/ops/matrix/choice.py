"""Chooses the kernel and tiles for a matrix problem: by what `litenn tune` measured, or by estimate."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from litenn import graph
from litenn.compiler.target import Target
from litenn.ops.matrix import cpu, gpu, tiled, tilings, tuning
from litenn.ops.matrix.copiers import lies_in_chunks
from litenn.ops.matrix.problem import Estimate, Free, MatrixKernel, Problem, run_length
from litenn.ops.matrix_units import OPERAND_TYPES, working_units

_SKINNY = 2  # rows or columns; with fewer, a tile would reuse nothing that it loads


class Choice(NamedTuple):
    cycles: float
    product: MatrixKernel
    is_transposed: bool  # whether the kernel takes the operands swapped

    @property
    def label(self) -> str:
        """Tells the choices for one problem apart, in a form that can be stored."""
        return f"{self.product.tiles} in {self.product.splits}{', transposed' * self.is_transposed}"


@functools.lru_cache(maxsize=4096)
def choose(
    name: str, problem: Problem, free: Free, target: Target, precision: str, as_b: str = ""
) -> Choice | None:
    """None if tiles would not help. `as_b` may name the operand that has to be the kernel's second.

    Free sizes count only by their class. So near sizes share a kernel, and each always gets the same one.
    """
    (_, rows, columns, k), (device, traits) = problem.sizes, target
    if (
        min(rows, columns) < _SKINNY
        or k == 1
        or not traits.tiles_products
        or (not traits.is_cpu and traits.group_size < gpu.SMALLEST_GROUP)
    ):
        return None
    classify = (
        functools.partial(cpu.size_class, width=traits.vector_width) if traits.is_cpu else tiled.size_class
    )
    choice = graph.decided(_best, name, problem.in_class(free, classify), target, precision, as_b)
    tuning.note(device, graph.example(problem), precision)
    if tuning.has_winners(device):
        choice = graph.decided(_tuned, name, problem, target, precision) or choice
    if choice.is_transposed:
        problem, free = problem.transposed(), (free[0], free[2], free[1], free[3])
    return choice._replace(product=replace(choice.product, problem=problem, free=free))


@functools.lru_cache(maxsize=4096)
def _best(name: str, problem: Problem, target: Target, precision: str, as_b: str) -> Choice:
    return _bare(
        next(x for x in choices(name, problem, target, precision) if as_b in ("", "ba"[x.is_transposed]))
    )


@functools.lru_cache(maxsize=4096)
def _tuned(name: str, problem: Problem, target: Target, precision: str) -> Choice | None:
    if (winner := tuning.winner(target.device, problem, precision)) is None:
        return None
    return next((_bare(x) for x in choices(name, problem, target, precision) if x.label == winner), None)


def _bare(choice: Choice) -> Choice:
    """Without all that differs between problems which get the same kernel."""
    return Choice(0, replace(choice.product, problem=Problem((), (), (), ())), choice.is_transposed)


def choices(name: str, problem: Problem, target: Target, precision: str) -> list[Choice]:
    """All ways to compute `problem`, the most promising first."""
    found = [
        Choice(*estimate, is_transposed)
        for is_transposed, oriented in ((False, problem), (True, problem.transposed()))
        for estimate in _estimates(name, oriented, target, precision)
    ]
    return sorted(found, key=lambda choice: choice.cycles)


def _estimates(name: str, problem: Problem, target: Target, precision: str) -> Iterator[Estimate]:
    traits = target.traits
    if traits.is_cpu:
        yield from cpu.estimates(name, problem, traits)
    elif run_length(problem.rows, "out") <= run_length(problem.columns, "out"):  # or stores would scatter
        units = working_units(target, OPERAND_TYPES.get(precision, precision))
        is_stored = precision in OPERAND_TYPES  # it names the type in which both operands lie in memory
        if units and is_stored and all(lies_in_chunks(problem, each) for each in "ab"):
            yield from tilings.estimates(name, problem, traits, units, rounds=False)
            return
        yield from gpu.estimates(name, problem, traits)
        if units and not is_stored:
            yield from tilings.estimates(name, problem, traits, units, rounds=True)
