"""Chooses the kernel and tiles for a matrix problem: by what `litenn tune` measured, or by estimate."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from litenn import graph
from litenn.backend.device import Device
from litenn.backend.errors import DeviceError, KernelError
from litenn.compiler.target import Target
from litenn.core.tensor import download, upload
from litenn.ops.matrix import cpu, gpu, pipelined, tensor_cores, tiled, tuning
from litenn.ops.matrix.problem import Axis, Estimate, Free, MatrixKernel, Problem, run_length
from litenn.ops.tensor_cores import OPERAND_TYPES, TensorCores, probe, working_cores
from litenn.ops.tensor_cores.probe import should_have_tensor_cores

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
    device, traits = target
    if traits.is_cpu:
        yield from cpu.estimates(name, problem, traits)
    elif run_length(problem.rows, "out") <= run_length(problem.columns, "out"):  # or stores would scatter
        if (cores := pipelined_cores(target, precision)) and pipelined.suits(problem):
            yield from pipelined.estimates(name, problem, traits, cores)
            return
        yield from gpu.estimates(name, problem, traits)
        is_async = next((each for each in (True, False) if has_tensor_cores(device, precision, each)), None)
        if is_async is not None and should_have_tensor_cores(traits) and precision not in OPERAND_TYPES:
            yield from tensor_cores.estimates(name, problem, traits, precision, is_async)


def pipelined_cores(target: Target, precision: str) -> TensorCores | None:
    """The tensor cores for a `precision` that names the type in which both operands are stored."""
    is_there = precision in OPERAND_TYPES and should_have_tensor_cores(target.traits)
    return working_cores(target.device, OPERAND_TYPES[precision]) if is_there else None


def has_tensor_cores(device: Device, precision: str, is_async: bool = False) -> bool:
    """Whether they serve this precision or stored type, and are in working order."""
    if precision == "float32" or not should_have_tensor_cores(device.traits, is_async):
        return False
    if precision in OPERAND_TYPES:
        return probe.works(device, TensorCores(OPERAND_TYPES[precision], is_async))
    return _works(device, precision, is_async)


@functools.cache
def _works(device: Device, precision: str, is_async: bool) -> bool:
    """No driver promises that PTX works. Try the largest tiles on a product that must come out exactly."""
    size = 64
    problem = Problem((), (Axis(size, size, 0, size),), (Axis(size, 0, 1, 1),), (Axis(size, 1, size, 0),))
    tiles = max(tensor_cores.tilings(device.traits, precision, is_async), key=lambda each: each.local_bytes)
    numbers = np.arange(size * size, dtype=np.float32).reshape(size, size) % 251
    operands = upload(numbers, device), upload(np.eye(size, dtype=np.float32)[::-1].copy(), device)
    product = graph.apply(tensor_cores.TensorCoreProduct("probe", problem, 1, tiles, (size, size)), *operands)
    try:
        return np.array_equal(download(product), numbers[:, ::-1])
    except (KernelError, DeviceError):
        return False
