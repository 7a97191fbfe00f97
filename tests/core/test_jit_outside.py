"""A jitted function follows the Python state that it reads, and keeps none of it alive."""

import collections
import dataclasses
import gc
import types
import weakref

import numpy as np
import pytest
from checks import counting

import litenn as nn

SCALE = 1.0


def scalar(value, **options):
    return nn.tensor(np.float32([value]), **options)


def assert_both_give(scenario, expected):
    """`scenario(jit)` runs once as a plain program, and once with `nn.jit`."""
    for jit in (lambda function: function, nn.jit):
        assert scenario(jit) == pytest.approx(expected)


class Scaling(nn.Module):
    def forward(self, x):
        return x * getattr(self, "scale", 1.0)


@pytest.mark.parametrize("owner", [Scaling, type("Plain", (), {"__call__": Scaling.forward})])
def test_an_attribute_of_any_type_may_come_change_and_go(owner):
    def scenario(jit):
        model = type("Own", (owner,), {})()
        call, results = jit(model), []
        for target, value in (
            (model, 2),
            (model, 3.0),
            (model, scalar(4)),
            (model, np.float32([5])),
            (type(model), 6.0),
        ):
            results.append(call(scalar(1)).item())
            vars(model).pop("scale", None)
            target.scale = value
        return [*results, call(scalar(1)).item()]

    assert_both_give(scenario, [1, 2, 3, 4, 5, 6])


def test_a_layers_option():
    layer = nn.Dropout(0.5)
    call = nn.jit(layer)
    assert call(nn.ones(64)).min().item() == 0
    layer.rate = 0.0
    assert call(nn.ones(64)).numpy().tolist() == [1] * 64


def scaled_by_the_global(x):
    return x * SCALE


def test_a_global_that_a_helper_reads(monkeypatch):
    call = nn.jit(lambda x: scaled_by_the_global(x))
    assert call(scalar(1)).item() == 1
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert call(scalar(1)).item() == 3


def test_options_in_dicts_namespaces_lists_and_arrays():
    def scenario(jit):
        table, options, factors, array = {"a": 1.0}, types.SimpleNamespace(b=1.0), [1.0], np.ones(1)
        call = jit(lambda x: x * table["a"] * options.b * factors[0] * array)
        results = [call(scalar(1)).item()]
        for owner, key, value in ((table, "a", 2), (vars(options), "b", 3), (factors, 0, 5), (array, 0, 7)):
            owner[key] = value
            results.append(call(scalar(1)).item())
        return results

    assert_both_give(scenario, [1, 2, 6, 30, 210])


def descend(weight, optimizer):
    optimizer.zero_grad()
    weight.sum().backward()
    optimizer.step()


def test_an_optimizer_that_is_rebound_or_replaced():
    def scenario(jit):
        weight, trainer = scalar(1, requires_grad=True), nn.Module()
        optimizer = trainer.optimizer = nn.optim.SGD([weight], lr=0.1)
        steps = jit(lambda: descend(weight, optimizer)), jit(lambda: descend(weight, trainer.optimizer))
        for step in steps:
            step()
        optimizer = trainer.optimizer = nn.optim.SGD([weight], lr=0.01)
        for step in steps:
            step()
        return weight.item()

    assert_both_give(scenario, 0.78)


def test_an_optimizer_made_inside_starts_afresh_at_each_call():
    def scenario(jit):
        weight = scalar(1, requires_grad=True)
        adapt = jit(lambda: descend(weight, nn.optim.SGD([weight], lr=0.1, lr_decay=1.0, momentum=0.5)))
        return [adapt() or weight.item() for _ in range(3)]

    assert_both_give(scenario, [0.9, 0.8, 0.7])


@dataclasses.dataclass
class Batch:
    a: nn.Tensor
    b: nn.Tensor


Pair = collections.namedtuple("Pair", "a b")


@pytest.mark.parametrize("kind", [Batch, Pair, types.SimpleNamespace])
def test_records_as_arguments_and_results(kind):
    swap = nn.jit(lambda pair: kind(a=pair.b * 2, b=pair.a))
    swap(kind(a=scalar(0), b=scalar(0)))
    with counting() as counts:
        swapped = swap(kind(a=scalar(1), b=scalar(5)))
    assert (type(swapped), swapped.a.item(), swapped.b.item(), counts.builds) == (kind, 10, 1, 0)


def test_a_dataclass_that_gets_a_new_tensor():
    batch, double = Batch(scalar(1), scalar(0)), nn.jit(lambda batch: batch.a * 2)
    double(batch)
    batch.a = scalar(5)
    assert double(batch).item() == 10


@pytest.mark.parametrize("kind", [dict, collections.UserDict, types.MappingProxyType])
def test_the_keys_of_a_mapping_count(kind):
    difference = nn.jit(lambda named: named["a"] - named["b"])
    results = [difference(kind(dict(zip(keys, (scalar(3), scalar(1)))))).item() for keys in ("ab", "ba")]
    assert results == [2, -2]


def test_the_places_in_a_deque_count():
    window, first = collections.deque([scalar(1), scalar(2)], 2), nn.jit(lambda window: window[0] * 1)
    assert [window.append(scalar(each)) or first(window).item() for each in (3, 4, 5)] == [2, 3, 4]


def test_a_module_that_rotates_or_swaps_its_tensors():
    class Delay(nn.Module):
        def __init__(self):
            self.slots, self.a, self.b = [scalar(0) for _ in range(3)], scalar(10), scalar(20)

        def forward(self, x):
            self.slots.append(self.slots.pop(0).assign(x))
            self.a, self.b = self.b, self.a
            return self.slots[0] + self.a

    def scenario(jit):
        delay = jit(Delay())
        return [delay(scalar(each)).item() for each in range(1, 9)]

    assert_both_give(scenario, [20, 10, 21, 12, 23, 14, 25, 16])


def test_the_warning_about_many_recordings_names_what_changes():
    model = Scaling()
    call = nn.jit(model)
    with pytest.warns(UserWarning, match="keeps recording, as `scale` changes"):
        for model.scale in range(10):
            call(nn.ones(0))


def test_the_warning_about_many_recordings_names_a_list_that_grows():
    factors = []
    scaled = nn.jit(lambda x: x * len(factors))
    with pytest.warns(UserWarning, match="as `factors` changes") as caught:
        for count in range(12):
            assert scaled(np.float32(1)).item() == count
            factors.append(count)
    assert caught[0].filename == __file__


def test_recordings_keep_no_replaced_tensor_or_dead_module_alive():
    model, call = Scaling(), nn.jit(lambda model, x: model(x).sum())
    gc.collect()
    before = nn.memory_stats().in_use
    for _ in range(6):
        model.scale = nn.ones(1 << 18)  # 1 MB
        call(model, scalar(1))
    gc.collect()
    assert nn.memory_stats().in_use - before < 2 << 20
    gone, model = weakref.ref(model), None
    gc.collect()
    assert gone() is None
    assert nn.memory_stats().in_use - before < 1 << 20
