"""An eager call that is like an earlier one runs none of its op's Python, and nothing tells the two apart."""

import copy
import gc
import weakref

import numpy as np
import pytest
from checks import assert_close, integers, normal
from emitted import dry_run
from test_new_shapes import Texts, bits, image_net
from test_ops import CASES

import litenn as nn
from litenn.core import operation
from litenn.runtime import eager

REPEATS = 6  # after which the forward and the backward pass have both been repeated


@pytest.fixture
def never_reused(monkeypatch):
    def run(function):
        with monkeypatch.context() as patch:
            patch.setattr(operation, "_has_come_before", lambda key: False)
            patch.setattr(eager, "_plans", {k: x for k, x in eager._plans.items() if not callable(k[0])})
            return function()

    return run


NETS = {
    "images": lambda: (nn.Sequential(image_net(), nn.Dropout(0.2)), normal(5, 2, 16, 16)),
    **{
        kind: lambda kind=kind: (Texts(kind), integers(5, 19, high=50))
        for kind in ("attention", "lstm", "sru")
    },
}


def trainer(model, x):
    optimizer = nn.optim.Adam(model.trainables(), lr=nn.optim.one_cycle(0.01, 20), clipnorm=1.0)

    def step():
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x), integers(len(x), high=3).astype(np.int64))
        loss.backward()
        optimizer.step()
        return loss

    return step


@pytest.mark.parametrize("name", NETS)
def test_a_steady_step_runs_no_ops_python(name, monkeypatch):
    with dry_run("cpu"):
        step = trainer(*NETS[name]())
        for _ in range(REPEATS):
            step()
        monkeypatch.setattr(operation, "_eagerly", None)
        step()


@pytest.mark.parametrize(("name", "precision"), [("images", "float32"), ("attention", "mixed")])
def test_training_gives_the_same_bits_as_without_reuse(name, precision, never_reused):
    def train():
        nn.seed(1)
        step = trainer(own := copy.deepcopy(model), x)
        with nn.precision(precision):
            return bits([*(step() for _ in range(REPEATS)), *own.state().values()])

    model, x = NETS[name]()
    assert never_reused(train) == train() == train()


@pytest.mark.slow
@pytest.mark.sweep(12)
@pytest.mark.parametrize("row", CASES, ids=lambda row: row.name)
def test_each_op_is_repeated_rightly_on_other_values(row, never_reused):
    def run(scale):
        nn.seed(scale)
        is_float = [np.asarray(x).dtype == np.float32 for x in row.inputs]
        xs = [
            nn.tensor(x * np.float32(1 - scale / 64) if own else x, requires_grad=own)
            for x, own in zip(row.inputs, is_float)
        ]
        results = row.function(*xs)
        results = list(results) if isinstance(results, list | tuple) else [results]
        if losses := [nn.sin(y).sum() for y in results if y.requires_grad]:
            sum(losses).backward()
        return bits([*results, *(x.grad for x in xs if x.grad is not None)])

    assert [run(scale) for scale in range(REPEATS)][-1] == never_reused(lambda: run(REPEATS - 1))


def test_calls_that_differ_in_anything_are_told_apart():
    def gradient(pick):
        a, b = (nn.tensor([value], requires_grad=True) for value in (2.0, 3.0))
        first, second, factor = pick(a, b)
        (first * second * factor).sum().backward()
        return [x.grad.item() if x.grad is not None else None for x in (a, b)]

    for _ in range(REPEATS):
        assert gradient(lambda a, b: (a, b, 1.0)) == [3, 2]
        assert gradient(lambda a, b: (a, a, 1.0)) == [4, None]
        assert gradient(lambda a, b: (a, a.detach(), 1.0)) == [2, None]
        assert gradient(lambda a, b: (a, b, 2.0)) == [6, 4]
        assert [np.signbit((nn.ones(1) * zero).item()) for zero in (0.0, -0.0)] == [False, True]
        assert [(nn.ones(1, "int32") * one).dtype.kind for one in (1, 1.0)] == ["i", "f"]
        for rows in (nn.arange(6)[:3], nn.arange(6)[3:], nn.arange(6)[::2]):
            assert_close(rows + 1, rows.numpy() + 1)


def test_gradients_add_up_and_go_to_any_order():
    x = nn.tensor([2.0], requires_grad=True)
    for count in range(1, REPEATS + 1):
        y = (x * x * x).sum()
        y.backward()
        (slope,) = nn.grad(y, [x], create_graph=True)
        assert (x.grad.item(), nn.grad(slope.sum(), [x])[0].item()) == (12 * count, 12)


def test_users_functions_inside_ops_run_at_each_call():
    factors = [1.0]
    scaled = nn.custom_gradient(lambda x: x * factors[0], lambda grad, out, x: [grad * factors[0]])
    for factors[0] in map(float, range(REPEATS)):
        x = nn.tensor([1.0], requires_grad=True)
        y = scaled(x) + nn.scan(lambda c, x: (c + x * factors[0], None), 0.0, x)[0]
        y.sum().backward()
        assert y.item() == x.grad.item() == 2 * factors[0]


def test_a_repeated_check_names_its_own_line():
    for _ in range(REPEATS):
        nn.embedding([1], nn.ones((2, 2))).numpy()
    lines = set()
    for _ in range(3):
        for lookup in (
            lambda ids: nn.embedding(ids, nn.ones((2, 2))),
            lambda ids: nn.embedding(ids, nn.ones((2, 2))),
        ):
            with pytest.raises(IndexError) as raised:
                lookup(nn.tensor([5])).numpy()
            lines.add(str(raised.value))
    assert len(lines) == 2


def test_what_is_kept_holds_no_tensor_and_no_optimizer():
    gc.collect()
    before = nn.memory_stats().in_use
    step = trainer(*NETS["images"]())
    for _ in range(REPEATS):
        step().item()
    optimizer = weakref.ref(
        next(x.cell_contents for x in step.__closure__ if isinstance(x.cell_contents, nn.optim.Adam))
    )
    del step
    gc.collect()
    assert optimizer() is None and nn.memory_stats().in_use == before


def test_arguments_that_once_shared_a_history_need_not_again():
    def gradient_of_product(make_pair):
        x = nn.tensor([3.0], requires_grad=True)
        first, second = make_pair(x)
        product = first * second
        return [each.item() for each in nn.grad(product.sum(), [first, second])]

    def with_one_history(x):
        zeros = [nn.tensor([0.0], requires_grad=True) for _ in range(2)]
        return nn.grad(zeros[0] + zeros[1], zeros, x * 1, create_graph=True)

    for _ in range(REPEATS):
        assert gradient_of_product(with_one_history) == [6, 6]
    assert gradient_of_product(lambda x: (x.copy(), x.copy())) == [3, 3]


def test_grad_is_repeated_for_its_own_targets_and_seed(monkeypatch):
    def gradients(value, pick):
        a, b = (nn.tensor([each], requires_grad=True) for each in (value, 3.0))
        product = a * b
        return [x.item() for x in nn.grad(product * b, pick(a, b, product), nn.tensor([value]))]

    for count in range(REPEATS + 1):
        value = float(count + 1)
        assert gradients(value, lambda a, b, product: [a, b]) == [9 * value, 6 * value**2]
        assert gradients(value, lambda a, b, product: [b, a]) == [6 * value**2, 9 * value]
        assert gradients(value, lambda a, b, product: [product]) == [3 * value]
        if count == REPEATS - 1:
            monkeypatch.setattr(operation, "_eagerly", None)
