"""MPI jobs whose ranks lie in different network namespaces, and so talk through TCP as two hosts do."""

import subprocess
import sys
from pathlib import Path

import mpi_jobs
import pytest
from checks import child_environment

import litenn as nn

pytestmark = [pytest.mark.slow, pytest.mark.long]  # not every container may make namespaces

SCRIPT = Path(mpi_jobs.__file__).with_name("two_hosts.sh")
MPIEXEC = Path(sys.executable).with_name("mpiexec")  # MPICH's, from pip
ON_TWO_HOSTS = [SCRIPT, "start", MPIEXEC, "-launcher", "ssh", "-launcher-exec", SCRIPT, "-hosts", "ada,grace"]


def run(launcher, *arguments):
    command = [*launcher, "-n", "2", sys.executable, mpi_jobs.__file__, *arguments]
    return subprocess.run(command, env=child_environment(), capture_output=True, text=True, timeout=300)


def test_two_hosts_end_with_the_weights_of_one(tmp_path):
    for name, launcher in (("one", [MPIEXEC]), ("two", ON_TWO_HOSTS)):
        (tmp_path / name).mkdir()
        job = run(launcher, "locate", tmp_path / name)
        assert job.returncode == 0, job.stdout + job.stderr
    assert {path.name for path in (tmp_path / "two").iterdir()} == {"ada-0", "grace-0"}
    assert len({path.read_bytes() for path in tmp_path.glob("*/*")}) == 1


def test_a_rank_killed_on_the_other_host_ends_the_job_and_the_checkpoint_is_whole(tmp_path):
    job = run(ON_TWO_HOSTS, "fail", tmp_path, "kill")
    assert job.returncode != 0
    assert "RUNNING AT grace" in job.stdout, job.stdout + job.stderr
    assert nn.load(tmp_path / "checkpoint")["optimizer.iteration"] in (2, 3)
