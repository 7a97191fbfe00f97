"""`litenn devices`, `litenn doctor` and `litenn tune`."""

import dataclasses
import math
import os
import signal
import subprocess
import sys
import threading
import time
from unittest import mock

import numpy as np
import pytest
from checks import assert_close, normal

import litenn as nn
from litenn.backend import discovery
from litenn.compiler.target import Target
from litenn.ops.elementwise.formula import Elementwise
from litenn.ops.matrix import choice, gpu, tuning
from litenn.ops.matrix.problem import Axis, Problem
from litenn.tools import checks, doctor, tuner
from litenn.tools.commands import main


def litenn(*arguments, **variables):
    command = [sys.executable, "-m", "litenn", *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, encoding="utf-8")


def test_devices_marks_the_default(capsys, monkeypatch):
    *_, last = devices = nn.devices.get_all()
    monkeypatch.setattr(discovery, "_current", last)
    assert main(["devices"]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if not line.startswith(" ")]
    assert len(lines) == len(devices)
    assert [line for line in lines if "(default)" in line] == [f"{len(devices) - 1}: {last.name} (default)"]


@pytest.mark.parametrize("command", ["devices", "doctor", "tune"])
def test_with_no_driver_it_says_what_to_install(command, tmp_path):
    done = litenn(command, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES="", POCL_DEVICES="none")
    assert done.returncode == 1
    assert "found no OpenCL device. Install" in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def right_kernel():
    yield nn.tensor([1.0, 2.0]) + 1, np.array([2, 3])


def wrong_kernel():
    """A real check, on a Snake that is off by a thousandth."""
    with mock.patch("litenn.ops.fused.snake._VALUE", Elementwise("snake", "1.001f * snake_value({0}, {1})")):
        yield from checks.elementwise_maths()


def not_a_number():
    yield from right_kernel()
    yield nn.tensor([np.nan]), np.array([1])


def crash():
    os.kill(os.getpid(), signal.SIGTERM)


def hang():
    threading.Event().wait()


def test_doctor_reports_wrong_results_and_crashes_and_goes_on(capsys):
    assert not doctor.doctor([*map(doctor.checking, (wrong_kernel, not_a_number, crash, right_kernel))])
    report, count = capsys.readouterr().out, len(nn.devices.get_all())
    assert report.count("wrong kernel  FAULT: wrong results, with a relative error of 0.001\n") == count
    assert report.count("not a number  FAULT: wrong results") == count
    assert report.count("crash         FAULT: the process crashed") == count
    assert report.count("right kernel  ok") == count
    assert f"Found {3 * count} faults." in report


@pytest.mark.parametrize(
    ("working", "finding"),
    [
        ((True, False), "tf32 uses wgmma, bf16 uses wgmma, bfloat16 uses wgmma, float16 uses wgmma"),
        (
            (False,),
            "wgmma fails for tf32, wgmma fails for bf16, wgmma fails for bfloat16, wgmma fails for float16, "
            "tf32 uses mma, bf16 uses mma, bfloat16 uses mma, float16 uses mma",
        ),
    ],
)
def test_doctor_says_which_tensor_cores_are_in_use(device, monkeypatch, working, finding):
    monkeypatch.setattr(device, "traits", device.traits._replace(compute_capability=90, group_size=256))
    monkeypatch.setattr(choice, "_works", lambda device, precision, is_async: is_async in working)
    monkeypatch.setattr(choice.probe, "works", lambda device, cores: cores.is_async in working)
    assert doctor._tensor_cores() == doctor.Finding(finding, is_fault="fails" in finding)


def test_doctor_gives_up_on_a_device_that_hangs():
    (finding,) = doctor._findings(0, [doctor.checking(hang), doctor.checking(right_kernel)], patience=0.5)
    assert finding == doctor.Finding("no answer within 0.5 s", is_fault=True)


@pytest.mark.slow
def test_doctor_passes_the_real_devices(tmp_path):
    done = litenn("doctor", LITENN_CACHE=str(tmp_path))
    assert done.returncode == 0, done.stdout
    assert done.stdout.count("  ok\n") == len(checks.ALL) * len(nn.devices.get_all())
    assert all(word in done.stdout for word in ("GB/s", "GFLOP/s", "launch cost", "All is well."))
    assert not list(tmp_path.iterdir())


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


def test_winners_that_an_earlier_release_stored_are_still_found():
    problem = Problem((), (Axis(2, 3, 0, 4),), (Axis(4, 0, 1, 1),), (Axis(3, 1, 4, 0),))
    assert tuning._digest((problem, "float32")) == "3e60e45a0efaf1318d50fef1"
    assert tuning.stored_form(gpu.Tiles(8, 8, 4, 4, 4, 1)).startswith(
        "Tiles(rows=8, columns=8, depth=4, item_"
    )
