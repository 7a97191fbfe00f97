"""`nn.profile`: which kernels ran, for how long, and for which line of the program."""

from __future__ import annotations

import json
import os
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from litenn.backend import discovery, events
from litenn.backend.device import Device
from litenn.compiler.description import Description, Site
from litenn.core.context import forbid_in_jit
from litenn.core.sites import current_site
from litenn.tools.console import printable
from litenn.tools.timeline import KernelProfile, Timeline
from litenn.tools.units import duration, giga

_EVENTS_KEPT = 8192  # more than a queue is deep, so reading the oldest does not hold the device up
_ROWS = 30
_HEADINGS: tuple[str, ...] = ("kernel", "launches", "time", "share", "GB/s", "GFLOP/s", "line")


class Profile:
    """Records the launches of all threads and devices while its `with` block runs."""

    def __init__(self) -> None:
        self._timeline = Timeline()
        self._unread: deque[tuple[Device, Description, Sequence[Site], events.Event]] = deque()
        self._lock = threading.Lock()

    def __enter__(self) -> Profile:
        forbid_in_jit("start a profile", "Put the call inside `with nn.profile()`")
        events.observers.append(self._observe)
        return self

    def __exit__(self, *details: object) -> None:
        events.observers.remove(self._observe)
        self._read()

    @property
    def launches(self) -> int:
        """How many launches there were."""
        return len(self._read().spans)

    @property
    def kernels(self) -> list[KernelProfile]:
        """Each with its `name`, `source`, `launches` and `seconds`; the one that took longest comes first."""
        return sorted(self._read().kernels, key=lambda kernel: -kernel.seconds)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write a page that shows each kernel. The first call measures the device, for the roofline."""
        from litenn.tools.report.page import render  # late, as Pygments would slow down `import litenn`

        Path(path).write_text(render(self._read()), encoding="utf-8", errors="backslashreplace")

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the launches in Chrome's trace format, which Perfetto opens."""
        timeline = self._read()
        tracks = {device: {"pid": 1, "tid": number} for number, device in enumerate(timeline.devices, 1)}
        names = [
            {"ph": "M", "name": "thread_name", "args": {"name": device.name}, **track}
            for device, track in tracks.items()
        ]
        launches = [
            {"ph": "X", "cat": "kernel", "name": kernel.name, "ts": 1e6 * start, "dur": 1e6 * seconds}
            | {"args": _details(kernel), **tracks[kernel.device]}
            for kernel, start, seconds in timeline.spans
        ]
        Path(path).write_text(json.dumps({"traceEvents": [*names, *launches]}), encoding="utf-8")

    def __repr__(self) -> str:
        timeline, kernels = self._read(), self.kernels
        total = timeline.seconds or 1.0
        rows = [_HEADINGS] if kernels else []
        rows += [_row(kernel, total) for kernel in kernels[:_ROWS]]
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), line])
            for name, *figures, line in rows
        ]
        if rest := kernels[_ROWS:]:
            lines.append(f"and {len(rest)} more, which took {duration(sum(each.seconds for each in rest))}")
        return printable("\n".join(filter(None, (timeline.summary(), *lines, timeline.advice()))))

    def _observe(
        self, handle: object, launched: Sequence[events.Event], descriptions: Sequence[Description]
    ) -> None:
        device = next(each for each in discovery.get_all() if each.handle == handle)
        here = (current_site(),)
        self._unread.extend(
            (device, each, each.sites or here, event) for each, event in zip(descriptions, launched)
        )
        self._read(leave=_EVENTS_KEPT)

    def _read(self, leave: int = 0) -> Timeline:
        with self._lock:
            while len(self._unread) > leave:
                device, description, sites, event = self._unread.popleft()
                self._timeline.add(device, description, sites, *events.nanoseconds(event, device.handle))
        return self._timeline


def profile() -> Profile:
    """Use as `with nn.profile() as p:`. Run the code once before, so that its kernels are compiled."""
    return Profile()


def _row(kernel: KernelProfile, total: float) -> tuple[str, ...]:
    site = next(iter(kernel.sites))
    return (
        kernel.name,
        f"{kernel.launches:,}",
        duration(kernel.seconds),
        f"{kernel.seconds / total:.0%}",
        giga(kernel.bytes_per_second),
        giga(kernel.flops_per_second),
        f"{Path(site.file).name}:{site.line}",
    )


def _details(kernel: KernelProfile) -> dict[str, str]:
    description = kernel.description
    return {
        "ops": ", ".join(description.ops),
        "reads": " ".join(map(str, description.reads)),
        "writes": " ".join(map(str, description.writes)),
        "lines": ", ".join(f"{site.file}:{site.line}" for site in kernel.sites),
    }
