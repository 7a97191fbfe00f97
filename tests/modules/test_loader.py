import colorsys
import contextlib
import functools
import io
import itertools
import json
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections import namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from checks import child_environment
from PIL import Image

import litenn as nn
from litenn.data import Loader

pytestmark = pytest.mark.filterwarnings("error:Loader reads without its workers")

Pair = namedtuple("Pair", "x y")


class Examples:
    def __init__(self, count, example):
        self.count, self.example = count, example

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        assert type(index) is int
        return self.example(index)


NOISY = Examples(10, lambda index: np.float32([index, np.random.rand(), random.random()]))


def one_pass(batches):
    return [batch.numpy().tolist() for batch in batches]


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    children = multiprocessing.active_children()
    yield
    assert not list(folder.glob("litenn-loader-*"))
    assert set(multiprocessing.active_children()) <= set(children)


@pytest.mark.parametrize("options", [{}, {"shard": (1, 3)}, {"drop_last": True}, {"shuffle": False}])
def test_the_order_is_that_of_batches(options):
    loader = Loader(range(11), 2, seed=4, **options)
    batches = nn.data.Batches(range(11), batch_size=2, seed=4, **options)
    for _ in range(2):
        assert one_pass(loader) == one_pass(x for (x,) in batches)
    assert (len(loader), loader.state()) == (len(batches), batches.state())


@pytest.mark.parametrize("workers", [0, 1])
def test_examples_are_stacked_in_their_own_form(workers):
    buffer = np.zeros(2)

    def example(index):
        buffer[:] = index
        parts = {"ids": [index, 5], "name": f"n{index}", "words": ["a"] * index, "flag": index > 0}
        picture = Image.new("RGB", (3, 1), (index, 0, 0))
        return Pair(dict(reversed(parts.items())) if index else parts, [picture, buffer, index / 2])

    (batch,) = Loader(Examples(2, example), shuffle=False, workers=workers)
    pictures, buffers, halves = batch.y
    assert (batch.x["name"], batch.x["words"]) == (["n0", "n1"], [[], ["a"]])
    for found, expected in [
        (batch.x["ids"], np.int32([[0, 5], [1, 5]])),
        (batch.x["flag"], np.array([False, True])),
        (pictures, np.uint8([[[[0, 0, 0]] * 3], [[[1, 0, 0]] * 3]])),
        (buffers, np.float32([[0, 0], [1, 1]])),
        (halves, np.float32([0, 0.5])),
    ]:
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)


def test_collate_gets_the_examples_as_they_are():
    def collate(texts):
        return {
            "texts": np.array(texts),
            "ids": nn.data.pad_sequences([list(each.encode()) for each in texts]),
        }

    (batch,) = Loader(pd.Series(["a", "bc"], index=[1, 0]), shuffle=False, collate=collate, workers=1)
    assert (batch["texts"].tolist(), one_pass(batch["ids"])) == (["a", "bc"], [[[97, 0], [98, 99]], [1, 2]])


def test_workers_change_no_draw_and_no_draw_repeats():
    def run(workers, **options):
        loader = Loader(NOISY, 3, shuffle=False, workers=workers, **options)
        return [row for _ in range(2) for batch in one_pass(loader) for row in batch]

    before = random.getstate(), np.random.get_state()[1].tolist()
    assert run(0) == run(1) == run(3)
    assert before == (random.getstate(), np.random.get_state()[1].tolist())
    rows = run(0) + run(0, seed=1) + run(0, shard=(1, 2), seed=1)
    assert len({draw for _, *draws in rows for draw in draws}) == 2 * len(rows)


MODULES_OWN = random.Random()


def counting(only_at):
    class Counter:
        calls = 0

        def __call__(self, index):
            Counter.calls += index in only_at
            return Counter.calls // 3

    return Counter()


def in_a_library():
    colorsys.hidden = np.random.default_rng(3)


# How to make some state, and how an example uses it.
CHANGING = {
    "a global generator": (lambda: MODULES_OWN.seed(3), lambda _, index: MODULES_OWN.random()),
    "a library's generator": (in_a_library, lambda _, index: colorsys.hidden.random()),
    "a nested generator": (
        lambda: [{}] * 5000 + [{"draw": np.random.RandomState(3).rand}],
        lambda steps, index: steps[-1]["draw"](),
    ),
    "a late generator": (dict, lambda made, index: made.setdefault(0, np.random.default_rng(3)).random()),
    "a rare generator": (lambda: random.Random(3), lambda rng, index: rng.random() if index == 5 else 0.0),
    "a parent generator": (lambda: np.random.default_rng(3), lambda rng, index: rng.spawn(1)[0].random()),
    "a slow counter": (lambda: counting(range(8)), lambda counter, index: counter(index)),
    "a rare counter": (lambda: counting({5, 6}), lambda counter, index: counter(index)),
    "an array": (lambda: np.zeros(8), lambda visits, index: np.add.at(visits, index, 1) or visits[index]),
    "an iterator": (lambda: iter(range(2)), lambda numbers, index: next(numbers, -1)),
    "a rare iterator": (itertools.count, lambda numbers, index: next(numbers) if index > 4 else 0),
    "a file": (lambda: io.BytesIO(bytes(range(99))), lambda file, index: file.read(1)[0]),
}


@pytest.mark.parametrize("name", CHANGING)
def test_a_data_set_that_changes_as_it_is_read_gives_the_same_with_workers(name, monkeypatch):
    def two_passes(workers):
        make, use = CHANGING[name]
        loader = Loader(Examples(8, functools.partial(use, make())), 2, shuffle=False, workers=workers)
        return one_pass(loader), one_pass(loader)

    monkeypatch.setattr(colorsys, "hidden", None, raising=False)
    first, second = two_passes(0)
    with pytest.warns(RuntimeWarning, match="slower.*" + ("generator" if "generator" in name else "counter")):
        assert two_passes(2) == (first, second)
    assert first != second


def test_caches_and_open_files_are_read_by_workers(tmp_path):
    (tmp_path / "bytes").write_bytes(bytes(range(8)))
    frame, cache, own = pd.DataFrame({"x": range(8)}), {}, random.Random()
    both_have_sought = multiprocessing.get_context("fork").Barrier(2)

    def example(index):
        os.lseek(descriptor, index, os.SEEK_SET)
        if index in (2, 3) and index not in cache:
            both_have_sought.wait(60)
        own.seed(index)
        return os.read(descriptor, 1)[0], cache.setdefault(index, frame["x"][index]), os.getpid()

    with (tmp_path / "bytes").open("rb") as file:
        descriptor = file.fileno()
        batches = [one_pass(batch) for batch in Loader(Examples(8, example), 1, shuffle=False, workers=2)]
        assert file.tell() == 0
    assert [batch[:2] for batch in batches] == [[[index]] * 2 for index in range(8)]
    assert [os.getpid()] not in [batch[2] for batch in batches]


@pytest.mark.parametrize("make", [tempfile.TemporaryFile, socket.socket])
def test_what_cannot_be_opened_again_is_not_shared(make):
    with make() as channel, pytest.warns(RuntimeWarning, match="a socket, a pipe or a file"):
        assert one_pass(Loader(Examples(1, lambda index: channel and os.getpid()), workers=1)) == [
            [os.getpid()]
        ]


def test_a_pass_outlasts_a_cleaner_of_the_temporary_folder():
    batches = iter(Loader(range(9), 1, shuffle=False, workers=1))
    first = next(batches).item()
    (folder,) = Path(tempfile.gettempdir()).glob("litenn-loader-*")
    folder.rename(folder.with_name("gone"))
    with pytest.warns(RuntimeWarning, match="slower.*No such file"):
        assert [first, *(x.item() for x in batches)] == list(range(9))


def test_another_threads_loader_changes_no_draw():
    def read(seed, before_a_draw=bool):
        examples = Examples(2, lambda index: (before_a_draw(), np.random.rand())[1])
        return one_pass(Loader(examples, seed=seed))

    def let_the_other_in():
        if other.ident is None:
            other.start()
            is_inside.wait(0.2)  # in vain, as it has to wait for its turn

    is_inside, is_done, alone = threading.Event(), threading.Event(), read(0)
    other = threading.Thread(target=read, args=(1, lambda: is_inside.set() or is_done.wait()))
    beside = read(0, let_the_other_in)
    is_done.set()
    other.join()
    assert beside == alone


def test_a_shard_with_no_row_left_gets_an_empty_batch():
    def collate(examples):
        names, numbers = zip(*examples)
        return {"names": names, "rows": nn.data.pad_sequences(numbers)[0]}

    examples, options = [("a", [1, 2])] * 3, {"batch_size": 1, "shard": (1, 2)}
    _, (names, rows) = Loader(examples, workers=1, **options)
    assert (names, rows.shape, rows.dtype) == ([], (0, 2), np.int32)
    _, batch = Loader(examples, collate=collate, **options)
    assert (batch["names"], batch["rows"].shape) == ((), (0, 2))


def test_weights_draw_with_replacement():
    loader = Loader(range(3000), 3000, shuffle=False, weights=[0] * 2998 + [1e308 / 3, 1e308])
    (first,), (second,) = one_pass(loader), one_pass(loader)
    assert (set(first), first.count(2999)) == ({2998, 2999}, pytest.approx(2250, abs=100))
    assert first != second


def test_workers_run_ahead_but_only_so_far():
    started = multiprocessing.get_context("fork").SimpleQueue()
    batches = iter(Loader(Examples(50, lambda index: started.put(index) or 0), 1, shuffle=False, workers=2))
    next(batches)
    assert sorted(started.get() for _ in range(5)) == [0, 1, 2, 3, 4]
    batches.close()
    assert started.empty()


class Run:
    def __init__(self, seed, workers):
        nn.seed(seed)
        self.model = nn.Dense(3, 2)
        groups = [
            {"tensors": [self.model.weight], "lr": nn.optim.cosine(0.1, 9)},
            {"tensors": [self.model.bias]},
        ]
        self.optimizer = nn.optim.SGD(groups, momentum=0.5)
        self.loader = Loader(NOISY, 2, workers=workers, weights=range(10))
        self.step = nn.jit(self._step)

    def _step(self, x):
        self.optimizer.zero_grad()
        self.model(nn.augment.flip(x[:, None, None])).sum().backward()
        self.optimizer.step()

    def until(self, steps):
        while True:
            for x in self.loader:
                self.step(x)
                if self.optimizer.iteration == 2:
                    self.optimizer.groups[1].lr = 0.5
                if self.optimizer.iteration == steps:
                    return [each.numpy().tobytes() for each in self.model.trainables()]


def test_a_run_with_a_loader_and_groups_resumes_to_the_same_bits(tmp_path):
    first = Run(seed=0, workers=2)
    first.until(3)
    nn.save_checkpoint(tmp_path / "run", first.model, first.optimizer, loader=first.loader.state())
    unbroken = Run(seed=0, workers=0).until(8)
    resumed = Run(seed=1, workers=1)
    resumed.loader.load_state(
        nn.load_checkpoint(tmp_path / "run", resumed.model, resumed.optimizer)["loader"]
    )
    assert resumed.until(8) == unbroken


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("odd", "error", "message"),
    [
        (lambda: 1 / 0, RuntimeError, "example 7 raised ZeroDivisionError"),
        (lambda: next(iter(())), RuntimeError, "example 7 raised StopIteration"),
        (sys.exit, RuntimeError, "example 7 raised SystemExit"),
        (
            lambda: {"x": [1]},
            ValueError,
            r"example 7 has the shape \(1,\) at \['x'\], but example 6 has a number",
        ),
        (lambda: {"x": None}, ValueError, "example 7 has None"),
        (lambda: {"y": 1}, ValueError, r"example 7 has the keys \['y'\]"),
        (lambda: (1,), ValueError, "example 7 has a tuple"),
        (lambda: {"x": 2**40}, ValueError, r"example 7 at \['x'\].*does not fit int32"),
    ],
)
def test_an_odd_example_is_named_after_the_batches_before_it(odd, error, message, workers):
    examples, seen = Examples(20, lambda index: odd() if index == 7 else {"x": index}), []
    with pytest.raises(error, match=message):
        seen.extend(Loader(examples, 3, shuffle=False, workers=workers))
    assert len(seen) == 2


def test_a_failing_collate_names_its_examples():
    with pytest.raises(RuntimeError, match=r"collate, given the examples \[0, 1\], raised ValueError"):
        list(Loader([[1], [1, 2]], shuffle=False, collate=np.stack))


def test_a_worker_that_dies_is_an_error():
    examples = Examples(20, lambda index: os.kill(os.getpid(), signal.SIGKILL) if index == 7 else index)
    with pytest.raises(RuntimeError, match="a worker died"):
        list(Loader(examples, 2, workers=2))


def test_leaving_a_loop_does_not_wait_for_a_stuck_worker():
    loader = Loader(Examples(9, lambda index: index and signal.pause()), 1, shuffle=False, workers=2)
    for _ in loader:
        break
    assert loader.state()["position"] == 1


def test_a_worker_cannot_use_the_device():
    examples = nn.tensor([1, 2])
    with pytest.raises(RuntimeError, match=r"example 0.*OpenCL does not survive fork"):
        list(Loader(Examples(2, lambda index: examples.numpy()), shuffle=False, workers=1))


@pytest.mark.parametrize(
    ("dataset", "options", "error", "message"),
    [
        (iter([1]), {}, TypeError, "len.. and integer indexing"),
        ({"train": [1]}, {}, TypeError, "keys such as 'train'"),
        ([1], {"workers": -1}, ValueError, "workers must be at least 0"),
        ([1], {"batch_size": 0}, ValueError, "Loader: batch_size"),
        ([1], {"collate": "pad"}, TypeError, "collate"),
        ([1, 2, 3], {"weights": [1, 2]}, ValueError, "each of the 3 examples"),
        ([1, 2], {"weights": [1, np.nan]}, ValueError, "weight 1 is nan"),
        ([1, 2], {"weights": [0, 0]}, ValueError, "above 0"),
    ],
)
def test_bad_arguments(dataset, options, error, message):
    with pytest.raises(error, match=message):
        Loader(dataset, **options)


SCRIPT = """
import multiprocessing, signal, sys, numpy as np, litenn as nn
multiprocessing.set_start_method(sys.argv[1], force=True)

OPTIONS = {"sign": 1}

class Examples:
    def __len__(self): return 4
    def __getitem__(self, index):
        return signal.pause() if index and "stuck" in sys.argv else np.random.rand() * OPTIONS["sign"]

if __name__ == "__main__" or "unguarded" in sys.argv:
    examples = Examples()
    OPTIONS["sign"] = -1 if "negated" in sys.argv else 1
    examples.ballast = (lambda: 0) if "lambda" in sys.argv else np.zeros(100_000)
    for x in nn.data.Loader(examples, 1, shuffle=False, workers=2):
        print(x.item(), flush=True)
    next(left_open := iter(nn.data.Loader(examples, 1, workers=1)))
"""


@contextlib.contextmanager
def script(folder, *arguments):
    """Its output ends only when its workers, which share the pipes, have ended too."""
    (folder / "script.py").write_text(SCRIPT)
    command, pipe = [sys.executable, folder / "script.py", *arguments], subprocess.PIPE
    options = {"stdout": pipe, "stderr": pipe, "text": True, "start_new_session": True}
    with subprocess.Popen(command, env=child_environment(), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["fork", "unguarded", "lambda"], ["spawn"]])
def test_each_way_to_start_workers_gives_the_same(tmp_path, arguments):
    expected = one_pass(Loader(Examples(4, lambda index: np.random.rand()), 1, shuffle=False))
    with script(tmp_path, *arguments) as process:
        output, errors = process.communicate(timeout=120)
    assert "Traceback" not in errors and "slower" not in errors
    assert [[json.loads(line)] for line in output.split()] == expected


@pytest.mark.slow
def test_spawned_workers_miss_no_variable_that_the_script_has_set(tmp_path):
    with script(tmp_path, "spawn", "negated") as process:
        output, errors = process.communicate(timeout=120)
    assert [float(line) < 0 for line in output.split()] == [True] * 4
    assert "another value of script.OPTIONS" in errors


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["unguarded", "lambda"])
def test_what_spawned_workers_need_is_explained(tmp_path, fault):
    with script(tmp_path, "spawn", fault) as process:
        _, errors = process.communicate(timeout=120)
    assert "Workers that are not forked need" in errors


@pytest.mark.slow
@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)])
def test_workers_end_with_their_parent(tmp_path, send, number):
    with script(tmp_path, "fork", "stuck") as process:
        process.stdout.readline()
        send(process.pid, number)
        process.communicate(timeout=120)
    assert process.returncode == -number


@pytest.mark.peer
def test_a_pytorch_data_set_is_taken_as_it_is():
    import torch

    rows = torch.utils.data.TensorDataset(torch.arange(12.0).reshape(6, 2), torch.arange(6))
    (batch,) = Loader(torch.utils.data.Subset(rows, [4, 1]), shuffle=False, workers=1)
    assert one_pass(batch) == [[[8, 9], [2, 3]], [4, 1]]

    with pytest.raises(TypeError, match=r"DataLoader. Pass its \.dataset"):
        Loader(torch.utils.data.DataLoader(rows))

    torch.ones(500, 500).exp().sum()  # starts its threads
    noise, state = Examples(4, lambda index: torch.rand(500, 500).exp()[0, 0]), torch.get_rng_state()
    alone, ahead = (one_pass(Loader(noise, 1, seed=0, workers=workers)) for workers in (0, 2))
    assert (alone, len(np.unique(alone))) == (ahead, 4)
    assert torch.equal(state, torch.get_rng_state())

    own = torch.Generator()
    loader = Loader(Examples(2, lambda index: torch.rand((), generator=own)), shuffle=False, workers=1)
    with pytest.warns(RuntimeWarning, match="generator of its own"):
        assert one_pass(loader) != one_pass(loader)

    for collate in (torch.utils.data.default_collate, None):
        (batch,) = Loader(rows, shuffle=False, collate=collate, workers=1)
        assert [each.dtype for each in batch] == [np.float32, np.int32]
