"""Each member of an ensemble trains as it would alone."""

import copy
import functools
import pickle
import types

import numpy as np
import pytest
from batches import RUNS
from checks import assert_close, counting, integers, normal
from onnx_checks import assert_file_gives

import litenn as nn

IMAGES, LABELS = normal(3, 6, 2, 4, 4), integers(3, 6, high=4)


def make(rate=0.0):
    features = nn.Conv2D(2, 3, 3, stride=2, use_bias=False), nn.BatchNorm2D(3, momentum=0.5), nn.tanh
    return nn.Sequential(*features, lambda x: x.flatten(), nn.Dropout(rate), nn.Dense(12, 4))


def stepper(model, optimizer, run=nn.jit):
    @run
    def step(images, labels):
        optimizer.zero_grad()
        if isinstance(model, nn.Ensemble):
            losses = nn.vmap(nn.cross_entropy)(model.each(images), labels)
        else:
            losses = nn.cross_entropy(model(images), labels)
        losses.sum().backward()
        optimizer.step()
        return losses

    return step


def assert_same_state(model, other, tolerance=1e-4):
    assert list(model.state()) == list(other.state())
    for x, y in zip(model.state().values(), other.state().values()):
        assert_close(x, y, tolerance)


RATES = np.array([0.3, 0.01, 0.1])
OPTIONS = {
    "Adam": {
        "lr": RATES,
        "clipnorm": 0.5,
        "beta_1": [0.9, 0, 0.5],
        "beta_2": (0.9, 0.99, 0.5),
        "eps": RATES / 10,
    },
    "SGD": {"lr": 0.1, "clipnorm": [0.1, 0, 9], "momentum": [0, 0.9, 0.5], "nesterov": [False, True, False]},
    "RMSprop": {
        "lr": nn.optim.cosine(RATES / 9, 3, 1),
        "rho": RATES,
        "lr_decay": RATES,
        "weight_decay": [0, 1, 2],
    },
}


def of_member(value, at):
    if callable(value):
        return lambda step: of_member(value(step), at)
    return value[at] if np.ndim(value) else value


@RUNS
@pytest.mark.parametrize("kind", OPTIONS)
def test_each_member_trains_as_it_would_alone(run, kind):
    models = [make() for _ in range(3)]
    ensemble = nn.Ensemble(models)
    step = stepper(ensemble, getattr(nn.optim, kind)(ensemble.trainables(), **OPTIONS[kind]), run)
    losses = np.array([step(IMAGES, LABELS).numpy() for _ in range(4)])
    for at, model in enumerate(models):
        options = {name: of_member(value, at) for name, value in OPTIONS[kind].items()}
        step = stepper(model, getattr(nn.optim, kind)(model.trainables(), **options), lambda f: f)
        assert_close(losses[:, at], [step(IMAGES[at], LABELS[at]).item() for _ in range(4)], 1e-4)
        assert_same_state(ensemble[at], model)


def test_all_members_on_the_same_arguments():
    models = [make() for _ in range(3)]
    ensemble = nn.Ensemble(each for each in models)
    found = ensemble(IMAGES[0])
    nn.square(found).sum().backward()
    assert len(ensemble) == len(list(ensemble)) == 3
    for at, model in enumerate(models):
        assert_close(found[at], expected := model(IMAGES[0]))
        nn.square(expected).sum().backward()
        for stacked, own in zip(ensemble.trainables(), model.trainables(), strict=True):
            assert_close(stacked.grad[at], own.grad, 1e-4)
    assert_same_state(ensemble[-1], models[-1])


def test_it_holds_copies_and_gives_copies():
    model = nn.Dense(2, 1, weight_init=nn.initializer.Scalar(1.0))
    ensemble = nn.Ensemble([model, model])
    for other in (model, ensemble[0]):
        other.weight.assign(5)
    assert type(ensemble[0]) is nn.Dense
    assert ensemble(nn.ones(2)).tolist() == [[2], [2]]
    with pytest.raises(IndexError, match="no member 2 among 2"):
        ensemble[2]


@pytest.mark.parametrize("precision", ["float32", "mixed"])
def test_a_member_that_diverges_leaves_the_others_whole(precision):
    ensembles = [ensemble := nn.Ensemble([make() for _ in range(3)]), copy.deepcopy(ensemble)]
    for each, rate in zip(ensembles, (0.1, 1e38)):
        step = stepper(each, nn.optim.Adam(each.trainables(), lr=[0.1, rate, 0.1], clipnorm=1.0))
        with nn.precision(precision):
            losses = [step(IMAGES, LABELS) for _ in range(4)][-1]
    assert np.isnan(losses.numpy()).tolist() == [False, True, False]
    for at in (0, 2):
        assert_same_state(ensembles[0][at], ensembles[1][at], 0)


def test_modes_types_and_freezing_reach_the_members_under_jit():
    ensemble = nn.Ensemble([nn.Sequential(nn.Dropout(0.5), nn.Dense(200, 200))] * 2)
    call, x = nn.jit(ensemble), nn.ones(200)
    assert np.ptp(call(x).numpy(), axis=0).all()
    getattr(ensemble, "0").rate = 0.0
    assert not np.ptp(call(x).numpy(), axis=0).any()
    getattr(ensemble, "0").rate = 0.5
    ensemble.set_training(False)
    assert_close(call(x)[1], ensemble[0](x))
    ensemble.set_trainable(False)
    assert not call(x).requires_grad
    (member := ensemble[0]).set_trainable(True)
    assert len(member.trainables()) == 2
    assert not ensemble.trainables()
    assert nn.jit(ensemble.astype("bfloat16"))(x.astype("bfloat16")).dtype == "bfloat16"


class Tied(nn.Module):
    def __init__(self, scale=2.0):
        self.first = nn.Dense(2, 2)
        self.second, self.options, self._mask = self.first, types.SimpleNamespace(scale=scale), nn.ones(2)
        self.activation = functools.partial(nn.leaky_relu, alpha=0.1)

    def forward(self, x, power=1):
        return (self.second(self.activation(self.first(x))) * self.options.scale * self._mask) ** power

    def penalty(self):
        return sum(nn.square(each).sum() for each in self.trainables())


def test_a_model_with_tied_weights_options_and_other_methods():
    models, x = [Tied(), Tied()], normal(2, 2)
    ensemble = nn.Ensemble(models)
    call = nn.jit(lambda: ensemble.each(x, power=2))
    assert len(ensemble.trainables()) == 2
    assert_close(ensemble.penalty(), nn.stack([each.penalty() for each in models]))
    for scale in (2.0, 3.0):
        ensemble.options.scale = models[1].options.scale = scale
        assert_close(call()[1], models[1](x[1], 2))


def test_new_numbers_act_at_once_and_build_nothing():
    ensemble = nn.Ensemble([nn.Dense(1, 1, False, nn.initializer.Scalar(0.0))] * 2)
    optimizer = nn.optim.SGD(ensemble.trainables(), lr=1.0)

    @nn.jit
    def two_steps():
        for _ in range(2):
            optimizer.zero_grad()
            (-ensemble(nn.ones(1))).sum().backward()
            optimizer.step()

    two_steps()
    with counting() as counts:
        optimizer.lr = [10, 20]
        two_steps()
        optimizer.lr *= 10
        two_steps()
        optimizer.lr = lambda step: np.array([step, 0]) * 1000
        two_steps()
    assert counts.builds == 0
    assert ensemble.weight.numpy().ravel().tolist() == [13222, 442]


def test_tensors_outside_the_ensemble_are_clipped_by_themselves():
    ensemble, shared = (
        nn.Ensemble([nn.Dense(1, 1, False, nn.initializer.Scalar(0.0))] * 2),
        nn.tensor(0.0, requires_grad=True),
    )
    groups = [{"tensors": ensemble.trainables(), "lr": [1, 2]}, {"tensors": [shared]}]
    ensemble.weight.grad, shared.grad = np.float32([0.5, 1e30]).reshape(2, 1, 1), 7.0
    nn.optim.SGD(groups, lr=3.0, clipnorm=1.0).step()
    assert_close(ensemble.weight.numpy().ravel(), [-0.5, -2.0])
    assert_close(shared, -3.0)


@pytest.mark.parametrize("by", ["checkpoint", "pickle"])
def test_a_run_resumes_to_the_same_bits(by, tmp_path):
    def start(**options):
        ensemble = nn.Ensemble([make(0.3) for _ in range(3)])
        ensemble = nn.Ensemble([nn.Sequential(*each[:3], nn.flatten, *each[4:]) for each in ensemble])
        return ensemble, nn.optim.Adam(ensemble.trainables(), **options)

    first = start(**OPTIONS["Adam"])
    step = stepper(*first)
    step(IMAGES, LABELS)
    nn.save_checkpoint(tmp_path / "run", *first)
    pickled = pickle.dumps(first)
    expected = [step(IMAGES, LABELS).tolist() for _ in range(2)]
    second = start() if by == "checkpoint" else pickle.loads(pickled)
    nn.load_checkpoint(tmp_path / "run", *(second if by == "checkpoint" else (start()[0], {})))
    step = stepper(*second)
    assert [step(IMAGES, LABELS).tolist() for _ in range(2)] == expected
    assert_same_state(first[0], second[0], 0)


def test_a_member_exports_to_onnx(tmp_path):
    ensemble, path = nn.Ensemble([nn.recompute(make()) for _ in range(3)]), tmp_path / "member.onnx"
    stepper(ensemble, nn.optim.SGD(ensemble.trainables(), lr=RATES))(IMAGES, LABELS)
    ensemble.set_training(False)
    nn.onnx.export(ensemble[2], IMAGES[0], path)
    assert_file_gives(path, IMAGES[1], ensemble(IMAGES[1])[2])
    with pytest.raises(ValueError, match=r"Export one member, as ensemble\[0\]"):
        nn.onnx.export(ensemble, IMAGES[0], path)


def closing_over_itself():
    model = nn.Sequential(nn.Dense(1, 1), lambda x: model[0](x))
    return model


def with_attribute(name, value):
    setattr(model := Tied(), name, value)
    return model


@pytest.mark.parametrize(
    ("models", "error", "message"),
    [
        (list, ValueError, "at least one"),
        (make, TypeError, "a list of models"),
        (lambda: [make(), nn.relu], TypeError, "model 1 is a function"),
        (lambda: [make(), Tied()], ValueError, "the model is a Sequential in model 0 and a Tied in model 1"),
        (
            lambda: [nn.Dense(2, 3), nn.Dense(2, 4)],
            ValueError,
            r"`weight` is .* \(3, 2\).* \(4, 2\).* in model 1",
        ),
        (
            lambda: [nn.Dense(2, 3), nn.Dense(2, 3, False)],
            ValueError,
            "`bias` is a weight .* and None in model 1",
        ),
        (lambda: [make(), make(), make(0.5)], ValueError, "`4.rate` is 0.0 in model 0 and 0.5 in model 2"),
        (lambda: [Tied(), Tied(3.0)], ValueError, "`options.scale` is 2.0"),
        (lambda: [nn.Sequential(nn.relu), nn.Sequential(nn.tanh)], ValueError, "`0` is .*relu.* and .*tanh"),
        (lambda: [nn.Sequential(lambda x, k=k: k * x) for k in (1, 2)], ValueError, "is 1 in model 0 and 2"),
        (
            lambda: [Tied(), with_attribute("second", nn.Dense(2, 2))],
            ValueError,
            "`second` is the same as `first`",
        ),
        (
            lambda: [Tied(), with_attribute("_mask", nn.zeros(2))],
            ValueError,
            "`_mask` is an array .* whose values",
        ),
        (lambda: [closing_over_itself()], ValueError, "the function in `1` refers to its own model"),
    ],
)
def test_models_that_do_not_match_are_named(models, error, message):
    with pytest.raises(error, match=message):
        nn.Ensemble(models())


def test_other_mistakes_are_named():
    class Replacing(nn.Module):
        def __init__(self):
            self.total = nn.zeros(1)

        def forward(self, x):
            self.total = self.total + x

    ensemble = nn.Ensemble([Tied(), Tied()])
    with pytest.raises(ValueError, match=r"the shape \(3, 2\), but needs a first axis for the 2 members"):
        ensemble.each(normal(3, 2))
    with pytest.raises(ValueError, match="in the place of its total"):
        nn.Ensemble([Replacing()])(1.0)
    with pytest.raises(ValueError, match=r"lr has 3 numbers.* has 2 members"):
        nn.optim.Adam(ensemble.trainables(), lr=RATES)
    with pytest.raises(ValueError, match=r"weight_decay has 2 numbers.* is no Ensemble's"):
        nn.optim.Adam(Tied().trainables()).weight_decay = [0, 1]
    with pytest.raises(ValueError, match=r"beta_1 must lie in \[0, 1\), not 1"):
        nn.optim.Adam(ensemble.trainables(), beta_1=[0.5, 1])
    with pytest.raises(ValueError, match="a schedule's result has 3 numbers"):
        nn.optim.Adam(ensemble.trainables(), lr=lambda step: RATES).step()
