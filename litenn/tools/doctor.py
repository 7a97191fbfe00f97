"""`litenn doctor`: checks and measures each device. Only child processes talk to the drivers."""

import importlib.metadata
import os
import platform
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from litenn.backend import discovery, fast_paths
from litenn.backend.errors import DeviceError
from litenn.backend.scratch import Scratch
from litenn.compiler.codegen.lanes import with_working_shuffle
from litenn.compiler.target import Target
from litenn.ops.matrix_units import working_units
from litenn.ops.matrix_units.probe import expected_units, works
from litenn.tools import inventory, limits, trials
from litenn.tools.checks import Check
from litenn.tools.isolation import ChildFailed, ChildTimedOut, isolated
from litenn.tools.transcript import Transcript
from litenn.tools.units import counted, duration, giga

_TOLERANCE = 1e-4  # of the largest expected value
_TOLERANCE_IN_16_BITS = 0.03
_PATIENCE = 180.0  # seconds for one probe, with its compilation
_FAST_PATHS = "fast paths"  # the name of the last line
_VARIABLES = ("LITENN_", "OCL_ICD_", "POCL_", "RUSTICL_")


class Finding(NamedTuple):
    text: str
    is_fault: bool = False
    is_fatal: bool = False  # whether the other probes would only fail in the same way


class Probe(NamedTuple):
    """A line of the report. `run` is called in a child process, where the device is the current one."""

    name: str
    run: Callable[[], Finding]
    is_check: bool = False  # whether a fault is reason to turn a fast path off


def checking(check: Check) -> Probe:
    return Probe(check.__name__.replace("_", " "), partial(_compare, check), is_check=True)


def measurements() -> list[Probe]:
    return [
        Probe("sub-groups", _sub_groups),
        Probe("matrix units' rate", _matrix_units_rate, is_check=True),
        Probe("matrix units", _matrix_units),
        Probe("bandwidth", _bandwidth),
        Probe("matmul rate", _matmul_rate),
        Probe("launch cost", _launch),
    ]


def doctor(probes: Sequence[Probe], transcript: Transcript, patience: float = _PATIENCE) -> bool:
    """Give the report, and return whether all is well."""
    transcript.say("\n".join(_system()))
    faults, devices = 0, []
    try:
        for device in isolated(_devices, lambda: patience):
            devices.append(device)
    except ChildFailed as error:
        transcript.say(f"\nFAULT in finding the default device: {error}")
        faults += 1
    width = max(map(len, [_FAST_PATHS, *(probe.name for probe in probes)]))
    for index, (heading, record) in enumerate(devices):
        transcript.say(f"\n{heading}")
        with Scratch("doctor", Path(tempfile.gettempdir())) as cache:
            for name, (text, is_fault, _) in _Examination(index, str(cache), patience).lines(probes, record):
                lines = textwrap.indent(f"{'FAULT: ' * is_fault}{text}", " " * (width + 4)).lstrip()
                transcript.say(f"  {name:{width}}  {lines}")
                faults += is_fault
    transcript.say(f"\nFound {counted(faults, 'fault')}." if faults else "\nAll is well.")
    return not faults


class _Examination:
    """Of one device. It starts with all fast paths on, and turns off those that make a check fail."""

    def __init__(self, index: int, cache: str, patience: float) -> None:
        self._index, self._cache, self._patience = index, cache, patience
        self._off: list[str] = []

    def lines(self, probes: Sequence[Probe], record: Path) -> Iterator[tuple[str, Finding]]:
        earlier, waiting, is_sound = fast_paths.turned_off(record), list(probes), True
        while waiting:
            for finding in self._findings(waiting[:], self._off):
                probe = waiting.pop(0)
                if not finding.is_fault:
                    yield probe.name, finding
            if not finding.is_fault:
                break
            if probe.is_check and (cure := self._cure(probe)) is not None:
                self._off += cure
                fast_paths.turn_off(record, {*earlier, *self._off})  # now, in case this run is cut short
                outcome = f"without {' and '.join(cure)}" if cure else "when tried again"
                finding = finding._replace(text=f"{finding.text}\nIt passes {outcome}.")
                is_sound &= bool(cure)
            elif finding.is_fatal:
                finding = finding._replace(text=f"{finding.text}\nThe rest is left out.")
                is_sound, waiting = False, []
            else:
                is_sound &= not probe.is_check
            yield probe.name, finding
        # While a fault is unexplained, nothing shows that the paths which were off are sound now.
        yield _FAST_PATHS, _recorded(record, set(self._off) if is_sound else {*earlier, *self._off})

    def _cure(self, probe: Probe) -> list[str] | None:
        """Turn all paths off, then each on again that does no harm. None if the first does not help."""
        suspects = [name for name in fast_paths.FAST_PATHS if name not in self._off]
        if not self._passes(probe, suspects):
            return None
        for name in tuple(suspects):
            if self._passes(probe, others := [each for each in suspects if each != name]):
                suspects = others
        return suspects

    def _passes(self, probe: Probe, suspects: Sequence[str]) -> bool:
        (finding,) = self._findings([probe], [*self._off, *suspects])
        return not finding.is_fault

    def _findings(self, probes: Sequence[Probe], off: Sequence[str]) -> Iterator[Finding]:
        """From one child, up to its first fault: a wrong kernel may have written anywhere."""
        work = partial(_examine, self._index, probes, self._cache, off)
        try:
            for _, finding in zip(probes, isolated(work, lambda: self._patience)):
                yield finding
                if finding.is_fault:
                    return
        except ChildFailed as error:
            yield Finding(str(error), is_fault=True, is_fatal=isinstance(error, ChildTimedOut))


def _recorded(record: Path, off: set[str]) -> Finding:
    names = ", ".join(sorted(off))
    if not fast_paths.turn_off(record, off):
        text = f"could not record that {names or 'none'} should be off; set LITENN_CACHE to a writable folder"
        return Finding(text, is_fault=True)
    return Finding(f"turned off for this device and driver: {names}" if off else "none is turned off")


def _system() -> list[str]:
    versions = ", ".join(f"{name} {_version(name)}" for name in ("litenn", "pyopencl", "numpy"))
    settings = [f"{name}={os.environ[name]}" for name in sorted(os.environ) if name.startswith(_VARIABLES)]
    return [versions, f"Python {platform.python_version()} on {platform.platform()}", *settings]


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"  # as when litenn runs from a clone


def _devices() -> Iterator[tuple[str, Path]]:
    """The heading of each, and its record of the paths that are off."""
    for index, device in enumerate(discovery.get_all()):
        traits = device.traits
        kernels = "CPUs" if traits.is_cpu else f"GPUs of the family {traits.family.name!r}"
        heading = f"{inventory.heading(index, device)}\n  {device.handle.version}\n  Kernels for {kernels}"
        yield heading, fast_paths.record_of(device.handle, traits)
    discovery.get_current()  # raises if there is none, and says what to install


def _examine(index: int, probes: Sequence[Probe], cache: str, off: Sequence[str]) -> Iterator[Finding]:
    # An empty cache has no path turned off, and keeps the checks' matrices from `litenn tune`.
    os.environ["LITENN_CACHE"] = cache
    discovery.set_current(index)
    device = discovery.get_current()
    device.traits = fast_paths.without(device.traits, off)
    try:
        _ = device.runtime
    except DeviceError as error:
        yield Finding(str(error), is_fault=True, is_fatal=True)
    else:
        yield from (probe.run() for probe in probes)


def _compare(check: Check) -> Finding:
    for result, expected in check():
        found, expected = np.asarray(result), np.asarray(expected, np.float64)
        error = np.abs(found.astype(np.float64) - expected).max() / np.abs(expected).max()
        if not error <= (_TOLERANCE_IN_16_BITS if found.itemsize == 2 else _TOLERANCE):
            return Finding(f"wrong results, with a relative error of {error:.2g}", is_fault=True)
    return Finding("ok")


def _sub_groups() -> Finding:
    """A driver is free to lay them out in a way that fails the probe, so that is no fault."""
    device = discovery.get_current()
    if shuffle := with_working_shuffle(device).shuffle:
        return Finding(f"in use, with {shuffle} shuffles")
    return Finding("not in use" + f", as {device.traits.shuffle} shuffles fail" * bool(device.traits.shuffle))


def _matrix_units() -> Finding:
    """Which instruction each type of operand gets. Products stay right when one fails its probe, but slow."""
    device, uses, failures = discovery.get_current(), [], []
    for operand_type in ("bf16", "f16", "tf32"):
        there = list(expected_units(device.traits, operand_type))
        uses += [repr(each) for each in there if works(device, each)][:1]
        failures += [f"{each!r} fails" for each in there if not works(device, each)]
    in_use = f"in use: {', '.join(uses)}" if uses else "not in use"
    return Finding("; ".join((*failures, in_use)), is_fault=bool(failures))


def _matrix_units_rate() -> Finding:
    """A card that nobody has timed may be better off without them."""
    device = discovery.get_current()
    if (units := working_units(Target(device, device.traits), "bf16")) is None:
        return Finding("none to time")
    ours, plain = (
        trials.flops_per_second(Target(device, fast_paths.without(device.traits, off)), "bfloat16")
        for off in ([], [fast_paths.MATRIX_UNITS])
    )
    rates = f"{giga(ours)} GFLOP/s by {units!r}" if ours else f"wrong results by {units!r}"
    return Finding(f"{rates}, against {giga(plain)} GFLOP/s by the plain kernel", is_fault=ours <= plain)


def _bandwidth() -> Finding:
    return Finding(f"{giga(limits.bytes_per_second(discovery.get_current()))} GB/s")


def _matmul_rate() -> Finding:
    return Finding(f"{giga(limits.flops_per_second(discovery.get_current()))} GFLOP/s in float32")


def _launch() -> Finding:
    return Finding(duration(limits.launch_seconds(discovery.get_current())))
