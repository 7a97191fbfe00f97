import copy
import weakref

import numpy as np
import pytest
from checks import assert_close, counting, normal

import litenn as nn


def leaves(count, dtype="float32"):
    weights = [nn.tensor(normal(5, seed=seed), dtype, requires_grad=True) for seed in range(count)]
    for seed, weight in enumerate(weights):
        weight.grad = normal(5, seed=10 + seed)
    return weights


def climbers(count):
    """Each step of SGD adds its rate to them."""
    weights = [nn.tensor([0.0], requires_grad=True) for _ in range(count)]
    for weight in weights:
        weight.grad = [-1.0]
    return weights


@pytest.mark.parametrize(
    ("kind", "own", "dtype"),
    [
        (nn.optim.SGD, {"momentum": 0.5, "nesterov": True, "lr_decay": 1.0}, "float32"),
        (nn.optim.Adam, {"beta_1": 0.5, "eps": 0.1, "weight_decay": 0.0}, "float32"),
        (nn.optim.RMSprop, {"rho": 0.5, "lr": lambda step: 0.01 * step}, "bfloat16"),
    ],
)
def test_a_group_steps_as_an_optimizer_of_its_own_would(kind, own, dtype):
    shared = {"lr": 0.1, "weight_decay": 0.3}
    grouped, apart = leaves(2, dtype), leaves(2, dtype)
    together = kind([{"tensors": grouped[:1], **own}, {"tensors": []}, {"tensors": grouped[1]}], **shared)
    first, second = kind(apart[:1], **shared | own), kind(apart[1:], **shared)
    step = nn.jit(lambda: [each.step() for each in (together, first, second)])
    for _ in range(3):
        step()
    for ours, theirs in zip(grouped, apart):
        assert_close(ours.numpy().astype(np.float32), theirs.numpy().astype(np.float32))


def test_options_take_effect_in_a_jitted_step_and_compile_nothing(capsys):
    a, b = climbers(2)
    optimizer = nn.optim.SGD([{"tensors": [a], "lr": 1}, {"tensors": [b]}], lr=2)
    step = nn.jit(lambda: (print(end="."), optimizer.step()))
    step()
    with counting() as counts:
        optimizer.lr = 20  # only for the group that has none of its own
        step()
        assert (a.item(), b.item()) == (2, 22)
        optimizer.groups[0].lr, optimizer.groups[1].lr = 100, lambda step: 100 * step
        step()
    assert (a.item(), b.item(), counts.builds, capsys.readouterr().out) == (102, 222, 0, ".")
    with pytest.raises(ValueError, match=r"each group.*its own lr"):
        optimizer.lr = 5
    optimizer.groups[0].weight_decay = 0.01
    step()
    assert (a.item(), b.item()) == (pytest.approx(100), 522)


def test_a_jitted_function_sees_a_groups_new_option():
    optimizer = nn.optim.SGD([{"tensors": [x]} for x in climbers(2)], weight_decay=1.0)
    read = nn.jit(lambda x: x * optimizer.groups[1].weight_decay)
    seen = [read(nn.ones(1)).item()]
    for owner, value in ((optimizer, 2.0), (optimizer.groups[1], 3.0), (optimizer, 4.0)):
        owner.weight_decay = value
        seen.append(read(nn.ones(1)).item())
    assert seen == [1, 2, 3, 3]


def test_clipnorm_covers_all_groups_and_a_frozen_tensor_stays():
    a, b, frozen = climbers(3)
    a.grad, b.grad, frozen.requires_grad = [-3.0], [-4.0], False
    groups = [
        {"tensors": [a], "lr": 10},
        {"tensors": [b]},
        {"tensors": [frozen.assign(7)], "weight_decay": 1},
    ]
    nn.optim.SGD(groups, lr=1, clipnorm=1).step()
    assert [a.item(), b.item(), frozen.item()] == pytest.approx([6, 0.8, 7])


def test_groups_add_no_launch(each_style):
    def launches(optimizer):
        step = nn.jit(optimizer.step)
        step()
        with counting() as counts:
            step()
        return counts.launches

    groups = [{"tensors": [x], "lr": 0.1 * index, "weight_decay": index} for index, x in enumerate(leaves(3))]
    assert launches(nn.optim.SGD(groups, momentum=0.9)) == 1
    assert launches(nn.optim.Adam(groups)) == launches(nn.optim.Adam(leaves(3)))


def test_a_lone_group_is_the_optimizer():
    (weight,) = climbers(1)
    optimizer = nn.optim.Adam([{"tensors": iter([weight, weight]), "beta_1": 0.5}])
    (group,) = optimizer.groups
    group.lr, optimizer.beta_2 = 3, 0.25
    assert (optimizer.beta_1, optimizer.lr, group.beta_2, len(group.tensors)) == (0.5, 3, 0.25, 1)
    assert nn.optim.Adam([weight]).groups[0].lr == 0.001


def test_a_copy_has_its_own_groups_and_no_cycle_holds_either():
    optimizer = nn.optim.Adam([{"tensors": [x], "lr": 1} for x in climbers(2)])
    twin = copy.deepcopy(optimizer)
    twin.groups[0].lr = 2
    assert (optimizer.groups[0].lr, twin.groups[0].lr) == (1, 2)
    twin = weakref.ref(twin)
    assert twin() is None


def test_a_subclass_may_have_groups_of_its_own():
    class Mine(nn.optim.SGD):
        def __init__(self, tensors):
            self.groups = "mine"
            super().__init__(tensors, lr=2)

    (weight,) = climbers(1)
    optimizer = Mine([weight])
    optimizer.step()
    assert (optimizer.groups, weight.item()) == ("mine", 2)


@pytest.mark.parametrize(
    ("groups", "error", "message"),
    [
        (lambda w: [{"tensors": [w]}, {"tensors": [w]}], ValueError, "group 1: tensor 0.* in group 0 too"),
        (lambda w: [{"params": [w]}], TypeError, "under \"tensors\".*'params'"),
        (lambda w: [{"tensors": [w], "betas": (0.9, 0.99)}], TypeError, "no option 'betas'.*beta_1"),
        (lambda w: [{"tensors": [w], "clipnorm": 1}], TypeError, "covers all groups"),
        (lambda w: [{"tensors": []}, {"tensors": [w], "lr": -1}], ValueError, "group 1: lr must be"),
        (lambda w: [{"tensors": []}, {"tensors": []}], ValueError, "no tensors"),
        (lambda w: [{"tensors": nn.Module()}], TypeError, "trainables.*not a Module"),
        (lambda w: [{"tensors": {w}}], TypeError, "a set"),
        (lambda w: [{"tensors": [w]}, w], TypeError, "or a list of groups"),
        (lambda w: {"tensors": [w]}, TypeError, "or a list of groups"),
    ],
)
def test_bad_groups(groups, error, message):
    with pytest.raises(error, match=message):
        nn.optim.Adam(groups(*climbers(1)))


def test_bad_options_change_nothing():
    group = nn.optim.Adam([{"tensors": [x]} for x in climbers(2)]).groups[0]
    with pytest.raises(AttributeError, match="no option 'learning_rate'"):
        group.learning_rate = 1
    with pytest.raises(AttributeError, match="covers all groups"):
        group.clipnorm = 1
    with pytest.raises(TypeError, match=r"write group\.lr"):
        group["lr"] = 1
    with pytest.raises(ValueError, match="beta_1"):
        group.beta_1 = 1
    with pytest.raises(nn.JitError, match=r"set opt\.lr"):
        nn.jit(lambda: setattr(group, "lr", 1))()
    assert (group.lr, group.beta_1) == (0.001, 0.9)
