"""`litenn tune`: times the choices of tiles for the matrix problems that a device has met."""

import math
import time
from collections.abc import Iterator
from functools import partial

from litenn.backend import discovery
from litenn.backend.cache import cache_folder
from litenn.backend.device import Device
from litenn.backend.errors import KernelError
from litenn.compiler.target import Target
from litenn.ops.matrix import tuning
from litenn.ops.matrix.choice import Choice, choices
from litenn.ops.matrix.tuning import Entry
from litenn.runtime.launches import GroupTooLarge
from litenn.tools.isolation import ChildTimedOut, isolated
from litenn.tools.trials import Trial
from litenn.tools.units import counted, duration

_FEWEST_TRIED = 4  # for a problem. Better to leave some problems for the next run than to skim all
_CLEARLY_FASTER = 0.97  # a smaller gain may be noise
_GRACE = 2.0  # seconds to finish the last candidate


def tune(seconds: float) -> None:
    """The search runs in a child process, which can be stopped on time even in the middle of a kernel."""
    deadline = time.time() + seconds
    try:
        for line in isolated(partial(search, deadline), lambda: deadline + _GRACE - time.time()):
            print(line, flush=True)
    except ChildTimedOut:
        print("The time is up. What was found is stored; run again, with more --seconds, to go on.")


def search(deadline: float) -> Iterator[str]:
    """Store the winners for the current device, and give the lines of a report on the way."""
    device = discovery.get_current()
    entries = sorted(tuning.entries(device), key=_urgency)
    if not entries:
        yield "This device has met no matmul or convolution yet. Run your program once, then tune again."
        return
    yield f"Tuning {counted(len(entries), 'problem')} on {device.name}."
    for position, entry in enumerate(entries):
        left = deadline - time.time()
        if left <= 0:
            yield f"The time is up. Run again to tune the other {len(entries) - position}."
            break
        yield _tune_one(device, entry, time.time() + left / (len(entries) - position), deadline)
    yield f"The winners are in {cache_folder()}, and programs use them from their next start."


def _urgency(entry: Entry) -> tuple[bool, int]:
    """Those not yet tuned come first, and among them the largest, which have most to gain."""
    return entry.winner is not None, -math.prod(entry.problem.sizes)


def _tune_one(device: Device, entry: Entry, slot_ends: float, deadline: float) -> str:
    """Start with the choice that is in use, then go through the others, the most promising first."""
    options = choices("matmul", entry.problem, Target(device, device.traits), entry.precision)
    options.sort(key=lambda option: option.label != entry.winner)
    trial = Trial(entry.problem, device, entry.precision)
    times: dict[Choice, float] = {}
    best = options[0]
    for option in options:
        if times and time.time() > (slot_ends if len(times) >= _FEWEST_TRIED else deadline):
            break
        times[option] = _seconds(trial, option)
        if times[option] < _CLEARLY_FASTER * times[best]:
            times[best] = min(times[best], _seconds(trial, best))  # its first time may have been bad luck
        if times[option] < _CLEARLY_FASTER * times[best]:
            best = option
            _store(device, entry, best)  # at once, since the time may run out in the next trial

    failures = sum(seconds == math.inf for seconds in times.values())
    if failures == len(times):
        raise KernelError(f"no kernel computes {_name(entry)} rightly. Run `litenn doctor`")
    if len(times) >= min(_FEWEST_TRIED, len(options)):
        _store(device, entry, best)
    before = times[options[0]]
    return (
        f"  {_name(entry):44} {'failed' if before == math.inf else duration(before):>8} to "
        f"{duration(times[best]):>8}, best of {len(times)}{f', {failures} rejected' * bool(failures)}"
    )


def _store(device: Device, entry: Entry, winner: Choice) -> None:
    if not tuning.store(device, entry._replace(winner=winner.label)):
        raise OSError(f"cannot write to {cache_folder()}; set LITENN_CACHE to another folder")


def _seconds(trial: Trial, option: Choice) -> float:
    try:
        return trial.seconds(option)
    except (KernelError, GroupTooLarge):
        return math.inf


def _name(entry: Entry) -> str:
    batches, rows, columns, k = entry.problem.sizes
    return f"{f'{batches} of ' * (batches > 1)}({rows}, {k}) @ ({k}, {columns}), {entry.precision}"
