"""What a guard cannot watch costs time, never a result. In a scan, it raises."""

import datetime
import io
import itertools
import queue
import random
import sys
import threading
import time
import types
import warnings

import numpy as np
import pytest
from checks import assert_close, counting

import litenn as nn

CALLS = 0


def count_in_a_global():
    global CALLS
    CALLS += 1
    return CALLS


def sources():
    """Each gives another number at each call."""
    rng, numbers, waiting = np.random.default_rng(0), itertools.count(), queue.Queue()
    text, state, table = io.StringIO("123456789"), types.SimpleNamespace(calls=0), {"calls": 0}
    log, counts, local, layer = [], np.zeros(1), threading.local(), nn.Module()
    local.calls = layer.calls = calls = 0
    waiting.queue.extend(range(9))

    def count_in(owner):
        owner.calls += 1
        return owner.calls

    def count_in_a_closure():
        nonlocal calls
        calls += 1
        return calls

    return {
        "random": lambda: random.random(),
        "np.random": lambda: np.random.rand(),
        "generator": lambda: rng.random(),
        "new generator": lambda: np.random.default_rng().random(),
        "clock": lambda: time.perf_counter() % 1,
        "date": lambda: datetime.datetime.now().microsecond,
        "iterator": lambda: sum(itertools.islice(numbers, 2)),
        "queue": lambda: waiting.get(),
        "file": lambda: int(text.read(1)),
        "attribute": lambda: count_in(state),
        "module": lambda: count_in(layer),
        "thread": lambda: count_in(local),
        "entry": lambda: table.update(calls=table["calls"] + 1) or table["calls"],
        "list": lambda: log.append(0) or len(log),
        "array": lambda: float(np.add(counts, 1, out=counts)[0]),
        "closure": count_in_a_closure,
        "global": count_in_a_global,
    }


@pytest.mark.parametrize("name", sources())
def test_each_call_gets_a_new_number_and_one_warning_points_at_the_line(name):
    source, x = sources()[name], nn.tensor(1.0)
    jitted = nn.jit(lambda x: x * float(source()))
    with pytest.warns(UserWarning, match="runs at every call.*pass the values in") as caught:
        assert len({jitted(x).item() for _ in range(6)}) == 6
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("name", sources())
@pytest.mark.parametrize("wrap", [lambda function: function, nn.jit])
def test_a_scan_raises(name, wrap):
    source = sources()[name]
    with pytest.raises(nn.JitError, match=r"scan .* at .*test_jit_doubts.py:\d+"):
        wrap(lambda: nn.scan(lambda carry, x: (carry, x * float(source())), None, nn.ones(3)))()


@pytest.mark.parametrize("change", ["swap", "flag"])
def test_a_scan_whose_steps_would_differ_raises(change):
    state = types.SimpleNamespace(a=nn.tensor(1.0), b=nn.tensor(2.0), is_first=True)

    def swap(carry, x):
        state.a, state.b = state.b, state.a
        return carry, x * state.a

    def flag(carry, x):
        gain, state.is_first = 2 if state.is_first else 3, False
        return carry, x * gain

    with pytest.raises(nn.JitError, match="changes `"):
        nn.scan({"swap": swap, "flag": flag}[change], None, nn.ones(3))


@pytest.mark.parametrize("is_scan", [False, True])
def test_filling_a_cache_is_no_lasting_doubt(is_scan, capsys):
    cache = {}

    def gain():
        print(end=".")
        if "gain" not in cache:
            cache["gain"] = np.random.default_rng(0).integers(2, 3)
        return int(cache["gain"])

    if is_scan:
        assert nn.scan(lambda carry, x: (carry, x * gain()), None, nn.ones(3))[1].tolist() == [2] * 3
    else:
        jitted = nn.jit(lambda x: x * gain())
        assert [jitted(nn.tensor(1.0)).item() for _ in range(4)] == [2] * 4
    assert capsys.readouterr().out == ".."


def test_a_file_is_read_at_each_call(tmp_path):
    path = tmp_path / "gain.npy"
    readers = [lambda: np.load(path), lambda: np.fromfile(path)[-1], lambda: np.memmap(path, float)[-1]]
    for read in [*readers, lambda: np.frombuffer(path.read_bytes())[-1]]:
        jitted = nn.jit(lambda x, read=read: x * float(read()))
        with pytest.warns(UserWarning, match="cannot be watched"):
            assert [np.save(path, gain) or jitted(nn.tensor(1.0)).item() for gain in (1.0, 2.0, 3.0)] == [
                1,
                2,
                3,
            ]


@pytest.mark.filterwarnings("ignore:the jitted")
def test_training_the_slow_way_gives_the_plain_result_and_compiles_no_more():
    def train(wrap):
        weight, rng = nn.tensor([1.0, 2.0], requires_grad=True), np.random.default_rng(0)
        optimizer = nn.optim.SGD([weight], lr=0.1, momentum=0.5)

        @wrap
        def step():
            optimizer.zero_grad()
            (weight * weight * rng.random() + weight * rng.random(2)).sum().backward()
            optimizer.step()

        for _ in range(2):
            step()
        with counting() as counts, pytest.MonkeyPatch.context() as patch:
            patch.setattr("litenn.runtime.reuse.executable", None)
            for _ in range(8):
                step()
        return weight.numpy(), counts.builds

    (jitted, builds), (plain, _) = train(nn.jit), train(lambda function: function)
    assert_close(jitted, plain)
    assert builds == 0


def test_a_function_is_quick_again_once_its_doubt_has_gone(capsys):
    options = {"is_noisy": True}

    @nn.jit
    def step(x):
        print(end=".")
        if options["is_noisy"]:
            random.random()
        return x

    with pytest.warns(UserWarning, match="uses `random.random`"):
        for call in range(20):
            options["is_noisy"] = call < 3
            step(nn.ones(0))
    assert len(capsys.readouterr().out) == 5


@pytest.mark.parametrize("owner", [types.SimpleNamespace, nn.Module])
def test_writes_are_repeated_with_no_python(owner, capsys):
    state, table, last = owner(), {}, None

    @nn.jit
    def step(x):
        nonlocal last
        print(end=".")
        state.shape = table["shape"] = last = x.shape
        return x

    for rows in (2, 3, 2, 3):
        step(nn.ones((rows, 0)))
        assert state.shape == table["shape"] == last == (rows, 0)
    assert capsys.readouterr().out == ".."


def test_what_the_function_makes_is_new_at_each_call():
    make = nn.jit(lambda: ([1], np.zeros(1), types.SimpleNamespace(n=1)))
    for _ in range(3):
        items, array, record = make()
        assert (items, array.tolist(), record.n) == ([1], [0], 1)
        items[0] = array[0] = record.n = 5
    state = types.SimpleNamespace()
    for function, cause in ((lambda: {1}, "returns a new set"), (lambda: setattr(state, "x", []), "changes")):
        jitted = nn.jit(function)
        with pytest.warns(UserWarning, match=cause):
            first, second = (jitted() or state.x for _ in range(2))
        assert first is not second


def test_a_debugger_that_takes_the_hook_is_a_doubt():
    options, earlier = {"gain": 2}, sys.gettrace()

    @nn.jit
    def jitted(x):
        warnings.warn("stop here", stacklevel=1)
        return x * options["gain"]

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = lambda *_: sys.settrace(None)
        results = [jitted(nn.tensor(1.0)).item() for options["gain"] in (2, 3)]
    sys.settrace(earlier)
    assert results == [2, 3]
