import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import mpi_jobs
import numpy as np
import pytest
from checks import assert_close, child_environment, normal

import litenn as nn
from litenn.backend import discovery
from litenn.backend.device import Device
from litenn.distributed import buckets
from litenn.distributed.team import team

ROOT = Path(__file__).parents[2]


def mpiexec(ranks, script, *arguments, share_device=True):
    launcher = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    assert launcher, "these tests need MPI: pip install mpi4py mpich"
    command = [launcher, "-n", str(ranks), sys.executable, script, *arguments]
    environment = child_environment(
        LITENN_DEVICE=os.environ.get("LITENN_DEVICE", "0") if share_device else "",
        HWLOC_COMPONENTS="-opencl",
    )
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600
    )


def run_job(ranks, *arguments, **options):
    job = mpiexec(ranks, mpi_jobs.__file__, *arguments, **options)
    assert job.returncode == 0, job.stdout


def same_bits(path, other):
    return path.read_bytes() == other.read_bytes()


@pytest.fixture
def twin_rank(monkeypatch):
    """A second rank that always holds the same values as this one."""
    monkeypatch.setattr(team, "size", 2)
    monkeypatch.setattr(team, "meet", lambda task, note=None: [note, note])
    monkeypatch.setattr(team, "add_up", lambda array: np.multiply(array, 2, out=array))
    monkeypatch.setattr(team, "copy_from_first", lambda array: None)


def test_without_a_launcher_the_world_has_one_rank():
    world, model = nn.distributed.init(), nn.Dense(3, 8)
    optimizer = nn.optim.SGD(model.trainables())
    world.broadcast(model)
    world.barrier()
    assert (world.rank, world.size, world.mean(2.5).item()) == (0, 1, 2.5)
    assert world.synchronize(optimizer) is optimizer


def test_importing_litenn_needs_no_extra():
    script = "import sys, litenn; sys.exit(str({'mpi4py', 'onnx', 'PIL'} & {*sys.modules} or '') or 0)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


@pytest.mark.parametrize(("chosen", "expected"), [("", 2), ("0", 0)])
def test_ranks_take_turns_at_a_hosts_devices_unless_one_is_chosen(
    twin_rank, monkeypatch, device, chosen, expected
):
    devices = [device, Device(device.handle), Device(device.handle)]
    monkeypatch.setattr(discovery, "_devices", devices)
    monkeypatch.setattr(discovery, "get_distinct", lambda: devices[::2])
    monkeypatch.setattr(discovery, "_current", None)
    monkeypatch.setattr(team, "rank_on_host", 3)
    monkeypatch.setenv("LITENN_DEVICE", chosen)
    nn.distributed.init()
    assert nn.devices.get_current() is devices[expected]


@pytest.mark.parametrize(
    ("change", "warns"),
    [
        ({}, True),
        ({"OCL_ICD_FILENAMES": "libpocl.so.2:libnvidia-opencl.so.1"}, False),
        ({"OCL_ICD_FILENAMES": ""}, False),
        ({"HWLOC_COMPONENTS": "-opencl"}, False),
        ({"OMPI_COMM_WORLD_SIZE": ""}, False),
    ],
)
def test_ranks_are_told_when_open_mpi_may_hide_drivers(device, monkeypatch, recwarn, change, warns):
    cut_short = {"OMPI_COMM_WORLD_SIZE": "2", "OCL_ICD_FILENAMES": "libpocl.so.2", "HWLOC_COMPONENTS": ""}
    for name, value in (cut_short | change).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(team, "join", lambda: None)
    nn.distributed.init()
    assert any("HWLOC_COMPONENTS=-opencl" in str(each.message) for each in recwarn) == warns


def test_buckets_carry_views_scalars_and_empty_tensors(twin_rank, each_style, monkeypatch):
    def pieces(x):
        return [x.T, x[1:], x[:0], x[0, 0], x * 3, x[:, ::2]]

    monkeypatch.setattr(buckets, "_SMALLEST_BUCKET", 10_000)
    summed = nn.jit(lambda x: buckets.summed(pieces(x)))
    for x in (normal(67, 71), normal(67, 71, seed=1)):
        for total, piece in zip(summed(x), pieces(x), strict=True):
            assert_close(total, 2 * piece)


def test_a_rank_weighs_as_much_as_it_has_rows(twin_rank):
    weight = nn.tensor(0.0, requires_grad=True)
    weight.grad = 1.0
    optimizer = nn.distributed.init().synchronize(nn.optim.SGD([weight], lr=1.0))
    step = nn.jit(lambda: optimizer.step() or weight + 0)
    moved = [step().item() for _ in nn.data.Batches(np.arange(15), batch_size=5, shard=(1, 2))]
    assert [*moved, step().item()] == pytest.approx([-1, -1.8, -2.8])


def test_a_few_large_buckets_start_from_the_last_tensor():
    million = 10**6
    assert buckets.bucket_places([288, 32, 18_432, 64, 401_408, 128, 1280, 10]) == [
        [7, 6, 5, 4],
        [3, 2, 1, 0],
    ]
    assert [len(each) for each in buckets.bucket_places([million] * 40)] == [10] * 4
    assert [len(each) for each in buckets.bucket_places([1] * 100)] == [96, 4]


def test_a_bucket_leaves_before_the_backward_pass_ends(twin_rank, monkeypatch, device):
    monkeypatch.setattr(buckets, "_SMALLEST_BUCKET", 1)
    launches = {"start_download": [], "downloaded": []}
    for name, seen in launches.items():

        def noting(*arguments, seen=seen, method=getattr(buckets.PinnedFloats, name)):  # noqa: B008
            seen.append(device.runtime.launch_count)
            return method(*arguments)

        monkeypatch.setattr(buckets.PinnedFloats, name, noting)
    mpi_jobs.train(nn.distributed.init(), ["sgd"])
    assert launches["start_download"][0] < launches["downloaded"][0] - 1


@pytest.fixture(scope="module")
def trained_alone():
    world = nn.distributed.init()
    return mpi_jobs.train(world) | mpi_jobs.train_on_shards(world)


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_end_with_the_weights_of_one_process(ranks, tmp_path, trained_alone):
    run_job(ranks, "agree", tmp_path)
    together = nn.load(tmp_path / "0")
    for name, expected in trained_alone.items():
        assert_close(together[name], expected, 1e-4)
    assert together["adam.unused"].tolist() == [1, 1]
    assert all(same_bits(tmp_path / "0", tmp_path / str(rank)) for rank in range(1, ranks))
    assert len({(tmp_path / f"random{rank}").read_bytes() for rank in range(ranks)}) == ranks


@pytest.mark.slow
def test_ranks_that_choose_their_devices_end_with_the_weights_of_one_process(tmp_path, trained_alone):
    """A GPU and a CPU if the machine has both. In CI, one CPU that two releases of PoCL list."""
    run_job(2, "agree", tmp_path, share_device=False)
    assert len(discovery.get_distinct()) > 1 or same_bits(tmp_path / "0", tmp_path / "1")
    for rank, device in zip(range(2), itertools.cycle(discovery.get_distinct())):
        assert (tmp_path / f"device{rank}").read_text() == device.name
        together = nn.load(tmp_path / str(rank))
        for name, expected in trained_alone.items():
            assert_close(together[name], expected, 1e-4)


@pytest.mark.slow
def test_ranks_stay_alike_under_a_users_optimizer_that_draws(tmp_path):
    run_job(2, "own_optimizer", tmp_path)
    assert same_bits(tmp_path / "0", tmp_path / "1")
    assert nn.load(tmp_path / "0")["unused"].tolist() == [1, 1]


@pytest.mark.slow
def test_ranks_average_16_bit_gradients_in_float32(tmp_path):
    run_job(2, "narrow", tmp_path)
    together = nn.load(tmp_path / "1", widen=False)
    assert same_bits(tmp_path / "0", tmp_path / "1")
    results = [together[name] for name in ("0.bias", "1.bias", "mean")]
    assert [x.dtype for x in results] == ["float16", "bfloat16", "float16"]
    assert [x.tolist() for x in results] == [[-96, -1], [1, 1], [49152, 512]]


@pytest.mark.slow
def test_a_checkpoint_resumes_exactly_and_its_weights_load_alone(tmp_path):
    run_job(2, "resume", tmp_path)
    run_job(2, "resume", tmp_path)
    assert all(same_bits(tmp_path / "unbroken0", tmp_path / f"resumed{rank}") for rank in range(2))
    assert nn.load_checkpoint(tmp_path / "checkpoint", mpi_jobs.Net())["writer"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("raise", "ZeroDivisionError: no more coffee"),
        ("kill", "signal 9"),
        ("leave", "rank 1 is ending its program"),
        ("stray", "rank 1 is at a barrier"),
        ("shapes", "rank 1 has layers.0.weight: float32 (9, 3)"),
        ("weights", "Call world.broadcast(model)"),
    ],
)
@pytest.mark.sweep(2)
def test_one_ranks_failure_ends_the_job_with_its_cause(tmp_path, how, cause):
    job = mpiexec(2, mpi_jobs.__file__, "fail", tmp_path, how)
    assert job.returncode != 0
    assert cause in job.stdout
    if how not in ("shapes", "weights"):
        assert nn.load(tmp_path / "checkpoint")["optimizer.iteration"] in (2, 3)


@pytest.mark.slow
def test_the_sample_learns_on_two_ranks():
    job = mpiexec(2, ROOT / "samples" / "data_parallel.py", "--epochs", "1")
    assert job.returncode == 0, job.stdout
    assert float(job.stdout.split()[-1]) > 0.7
