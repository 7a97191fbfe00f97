"""What a profile holds: each launch with its time, and the launches of each kernel added up."""

import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from litenn.backend.device import Device
from litenn.backend.source import Source
from litenn.compiler.description import Description, Site
from litenn.tools.console import printable
from litenn.tools.units import counted, duration


@dataclass(eq=False)
class KernelProfile:
    """All launches of one kernel on one set of shapes. `seconds` is their sum."""

    name: str
    source: str = field(repr=False)
    launches: int
    seconds: float
    device: Device = field(repr=False)
    description: Description = field(repr=False)
    sites: dict[Site, None] = field(repr=False, default_factory=dict)  # the user's lines, in order

    @property
    def bytes_per_second(self) -> float:
        return self._rate(self.description.byte_count)

    @property
    def flops_per_second(self) -> float:
        return self._rate(self.description.flops)

    def _rate(self, amount: int) -> float:
        return amount * self.launches / self.seconds if self.seconds else 0.0  # some clocks are coarse


class TimedLaunch(NamedTuple):
    """One launch. It starts this many seconds after its device's first."""

    kernel: KernelProfile
    start: float
    seconds: float


class Timeline:
    def __init__(self) -> None:
        self.spans: list[TimedLaunch] = []
        self._kernels: dict[object, KernelProfile] = {}
        self._origins: dict[Device, int] = {}
        self._parts: dict[Callable[[], Source], dict[KernelProfile, None]] = {}
        self._saved_launches = 0

    def add(
        self, device: Device, description: Description, sites: Sequence[Site], start: int, end: int
    ) -> None:
        """Note a launch, which ran from `start` to `end` in its device's nanoseconds."""
        key = (device, description._replace(sites=(), merged_into=None))
        if key not in self._kernels:
            source = description.source
            self._kernels[key] = KernelProfile(
                source.name, printable(str(source)), 0, 0.0, device, description
            )
        kernel = self._kernels[key]
        span = TimedLaunch(
            kernel, 1e-9 * (start - self._origins.setdefault(device, start)), 1e-9 * (end - start)
        )
        kernel.launches += 1
        kernel.seconds += span.seconds
        kernel.sites.update(dict.fromkeys(sites))
        self.spans.append(span)
        if merged := description.merged_into:
            self._parts.setdefault(merged.merged_source, {})[kernel] = None
            self._saved_launches += merged.position > 0

    @property
    def kernels(self) -> list[KernelProfile]:
        """In the order of their first launches."""
        return list(self._kernels.values())

    @property
    def devices(self) -> list[Device]:
        return list(self._origins)

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def merged(self) -> dict[Source, list[KernelProfile]]:
        """Each merged kernel, with those that it has as jobs. A profile launches them one by one."""
        return {source(): list(parts) for source, parts in self._parts.items()}

    def summary(self) -> str:
        if not self.spans:
            return "No kernel was launched."
        fewest = counted(len(self.spans) - self._saved_launches, "launch", "launches")
        return (
            f"{counted(len(self.spans), 'launch', 'launches')} of {counted(len(self.kernels), 'kernel')} "
            f"took {duration(self.seconds)} on {' and '.join(device.name for device in self.devices)}."
        ) + f" Outside a profile, they merge into {fewest}." * bool(self._saved_launches)

    def advice(self) -> str | None:
        """Goes by the median pause between launches, which a compilation or a slow host read hardly moves."""
        pauses = [
            later.start - earlier.start - earlier.seconds
            for earlier, later in itertools.pairwise(self.spans)
            if earlier.kernel.device is later.kernel.device
        ]
        if self._saved_launches or not pauses or statistics.median(pauses) * len(pauses) <= self.seconds:
            return None
        return (
            f"Bound by launches: a kernel takes {duration(self.seconds / len(self.spans))} on average, "
            f"and then the device waits {duration(statistics.median(pauses))} for the next. "
            "Put the step under nn.jit, or use a larger batch."
        )
