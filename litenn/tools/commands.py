"""The command line."""

import argparse
import io
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from litenn.backend.errors import DeviceError
from litenn.tools import checks, doctor, inventory, tuner
from litenn.tools.console import SPELLED
from litenn.tools.isolation import ChildFailed
from litenn.tools.transcript import Transcript

_REPORT = Path("litenn-doctor.txt")
_INTERRUPTED = 130  # what shells report for Ctrl-C


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit code."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=SPELLED)
    try:
        if options.command == "doctor":
            return 0 if _run_doctor(options.output) else 1
        if options.command == "devices":
            inventory.list_devices()
        else:
            tuner.tune(options.seconds)
    except (DeviceError, ChildFailed, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _run_doctor(output: Path | None) -> bool:
    """A report is worth having even in a folder that cannot be written, unless a file was asked for."""
    path = output or _REPORT
    try:
        transcript, ending = Transcript(path), f"This report is in {path}, to attach to a bug."
    except OSError as error:
        ending = f"cannot write the report to {path}: {error.strerror}. Give --output another file"
        if output:
            raise ValueError(ending) from None
        transcript = Transcript()
    is_well = doctor.doctor([*map(doctor.checking, checks.ALL), *doctor.measurements()], transcript)
    print(ending)
    return is_well


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="litenn", description="Look after this machine's OpenCL devices.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose)

    command("devices", "list the devices, and mark the default")
    check = command("doctor", "check and measure each device, and turn off the fast paths that fail")
    check.add_argument("--output", type=Path, metavar="FILE", help=f"for the report (default: {_REPORT})")
    tune = command("tune", "find the best tiles for the matmuls and convolutions that this device has run")
    tune.add_argument("--seconds", type=_seconds, default=60.0, help="how long to search (default: 60)")
    return parser


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 86_400:
        raise argparse.ArgumentTypeError(f"must be a number above 0 and at most a day's 86400, not {text!r}")
    return seconds
