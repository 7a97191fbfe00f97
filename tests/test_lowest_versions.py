"""The lowest versions that pyproject.toml allows are ones that work."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXTRAS = ("cpu", "hub", "images", "onnx", "plot", "tables", "text")  # the others need MPI or PyTorch
TEST_TOOLS = ("hypothesis", "onnxruntime", "pytest")
TESTS = """
    tests/backend/test_backend.py tests/core/test_arrays.py tests/modules/test_optim.py
    tests/modules/test_state.py tests/io/test_files.py tests/io/test_files_in_16_bits.py
    tests/io/test_onnx_import.py tests/io/test_onnx_scan.py tests/tools/test_profiler.py
    tests/tools/test_report.py tests/samples/test_fine_tune.py
    tests/samples/test_table_classifier.py
"""
WHAT_THOSE_LEAVE_OUT = """
import gpt2_lora, plots
plots.figure(1, 1).add_subplot().plot([1, 2])
tokenizer = gpt2_lora.read_tokenizer(gpt2_lora.download())
assert tokenizer.decode(tokenizer.encode("naïve").ids) == "naïve"
"""


def run(*command, folder=ROOT):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_the_lowest_versions_work(tmp_path):
    tomllib = pytest.importorskip("tomllib", reason="it came with Python 3.11")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [each for name in EXTRAS for each in project["optional-dependencies"][name]]
    lowest = [each.replace(">=", "==") for each in project["dependencies"] + extras]
    assert all("==" in each for each in lowest)

    python = tmp_path / ("Scripts" if os.name == "nt" else "bin") / "python"
    run(sys.executable, "-m", "venv", tmp_path)
    run(python, "-m", "pip", "install", "--only-binary=:all:", *lowest, *TEST_TOOLS)
    run(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-W", "error::UserWarning", *TESTS.split())
    run(python, "-c", WHAT_THOSE_LEAVE_OUT, folder=ROOT / "samples")
