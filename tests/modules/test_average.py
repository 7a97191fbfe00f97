import copy
import pickle

import numpy as np
import pytest
from batches import RUNS
from checks import assert_close, counting, normal

import litenn as nn


class Net(nn.Module):
    def __init__(self):
        self.first = self.tied = nn.Dense(3, 3)
        self.running, self.count = nn.zeros(3), nn.tensor([0])
        self.mask = nn.tensor([0, -np.inf, 0])

    def forward(self, x):
        return self.tied(self.first(x)) + self.running


def values(model):
    return {name: x.numpy() for name, x in model.state().items()}


def scalar(value, dtype="float32"):
    model = nn.Module()
    model.weight = nn.tensor([value], dtype, requires_grad=True)
    return model


@RUNS
def test_weights_and_float_buffers_are_averaged_and_others_copied(run):
    model = Net()
    average, expected = nn.Average(model, decay=0.75), values(model)
    update = run(average.update)
    for step in range(1, 5):
        model.first.weight.assign(normal(3, 3, seed=step))
        model.running = nn.tensor(normal(3, seed=step))
        model.count.assign([step])
        update()
        expected = {name: 0.75 * expected[name] + 0.25 * x for name, x in values(model).items()}
    for name, x in (expected | {"count": [4]}).items():
        assert_close(average.model.state()[name], x)
    assert average(normal(3)).tolist() == average.model(normal(3)).tolist() != model(normal(3)).tolist()


def test_the_original_is_no_part_of_it():
    parent = nn.Module()
    parent.net = model = Net()
    parent.average = average = nn.Average(model)
    assert list(average.state()) == [f"model.{name}" for name in model.state()]
    assert not set(average.state().values()) & set(model.state().values())
    assert (average.trainables(), len(parent.trainables())) == ([], 2)
    average.set_training(False)
    assert (model.is_training(), average.model.is_training()) == (True, False)


def test_a_new_decay_needs_no_recording_and_keeps_its_digits(capsys):
    model = scalar(0.0)
    average = nn.Average(model, decay=1)
    update = nn.jit(lambda: print(end=".") or average.update())
    model.weight.assign(1e-3)
    update()
    average.decay = 1 - 1e-7
    with counting() as counts:
        update()
    assert average.model.weight.item() == pytest.approx(1e-10, rel=1e-6, abs=0)
    assert (counts.launches, counts.builds, capsys.readouterr().out) == (1, 0, ".")
    average.decay = 0
    average.model.weight.assign(1e9)
    update()
    assert average.model.weight.item() == model.weight.item()


def test_small_updates_add_up_in_16_bits_and_through_a_checkpoint(tmp_path):
    def start():
        model = scalar(1.0, "bfloat16")
        return {"model": model, "average": nn.Average(model)}

    first, second = start(), start()
    first["model"].weight.assign(2)
    for _ in range(3):
        first["average"].update()
    nn.save_checkpoint(tmp_path / "run", first)
    nn.load_checkpoint(tmp_path / "run", second)
    average = second["average"]
    update = nn.jit(average.update)
    for _ in range(97):
        update()
    assert average.master["weight"].item() == pytest.approx(2 - 0.999**100, rel=1e-5)
    assert (average.model.weight.dtype, average.model.weight.item()) == ("bfloat16", 1.09375)
    average.model.weight.assign(2)
    update()
    assert average.master["weight"].item() == 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_follows_the_model_that_was_copied_with_it(duplicate):
    model, average = duplicate((original := scalar(0.0), nn.Average(original, 0.5)))
    model.weight.assign(4)
    average.update()
    assert average.model.weight.item() == 2


def test_the_average_of_an_ensemble_has_members():
    ensemble = nn.Ensemble([scalar(0.0), scalar(2.0)])
    average = nn.Average(ensemble, 0.5)
    ensemble.weight.assign(4)
    nn.jit(average.update)()
    assert [member.weight.item() for member in average.model] == [2, 3]


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="takes a Module, not list"):
        nn.Average(Net().trainables())
    with pytest.raises(ValueError, match=r"decay must lie in \[0, 1\], not 999"):
        nn.Average(Net(), 999)
    with pytest.raises(ValueError, match=r"has become bfloat16.*Convert the model first"):
        nn.Average(scalar(1.0)).astype("bfloat16").update()
    average = nn.Average(model := Net())
    model.running = nn.zeros(1)
    with pytest.raises(ValueError, match=r"no longer has a running of shape \(3,\)"):
        average.update()
    model.shortcut = lambda x: model.first(x)
    with pytest.raises(ValueError, match="Average: the function in `shortcut` refers to its own model"):
        nn.Average(model)
