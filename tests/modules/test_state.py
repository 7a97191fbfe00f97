"""No weight, buffer, option or position is lost on its way through a module, a step or a file."""

import itertools

import numpy as np
import pytest
from checks import assert_close, counting, normal

import litenn as nn


def values(model):
    return {name: x.numpy().tolist() for name, x in model.state().items()}


def test_a_jitted_submodule_keeps_its_weights_and_mode():
    inner = nn.Sequential(nn.Dense(1, 1), nn.Dropout(0.5))
    model = nn.Sequential(nn.jit(inner), nn.Dense(1, 1))
    model.set_training(False)
    assert list(model.state()) == ["0.0.weight", "0.0.bias", "1.weight", "1.bias"]
    assert len(model.trainables()) == 4 and not inner.is_training()


def test_an_older_file_without_the_jitted_submodule_still_opens(tmp_path):
    older, model = (nn.Sequential(first, nn.Dense(1, 1)) for first in (nn.relu, nn.jit(nn.Dense(1, 1))))
    saved, optimizer = (nn.optim.SGD(each.trainables(), momentum=0.5) for each in (older, model))
    saved.state()["0.a"].assign(7)
    nn.save_checkpoint(tmp_path / "run", older, saved)
    with pytest.warns(nn.PitfallWarning, match=r"model.0.weight.*not saved"):
        nn.load_checkpoint(tmp_path / "run", model, optimizer)
    assert values(model[1]) == values(older[1])
    assert optimizer.state()["2.a"].item() == 7


def test_a_buffer_written_by_index_stays_in_the_checkpoint(tmp_path):
    class Remembering(nn.Module):
        def __init__(self):
            self.layer, self.memory = nn.Dense(1, 1), nn.zeros((2, 1))

    used, fresh = Remembering(), Remembering()
    used.memory[0] = used.layer(nn.ones(1))
    nn.save_checkpoint(tmp_path / "run", used)
    for model in (fresh, used):
        nn.load_checkpoint(tmp_path / "run", model)
    assert "memory" in values(fresh) and values(fresh) == values(used)
    assert len(used.trainables()) == 2


def test_a_checkpoint_with_a_bad_rate_changes_nothing(tmp_path):
    model, path = nn.Dense(1, 1), tmp_path / "run"
    optimizer = nn.optim.SGD(model.trainables(), lr=0.25)
    nn.save_checkpoint(path, model, optimizer)
    path.write_bytes(path.read_bytes().replace(b"0.25", b"-0.2"))
    model.weight.assign(7)
    with pytest.raises(ValueError, match="learning rate"):
        nn.load_checkpoint(path, model, optimizer)
    assert model.weight.item() == 7


def test_a_loose_load_says_what_it_passed_over():
    skipped = nn.Dense(1, 1).load_state({"weight": np.ones((1, 1)), "scale": 2.0}, strict=False)
    assert (skipped.missing, skipped.unexpected) == (["bias"], ["scale"])


@pytest.mark.parametrize("order", ["model batches load", "batches model load", "model load batches"])
@pytest.mark.parametrize("cut", [2, 4], ids=["cut short", "whole"])
def test_a_resumed_run_equals_the_unbroken_one(order, cut, tmp_path):
    parts, path = {}, tmp_path / "run"
    makers = {
        "model": lambda: nn.Sequential(nn.Dense(3, 3), nn.Dropout(0.5)),
        "batches": lambda: nn.data.Batches(normal(16, 3), batch_size=4),
        "load": lambda: nn.load_checkpoint(path, parts["model"]),
    }

    def run(count):
        return [parts["model"](x).numpy().tolist() for (x,) in itertools.islice(parts["batches"], count)]

    parts |= {name: makers[name]() for name in ("model", "batches")}
    run(cut)
    nn.save_checkpoint(path, parts["model"], batches=parts["batches"].state())
    unbroken = run(4) + run(4)

    nn.seed(1)
    for name in order.split():
        parts[name] = makers[name]()
    parts["batches"].load_state(parts["load"]["batches"])
    assert run(4) + run(4) == unbroken


@pytest.mark.parametrize("jit", [nn.jit, lambda function: function], ids=["jit", "eager"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.optim.SGD, {"weight_decay": 5.0, "momentum": 0.5, "nesterov": True, "lr_decay": 1.0}),
        (nn.optim.Adam, {"beta_1": 0.5, "beta_2": 0.6, "eps": 0.1, "clipnorm": 0.5}),
    ],
)
def test_options_that_are_set_later_act_as_if_given_at_the_start(jit, kind, options):
    def trained(at_first, later):
        weight = nn.tensor([1.0, 2.0], requires_grad=True)
        optimizer = kind([weight], lr=0.1, **at_first)

        @jit
        def step():
            optimizer.zero_grad()
            (weight * weight).sum().backward()
            optimizer.step()

        step()
        for name, value in later.items():
            setattr(optimizer, name, value)
        weight.assign([1.0, 2.0])
        optimizer.load_state({name: 0 * x for name, x in optimizer.state().items()})
        return [step() or weight.numpy() for _ in range(3)]

    assert_close(trained({}, options), trained(options, {}))


def test_a_changing_option_needs_no_new_recording():
    weight = nn.tensor([1.0], requires_grad=True)
    weight.grad, optimizer = [0.0], nn.optim.SGD([weight], lr=0.5, weight_decay=1.0)
    step = nn.jit(optimizer.step)
    step()
    optimizer.weight_decay = 1.5
    with counting() as counts:
        step()
    assert (weight.item(), counts.builds) == (0.125, 0)
    with pytest.raises(ValueError, match="weight_decay"):
        optimizer.weight_decay = -1
