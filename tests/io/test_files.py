import errno
import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from checks import integers, normal

import litenn as nn
from litenn.backend.device import Device

VERSION_1 = Path(__file__).parents[1] / "data" / "checkpoint-v1.safetensors"
VERSION_2 = VERSION_1.with_name("checkpoint-v2.safetensors")
VERSION_3 = VERSION_1.with_name("checkpoint-v3.safetensors")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mon modèle.safetensors"


def write_raw(path, dtype, shape, data):
    header = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)


def values(*parts):
    return [{name: x.numpy().tobytes() for name, x in part.state().items()} for part in parts]


class Run:
    """Training with all that has state: dropout, batch norm, a schedule, moments and shuffled batches."""

    def __init__(self, seed):
        nn.seed(seed)
        norm = [lambda x: x.reshape(-1, 4, 1, 1), nn.BatchNorm2D(4), nn.flatten]
        self.model = nn.Sequential(nn.Dense(3, 4), *norm, nn.Dropout(0.5), nn.Dense(4, 5))
        self.optimizer = nn.optim.Adam(self.model.trainables(), lr=nn.optim.cosine(0.1, 12), lr_dropout=0.2)
        self.batches = nn.data.Batches(normal(16, 3), integers(16), batch_size=4)
        self.step = nn.jit(self._step)

    def _step(self, x, y):
        self.optimizer.zero_grad()
        nn.cross_entropy(self.model(x), y).backward()
        self.optimizer.step()

    def until(self, steps):
        while True:
            for x, y in self.batches:
                self.step(x, y)
                if self.optimizer.iteration == steps:
                    return self


def test_arrays_come_back_as_they_were_held(path):
    grid = normal(3, 4)
    held = {
        "view": nn.tensor(grid).T,
        "fortran": np.asfortranarray(grid),
        "strided": grid[::-1, ::2],
        "big endian": grid.astype(">f8"),
        "large": np.array([2**40]),
        "scalar": np.float32(3),
        "empty": np.zeros((0, 2), np.uint8),
        "größe": [True, False],
    }
    nn.save(path, held)
    for loaded in (nn.load(str(path)), safetensors.numpy.load_file(path)):
        assert loaded.keys() == held.keys()
        for name, value in held.items():
            expected = np.asarray(value)
            np.testing.assert_array_equal(loaded[name], expected.astype(expected.dtype.name), strict=True)
    assert nn.load(path)["view"].flags.writeable


def test_half_precision_is_widened(path):
    expected = np.float32([1.5, -0.0078125, np.inf])
    write_raw(path, "BF16", [3], expected.view("<u2")[1::2].tobytes())
    np.testing.assert_array_equal(nn.load(path)["x"], expected, strict=True)
    nn.save(path, {"x": expected.astype(np.float16)})
    np.testing.assert_array_equal(nn.load(path)["x"], expected, strict=True)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [({"a": "text"}, "'a'"), ({"a": {"b": 1}}, "'a'"), ({1: 1}, "name"), ([1], "mapping")],
)
def test_what_is_not_numbers_is_refused(path, mapping, message):
    with pytest.raises(TypeError, match=message):
        nn.save(path, mapping)
    assert not list(path.parent.iterdir())


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    nn.save(path, {"x": 1})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*modèle"):
        nn.save(path, {"x": 2})
    assert (nn.load(path)["x"], list(path.parent.iterdir())) == (1, [path])


def test_a_save_that_is_killed_halfway_leaves_the_old_file(path):
    nn.save(path, {"x": 1})
    script = (
        "import resource, signal, sys, litenn as nn; signal.signal(signal.SIGXFSZ, signal.SIG_DFL);"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)); nn.save(sys.argv[1], {'x': range(999)})"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGXFSZ
    assert nn.load(path)["x"] == 1


def test_no_file_is_written_that_cannot_be_read(path):
    nn.save(path, {})
    with pytest.raises(safetensors.SafetensorError, match="too large"):
        nn.save_checkpoint(path, nn.Sequential(), notes="x" * 10**8)
    assert nn.load(path) == {}


def test_a_link_and_permissions_survive_a_save(path):
    nn.save(path, {"x": 1})
    path.chmod(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    nn.save(link, {"x": 2})
    assert (link.is_symlink(), nn.load(path)["x"], path.stat().st_mode & 0o777) == (True, 2, 0o600)
    with pytest.raises(ValueError, match="folder"):
        nn.save(path.parent, {})


def test_a_save_keeps_the_group_and_refuses_a_read_only_file(path):
    nn.save(path, {"x": 1})
    group = 4242 if os.geteuid() == 0 else os.getgroups()[-1]
    os.chown(path, -1, group)
    nn.save(path, {"x": 2})
    assert path.stat().st_gid == group
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only.*modèle"):
        nn.save(path, {"x": 3})
    assert nn.load(path)["x"] == 2 and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("steps_before_loading", [0, 3])
def test_a_resumed_run_has_the_bits_of_one_never_stopped(path, steps_before_loading):
    first = Run(seed=0).until(6)
    nn.save_checkpoint(path, first.model, first.optimizer, batches=first.batches.state(), best=np.float32(2))
    unbroken = Run(seed=0).until(11)

    resumed = Run(seed=1)
    if steps_before_loading:
        resumed.until(steps_before_loading)
    extra = nn.load_checkpoint(path, resumed.model, resumed.optimizer)
    resumed.batches.load_state(extra["batches"])
    resumed.until(11)
    assert extra["best"] == 2
    assert values(resumed.model, resumed.optimizer) == values(unbroken.model, unbroken.optimizer)


def test_several_parts_and_a_changed_rate_open_on_another_device(path, device):
    def parts():
        models = {"maker": nn.Dense(3, 4), "critic": nn.Dense(4, 5)}
        return models, {name: nn.optim.Adam(each.trainables()) for name, each in models.items()}

    models, optimizers = parts()
    optimizers["critic"].lr, optimizers["critic"].iteration = 0.25, 7
    nn.save_checkpoint(path, models, optimizers)
    nn.devices.set_current(Device(device.handle))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("litenn.backend.discovery._devices", [nn.devices.get_current()])
            new_models, new_optimizers = parts()
            assert nn.load_checkpoint(path, new_models, new_optimizers) == {}
    finally:
        nn.devices.set_current(device)
    assert values(*new_models.values()) == values(*models.values())
    assert new_models["maker"].weight.device is not device
    assert (new_optimizers["critic"].lr, new_optimizers["critic"].iteration) == (0.25, 7)


def rewrite(path, metadata=(), **changes):
    with safetensors.safe_open(path, "np") as file:
        own = file.metadata()
    safetensors.numpy.save_file(nn.load(path) | changes, path, own | dict(metadata))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:40]), "truncated"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_bytes(b"<html>Not found</html>"), "not a safetensors file"),
        (lambda path: path.write_bytes(pickle.dumps({"a": 1})), "never unpickles"),
        (lambda path: write_raw(path, "F8_E5M2", [1], b"1"), "'x' has the element type F8_E5M2"),
        (lambda path: nn.save(path, {"x": 1}), "not a checkpoint"),
        (lambda path: rewrite(path, {"litenn_format": "4"}), "version 4, which is newer"),
        (lambda path: rewrite(path, {"litenn_checkpoint": "[]"}), "damaged"),
        (lambda path: rewrite(path, **{"optimizer.1.a": normal(9)}), r"'optimizer.1.a' has the shape \(9,\)"),
        (lambda path: rewrite(path, **{"optimizer.iteration": np.array(-1)}), "iteration must be at least 0"),
        (lambda path: rewrite(path, **{"model.gain": normal(9)}), "unknown.*model.gain"),
        (lambda path: nn.save_checkpoint(path, nn.Dense(3, 4)), "holds no optimizer"),
        (
            lambda path: nn.save_checkpoint(path, net := nn.Dense(3, 4), nn.optim.RMSprop(net.trainables())),
            "is RMSprop, not SGD",
        ),
    ],
)
def test_a_bad_checkpoint_is_named_and_changes_nothing(path, damage, message):
    saved, model = nn.Dense(3, 4), nn.Dense(3, 4)
    nn.save_checkpoint(path, saved, nn.optim.SGD(saved.trainables(), momentum=0.5))
    damage(path)
    optimizer = nn.optim.SGD(model.trainables(), momentum=0.5)
    nn.seed(5)
    before = values(model, optimizer)
    with pytest.raises(ValueError, match=f"modèle.*{message}"):
        nn.load_checkpoint(path, model, optimizer)
    drawn = nn.rand((4, 3)).numpy()
    nn.seed(5)
    assert (values(model, optimizer), drawn.tolist()) == (before, nn.rand((4, 3)).numpy().tolist())


def test_extras_must_be_json(path):
    with pytest.raises(TypeError, match=r"JSON.*Tensor"):
        nn.save_checkpoint(path, nn.Module(), loss=nn.tensor(1.0))
    assert not path.exists()


def test_a_file_of_format_version_1_still_opens():
    model = nn.Dense(2, 1)
    optimizer = nn.optim.Adam(model.trainables())
    assert nn.load_checkpoint(VERSION_1, model, optimizer) == {"epoch": 3, "note": "été"}
    assert (model.weight.numpy().tolist(), model.bias.numpy().tolist()) == ([[1.5, -2.0]], [0.25])
    assert (optimizer.iteration, optimizer.lr, optimizer.state()["0.m"].numpy().tolist()) == (
        9,
        0.5,
        [[3, 4]],
    )
    drawn = nn.rand((4, 3)).numpy()
    nn.seed(7)
    assert drawn.tolist() == nn.rand((4, 3)).numpy().tolist()
    assert nn.load_checkpoint(VERSION_1, nn.Dense(2, 1))["epoch"] == 3


def grouped(*groups):
    return nn.optim.Adam([{"tensors": tensors} for tensors in groups])


def test_a_file_of_format_version_2_still_opens():
    model = nn.Dense(2, 1)
    optimizer = grouped([model.bias], [model.weight])
    optimizer.groups[1].lr = 7
    assert nn.load_checkpoint(VERSION_2, model, optimizer) == {"epoch": 3}
    assert (model.weight.numpy().tolist(), model.bias.numpy().tolist()) == ([[1.5, -2.0]], [0.25])
    assert (optimizer.iteration, optimizer.state()["1.m"].numpy().tolist()) == (9, [[3, 4]])
    assert [group.lr for group in optimizer.groups] == [0.125, 0.5]
    optimizer.lr = 2
    assert [group.lr for group in optimizer.groups] == [0.125, 2]
    assert nn.load_checkpoint(VERSION_2, nn.Dense(2, 1))["epoch"] == 3


def test_a_file_of_format_version_3_still_opens():
    ensemble = nn.Ensemble([nn.Dense(1, 1), nn.Dense(1, 1)])
    optimizer = nn.optim.SGD([{"tensors": [ensemble.weight]}, {"tensors": [ensemble.bias]}])
    assert nn.load_checkpoint(VERSION_3, ensemble, optimizer) == {"epoch": 3}
    assert (ensemble.weight.tolist(), ensemble.bias.tolist()) == ([[[1.5]], [[-2.0]]], [[0.25], [4.0]])
    assert (optimizer.iteration, optimizer.state()["1.a"].tolist()) == (9, [[3], [4]])
    assert [group.lr.tolist() for group in optimizer.groups] == [[0.125, 0.25], [1, 2]]
    assert optimizer.momentum.tolist() == [0, 0.5]
    with pytest.raises(ValueError, match=r"options that do not fit.*has 3 members"):
        ensemble = nn.Ensemble([nn.Dense(1, 1)] * 3)
        optimizer = nn.optim.SGD([{"tensors": [ensemble.weight]}, {"tensors": [ensemble.bias]}])
        nn.load_checkpoint(VERSION_3, ensemble, optimizer)


def test_an_ensemble_resumes_from_one_count_of_steps_for_all_members():
    ensemble = nn.Ensemble([nn.Dense(1, 1, use_bias=False)] * 2)
    optimizer = nn.optim.Adam(ensemble.trainables())
    nn.load_checkpoint(VERSION_1.with_name("checkpoint-v1-ensemble.safetensors"), ensemble, optimizer)
    assert optimizer.state()["0.steps"].tolist() == [2, 2]
    optimizer.load_state(optimizer.state() | {"0.steps": 7})
    assert optimizer.state()["0.steps"].tolist() == [7, 7]


def test_only_groups_need_the_newer_format_and_their_schedules_stay(path):
    model, versions = nn.Dense(2, 1), []
    for optimizer in (grouped(model.trainables()), grouped([model.bias], [model.weight])):
        optimizer.groups[0].lr = abs
        nn.save_checkpoint(path, model, optimizer)
        nn.load_checkpoint(path, model, optimizer)
        assert optimizer.groups[0].lr is abs
        with safetensors.safe_open(path, "np") as file:
            versions.append(file.metadata()["litenn_format"])
    assert versions == ["1", "2"]


@pytest.mark.parametrize(
    ("saved", "loaded", "message"),
    [
        ("a b", "ab", "has 2 groups, but this one has none"),
        ("ab", "a b", "has no groups, but this one has 2"),
        ("a b", "b a", "has model.a in group 0, where this one has model.b"),
        ("ab c", "a bc", "has model.b in group 0, where this one has nothing more"),
    ],
)
def test_other_groups_are_refused_and_change_nothing(path, saved, loaded, message):
    def parts(layout, value):
        model = nn.Module()
        model.a, model.b, model.c = (nn.tensor([value], requires_grad=True) for _ in range(3))
        optimizer = grouped(*([getattr(model, name) for name in names] for names in layout.split()))
        optimizer.groups[0].lr = value
        return model, optimizer

    nn.save_checkpoint(path, *parts(saved, 1.0))
    model, optimizer = parts(loaded, 2.0)
    with pytest.raises(ValueError, match=f"modèle.*its optimizer {message}"):
        nn.load_checkpoint(path, model, optimizer)
    assert (model.a.item(), optimizer.groups[0].lr) == (2, 2)
