"""What `litenn tune` works from and leaves behind: a file in the cache for each problem a device met."""

import contextlib
import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from litenn.backend.cache import cache_folder, write_to_cache
from litenn.backend.device import Device
from litenn.ops.matrix.problem import Axis, Problem

_UNREADABLE = (OSError, ValueError, TypeError, KeyError)
_WINNERS = "has-winners"  # an empty file. Without it, a new size needs no look at the disk
_MOST_NOTED = 256  # for each cache and process: sizes that vary would fill the disk
_noted: defaultdict[Path, Iterator[int]] = defaultdict(itertools.count)


class Entry(NamedTuple):
    problem: Problem
    precision: str
    winner: str | None  # the label of the fastest choice; None until tuned


def note(device: Device, problem: Problem, precision: str) -> None:
    """A problem that is new is noted for the next `litenn tune`, within a limit."""
    if not _path(device, problem, precision).exists() and next(_noted[cache_folder()]) < _MOST_NOTED:
        store(device, Entry(problem, precision, None))


def has_winners(device: Device) -> bool:
    return (_folder(device) / _WINNERS).exists()


def winner(device: Device, problem: Problem, precision: str) -> str | None:
    """What tuning found best."""
    try:
        return _read(_path(device, problem, precision)).winner
    except _UNREADABLE:
        return None


def store(device: Device, entry: Entry) -> bool:
    """Returns whether the cache could be written."""
    path, text = _path(device, entry.problem, entry.precision), json.dumps(entry._asdict())
    return write_to_cache(path, text.encode()) and (
        not entry.winner or write_to_cache(path.with_name(_WINNERS), b"")
    )


def entries(device: Device) -> Iterator[Entry]:
    """The problems that the device has met, the latest first."""
    for path in sorted(_folder(device).glob("*.json"), key=lambda path: -path.stat().st_mtime):
        with contextlib.suppress(*_UNREADABLE):
            yield _read(path)


def _read(path: Path) -> Entry:
    fields = json.loads(path.read_bytes())
    problem = Problem(*(tuple(Axis(*axis) for axis in axes) for axes in fields["problem"]))
    return Entry(problem, fields["precision"], fields["winner"])


def _folder(device: Device) -> Path:
    return cache_folder() / "tuning" / _digest((device.name, device.handle.driver_version, device.traits))


def _path(device: Device, problem: Problem, precision: str) -> Path:
    return _folder(device) / f"{_digest((problem, precision))}.json"


def _digest(key: object) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:24]
