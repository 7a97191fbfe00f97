import gzip
import shutil
import sys

import fashion_data
import fashion_mnist
import pytest
from checks import assert_close

import litenn as nn

LABELS = "t10k-labels-idx1-ubyte"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(fashion_data.SHIPPED, tmp_path / "données à moi")


def test_the_demo_learns(monkeypatch, capsys, device):
    monkeypatch.setattr(sys, "argv", ["fashion_mnist.py"])
    fashion_mnist.main()
    first, *_, last = capsys.readouterr().out.splitlines()
    assert device.name in first
    assert float(last.removeprefix("test accuracy ")) >= 0.85


def test_unpacked_files_read_the_same(folder):
    packed = folder / f"{LABELS}.gz"
    (folder / LABELS).write_bytes(gzip.decompress(packed.read_bytes()))
    packed.unlink()
    assert_close(fashion_data.load("t10k", folder)[1], fashion_data.load("t10k")[1])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "has neither"),
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "cannot be read"),
        (lambda path: path.write_bytes(gzip.compress(b"<html>")), "not an IDX file"),
        (lambda path: path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes())[:-1])), "999 bytes"),
        (lambda path: shutil.copy(path.with_name("train-labels-idx1-ubyte.gz"), path), "5000 labels"),
    ],
)
def test_damaged_files_are_named_with_the_cure(folder, damage, message):
    damage(folder / f"{LABELS}.gz")
    with pytest.raises(fashion_data.DataError, match=f"données.*{message}.*Get the four"):
        fashion_data.load("t10k", folder)


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    images, labels = (array[:128] for array in fashion_data.load("train"))

    def run(checkpoint):
        nn.seed(0)
        model = fashion_mnist.make_model()
        fashion_mnist.train(model, images, labels, 2, checkpoint)
        return [x.numpy().tobytes() for x in model.state().values()]

    def save_and_stop(path, model, optimizer, save=nn.save_checkpoint, **extra):
        save(path, model, optimizer, **extra)
        if optimizer.iteration:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(nn, "save_checkpoint", save_and_stop)
        run(tmp_path / "run")
    assert nn.load(tmp_path / "run")["optimizer.iteration"] == 2
    assert run(tmp_path / "run") == run(None)
