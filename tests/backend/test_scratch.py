"""Temporary folders that fill up, are cleaned, or lose their process."""

import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from checks import child_environment

from litenn.backend import pocl
from litenn.backend.scratch import Scratch

MISHAPS = """
import os, resource, shutil, signal, litenn as nn
x = nn.tensor([1, 2])
shutil.rmtree(os.environ["TMPDIR"])
print((x + x).tolist())

limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
try:
    x * x
except nn.DeviceError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
print((x * x).tolist(), flush=True)
os.kill(os.getpid(), signal.SIGTERM)
"""


def test_a_run_outlasts_a_cleaned_and_a_full_folder_and_the_next_clears_up(device, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    environment = child_environment(TMPDIR=str(temporary), LITENN_CACHE=str(tmp_path), LITENN_BUILDERS="0")
    done = subprocess.run([sys.executable, "-c", MISHAPS], env=environment, capture_output=True, text=True)
    assert done.returncode == -signal.SIGTERM, done.stderr
    first, *errors, last = done.stdout.splitlines()
    assert (first, last) == ("[2, 4]", "[1, 4]")
    assert [f"cannot write its kernels to {temporary}" in x for x in errors] == [True] * pocl.is_pocl(
        device.handle
    )

    with Scratch("test", temporary) as own:
        assert list(temporary.glob("litenn-*")) == [own]


def test_the_folder_of_a_child_that_was_killed_goes_with_its_parents(tmp_path):
    with Scratch("test", tmp_path) as own:
        own.with_name(f"{own.name}-of-a-child").mkdir()  # which nobody holds a lock on
    assert not list(tmp_path.iterdir())


def test_a_folder_in_use_stays_even_if_it_was_made_again(tmp_path):
    kept, cleaned = Scratch("test", tmp_path), Scratch("test", tmp_path)
    cleaned.path.rmdir()
    cleaned.check_room(1)
    (others := tmp_path / "litenn-test-other-host").mkdir()
    with Scratch("test", tmp_path) as own:
        assert set(tmp_path.iterdir()) == {kept.path, cleaned.path, others, own}


def test_a_folder_that_another_user_has_made_again_is_refused(tmp_path, monkeypatch):
    scratch, user = Scratch("test", tmp_path), os.geteuid()
    scratch.path.rmdir()
    monkeypatch.setattr(os, "geteuid", lambda: user + 1)
    with pytest.raises(PermissionError, match="another user"):
        scratch.check_room(1)


def test_the_cache_stands_in_for_a_full_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LITENN_CACHE", str(tmp_path))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=4096))
    assert pocl._folder_for_code() == tmp_path
