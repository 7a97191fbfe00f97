"""Lays out a roofline chart: speed against operations for each byte moved, both on logarithmic axes."""

import math
from collections.abc import Sequence

from litenn.tools.limits import Roofline
from litenn.tools.timeline import KernelProfile

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 372, 10, 166  # in the units of the page's SVG


class _Axis:
    """Spans whole powers of ten around `values`."""

    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        self._low = math.floor(math.log10(min(values)))
        self._high = math.floor(math.log10(max(values))) + 1
        self.start, self.end = start, end
        self.lowest = 10.0**self._low

    def __call__(self, value: float) -> float:
        share = (math.log10(max(value, self.lowest)) - self._low) / (self._high - self._low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        powers = range(self._low, self._high + 1, 1 + (self._high - self._low) // 7)
        return [(self(10.0**power), f"{10.0**power:,.{max(-power, 0)}f}") for power in powers]


class Chart:
    def __init__(self, roof: Roofline, kernels: Sequence[KernelProfile]) -> None:
        self.roof = roof
        points = {
            kernel: (kernel.flops_per_second / kernel.bytes_per_second, kernel.flops_per_second / 1e9)
            for kernel in kernels
            if kernel.flops_per_second and kernel.bytes_per_second
        }
        ridge, peak = roof.flops_per_second / roof.bytes_per_second, roof.flops_per_second / 1e9
        x = self.x = _Axis([ridge / 10, 2 * ridge, *(point[0] for point in points.values())], _LEFT, _RIGHT)
        lowest_roof = peak * x.lowest / ridge
        y = self.y = _Axis([lowest_roof, peak, *(point[1] for point in points.values())], _BOTTOM, _TOP)
        self.line = f"{x.start},{y(lowest_roof)} {x(ridge)},{y(peak)} {x.end},{y(peak)}"
        self.dots = {kernel: (x(intensity), y(speed)) for kernel, (intensity, speed) in points.items()}

    def standing(self, kernel: KernelProfile) -> tuple[str, float]:
        """Which roof is over the kernel, "memory" or "arithmetic", and what share of it is reached."""
        shares = {
            "memory": kernel.bytes_per_second / self.roof.bytes_per_second,
            "arithmetic": kernel.flops_per_second / self.roof.flops_per_second,
        }
        return max(shares.items(), key=lambda item: item[1])
