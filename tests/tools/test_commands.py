"""`litenn devices` and `litenn tune`."""

import dataclasses
import math
import subprocess
import sys
import time

import pytest
from checks import assert_close, child_environment, normal

import litenn as nn
from litenn.backend import discovery
from litenn.compiler.target import Target
from litenn.ops.matrix import choice, tuning
from litenn.tools import tuner
from litenn.tools.commands import main


def litenn(*arguments, cwd=None, **variables):
    command = [sys.executable, "-m", "litenn", *arguments]
    return subprocess.run(
        command, cwd=cwd, env=child_environment(**variables), capture_output=True, encoding="utf-8"
    )


def test_devices_marks_the_default(capsys, monkeypatch):
    *_, last = devices = nn.devices.get_all()
    monkeypatch.setattr(discovery, "_current", last)
    assert main(["devices"]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if not line.startswith(" ")]
    assert len(lines) == len(devices)
    assert [line for line in lines if "(default)" in line] == [f"{len(devices) - 1}: {last.name} (default)"]


@pytest.mark.parametrize("command", ["devices", "doctor", "tune"])
def test_with_no_driver_it_says_what_to_install(command, tmp_path):
    done = litenn(
        command, cwd=tmp_path, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES="", POCL_DEVICES="none"
    )
    assert done.returncode == 1
    assert "found no OpenCL device. Install" in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


@pytest.fixture
def product(tmp_path, monkeypatch):
    """Runs a matmul as a new process would, on a cache of its own. Returns the kernel's source."""
    monkeypatch.setenv("LITENN_CACHE", str(tmp_path))
    a, b = normal(37, 53), normal(53, 41)

    def run():
        choice.choose.cache_clear()
        with nn.profile() as p:
            assert_close(nn.jit(nn.matmul)(a, b), a @ b)
        return {kernel.source for kernel in p.kernels}

    yield run
    choice.choose.cache_clear()


def search(monkeypatch, seconds_of_choices):
    """The report of a search in which the first choices take these times, and the rest a second."""
    order = {}

    def seconds(trial, option):
        return [*seconds_of_choices, 1.0][min(order.setdefault(option, len(order)), len(seconds_of_choices))]

    monkeypatch.setattr(tuner.Trial, "seconds", seconds)
    return "\n".join(tuner.search(time.time() + 600)), list(order)


def test_the_fastest_right_choice_is_stored_and_then_used(product, device, monkeypatch):
    before = product()
    report, tried = search(monkeypatch, [0.004, math.inf, 0.002, 0.00199])
    assert [entry.winner for entry in tuning.entries(device)] == [tried[2].label]
    assert "(37, 53) @ (53, 41), float32" in report
    assert f"4.00 ms to  2.00 ms, best of {len(tried)}, 1 rejected" in report
    assert product() != before


def test_a_choice_with_a_wrong_result_is_rejected(product, device):
    product()
    (entry,) = tuning.entries(device)
    trial, option = (
        tuner.Trial(entry.problem, device),
        choice.choices("matmul", entry.problem, Target(device, device.traits), "float32")[0],
    )
    assert trial.seconds(option) < math.inf
    assert trial.seconds(option._replace(product=shortened(option.product))) == math.inf


def shortened(product):
    """A kernel that forgets the last term of each sum."""
    (k,) = product.problem.k
    problem = product.problem._replace(k=(k._replace(size=k.size - 1),))
    return dataclasses.replace(product, problem=problem)


def test_tune_says_when_there_is_nothing_to_tune(product):
    assert "Run your program once" in "".join(tuner.search(time.time() + 600))


def test_tune_says_when_it_cannot_store(product, monkeypatch):
    product()
    monkeypatch.setattr(tuning, "write_to_cache", lambda path, content: False)
    with pytest.raises(OSError, match="set LITENN_CACHE"):
        search(monkeypatch, [])


@pytest.mark.slow
def test_tune_from_the_command_line(product, device):
    product()
    done = litenn("tune", "--seconds", "10")
    assert done.returncode == 0, done.stderr
    assert all(entry.winner for entry in tuning.entries(device))
    product()


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf", "1,5"])
def test_tune_refuses_a_bad_time(seconds, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["tune", f"--seconds={seconds}"])
    assert "--seconds: must be a number above 0" in capsys.readouterr().err
