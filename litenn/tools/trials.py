"""Runs and times the choices for a matrix problem on made-up data."""

import math
import time

import numpy as np

from litenn import graph
from litenn.backend.device import Device
from litenn.core.tensor import node_of, upload, wrap
from litenn.graph import FLOAT32, NARROW_TYPES, View
from litenn.ops.matrix.choice import Choice
from litenn.ops.matrix.contraction import plain_product, tiled_product
from litenn.ops.matrix.problem import Problem
from litenn.runtime import eager
from litenn.runtime.binding import executable

_BURST_SECONDS = 0.004
_LAUNCHES_A_BURST = 50


class Trial:
    """The data are -1, 0 and 1, so that every right kernel gives the same bits in every precision."""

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
        reaches = [(size - 1) * stride for size, stride in zip(sizes, strides)]
        data = (
            np.random.default_rng(0).integers(-1, 2, sum(map(abs, reaches)) + 1, np.int8).astype(self._dtype)
        )
        return graph.viewed(
            upload(data, self._device), View(sizes, strides, -sum(min(each, 0) for each in reaches))
        )
