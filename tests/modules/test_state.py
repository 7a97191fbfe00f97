"""No weight, buffer, option or position is lost on its way through a module, a step or a file."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from checks import assert_close, counting, normal

import litenn as nn

DATA = Path(__file__).parents[1] / "data"


def values(model):
    return {name: x.numpy().tolist() for name, x in model.state().items()}


def test_a_jitted_submodule_keeps_its_weights_and_mode():
    inner = nn.Sequential(nn.Dense(1, 1), nn.Dropout(0.5))
    model = nn.Sequential(nn.jit(inner), nn.Dense(1, 1))
    model.set_training(False)
    assert list(model.state()) == ["0.0.weight", "0.0.bias", "1.weight", "1.bias"]
    assert len(model.trainables()) == 4 and not inner.is_training()


def test_only_an_early_file_may_lack_a_jitted_submodule(tmp_path):
    model = nn.Sequential(nn.jit(nn.Dense(1, 1)), nn.Dense(1, 1))
    optimizer = nn.optim.SGD(model.trainables(), momentum=0.5)
    with pytest.warns(nn.PitfallWarning, match=r"model.0.weight.*not saved"):
        nn.load_checkpoint(DATA / "checkpoint-v1-jitted.safetensors", model, optimizer)
    assert (model[1].weight.item(), optimizer.state()["2.a"].item()) == (3, 7)
    nn.save_checkpoint(tmp_path / "run", nn.Sequential(nn.relu, model[1]))
    with pytest.raises(ValueError, match=r"lacks.*model.0.weight"):
        nn.load_checkpoint(tmp_path / "run", model)


def test_loading_only_weights_leaves_the_random_numbers_alone(tmp_path):
    model = nn.Dense(1, 1)
    nn.save_checkpoint(tmp_path / "run", model, nn.optim.SGD(model.trainables()))
    nn.seed(1)
    expected = nn.rand(()).item()
    nn.seed(1)
    nn.load_checkpoint(tmp_path / "run", model)
    assert nn.rand(()).item() == expected


@pytest.mark.parametrize("has_groups", [False, True])
def test_an_optimizers_state_finds_its_tensors_in_any_order(has_groups, tmp_path):
    model, loose = nn.Module(), nn.tensor(0.0, requires_grad=True)
    model.a, model.b, model.c = (nn.tensor(0.0, requires_grad=True) for _ in range(3))

    def made(*tensors):
        groups = [{"tensors": tensors[:3]}, {"tensors": tensors[3:]}]
        return nn.optim.SGD(groups if has_groups else tensors, momentum=0.5)

    saved, resumed = made(model.a, loose, model.b, model.c), made(loose, model.b, model.a, model.c)
    for position in range(4):
        saved.state()[f"{position}.a"].assign(position)
    nn.save_checkpoint(tmp_path / "run", model, saved)
    nn.load_checkpoint(tmp_path / "run", model, resumed)
    assert [resumed.state()[f"{position}.a"].item() for position in range(4)] == [1, 2, 0, 3]
    with pytest.raises(ValueError, match=r"has model.c.*, where this one has a tensor of no model"):
        nn.load_checkpoint(tmp_path / "run", model, made(model.a, loose, model.b, model.c.detach()))


@pytest.mark.parametrize(("momentum", "fresh"), [(0.5, 0.0), (0.0, 0.5)])
def test_options_that_were_set_in_mid_run_are_resumed(momentum, fresh, tmp_path):
    def run(momentum):
        model = nn.Dense(1, 1, weight_init=nn.ones)
        groups = [{"tensors": [model.weight], "lr_decay": 1.0}, {"tensors": [model.bias]}]
        optimizer = nn.optim.SGD(groups, lr=0.5, momentum=momentum)

        @nn.jit
        def step():
            model.weight.grad, model.bias.grad = [[1.0]], [1.0]
            optimizer.step()

        step()
        return model, optimizer, step

    (model, optimizer, step), (twin, resumed, twins_step) = run(momentum), run(fresh)
    optimizer.weight_decay, optimizer.groups[1].nesterov, resumed.groups[1].lr_decay = 0.25, True, 9
    nn.save_checkpoint(tmp_path / "run", model, optimizer)
    nn.load_checkpoint(tmp_path / "run", twin, resumed)
    assert (resumed.weight_decay, resumed.momentum, resumed.groups[1].lr_decay) == (0.25, momentum, 0)
    optimizer.momentum = resumed.momentum = 0.5
    step()
    twins_step()
    assert values(twin) == values(model)


def halve(x):
    return x / 2


def halve_gradient(grad, out, x):
    return grad / 2


@nn.jit
def negate(x):
    return -x


class Stepping(nn.Module):
    def __init__(self):
        own = nn.custom_gradient(halve, halve_gradient), nn.elementwise("O = I;", "dI = dO;"), negate
        self.layers = nn.Sequential(nn.jit(nn.Dense(1, 1)), nn.sigmoid, *own)
        schedules = nn.optim.cosine(0.1, 9), nn.optim.one_cycle(0.1, 9), nn.optim.step_decay(0.1, 1, 0.5)
        self.optimizers = [nn.optim.SGD(self.trainables(), lr=each) for each in schedules]
        self.step = nn.jit(self.plain_step)

    def plain_step(self, x):
        self.layers(x).backward()
        for optimizer in self.optimizers:
            optimizer.step()


def test_a_pickled_model_goes_on_as_the_original_does():
    model = Stepping()
    model.step(nn.ones(1))
    model.optimizers[0].zero_grad()
    twin, before = pickle.loads(pickle.dumps(model)), values(model)
    twin.step(nn.ones(1))
    assert values(model) == before
    model.step(nn.ones(1))
    assert values(twin) == values(model) != before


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
    with pytest.raises(ValueError, match="lr must be at least 0"):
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
        "load": lambda: nn.load_checkpoint(path, parts["model"], {}),
    }

    def run(batches):
        return [parts["model"](x).numpy().tolist() for (x,) in batches]

    parts |= {name: makers[name]() for name in ("model", "batches")}
    running = iter(parts["batches"])
    for _ in range(cut):
        parts["model"](*next(running))
    nn.save_checkpoint(path, parts["model"], batches=parts["batches"].state())
    unbroken = run(running) + run(parts["batches"])

    nn.seed(1)
    for name in order.split():
        parts[name] = makers[name]()
    parts["batches"].load_state(parts["load"]["batches"])
    assert (run(parts["batches"]) + run(parts["batches"]))[: len(unbroken)] == unbroken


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
