"""Merged launches give the bits of plain ones, also when a wait inside a launch runs out."""

import hashlib
import subprocess
import sys
import time

import numpy as np
import pytest
from checks import child_environment, counters_are_zero, integers, normal
from emitted import FAMILIES, both_passes, dry_run, rows_of
from test_emitted_source import assert_readable

import litenn as nn
from litenn.backend import traits
from litenn.backend.programs import Programs
from litenn.compiler.codegen import rounds
from litenn.runtime.merging import RUNS_BEFORE_MERGING


class Attending(nn.Module):
    def __init__(self, width):
        self.attention, self.norm = nn.MultiHeadAttention(width, 2), nn.LayerNorm(width)

    def forward(self, x):
        return x + self.attention(self.norm(x), causal=True)


def dense(size):
    layers = nn.Dense(20, 24 * size), nn.relu, nn.LayerNorm(24 * size), nn.Dropout(0.25)
    return nn.Sequential(*layers, nn.Dense(24 * size, 10)), normal(20 * size, 20)


def convolving(size):
    layers = nn.Conv2D(2, 4 * size, 3), nn.BatchNorm2D(4 * size), nn.relu, nn.max_pool2d, nn.flatten
    return nn.Sequential(*layers, nn.Dense(64 * size, 10)), normal(3 * size, 2, 8, 8)


def attending(size):
    layers = nn.Embedding(11, 8 * size), Attending(8 * size), lambda x: x.mean(1)
    return nn.Sequential(*layers, nn.Dense(8 * size, 10)), integers(2 * size, 8 * size, high=11)


class Training:
    def __init__(self, net=dense):
        nn.seed(0)
        self.device = nn.devices.get_current()
        self.model, x = net(1 if self.device.traits.is_cpu else 12)
        self.batch = nn.tensor(x), nn.tensor(integers(len(x), high=10))
        optimizer = nn.optim.Adam(self.model.trainables(), clipnorm=1.0)

        @nn.jit
        def step(x, labels):
            optimizer.zero_grad()
            loss = nn.cross_entropy(self.model(x), labels)
            loss.backward()
            optimizer.step()
            return loss

        self.jitted = step

    def step(self):
        """Returns how many launches it took."""
        before = self.device.runtime.launch_count
        self.jitted(*self.batch)
        return self.device.runtime.launch_count - before

    def bits_after(self, steps):
        for _ in range(steps):
            self.launches = self.step()
        return [each.numpy().tobytes() for each in self.model.state().values()]


@pytest.fixture(autouse=True)
def on_a_device_that_merges(device):
    if not device.traits.merges:
        pytest.skip("this device keeps plain launches")


@pytest.fixture
def trained(monkeypatch):
    """The bits after some steps, and the launches of the last."""

    def train(mode, net=dense, steps=3):
        monkeypatch.setenv("LITENN_MERGE", mode)
        training = Training(net)
        return training.bits_after(steps), training.launches

    return train


@pytest.fixture
def cooperating(device, monkeypatch):
    """Work-groups that wait for each other. On a CPU they are lone work-items, which need no barriers."""
    if device.traits.is_cpu:
        kernels, barrier = Programs.kernels, "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"

        def without_barriers(programs, wanted):  # PoCL would compile for minutes
            return kernels(programs, [x._replace(text=x.text.replace(barrier, "")) for x in wanted])

        monkeypatch.setattr(Programs, "kernels", without_barriers)
        monkeypatch.setattr(device, "traits", device.traits._replace(groups_cooperate=True))


@pytest.mark.parametrize(
    ("net", "precision"),
    [
        (dense, "float32"),
        *(
            pytest.param(net, precision, marks=pytest.mark.slow)
            for net in (dense, convolving, attending)
            for precision in ("float32", "tf32", "mixed")
            if (net, precision) != (dense, "float32")
        ),
    ],
)
@pytest.mark.sweep(2)
def test_merged_launches_give_the_same_bits(net, precision, trained):
    with nn.precision(precision):
        (plain, many), (merged, few) = trained("never", net), trained("now", net)
    assert merged == plain
    assert few <= many // 3


def test_work_groups_wait_for_each_other(cooperating, trained, device):
    before = device.runtime.time_outs()
    (plain, _), (merged, launches) = trained("never", steps=10), trained("now", steps=10)
    assert merged == plain
    assert launches <= 3
    assert counters_are_zero(device)
    assert device.traits.is_cpu or device.runtime.time_outs() == before  # a CPU has too few threads


@pytest.mark.parametrize("patience", [0, pytest.param(3, marks=pytest.mark.slow)])
def test_a_wait_that_runs_out_loses_nothing_and_ends_the_merging(
    patience, cooperating, trained, device, monkeypatch
):
    monkeypatch.setattr(rounds, "PATIENCE", patience)
    with pytest.warns(RuntimeWarning, match="did not run the work-groups of a launch together"):
        found = trained("now", steps=RUNS_BEFORE_MERGING + 2)
    assert found == trained("never", steps=RUNS_BEFORE_MERGING + 2)
    assert counters_are_zero(device)


@pytest.mark.slow
def test_more_work_groups_than_run_at_a_time_still_finish(cooperating, device, monkeypatch):
    monkeypatch.setattr(rounds, "most_groups", lambda _: 20 * device.traits.compute_units)
    x, results = nn.randn((16, 1 << 9 if device.traits.is_cpu else 1 << 16)), []
    before = device.runtime.time_outs()

    def two_rounds(x):
        costly = nn.tanh(nn.sin(x))
        return costly + costly[::-1]

    for mode in ("never", "now"):
        monkeypatch.setenv("LITENN_MERGE", mode)
        results.append(nn.jit(two_rounds)(x).numpy().tobytes())
    assert results[0] == results[1]
    assert device.runtime.time_outs() > before
    assert counters_are_zero(device)


def test_independent_products_share_a_round(monkeypatch):
    monkeypatch.setenv("LITENN_MERGE", "now")
    a, b = integers(24, 40, high=5).astype(np.float32), integers(40, 24, high=5).astype(np.float32)
    with nn.profile() as profile:
        (products := nn.jit(lambda a, b: (a @ b, b @ a)))(a, b)
    (source,) = profile._read().merged
    assert "2 independent jobs share this launch" in source.text
    assert [each.numpy().tolist() for each in products(a, b)] == [(a @ b).tolist(), (b @ a).tolist()]


@pytest.mark.parametrize("builders", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_builder_merges_a_step_while_it_runs(builders, trained, device, tmp_path, monkeypatch):
    monkeypatch.delenv("LITENN_MERGE", raising=False)
    training = Training()
    training.step()
    many = training.step()
    monkeypatch.setenv("LITENN_CACHE", str(tmp_path))
    monkeypatch.setenv("LITENN_BUILDERS", str(builders))
    programs, empty = device.runtime.programs, Programs(device.runtime.context)
    monkeypatch.setattr(device.runtime, "programs", empty)
    training.bits_after(RUNS_BEFORE_MERGING)
    assert training.launches == many
    while empty.is_building:
        time.sleep(0.01)
    found = training.bits_after(RUNS_BEFORE_MERGING)
    empty.builders.stop()
    monkeypatch.setattr(device.runtime, "programs", programs)
    assert found == trained("never", steps=2 + 2 * RUNS_BEFORE_MERGING)[0]
    assert training.launches < many if builders else training.launches == many


def test_a_stage_reports_a_bad_label(monkeypatch):
    monkeypatch.setenv("LITENN_MERGE", "now")
    training = Training()
    x, labels = training.batch
    with pytest.raises(IndexError, match="label 10 is out of range"):
        training.jitted(x, np.full(labels.shape, 10)).item()


def test_a_profile_times_each_stage_and_the_report_shows_their_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("LITENN_MERGE", "now")
    training = Training()
    training.step()
    launches = training.step()
    with nn.profile() as profile:
        training.step()
    assert profile.launches > launches
    assert f"Outside a profile, they merge into {launches} launch" in repr(profile)
    profile.save_html(tmp_path / "report.html")
    assert "The merged kernel that calls it" in (tmp_path / "report.html").read_text("utf-8")
    (source, kernels), *_ = profile._read().merged.items()
    product = next(each for each in kernels if "matmul" in each.description.ops)
    assert f"static void {product.name}(" in source.text


def test_an_unknown_mode_is_refused(monkeypatch):
    monkeypatch.setenv("LITENN_MERGE", "1")
    with pytest.raises(ValueError, match="LITENN_MERGE must be one of 'later', 'now', 'never', not '1'"):
        nn.jit(lambda x: x + 1)(np.ones(3))


@pytest.mark.slow
def test_two_processes_share_the_device(trained):
    program = (
        "import hashlib, runpy, sys; training = runpy.run_path(sys.argv[1])['Training'](); training.step();"
        "print(flush=True); input();"
        "print(hashlib.sha256(b''.join(training.bits_after(4999))).hexdigest())"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command, environment = [sys.executable, "-c", program, __file__], child_environment(LITENN_MERGE="now")
    children = [subprocess.Popen(command, env=environment, **pipes) for _ in range(2)]
    for child in children:
        child.stdout.readline()
    for child in children:  # both are ready, so that their steps overlap
        print(file=child.stdin, flush=True)
    found = [child.communicate(timeout=120)[0].strip() for child in children]
    assert found == [hashlib.sha256(b"".join(trained("never", steps=5000)[0])).hexdigest()] * 2


@pytest.mark.parametrize("style", ["cpu", "gpu"])
def test_a_merged_kernel_is_readable(style, monkeypatch):
    monkeypatch.setenv("LITENN_MERGE", "now")
    with dry_run(style, merges=True, groups_cooperate=style == "gpu") as sources:
        Training().step()
    assert_readable([each for each in sources if each.name == "merged"])


def test_other_gpus_keep_plain_launches(monkeypatch):
    monkeypatch.setenv("LITENN_MERGE", "now")
    monkeypatch.setattr(traits, "_compute_capability", lambda device: 0)
    with dry_run("gpu") as sources:
        Training().step()
    assert sources and "merged" not in {each.name for each in sources}


@pytest.mark.slow
@pytest.mark.parametrize("row", [row for family in FAMILIES for row in rows_of(family)], ids=lambda x: x.name)
@pytest.mark.sweep(12)
def test_each_op_gives_the_same_bits_as_a_stage(row, monkeypatch):
    def bits(mode):
        monkeypatch.setenv("LITENN_MERGE", mode)
        nn.seed(0)
        return [x.numpy().tobytes() for x in nn.jit(both_passes)(row.function, *row.inputs)]

    assert bits("now") == bits("never")
