"""A jitted function gives what the plain one gives, or raises."""

import copy
import gc
import weakref

import numpy as np
import pytest
from checks import assert_close, counting, normal

import litenn as nn
from litenn.core.operation import on_host


def test_results_stay_valid_after_later_calls():
    double = nn.jit(lambda x: 2 * x)
    results = [double(nn.tensor(x)) for x in (1.0, 2.0, 3.0)]
    assert [each.item() for each in results] == [2, 4, 6]


def test_records_once_for_each_form_of_the_arguments(capsys):
    @nn.jit
    def scaled(data, scale):
        print(scale)
        return {"sum": data["a"][0] * scale + data["b"], "note": "kept"}

    def call(size, scale):
        return scaled({"a": [np.ones(size)], "b": np.float32(1)}, scale)

    totals = [
        call(*each)["sum"].numpy().tolist() for each in ((1, 2), (1, 2), (1, 3), (2, 2), (1, 2.0), (1, 2))
    ]
    assert totals == [[3], [3], [4], [3, 3], [3], [3]]
    assert capsys.readouterr().out.split() == ["2", "3", "2", "2.0"]
    assert call(1, 2)["note"] == "kept"


def test_views_as_arguments_and_results():
    x = nn.tensor(normal(4, 3))
    function = nn.jit(lambda row: (row, row[::-1], (row * 2)[1:]))
    for at in range(3):
        same, flipped, tail = function(x.T[at])
        assert_close(same, normal(4, 3)[:, at])
        assert_close(flipped, normal(4, 3)[::-1, at])
        assert_close(tail, 2 * normal(4, 3)[1:, at])


def test_each_replay_draws_new_numbers():
    drop = nn.jit(lambda x: nn.dropout(x, 0.5))
    assert drop(nn.ones(64)).numpy().tolist() != drop(nn.ones(64)).numpy().tolist()


def test_what_one_host_action_returns_unasked_does_not_reach_the_next():
    weight = nn.tensor(1.0, requires_grad=True)
    optimizer = nn.optim.SGD([weight], lr=0.25)

    @nn.jit
    def step():
        on_host(lambda: [8, 8])  # as when ranks meet at a barrier
        weight.grad = 1.0
        optimizer.step()

    step()
    assert weight.item() == 0.75


def test_state_is_read_at_its_current_value_and_old_values_are_kept():
    total = nn.tensor([1.0, 2.0], requires_grad=True)
    add = nn.jit(lambda x: total.assign(total + x))
    assert add(nn.ones(2)) is total
    snapshot, view, square = total.detach(), total[::-1], (total * total).sum()
    add(nn.ones(2))
    assert_close(total, [3.0, 4])
    assert_close(snapshot, [2.0, 3])
    assert_close(view, [3.0, 2])
    assert_close(nn.grad(square, [total])[0], [4.0, 6])
    total.assign(0)
    assert_close(add(nn.ones(2)), [1.0, 1])


def test_a_returned_value_of_the_state_is_not_overwritten():
    total = nn.tensor(0.0)
    count = nn.jit(lambda: total.assign(total + 1).detach())
    assert [each.item() for each in [count() for _ in range(3)]] == [1, 2, 3]


def test_swapping_and_returning_the_old_value():
    a, b = nn.tensor([1.0]), nn.tensor([2.0])

    @nn.jit
    def rotate():
        old = a.detach()
        a.assign(a + b)
        b.assign(old)
        return old

    assert [each.item() for each in [rotate() for _ in range(4)]] == [1, 3, 4, 7]


def test_arguments_that_are_one_tensor_or_a_captured_one():
    captured, other = nn.tensor([1.0]), nn.tensor([10.0])

    @nn.jit
    def bump(x, y):
        x.assign(x + 1)
        return y + captured

    results = [bump(*pair).item() for pair in ((other, nn.zeros(1)), (other, other), (captured, other))]
    assert results == [1, 13, 14]
    assert bump(other, nn.zeros(1)).item() == 2


def test_a_returned_argument_is_that_very_tensor():
    second = nn.jit(lambda a, b: b)
    for _ in range(2):
        x, y = nn.randn((3,)), nn.randn((3,))
        assert second(x, y) is y


def test_a_returned_gradient_is_its_owners():
    weight = nn.tensor([1.0, 2.0], requires_grad=True)

    @nn.jit
    def differentiate(x):
        weight.grad, leaf = None, nn.tensor(x, requires_grad=True)
        (weight * leaf).sum().backward()
        return weight.grad, leaf.grad, leaf

    for _ in range(2):
        grad, leaf_grad, leaf = differentiate(np.float32([3, 4]))
        grad.assign(grad / 2)
        assert_close(weight.grad, np.float32([1.5, 2]))
        assert leaf.grad is leaf_grad


def test_gradients_accumulate_over_calls():
    w = nn.tensor([1.0], requires_grad=True)
    accumulate = nn.jit(lambda x: (w * x).sum().backward())
    seen = []
    for x in (1.0, 2.0, 4.0):
        accumulate(np.float32(x))
        seen.append(w.grad)
    w.grad = None
    accumulate(np.float32(8))
    assert [each.item() for each in (*seen, w.grad)] == [1, 3, 7, 8]


def test_gradients_reach_arguments():
    square = nn.jit(lambda x: (x * x).backward())
    for value in (1.0, 3.0):
        x = nn.tensor(value, requires_grad=True)
        square(x)
        assert x.grad.item() == 2 * value


def test_follows_modes_flags_and_replaced_members():
    class Net(nn.Module):
        def __init__(self):
            self.layers = [nn.Dense(2, 2), nn.BatchNorm2D(2)]
            self.scale = nn.ones(2)

        def forward(self, x):
            return self.layers[1](self.layers[0](x).reshape(-1, 2, 1, 1)).flatten() * self.scale

    net, x = Net(), normal(3, 2)
    jitted = nn.jit(lambda x: net.forward(x))
    for change in (
        lambda: None,
        lambda: net.set_training(False),
        lambda: net.layers.__setitem__(0, nn.Dense(2, 2)),
        lambda: setattr(net, "scale", nn.full(2, 3.0)),
        lambda: net.load_state({name: each + 1 for name, each in net.state().items()}),
        lambda: net.set_trainable(False),
    ):
        change()
        expected, result = copy.deepcopy(net)(x), jitted(x)
        assert_close(result, expected)
        assert result.requires_grad == expected.requires_grad


def test_modes_set_inside_are_replayed():
    layer = nn.Dropout(0.5)
    evaluate = nn.jit(lambda x: (layer.set_training(False), layer(x))[1])
    for _ in range(2):
        layer.set_training(True)
        assert_close(evaluate(nn.ones(9)), np.ones(9))
        assert not layer.is_training()


def test_methods_and_nested_calls():
    class Scale(nn.Module):
        def __init__(self, value):
            self.value = nn.tensor(value, requires_grad=True)

        @nn.jit
        def forward(self, x):
            return x * self.value

    two, three = Scale(2.0), Scale(3.0)
    assert (two(nn.ones(1)).item(), three(nn.ones(1)).item()) == (2, 3)
    assert nn.jit(lambda x: nn.grad(two(three(x)), [three.value])[0])(nn.ones(1)).item() == 2
    gone = weakref.ref(two.value)
    two = None
    gc.collect()
    assert gone() is None


def test_a_tensor_left_outside_raises_and_nothing_is_lost():
    class Counter(nn.Module):
        def __init__(self):
            self.count, self.other = nn.ones(1), nn.ones(1)

        def forward(self):
            self.other.assign(5)
            self.count = self.count + 1
            return self.count

    counter, log = Counter(), []
    with pytest.raises(nn.JitError, match="attribute"):
        nn.jit(counter)()
    assert (counter.count.item(), counter.other.item()) == (1, 1)
    with pytest.raises(nn.JitError, match="list"):
        nn.jit(lambda x: log.append(x * 2))(nn.ones(1))
    with pytest.raises(nn.JitError, match="list"):
        nn.jit(lambda items: items.append(items[0] * 2))([nn.ones(1)])


@pytest.mark.parametrize("read", [float, bool, np.asarray, nn.Tensor.item])
def test_host_reads_raise(read):
    with pytest.raises(nn.JitError, match="host"):
        nn.jit(read)(nn.ones(1))


def test_gradients_do_not_cross_the_call():
    w = nn.tensor([2.0], requires_grad=True)
    result = nn.jit(lambda x: x * w)(nn.ones(1))
    assert (result + 1).item() == 3
    for cross in (
        result.backward,
        lambda: nn.grad(result * w, [w]),
        lambda: nn.jit(nn.Tensor.backward)(w * 2),
    ):
        with pytest.raises(nn.JitError, match="detach"):
            cross()
    assert nn.grad(result * result, [result])[0].item() == 4


def test_warns_when_it_keeps_recording():
    function = nn.jit(lambda x, step: x)
    with pytest.warns(UserWarning, match="keeps recording"):
        for step in range(10):
            function(nn.ones(1), step / 10)


@pytest.mark.usefixtures("each_style")
def test_a_training_step_is_fused_and_its_memory_is_flat():
    model = nn.Sequential(nn.Dense(20, 16), nn.relu, nn.Dense(16, 16), nn.relu, nn.Dense(16, 10))
    optimizer = nn.optim.Adam(model.trainables())

    @nn.jit
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    x, y = nn.tensor(normal(8, 20)), nn.arange(8)
    first = step(x, y).item()
    step(x, y)
    gc.collect()
    before = nn.memory_stats()
    with counting() as counts:
        for _ in range(1000):
            step(x, y)
    assert counts.launches <= 12 * 1000
    assert counts.builds == 0
    assert nn.memory_stats() == before
    assert step(x, y).item() < first / 10


def test_asking_for_the_namespace_of_an_object_that_has_none():
    scale = np.float32([2, 3])

    @nn.jit
    def scaled(x):
        return x * (1 if hasattr(scale, "__dict__") else scale)

    assert scaled(nn.ones((2,))).tolist() == [2, 3]
