"""In whatever way a jitted function reads Python's state, it follows that, and records for nothing else.

A function that took the slow way would fail here, as that warning is an error in all tests.
"""

import argparse
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import operator
import os
import sys
import tracemalloc
import types
import typing

import numpy as np
import pytest

import litenn as nn
from litenn.core.watch import mentions


class Settings:
    """Each of its ways gives `rate`."""

    def __init__(self):
        self.rate, self.step, self.history = 2.0, 0, []

    def __float__(self):
        return self.rate

    def __rmul__(self, other):
        return other * self.rate

    def __enter__(self):
        return self.rate

    def __exit__(self, *details):
        pass

    def __iter__(self):
        yield self.rate

    @property
    def current(self):
        return self.rate

    def get(self):
        return self.rate

    def in_a_comprehension(self):
        return sum([self.rate for _ in range(1)])

    @nn.no_grad()
    def decorated(self):
        return self.rate

    @contextlib.contextmanager
    def managed(self):
        yield self.rate


class Child(Settings):
    def get(self):
        return super().get()


class Slotted:
    __slots__ = ("history", "rate", "step")
    __init__ = Settings.__init__


class Keys(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


class Layer(nn.Module):
    __init__ = Settings.__init__


@dataclasses.dataclass
class Record:
    rate: float = 2.0
    step: int = 0


class Wrapper:
    def __init__(self, inner):
        self.inner = inner


def rate_of(settings):
    return settings.rate


def spread(*args, **kwargs):
    return [*args, *kwargs.values()][0].rate


def entered(manager):
    with manager as value:
        return value


def matched(settings):
    match settings:
        case object(rate=rate):
            return rate


def last_of(*all_settings):
    for each in all_settings:
        rate = each.rate
    return rate


def in_a_class(settings):
    class Inner:
        rate = settings.rate

    return Inner.rate


def namespace(kind=types.SimpleNamespace):
    return kind(rate=2.0, step=0)


# Each reads `rate`, and nothing else.
BY_NAME = [
    (Settings, lambda s: s.rate),
    (Settings, lambda s: s.current),
    (Settings, lambda s: s.get()),
    (Settings, lambda s: s.in_a_comprehension()),
    (Settings, lambda s: s.decorated()),
    (Settings, lambda s: float(s)),
    (Settings, lambda s: 1 * s),
    (Settings, lambda s: sum(s)),
    (Settings, lambda s: entered(s)),
    (Settings, lambda s: entered(s.managed())),
    (Settings, lambda s: functools.partial(rate_of, s)()),
    (Settings, lambda s: next(map(rate_of, [s]))),
    (Settings, lambda s: spread(settings=s)),
    (Settings, lambda s: last_of(namespace(), s)),
    (Settings, lambda s: Wrapper(s).inner.rate),
    (Settings, lambda s: getattr(s, "rate", 1)),
    (Settings, lambda s: (s if s is not None else Settings()).rate),
    (Child, lambda s: s.get()),
    (Slotted, lambda s: rate_of(s)),
    (Layer, lambda s: rate_of(s)),
    (Layer, lambda s: getattr(s, "".join(["ra", "te"]))),
    (Record, lambda s: rate_of(s)),
    (namespace, lambda s: rate_of(s)),
    (lambda: types.ModuleType("settings"), lambda s: rate_of(s)),
    (lambda: type("Settings", (), {}), lambda s: rate_of(s())),
]
# These use the object whole.
WHOLE = [
    (Settings, lambda s: getattr(s, "".join(["ra", "te"]))),
    (Settings, lambda s: operator.attrgetter("rate")(s)),
    (Settings, lambda s: next(iter(s.__dict__.values()))),
    (Settings, lambda s: float("{0.rate}".format(s))),  # noqa: UP030, UP032
    (Settings, lambda s: vars(copy.copy(s))["rate"]),
    (Settings, lambda s: matched(s)),
    (Settings, lambda s: in_a_class(s)),
    (Slotted, lambda s: getattr(s, "".join(["ra", "te"]))),
    (Layer, lambda s: vars(s)["rate"]),
    (Record, lambda s: dataclasses.astuple(s)[0]),
    (Record, lambda s: 2 if s == Record() else 3),
    (Record, lambda s: 2 if "2" in repr(s) else 3),
    (Keys, lambda s: s.rate),
    (namespace, lambda s: 2 if s == namespace() else 3),
    (namespace, lambda s: 2 if "2" in f"{s}" else 3),
    (lambda: namespace(argparse.Namespace), lambda s: (lambda rate, step: rate)(**vars(s))),
]


def values_after(function, change, capsys=None):
    """What `function` gives when jitted, before and after `change`, and how often its Python ran."""
    x, jitted = nn.tensor(1.0), nn.jit(lambda x: print(end=".") or x * function())
    before = [jitted(x).item() for _ in range(3)]
    change()
    after = [jitted(x).item() for _ in range(3)]
    assert len({*before}) == len({*after}) == 1
    return before[0], after[0], *([len(capsys.readouterr().out)] if capsys else [])


@pytest.mark.parametrize(("make", "read"), BY_NAME + WHOLE)
def test_an_attribute_is_followed(make, read, capsys):
    settings = make()
    settings.rate = 2.0
    assert values_after(lambda: read(settings), lambda: setattr(settings, "rate", 3.0), capsys) == (2, 3, 2)


@pytest.mark.parametrize(("make", "read"), BY_NAME)
def test_another_attribute_records_nothing(make, read, capsys):
    settings, optimizer = make(), types.SimpleNamespace(step=int)
    settings.rate = 2.0
    found = values_after(
        lambda: optimizer.step() + read(settings), lambda: setattr(settings, "step", 9), capsys
    )
    assert found == (2, 2, 1)


@pytest.mark.filterwarnings("ignore:the jitted")
@pytest.mark.parametrize(("make", "read"), BY_NAME + WHOLE)
def test_it_is_followed_where_no_instruction_is_known(make, read, monkeypatch):
    """As in a Python that has renamed them all."""
    instructions = mentions.dis.get_instructions
    renamed = lambda code: [each._replace(opname="NEW") for each in instructions(code)]  # noqa: E731
    monkeypatch.setattr(mentions.dis, "get_instructions", renamed)
    monkeypatch.setattr("litenn.core.watch.lines.lines_of", mentions.lines_of.__wrapped__)
    settings = make()
    settings.rate = 2.0
    assert values_after(lambda: read(settings), lambda: setattr(settings, "rate", 3.0)) == (2, 3)


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, collections.UserDict, collections.Counter])
@pytest.mark.parametrize(
    "read",
    [lambda d: d["rate"], lambda d: d.get("rate"), lambda d: sum(d.values()), lambda d: dict(**d)["rate"]],
)
def test_an_entry_is_followed(kind, read):
    table = kind(rate=2)
    assert values_after(lambda: read(table), lambda: table.__setitem__("rate", 3)) == (2, 3)


def test_other_entries_items_and_branches_record_nothing(capsys):
    layer, table, rows, images = Layer(), {"rate": 2, "epoch": 0}, [1, 0], np.zeros((1, 9))
    layer.table, is_logging, epoch = dict(table), False, 0

    def read():
        if is_logging:
            print(epoch, np.random.rand())
        return table["rate"] * layer.table["rate"] * rows[0] * len(rows) * len(images) * images.shape[0]

    def change():
        nonlocal epoch
        epoch = table["epoch"] = layer.table["epoch"] = rows[1] = images[0, 0] = 5

    assert values_after(read, change, capsys) == (8, 8, 1)


def test_a_global_with_the_name_of_a_method_records_nothing(capsys):
    program = {"optimizer": types.SimpleNamespace(step=lambda: 2), "step": 0}
    exec("read = lambda: optimizer.step()", program)
    assert values_after(program["read"], lambda: program.update(step=1), capsys) == (2, 2, 1)


@pytest.mark.parametrize(
    "read",
    [lambda s: type(s).rate, lambda s: s.__class__.rate, lambda s: s.current(), lambda s: s.inherited()],
)
@pytest.mark.parametrize("base", [object, nn.Module])
def test_a_class_attribute(base, read):
    class Parent(base):
        rate = 2

    class Own(Parent):
        current = classmethod(lambda cls: cls.rate)

        def inherited(self):
            return super().rate

    own = Own()
    assert values_after(lambda: read(own), lambda: setattr(Parent, "rate", 3)) == (2, 3)


def test_an_attribute_that_was_not_there():
    first, second = Settings(), Settings()

    def read():
        try:
            return [first][0].gain
        except AttributeError:
            return sum(getattr(each, "gain", 1) for each in (Settings(), second))

    assert values_after(read, lambda: setattr(second, "gain", 2)) == (2, 3)
    assert values_after(read, lambda: setattr(first, "gain", 5)) == (3, 5)


@pytest.mark.parametrize(
    "statement", ["import own_settings; rate = own_settings.RATE", "from own_settings import RATE as rate"]
)
def test_an_import_inside_the_function(statement, tmp_path, monkeypatch):
    (tmp_path / "own_settings.py").write_text("RATE = 2")
    monkeypatch.syspath_prepend(tmp_path)
    program = {}
    exec(f"def read():\n    {statement}\n    return rate", program)
    assert values_after(program["read"], lambda: setattr(sys.modules["own_settings"], "RATE", 3)) == (2, 3)
    del sys.modules["own_settings"]


def test_an_environment_variable(monkeypatch):
    monkeypatch.setenv("OWN_RATE", "2")
    read = lambda: float(os.environ["OWN_RATE"]) * float(os.getenv("OWN_GAIN", "1"))  # noqa: E731
    assert values_after(read, lambda: monkeypatch.setenv("OWN_RATE", "3")) == (2, 3)
    assert values_after(read, lambda: monkeypatch.setenv("OWN_GAIN", "2")) == (3, 6)


def test_the_code_and_the_defaults_of_a_function():
    def read(rate=2, *, gains=[1]):  # noqa: B006
        return rate * gains[0]

    assert values_after(read, lambda: setattr(read, "__defaults__", (3,))) == (2, 3)
    assert values_after(read, lambda: read.__kwdefaults__["gains"].insert(0, 2)) == (3, 6)
    assert values_after(read, lambda: setattr(read, "__code__", (lambda rate, *, gains: 7).__code__)) == (
        6,
        7,
    )


def test_closures_of_one_function():
    def make(rate):
        return lambda: rate

    first, second = make(1), make(1)
    change = functools.partial(setattr, second.__closure__[0], "cell_contents", 2)
    assert values_after(lambda: first() + second(), change) == (2, 3)


@pytest.mark.parametrize("size", [None, 4])
def test_an_object_from_a_cache(size, capsys):
    load = functools.lru_cache(size)(lambda name: Settings())
    found = values_after(lambda: load("a").rate, lambda: setattr(load("a"), "rate", 3), capsys)
    assert found == (2, 3, 3)  # the first call fills the cache


def test_the_methods_of_arguments():
    table = {"rate": 2}

    class Batch(typing.NamedTuple):
        x: nn.Tensor

        def scaled(self):
            return self.x * table["rate"]

    class Mode(enum.Enum):
        PLAIN = 1

        def gain(self):
            return table["rate"] * self.value

    jitted, results = nn.jit(lambda batch, mode: batch.scaled() * mode.gain()), []
    for table["rate"] in (2, 2, 3):
        results.append(jitted(Batch(nn.tensor(1.0)), Mode.PLAIN).item())
    assert results == [4, 4, 9]


@pytest.mark.parametrize(
    "make", [lambda: np.zeros((300, 300)), lambda: np.zeros((9, 9)).T[::2], lambda: [[0.0] * 999] * 3]
)
def test_any_element_of_large_data(make):
    data = make()
    assert values_after(lambda: float(np.sum(data)) > 0, lambda: data[2].__setitem__(7, 1)) == (0, 1)


def test_recordings_share_their_copy_of_an_array_and_a_huge_one_warns():
    data, jitted = np.zeros(5_000_000, np.float32), nn.jit(lambda x: x + float(data[:1].sum()))
    with pytest.warns(UserWarning, match="compares all 20 MB of `data`"):
        jitted(nn.ones(0))
    tracemalloc.start()
    jitted(nn.ones((0, 1)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < data.nbytes / 4


@pytest.mark.parametrize("place", ["after an op", "forward", "backward", "backward in a scan", "an operand"])
def test_the_users_code_around_and_inside_ops(place):
    settings, w = Settings(), nn.tensor(1.0, requires_grad=True)
    plain = nn.custom_gradient(lambda x: x * settings.rate, lambda grad, out, x: grad)
    sloped = nn.custom_gradient(lambda x: x + 0, lambda grad, out, x: grad * settings.rate)

    class Operand:
        def __array__(self, dtype=None, copy=None):
            return np.array(settings.rate)

    def after_an_op():
        x = w * 1
        return x * settings.rate

    def slope_of_a_scan():
        last, _ = nn.scan(lambda carry, x: (sloped(carry), None), w, nn.ones(1))
        return nn.grad(last, [w])[0]

    operand = Operand()
    read = {
        "after an op": after_an_op,
        "forward": lambda: plain(w),
        "backward": lambda: nn.grad(sloped(w), [w])[0],
        "backward in a scan": slope_of_a_scan,
        "an operand": lambda: w * operand,
    }[place]
    assert values_after(read, lambda: setattr(settings, "rate", 3.0)) == (2, 3)


def test_the_length_of_batches(capsys):
    batches = nn.data.Batches(np.ones(4), batch_size=2)
    assert values_after(lambda: len(batches), lambda: list(batches), capsys) == (2, 2, 1)


def test_a_hook_that_was_there_keeps_its_events():
    lines = []

    def hook(frame, event, argument):
        lines.append(frame.f_code.co_name == "rate_of" and event == "line")
        return hook

    settings, earlier = Settings(), sys.gettrace()
    sys.settrace(hook)
    try:
        found = values_after(lambda: rate_of(settings), lambda: setattr(settings, "rate", 3.0))
        assert sys.gettrace() is hook
    finally:
        sys.settrace(earlier)
    assert found == (2, 3) and sum(lines) == 2
