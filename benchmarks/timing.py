"""The one way in which everything here is timed."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

BURSTS = 5
SECONDS_A_BURST = 0.4


class Timing(NamedTuple):
    first_seconds: float
    milliseconds: float


def measure(step: Callable[[], object], wait: Callable[[], object]) -> Timing:
    """Time the first call and then, after a warm-up, the median of five bursts that each end in a wait."""

    def burst(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        wait()
        return (time.perf_counter() - start) / count

    first = burst(1)
    burst(3)
    count = max(1, min(200, int(SECONDS_A_BURST / burst(1))))
    return Timing(first, 1e3 * statistics.median(burst(count) for _ in range(BURSTS)))
