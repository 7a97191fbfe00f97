"""`litenn doctor`: checks and measures each device. Only child processes talk to the drivers."""

import importlib.metadata
import os
import platform
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from litenn.backend import discovery
from litenn.ops.matrix.choice import has_tensor_cores
from litenn.ops.tensor_cores.probe import should_have_tensor_cores
from litenn.tools import inventory, limits
from litenn.tools.checks import Check
from litenn.tools.isolation import ChildFailed, ChildTimedOut, isolated
from litenn.tools.units import counted, duration, giga

_TOLERANCE = 1e-4  # of the largest expected value
_PATIENCE = 180.0  # seconds for one probe, with its compilation
_TENSOR_CORES = {"wgmma": True, "mma": False}  # whether each is asynchronous; the faster first
_VARIABLES = ("LITENN_", "OCL_ICD_", "POCL_")


class Finding(NamedTuple):
    text: str
    is_fault: bool = False


class Probe(NamedTuple):
    """A line of the report. `run` is called in a child process, where the device is the current one."""

    name: str
    run: Callable[[], Finding]


def checking(check: Check) -> Probe:
    return Probe(check.__name__.replace("_", " "), partial(_compare, check))


def measurements() -> list[Probe]:
    return [
        Probe("tensor cores", _tensor_cores),
        Probe("bandwidth", _bandwidth),
        Probe("matmul rate", _matmul_rate),
        Probe("launch cost", _launch),
    ]


def doctor(probes: Sequence[Probe], patience: float = _PATIENCE) -> bool:
    """Print the report, and return whether all is well."""
    print(*_system(), sep="\n", flush=True)
    faults, headings = 0, []
    try:
        for heading in isolated(_headings, lambda: patience):
            headings.append(heading)
    except ChildFailed as error:
        print(f"\nFAULT in finding the default device: {error}")
        faults += 1
    width = max(len(probe.name) for probe in probes)
    for index, heading in enumerate(headings):
        print(f"\n{heading}", flush=True)
        for probe, (text, is_fault) in zip(probes, _findings(index, probes, patience)):
            lines = textwrap.indent(f"{'FAULT: ' * is_fault}{text}", " " * (width + 4)).lstrip()
            print(f"  {probe.name:{width}}  {lines}", flush=True)
            faults += is_fault
    print(f"\nFound {counted(faults, 'fault')}." if faults else "\nAll is well.")
    return not faults


def _system() -> list[str]:
    versions = ", ".join(f"{name} {_version(name)}" for name in ("litenn", "pyopencl", "numpy"))
    settings = [f"{name}={os.environ[name]}" for name in sorted(os.environ) if name.startswith(_VARIABLES)]
    return [versions, f"Python {platform.python_version()} on {platform.platform()}", *settings]


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"  # as when litenn runs from a clone


def _headings() -> Iterator[str]:
    for index, device in enumerate(discovery.get_all()):
        yield f"{inventory.heading(index, device)}\n  {device.handle.version}"
    discovery.get_current()  # raises if there is none, and says what to install


def _findings(index: int, probes: Sequence[Probe], patience: float) -> Iterator[Finding]:
    """After a failure, a new child takes up the rest. After a hang, the rest would only hang as well."""
    done = 0
    while done < len(probes):
        try:
            with tempfile.TemporaryDirectory() as cache:
                for finding in isolated(partial(_examine, index, probes[done:], cache), lambda: patience):
                    done += 1
                    yield finding
        except ChildFailed as error:
            done = len(probes) if isinstance(error, ChildTimedOut) else done + 1
            yield Finding(str(error), is_fault=True)


def _examine(index: int, probes: Sequence[Probe], cache: str) -> Iterator[Finding]:
    os.environ["LITENN_CACHE"] = cache  # or `litenn tune` would spend its time on the checks' matrices
    discovery.set_current(index)
    return (probe.run() for probe in probes)


def _compare(check: Check) -> Finding:
    errors = [
        np.abs(found.numpy() - expected.astype(np.float64)).max() / np.abs(expected).max()
        for found, expected in check()
    ]
    worst = np.max(errors)
    if worst <= _TOLERANCE:
        return Finding("ok")
    return Finding(f"wrong results, with a relative error of {worst:.2g}", is_fault=True)


def _tensor_cores() -> Finding:
    """Which kernels each precision gets. Products stay right when a path fails its probe, but slow."""
    device, paths, failures = discovery.get_current(), [], []
    for precision in ("tf32", "bf16", "bfloat16", "float16"):
        there = [
            each for each in _TENSOR_CORES if should_have_tensor_cores(device.traits, _TENSOR_CORES[each])
        ]
        working = [each for each in there if has_tensor_cores(device, precision, _TENSOR_CORES[each])]
        paths.append(f"{precision} uses {working[0] if working else 'the float32 kernels'}")
        failures += [f"{each} fails for {precision}" for each in there if each not in working]
    return Finding(", ".join(failures + paths), is_fault=bool(failures))


def _bandwidth() -> Finding:
    return Finding(f"{giga(limits.bytes_per_second(discovery.get_current()))} GB/s")


def _matmul_rate() -> Finding:
    return Finding(f"{giga(limits.flops_per_second(discovery.get_current()))} GFLOP/s in float32")


def _launch() -> Finding:
    return Finding(duration(limits.launch_seconds(discovery.get_current())))
