"""A user's subclass of Optimizer gives right results, or an error that names the cause."""

import math
import pickle

import numpy as np
import pytest
from batches import RUNS
from checks import assert_close, counting, normal

import litenn as nn


class Lion(nn.optim.Optimizer):
    def __init__(self, tensors, *, beta=0.9, **common):
        super().__init__(tensors, {"beta": beta}, **common)

    def new_state(self, weight):
        return {"m": nn.zeros_like(weight)}

    def change(self, weight, grad, rate, state, options):
        return -rate * nn.sign(state["m"].assign(options["beta"] * state["m"] + (1 - options["beta"]) * grad))


class Lamb(nn.optim.Optimizer):
    """With a PyTorch user's habits."""

    def __init__(self, tensors, betas=(0.5, 0.75), trust="norm", cap=None, peak=False, rounds=1, **common):
        options = {"betas": betas, "trust": trust, "cap": cap, "peak": peak, "rounds": rounds}
        super().__init__(tensors, options, **common)

    def new_state(self, weight):
        zeros = nn.zeros_like(weight)
        return {"m": zeros, "v": zeros, "t": nn.tensor(0), **({"most": zeros} if self.peak else {})}

    def change(self, weight, grad, rate, state, options):
        first, second = options["betas"]
        state["t"] = state["t"] + 1
        state["m"] = first * state["m"] + (1 - first) * grad
        state["v"] = v = second * state["v"] + (1 - self.betas[1]) * grad**2
        if options["peak"]:
            v = state["most"].assign(nn.maximum(state["most"], v))
        update = state["m"] / (1 - first ** state["t"]) / nn.sqrt(v)
        for _ in range(options["rounds"]):
            update = update + 0.1 * update @ update.T @ update
        if options["cap"] is not None:
            update = nn.clip(update, -options["cap"], options["cap"])
        return -rate * update * (nn.norm(weight) / nn.norm(update) if options["trust"] == "norm" else 1)


def lamb(weight, grad, rate, state, betas=(0.5, 0.75), trust="norm", cap=None, peak=False, rounds=1):
    state["t"] = state.get("t", 0) + 1
    state["m"] = betas[0] * state.get("m", 0) + (1 - betas[0]) * grad
    state["v"] = v = betas[1] * state.get("v", 0) + (1 - betas[1]) * grad**2
    if peak:
        state["most"] = v = np.maximum(state.get("most", 0), v)
    update = state["m"] / (1 - betas[0] ** state["t"]) / np.sqrt(v)
    for _ in range(rounds):
        update = update + 0.1 * update @ update.T @ update
    update = update if cap is None else np.clip(update, -cap, cap)
    return -rate * update * (np.linalg.norm(weight) / np.linalg.norm(update) if trust == "norm" else 1)


def optimizer_with(change, tensors, options=None, new_state=None, **common):
    methods = {"change": change} | ({"new_state": new_state} if new_state else {})
    return type("Own", (nn.optim.Optimizer,), methods)(tensors, options, **common)


def leaf(*values, dtype="float32"):
    weight = nn.tensor(values or [0.0], dtype, requires_grad=True)
    weight.grad = np.ones(weight.shape)
    return weight


def holder(values):
    model = nn.Module()
    model.weight = nn.tensor(values, requires_grad=True)
    return model


@RUNS
def test_a_subclass_gets_schedules_clipping_decay_groups_and_16_bits(run):
    weights = [nn.tensor(normal(5), dtype, requires_grad=True) for dtype in ("float32", "bfloat16")]
    groups = [{"tensors": weights[:1]}, {"tensors": weights[1:], "beta": 0.2}]
    optimizer = Lion(groups, lr=lambda t: 1e-3 * (t + 1), clipnorm=1, weight_decay=2)
    step, expected, means = run(optimizer.step), [x.numpy().astype(float) for x in weights], np.zeros((2, 5))
    for t in range(4):
        weights[0].grad, weights[1].grad = normal(2, 5, seed=t)
        step()
        grads, rate = np.array([x.grad.numpy().astype(float) for x in weights]), 1e-3 * (t + 1)
        means += np.array([[0.1], [0.8]]) * (grads / np.linalg.norm(grads) - means)
        expected = np.array(expected) * (1 - 2 * rate) - rate * np.sign(means)
    state = optimizer.state()
    assert_close(nn.stack([weights[0], state["1.master"]]), expected)
    assert_close(nn.stack([state["0.m"], state["1.m"]]), means)


@pytest.mark.parametrize("run", [nn.jit, pytest.param(lambda f: f, marks=pytest.mark.slow)])
def test_options_of_every_kind_act_from_the_next_step(run):
    weight, expected, state, options = holder(normal(2, 3)).weight, normal(2, 3).astype(float), {}, {}
    optimizer = Lamb([weight], lr=0.1)
    step = run(optimizer.step)
    news = [{}, {"betas": [0.9, 0.5]}, {"peak": True, "rounds": 0, "trust": "none", "cap": 0.5}, {"cap": 0.2}]
    for t, new in enumerate(news):
        for name, value in new.items():
            setattr(optimizer, name, value)
        options |= new
        weight.grad = grad = normal(2, 3, seed=t + 1)
        step()
        expected += lamb(expected, grad.astype(float), 0.1, state, **options)
        assert_close(weight, expected)


@RUNS
@pytest.mark.parametrize("read", [lambda self, options: options["beta"], lambda self, options: self.beta])
def test_a_new_number_keeps_its_digits_and_builds_nothing(run, read, capsys):
    def change(self, weight, grad, rate, state, options):
        print(end=".")
        return (1 - read(self, options)) * grad - weight

    a, b = leaf(), leaf()
    optimizer = optimizer_with(change, [{"tensors": [a]}, {"tensors": [b], "beta": 0.25}], {"beta": 0.5})
    step = run(optimizer.step)
    step()
    with counting() as counts:
        for optimizer.beta in (0.75, 1 - 1e-7):
            step()
    assert (a.item(), b.item(), counts.builds) == (pytest.approx(1e-7, rel=0.3, abs=0), 0.75, 0)
    a.assign(0)
    step()
    assert a.item() == pytest.approx(1e-7, rel=1e-6, abs=0)
    assert len(capsys.readouterr().out) == (2 if run is nn.jit else 8)


@RUNS
@pytest.mark.parametrize(
    "formula",
    [
        lambda x: 2 if x > 0.5 else 3,
        lambda x: math.sqrt(x) + max(x, 0.6),
        lambda x: np.exp(-x) + np.float32(2) ** abs(x - 1) // 1,
        lambda x: {0.25: 2}.get(x, 3) + round(x * 4) + len(f"{x}"),
        lambda x: sum(range(int(4 * x))) + (1 if x - 0.25 else 7) + ((x > 0) + (x > 0.5)),
    ],
)
def test_an_option_serves_as_a_plain_number(run, formula):
    def change(self, weight, grad, rate, state, options):
        return formula(options["x"]) * grad - weight

    optimizer = optimizer_with(change, [weight := leaf()], {"x": 0.25})
    step = run(optimizer.step)
    for optimizer.x in (0.25, 0.25, 0.25, 1.0, 0.75, 0.25):
        step()
        assert weight.item() == pytest.approx(formula(optimizer.x))


@pytest.mark.filterwarnings("ignore:the jitted")
@RUNS
def test_other_attributes_and_functions_are_never_stale(run):
    outside = {"gain": 1}

    class Counting(nn.optim.Optimizer):
        scale, is_counting, count = 1, False, 0

        def change(self, weight, grad, rate, state, options):
            if self.is_counting:
                self.count += 1
            return options["shape"](grad) * self.scale + self.count - weight

    optimizer = Counting([weight := leaf()], {"shape": lambda x: x * outside["gain"]})
    step, seen = run(optimizer.step), []
    changes = [
        *[int] * 3,
        lambda: setattr(optimizer, "scale", 2),
        lambda: outside.update(gain=3),
        lambda: setattr(optimizer, "shape", lambda x: -x),
        lambda: setattr(optimizer, "is_counting", True),
        int,
    ]
    for change in changes:
        change()
        step()
        seen.append(weight.item())
    assert seen == [1, 1, 1, 2, 6, -2, -1, 0]


@RUNS
def test_a_set_finds_the_weight_or_refuses_its_stand_in(run):
    def change(self, weight, grad, rate, state, options):
        return grad * (2 if weight in chosen else 1)

    weights = [leaf(), leaf(), leaf(dtype="bfloat16")]
    chosen = set(weights[1:])
    run(optimizer_with(change, weights[:2]).step)()
    assert [x.item() for x in weights] == [1, 2, 0]
    with pytest.raises(TypeError, match="no dict or set would find it"):
        run(optimizer_with(change, weights[2:]).step)()


def test_an_optimizer_made_inside_jit_starts_afresh():
    weight = leaf()
    step = nn.jit(lambda beta: Lion([weight], beta=beta, lr=1).step())
    for beta in (0.5, 0.5, 2.0):
        step(beta)
    assert weight.item() == -1


def test_each_member_sees_its_own_tensors_and_options():
    own = [
        {"betas": (0.5, 0.9), "peak": False, "rounds": 1, "cap": 0.5},
        {"betas": (0.8, 0.9), "peak": True, "rounds": 0, "cap": 9.0},
        {"betas": (0.1, 0.9), "peak": False, "rounds": 1, "cap": 0.7},
    ]
    expected, states, rates = normal(3, 2, 3).astype(float), [{}, {}, {}], [0.1, 0.2, 0.3]
    ensemble = nn.Ensemble([holder(each) for each in expected])
    arrays = {name: [each[name] for each in own] for name in ("peak", "rounds", "cap")}
    optimizer = Lamb(ensemble.trainables(), betas=([0.5, 0.8, 0.1], 0.9), lr=rates, **arrays)
    step = nn.jit(optimizer.step)
    for t in range(3):
        ensemble.weight.grad = grads = normal(3, 2, 3, seed=t + 1)
        step()
        for at in range(3):
            expected[at] += lamb(expected[at], grads[at].astype(float), rates[at], states[at], **own[at])
            own[at]["cap"] /= 2
        optimizer.cap = optimizer.cap / 2
    assert_close(ensemble.weight, expected)


def test_each_members_state_starts_from_its_own_weight_and_options():
    def new_state(self, weight):
        return {"size": nn.norm(weight) * self.gain}

    ensemble = nn.Ensemble([holder([3.0, 4.0]), holder([6.0, 8.0])])
    optimizer = optimizer_with(print, ensemble.trainables(), {"gain": [1.0, 2.0]}, new_state)
    assert optimizer.state()["0.size"].tolist() == [5, 20]


def test_an_options_default_says_what_a_sequence_means():
    class Listed(Lamb):
        def __init__(self, tensors, betas=[0.5, 0.25]):  # noqa: B006
            super().__init__(tensors, betas)

    ensemble = nn.Ensemble([holder([0.0, 0.0])] * 2)
    ensemble.weight.grad = np.ones((2, 2))
    (optimizer := Lion(ensemble.trainables(), beta=(0.5, 0.75))).step()
    assert optimizer.state()["0.m"].tolist() == [[0.5, 0.5], [0.25, 0.25]]
    assert Listed(ensemble.trainables()).betas == (0.5, 0.25)


@pytest.mark.parametrize("by", ["checkpoint", "pickle"])
def test_a_run_resumes_with_its_options(by, tmp_path):
    def steps(model, optimizer, step):
        model.weight.grad = normal(2, 3, seed=optimizer.iteration + 1)
        step()
        return model.weight.tolist()

    options = {"betas": (0.9, 0.5), "peak": True, "rounds": 0, "trust": "none", "cap": 0.5}
    first, second = holder(normal(2, 3)), holder(normal(2, 3))
    saved, resumed = Lamb(first.trainables(), **options), Lamb(second.trainables())
    step, resumed_step = nn.jit(saved.step), nn.jit(resumed.step)
    steps(first, saved, step)
    steps(second, resumed, resumed_step)
    if by == "checkpoint":
        nn.save_checkpoint(tmp_path / "run", first, saved)
        nn.load_checkpoint(tmp_path / "run", second, resumed)
    else:
        second, resumed = pickle.loads(pickle.dumps((first, saved)))
        resumed_step = nn.jit(resumed.step)
    assert repr({name: getattr(resumed, name) for name in options}) == repr(options)
    assert steps(second, resumed, resumed_step) == steps(first, saved, step)


def test_a_checkpoint_has_none_and_unused_state_but_no_function(tmp_path):
    model = holder(normal(2, 3))
    saved, resumed = Lamb(model.trainables(), peak=True, trust=abs), Lamb(model.trainables(), cap=1.0)
    saved.state()["0.most"].assign(7)
    saved.peak = False
    nn.save_checkpoint(tmp_path / "run", model, saved)
    nn.load_checkpoint(tmp_path / "run", model, resumed)
    resumed.peak = True
    assert (resumed.cap, resumed.trust, resumed.state()["0.most"].numpy().min()) == (None, "norm", 7)


def test_a_subclass_may_have_attributes_of_any_name(tmp_path):
    names = "change new_state state options tensors name engine _tensors _options _name _lr _update _slots"

    class Mine(nn.optim.SGD):
        momentum = new_state = 0.5

        def __init__(self, tensors):
            super().__init__(tensors, lr=1, momentum=self.momentum)
            for name in names.split():
                setattr(self, name, "mine")

    optimizer = Mine([weight := leaf()])
    optimizer.step()
    nn.save_checkpoint(tmp_path / "run", {}, optimizer)
    nn.load_checkpoint(tmp_path / "run", {}, optimizer)
    optimizer.momentum = 0.25
    nn.jit(optimizer.step)()
    assert (weight.item(), optimizer.momentum) == (-2.25, 0.25)
    assert {getattr(optimizer, name) for name in names.split()} == {"mine"}


@pytest.mark.parametrize("has_members", [False, True])
@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("state['m'] += grad", TypeError, r"use x\.assign"),
        ("weight -= grad", TypeError, r"use x\.assign"),
        ("weight.assign(grad)", ValueError, "has assigned to the weight. Return"),
        ("return None", TypeError, "must return the tensor to add to the weight, not NoneType"),
        ("return grad.sum()", ValueError, r"returned the shape \(\) for a weight of shape \(2,\)"),
        ("state['v']", KeyError, "reads the state .*v.*, but new_state gave"),
        ("state.setdefault('v', grad)", ValueError, "left the state .*'v'.*, but new_state gave"),
        ("state['t'] = 1", TypeError, "must stay a tensor"),
        ("state['t'] = grad.sum()", ValueError, "is int32 of shape .*cannot become float32"),
        ("state['m'] = grad[0]", ValueError, r"of shape \(2,\), and cannot become float32 of shape \(\)"),
        ("options['weight_decay']", KeyError, "are applied outside change"),
        ("options['gamma']", KeyError, "no option .*gamma.* only .*beta"),
        ("options['beta'] *= 2", TypeError, "cannot set its option beta"),
        ("self.beta = 2", RuntimeError, "cannot set self.beta"),
        ("self.lr", RuntimeError, "change gets the rate"),
        ("self.iteration", RuntimeError, "Count the steps in the state"),
    ],
)
def test_a_mistake_in_change_is_named_and_changes_nothing(has_members, statement, error, message):
    program = {}
    body = f"state['t'].assign(5); {statement}; return grad"
    exec(f"def change(self, weight, grad, rate, state, options): {body}", program)
    model = nn.Ensemble([holder([0.0, 0.0])] * 3) if has_members else holder([0.0, 0.0])
    model.weight.grad = np.ones(model.weight.shape)
    optimizer = optimizer_with(
        program["change"], [model.weight], {"beta": 0.5}, lambda _, x: {"t": nn.tensor(0), "m": x}
    )
    for step in (optimizer.step, nn.jit(optimizer.step)):
        with pytest.raises(error, match=message):
            step()
    assert not any(x.numpy().any() for x in (model.weight, *optimizer.state().values()))


class Forgetful(Lion):
    def __init__(self, tensors):
        self.tensors = tensors


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: nn.optim.Optimizer(w), TypeError, "abstract.*change"),
        (lambda w: Forgetful(w).step(), RuntimeError, r"Forgetful.__init__ must call super\(\).__init__"),
        (lambda w: optimizer_with(print, w, 0.1), TypeError, "The rate goes by keyword"),
        (lambda w: optimizer_with(print, w, {"lr": 0.1}), TypeError, "has lr. Pass it as a keyword"),
        (lambda w: optimizer_with(print, w, {"step": 1}), ValueError, "'step' has a meaning already"),
        (lambda w: optimizer_with(print, w, {"table": {}}), TypeError, "a string, a function, None or"),
        (lambda w: optimizer_with(print, w, {}, lambda _, x: x), TypeError, "must return a dict"),
        (lambda w: optimizer_with(print, w, {}, lambda *_: {"t": 0}), TypeError, r"write nn.tensor\(0\)"),
        (lambda w: optimizer_with(print, w, {}, lambda _, x: {"master": x}), ValueError, "another name"),
        (lambda w: optimizer_with(print, w, {}, lambda self, _: self.rank), AttributeError, "before that"),
        (lambda w: Lion(w, checks={"gamma": print}), ValueError, "a check for 'gamma', but no such option"),
        (lambda w: Lion(w, beta="0.9"), TypeError, "beta must be a number, not '0.9'"),
        (lambda w: Lion(w, beta=math.nan), ValueError, "beta must be a number, not nan"),
        (lambda w: Lion(w, beta=abs), TypeError, "Only lr can be a schedule"),
        (lambda w: Lion(w, beta=[0.5, 0.9]), ValueError, "beta has 2 numbers.* is no Ensemble's"),
        (lambda w: Lion([{"tensors": w, "gamma": 1}]), TypeError, "no option 'gamma'.*beta"),
    ],
)
def test_other_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call([leaf()])
