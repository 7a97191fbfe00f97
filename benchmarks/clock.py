"""Time `python` from its start to its exit, as it trains Fashion-MNIST to an accuracy, beside PyTorch.

Each side runs once with empty caches, and then with those that this run has filled. PyTorch gets CUDA if
litenn runs on a GPU. Other flags, such as --data and --epochs, go to the sample and to its twin.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SAMPLE, TWIN = ROOT / "samples" / "against_the_clock.py", ROOT / "benchmarks" / "clock_twin.py"
# Where litenn, PyTorch and the drivers keep what they compile.
CACHES = (
    *("LITENN_CACHE", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "NEO_CACHE_DIR", "MESA_SHADER_CACHE_DIR"),
    *("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "PYTORCH_KERNEL_CACHE_PATH", "XDG_CACHE_HOME", "TMPDIR"),
)
DESCRIBE_DEVICE = "import litenn as nn; d = nn.devices.get_current(); print(d.traits.is_cpu, d.name)"


class Run(NamedTuple):
    seconds: float
    accuracy: float


def python(*arguments: object, **variables: str) -> str:
    paths = filter(None, (str(ROOT), str(SAMPLE.parent), os.getenv("PYTHONPATH")))
    environment = os.environ | variables | {"PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"python {arguments[0]} failed:\n{done.stderr}")
    return done.stdout


def timed(command: list[object], cache: str) -> Run:
    start = time.perf_counter()
    output = python(*command, **dict.fromkeys(CACHES, cache))
    return Run(time.perf_counter() - start, float(re.findall(r"test accuracy (\S+)", output)[-1]))


def cold_and_warm(command: list[object], warm_runs: int) -> list[Run]:
    """Each run has another seed."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        return [timed([*command, "--seed", seed], cache) for seed in range(1 + warm_runs)]


def row(name: str, runs: list[Run], target: float) -> str:
    cold, *warm = runs
    accuracies = [run.accuracy for run in runs]
    cells = (
        f"{cold.seconds:.1f} s",
        f"{statistics.median(run.seconds for run in warm):.1f} s",
        f"{min(accuracies):.1%} to {max(accuracies):.1%}",
        f"{sum(each >= target for each in accuracies)} of {len(runs)}",
    )
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--target", type=float, default=0.88, help="the accuracy that each run must reach")
    parser.add_argument("--warm-runs", type=int, default=3)
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    options, recipe = parser.parse_known_args()
    if options.warm_runs < 1:
        parser.error("--warm-runs must be at least 1")

    is_cpu, device_name = python("-c", DESCRIBE_DEVICE).strip().split(" ", 1)
    twin = [TWIN, "--device", "cpu" if is_cpu == "True" else "cuda"]
    sides = {"litenn": [SAMPLE], "PyTorch": twin}
    if options.compile:
        sides["torch.compile"] = [*twin, "--compile"]
    print(f"| {device_name} | Cold | Warm | Accuracy | Reached {options.target:.1%} |\n|---|---|---|---|---|")
    missed = []
    for name, command in sides.items():
        runs = cold_and_warm([*command, *recipe], options.warm_runs)
        print(row(name, runs, options.target), flush=True)
        missed += [name] if any(run.accuracy < options.target for run in runs) else []
    if missed:
        sys.exit(f"{' and '.join(missed)} missed the target, so those times do not count")


if __name__ == "__main__":
    main()
