"""Runs and times the choices for a matrix problem on made-up data."""

import math
import time

import numpy as np

from litenn import graph
from litenn.backend.device import Device
from litenn.compiler.target import Target
from litenn.core.tensor import node_of, upload, wrap
from litenn.graph import FLOAT32, NARROW_TYPES, View
from litenn.ops.matrix.choice import Choice, choices
from litenn.ops.matrix.contraction import plain_product, tiled_product
from litenn.ops.matrix.problem import Axis, Problem
from litenn.runtime import eager
from litenn.runtime.binding import executable

_BURST_SECONDS = 0.004
_LAUNCHES_A_BURST = 50
_SIZE = 1024  # of the products whose rate is measured


class Trial:
    """The data are 0 and 1, so that every right kernel gives the same bits in every precision.

    With mixed signs, RDNA3's matrix units would not.
    """

    def __init__(self, problem: Problem, device: Device, precision: str = "float32") -> None:
        self._device = device
        self._dtype = next((each for each in NARROW_TYPES if each.name == precision), FLOAT32)
        kept = sorted((*problem.batch, *problem.rows, *problem.columns), key=lambda axis: -axis.out)
        self._shape = tuple(axis.size for axis in kept)
        axes = [*kept, *problem.k]
        sizes = tuple(axis.size for axis in axes)
        a, b = self._operands = [
            self._operand(sizes, tuple(getattr(axis, name) for axis in axes)) for name in "ab"
        ]
        self._expected = wrap(plain_product(a, b, self._shape))
        eager.compute([node_of(self._expected)])

    def seconds(self, choice: Choice) -> float:
        """The time of one run, or infinity if the result differs from the plain kernel's."""
        a, b = self._operands
        result = tiled_product(choice, a, b, self._shape).base
        program = graph.Program([a.base, b.base], [], [result])
        plan = executable(program)
        buffers = [buffer for x in (a, b) if (buffer := x.base.buffer)]

        def burst(count: int) -> float:
            start = time.perf_counter()
            for _ in range(count):
                plan.run(buffers, [])
            self._device.wait()
            return (time.perf_counter() - start) / count

        found = graph.stored(
            (buffers + plan.run(buffers, []))[plan.results[program.places[result]]],
            self._shape,
            FLOAT32,
            self._device,
        )
        if not (wrap(found) == self._expected).min():
            return math.inf
        count = min(math.ceil(_BURST_SECONDS / burst(1)), _LAUNCHES_A_BURST)
        return min(burst(count) for _ in range(3))

    def _operand(self, sizes: tuple[int, ...], strides: tuple[int, ...]) -> graph.Node:
        lowest, highest = View(sizes, strides).bounds
        data = np.random.default_rng(0).integers(0, 2, highest - lowest + 1, np.int8).astype(self._dtype)
        return graph.viewed(upload(data, self._device), View(sizes, strides, -lowest))


def flops_per_second(target: Target, precision: str) -> float:
    """Over three products whose operands lie as in a layer's three passes. 0 if a result is wrong."""
    along_k, across_k, seconds = (_SIZE, 1), (1, _SIZE), 0.0
    for (a_row, a_k), (b_column, b_k) in ((along_k, along_k), (along_k, across_k), (across_k, across_k)):
        axes = Axis(_SIZE, a_row, 0, _SIZE), Axis(_SIZE, 0, b_column, 1), Axis(_SIZE, a_k, b_k, 0)
        problem = Problem((), *((axis,) for axis in axes))
        best, *_ = choices("matmul", problem, target, precision)
        seconds += Trial(problem, target.device, precision).seconds(best)
    return 3 * 2 * _SIZE**3 / seconds
