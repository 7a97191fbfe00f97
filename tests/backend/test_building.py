"""The cache, the processes that build side by side, and what is shown meanwhile."""

import io
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from checks import child_environment

import litenn as nn
from litenn.backend import builders, driver, progress
from litenn.backend.opencl import cl
from litenn.backend.programs import Programs
from litenn.backend.source import Source, key_of


def storing(value, name="store", buffer="out"):
    text = f"// Stores {name}.\n__kernel void {name}(__global int* {buffer}) {{ *{buffer} = {value}; }}"
    return Source(name, text, variables=frozenset([buffer]))


def stored_by(programs, sources):
    runtime, found = nn.devices.get_current().runtime, np.zeros((len(sources), 1), np.int32)
    for kernel, value in zip(programs.kernels(sources), found):
        buffer = runtime.allocate(4)
        kernel(runtime.queue, (1,), None, buffer.block.memory)
        runtime.download(buffer, value)
    return found[:, 0].tolist()


@pytest.fixture
def new_programs(device, tmp_path, monkeypatch):
    """Each is as in a new process. All share a cache, which is empty at first."""
    monkeypatch.setenv("LITENN_CACHE", str(tmp_path))
    made = []

    def make(builders=0):
        monkeypatch.setenv("LITENN_BUILDERS", str(builders))
        made.append(Programs(device.runtime.context))
        return made[-1]

    yield make
    for each in made:
        each.builders.stop()


def test_names_and_comments_are_no_part_of_a_kernels_key():
    assert key_of(storing(1)) == key_of(storing(1, "other", "result")) != key_of(storing(2))
    first, second = (
        Source("k", f"k(a, b) {{ {x}; }}", variables=frozenset("ab")) for x in ("a = b", "b = a")
    )
    assert key_of(first) != key_of(second)


def test_each_kernel_is_cached_by_itself(new_programs):
    assert stored_by(new_programs(), [storing(1), storing(2), storing(3)]) == [1, 2, 3]
    later = new_programs()
    assert (stored_by(later, [storing(3, "renamed"), storing(1)]), later.builds) == ([3, 1], 0)


@pytest.mark.parametrize("folder", ["binaries", "kernels"])
@pytest.mark.parametrize("damage", ["cut", "emptied", "swapped"])
def test_a_damaged_file_costs_one_build(new_programs, tmp_path, folder, damage):
    for value in (1, 2):
        stored_by(new_programs(), [storing(value)])
    files = list((tmp_path / folder).iterdir())
    contents = [each.read_bytes() for each in files]
    for file, own, other in zip(files, contents, contents[::-1]):
        file.write_bytes({"cut": own[:-5], "emptied": b"", "swapped": other}[damage])
    for builds in (1, 0):
        programs = new_programs()
        assert (stored_by(programs, [storing(1), storing(2)]), programs.builds) == ([1, 2], builds)


def test_a_process_runs_after_every_cached_file_is_cut(tmp_path):
    """PoCL aborts if that happens to a file of its own cache."""
    folders = dict.fromkeys(("LITENN_CACHE", "POCL_CACHE_DIR", "XDG_CACHE_HOME"), str(tmp_path))
    for _ in range(2):
        done = subprocess.run(
            [sys.executable, "-c", "import litenn as nn; print((nn.tensor(2.0) * 3).item())"],
            env=child_environment(LITENN_BUILDERS="0", **folders),
            capture_output=True,
            text=True,
        )
        assert (done.stdout, done.stderr) == ("6.0\n", "")
        files = [each for each in tmp_path.rglob("*") if each.is_file()]
        assert files
        for file in files:
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


@pytest.mark.parametrize("variable", ["PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS"])
def test_no_variable_adds_options_to_a_build(new_programs, monkeypatch, variable):
    monkeypatch.setenv(variable, "-DSEVEN=8")
    source = Source("store", f"#ifndef SEVEN\n#define SEVEN 7\n#endif\n{storing('SEVEN').text}")
    assert stored_by(new_programs(), [source]) == [7]
    assert os.environ[variable] == "-DSEVEN=8"


def test_options_that_the_driver_has_kept_are_refused(new_programs, monkeypatch, tmp_path):
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-finite-math-only")
    monkeypatch.setattr(cl.Program, "get_build_info", lambda *_: "-w -cl-finite-math-only", raising=False)
    with pytest.raises(nn.DeviceError, match="Unset POCL_EXTRA_BUILD_FLAGS"):
        new_programs().kernels([storing(1)])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("variable", "builds"), [("POCL_NEW_SWITCH", 1), ("POCL_CPU_MAX_CU_COUNT", 0)])
def test_a_drivers_settings_get_kernels_of_their_own(new_programs, monkeypatch, variable, builds):
    with monkeypatch.context() as patch:
        patch.setenv(variable, "1")
        new_programs().kernels([storing(1)])
    later = new_programs()
    assert (stored_by(later, [storing(1)]), later.builds) == ([1], builds)


def test_a_builder_takes_its_share_and_hands_back_what_fails(new_programs, monkeypatch):
    programs, compiled, own = new_programs(builders=1), driver.compiled, []

    def once_the_rest_is_taken(context, text):
        deadline = time.monotonic() + 120
        while not programs.builders._waiting.empty() and time.monotonic() < deadline:
            time.sleep(0.05)
        own.append(text)
        return compiled(context, text)

    monkeypatch.setattr(driver, "compiled", once_the_rest_is_taken)
    assert (stored_by(programs, [storing(1), storing(2)]), len(own)) == ([1, 2], 1)
    with pytest.raises(nn.KernelError, match=r"line \d+: .*oops"):
        programs.kernels([storing(123456), storing("oops")])
    assert stored_by(programs, [storing(5)]) == [5]


def test_a_builder_that_cannot_start_costs_nothing(new_programs, monkeypatch):
    monkeypatch.setattr(builders, "_PROGRAM", "raise SystemExit(1)")
    assert stored_by(new_programs(builders=2), [storing(1), storing(2)]) == [1, 2]


def test_a_wrong_number_of_builders_is_refused(new_programs):
    with pytest.raises(ValueError, match="LITENN_BUILDERS"):
        new_programs(builders="many")


@pytest.mark.parametrize(
    ("is_terminal", "patience", "is_shown"), [(True, 0, True), (False, 0, False), (True, 60, False)]
)
def test_a_long_build_is_shown_on_a_terminal_only(monkeypatch, is_terminal, patience, is_shown):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "_PATIENCE", patience)
    with progress.Progress().showing(7):
        deadline = time.monotonic() + (30 if is_shown else 0.3)
        while not screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    shown = screen.getvalue()
    assert "compiling kernels: 0 of 7" in shown and shown.endswith(" \r") if is_shown else shown == ""
