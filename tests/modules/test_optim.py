import numpy as np
import pytest
from checks import assert_close, counting, normal

import litenn as nn

COMMON = {"lr": 0.1, "lr_decay": 0.5, "clipnorm": 2.0, "weight_decay": 0.3}


def sgd(state, grad, rate, nesterov=False):
    state["a"] = 0.9 * state.get("a", 0) - rate * grad
    return 0.9 * state["a"] - rate * grad if nesterov else state["a"]


def adam(state, grad, rate):
    k = state["k"] = state.get("k", 0) + 1
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * grad
    state["v"] = 0.999 * state.get("v", 0) + 0.001 * grad**2
    return -rate * state["m"] / (1 - 0.9**k) / (np.sqrt(state["v"] / (1 - 0.999**k)) + 1e-7)


def rmsprop(state, grad, rate):
    state["a"] = 0.9 * state.get("a", 0) + 0.1 * grad**2
    return -rate * grad / (np.sqrt(state["a"]) + 1e-7)


@pytest.fixture(params=["eager", "jit"])
def wrap(request):
    return nn.jit if request.param == "jit" else lambda function: function


@pytest.mark.parametrize(
    ("kind", "options", "change"),
    [
        (nn.optim.SGD, {}, lambda state, grad, rate: -rate * grad),
        (nn.optim.SGD, {"momentum": 0.9}, sgd),
        (nn.optim.SGD, {"momentum": 0.9, "nesterov": True}, lambda *given: sgd(*given, nesterov=True)),
        (nn.optim.Adam, {}, adam),
        (nn.optim.RMSprop, {}, rmsprop),
    ],
)
def test_steps_follow_their_formulas(kind, options, change, wrap):
    expected, states = [normal(5).astype(np.float64), normal(2, 3).astype(np.float64)], [{}, {}]
    weights = [nn.tensor(each, requires_grad=True) for each in expected]
    step = wrap(kind(weights, **options, **COMMON).step)
    for t in range(4):
        grads = [normal(*each.shape, seed=t + 1) * (0.1 if t == 2 else 1) for each in expected]
        active = [0] if t == 1 else [0, 1]
        for at, weight in enumerate(weights):
            weight.grad = grads[at] if at in active else None
        step()
        rate, norm = 0.1 / (1 + 0.5 * t), np.sqrt(sum((grads[at] ** 2).sum() for at in active))
        for at in active:
            expected[at] = expected[at] * (1 - rate * 0.3) + change(
                states[at], grads[at] * min(1, 2 / norm), rate
            )
            assert_close(weights[at].grad, grads[at])
        for weight, wanted in zip(weights, expected):
            assert_close(weight, wanted)


@pytest.mark.parametrize(("kind", "root"), [(nn.optim.Adam, 1), (nn.optim.RMSprop, 0.1**0.5)])
def test_eps_is_added_after_the_root(kind, root):
    weight = nn.tensor([0.0], requires_grad=True)
    weight.grad = [-1e-7]
    kind([weight], lr=1).step()
    assert_close(weight, [1 / (root + 1)])


def test_a_new_rate_or_schedule_takes_effect_and_compiles_nothing(wrap):
    weight = nn.tensor([0.0], requires_grad=True)
    weight.grad = [-1.0]
    optimizer = nn.optim.SGD([weight], lr=1)
    step = wrap(optimizer.step)
    step()
    with counting() as counts:
        for optimizer.lr in (10, lambda t: 100 * t):
            step()
    assert (weight.item(), optimizer.iteration, counts.builds) == (211, 3, 0)


def test_lr_dropout_skips_other_elements_each_step(wrap):
    weight = nn.Tensor((10_000,), requires_grad=True)
    weight.grad = -np.ones(10_000)
    step = wrap(nn.optim.SGD([weight], lr=1, lr_dropout=0.25).step)
    step()
    step()
    shares = np.bincount(weight.numpy().astype(int)) / 10_000
    assert shares == pytest.approx([1 / 16, 6 / 16, 9 / 16], abs=0.02)


def test_state_resumes_a_run():
    weights = [nn.tensor(normal(3), requires_grad=True) for _ in range(2)]
    first, second = (nn.optim.Adam([each], lr_decay=1) for each in weights)
    weights[0].grad = weights[1].grad = normal(3, seed=1)
    first.step()
    assert list(first.state()) == ["iteration", "0.m", "0.v", "0.steps"]
    second.load_state({name: each.numpy() for name, each in first.state().items()})
    weights[1].assign(weights[0])
    first.step()
    second.step()
    assert weights[0].numpy().tolist() == weights[1].numpy().tolist()


def test_schedules():
    assert [nn.optim.cosine(2, 6, warmup=2)(t) for t in (0, 1, 2, 4, 6, 9)] == pytest.approx(
        [1, 2, 2, 1, 0, 0]
    )
    assert [nn.optim.step_decay(8, 2, 0.5)(t) for t in (0, 1, 2, 5)] == [8, 8, 4, 2]
    assert [nn.optim.one_cycle(25, 10)(t) for t in (0, 1, 2, 9, 20)] == pytest.approx([1, 13, 25, 1e-4, 1e-4])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: nn.optim.SGD(w), TypeError, "list of tensors"),
        (lambda w: nn.optim.SGD([]), ValueError, "no tensors"),
        (lambda w: nn.optim.SGD([w * 2]), ValueError, "leaf"),
        (lambda w: nn.optim.Adam([w], lr=-1), ValueError, "lr must be at least 0"),
        (lambda w: nn.optim.Adam([w], beta_1=1), ValueError, "beta_1"),
        (lambda w: nn.jit(lambda optimizer: optimizer.lr)(nn.optim.SGD([w])), nn.JitError, "opt.lr"),
        (
            lambda w: nn.jit(lambda optimizer: optimizer.iteration)(nn.optim.SGD([w])),
            nn.JitError,
            "opt.iteration",
        ),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(nn.tensor([1.0], requires_grad=True))
